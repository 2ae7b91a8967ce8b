"""The JSON Patch of a mutation."""

import base64

import jsonpatch
import orjson

from ctrlfwk._model.model import Json


def patch_response(original: Json, edited: Json) -> Json:
    """The response that admits the object, as edited."""
    if edited == original:
        return {"allowed": True}
    patch = orjson.dumps(jsonpatch.make_patch(original, edited).patch)
    return {"allowed": True, "patchType": "JSONPatch", "patch": base64.b64encode(patch).decode()}
