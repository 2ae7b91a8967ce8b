"""The JSON Patch of a mutation."""

import base64

import jsonpatch
import orjson

from ctrlfwk._model.model import Json
from ctrlfwk._webhook.residue import find_residue, restore


def with_edits(original: Json, before: Json, after: Json) -> Json:
    """The original, with just what differs between two dumps of its model.

    A dump differs from the original in more than the edits: it has defaults, lacks nulls, and rewrites times.
    """
    edited: Json = restore(find_residue(original, before), after)
    return edited


def patch_response(original: Json, edited: Json) -> Json:
    """The response that admits the object, as edited."""
    if edited == original:
        return {"allowed": True}
    patch = orjson.dumps(jsonpatch.make_patch(original, edited).patch)
    return {"allowed": True, "patchType": "JSONPatch", "patch": base64.b64encode(patch).decode()}
