"""Answers the API server's requests about one converted kind: to convert, and to admit a write that was converted."""

import asyncio

from pydantic import ValidationError

from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import ObjectKey, parse_gvk
from ctrlfwk._model.objects.custom_resource import UNCONVERTED
from ctrlfwk._model.wire import Json
from ctrlfwk._runtime.logs.log import describe_error, log
from ctrlfwk._runtime.threads import AUTHOR_ERRORS, call
from ctrlfwk._webhook.conversion.annotations import INCOMPLETE, KEPT, annotations_of, with_annotations
from ctrlfwk._webhook.conversion.converter import Converter, WouldLoseData, version_of
from ctrlfwk._webhook.conversion.managed_fields import has_old_entries, move_entries
from ctrlfwk._webhook.conversion.stand_in import original_of, stand_in_for
from ctrlfwk._webhook.review import admission_review, patch_response, read_admission, read_conversion, refusal

GUARD_TIMEOUT = 10
# The API server waits 30 s for a conversion.
_CONVERSION_SECONDS = 27.0
_LOSS = "This write would lose data: {}."


class ConversionHandler:
    def __init__(self, converter: Converter) -> None:
        self._converter = converter
        self._kinds = [converter.gvk._replace(version=version) for version in converter.versions]
        definition = converter.model.__definition__
        has_rules = converter.schema(converter.gvk.version).has_rules or (definition and definition.rules)
        # The server validates no conversion. What is kept is checked by the model, which cannot run CEL.
        self._unchecked = KEPT if has_rules else UNCONVERTED

    async def convert(self, body: bytes) -> Json:
        request = read_conversion(body, self._kinds)
        objects, converted = request["objects"] or [], list[Json]()
        wanted = parse_gvk(request["desiredAPIVersion"], self._converter.gvk.kind)

        def convert_all() -> None:
            for wire in objects:
                converted.append(self._convert(wire, wanted.version))

        try:
            async with asyncio.timeout(_CONVERSION_SECONDS):
                await call(convert_all)  # In a thread, so that a long list or a hang holds up nothing else.
            response = {"result": {"status": "Success"}, "convertedObjects": converted}
        except Exception as error:
            message = _explain(objects[min(len(converted), len(objects) - 1)], wanted.version, error)
            objects.clear()  # It ends the thread's loop.
            response = {"result": {"status": "Failure", "message": message}}
        response = {"uid": request["uid"], **response}
        return {"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "response": response}

    def _convert(self, wire: Json, version: str) -> Json:
        try:
            return self._converter.convert(wire, version)
        except WouldLoseData:
            raise
        except AUTHOR_ERRORS as error:
            wire = original_of(wire)
            lack = f"{_explain(wire, version, error)[:500].rstrip('.')}. Correct it through {version_of(wire)}"
            return stand_in_for(wire, self._converter.versions[version], self._converter.schema(version), lack)

    async def keep(self, body: bytes) -> Json:
        """For a write through a version that is not stored. What is kept stays, even if the client left it out."""
        request = read_admission(body, self._kinds)
        wire = edited = request["object"] or request["oldObject"]
        if old := request.get("oldObject"):
            theirs = {name: text for name, text in annotations_of(wire).items() if not name.startswith(KEPT)}
            ours = {name: text for name, text in annotations_of(old).items() if name.startswith(KEPT)}
            edited = with_annotations(wire, theirs | ours)
        elif unchecked := [name for name in annotations_of(wire) if name.startswith(self._unchecked)]:
            stored = self._converter.gvk.version
            cause = f"The rules of {stored} cannot be checked on the annotation {unchecked[0]}"
            return admission_review(request, refusal(422, f"{cause}. Create it through {stored}, or remove that."))
        try:
            if has_old_entries(edited, self._converter.gvk):
                async with asyncio.timeout(GUARD_TIMEOUT * 0.9):
                    entries = await call(move_entries, edited, self._converter.gvk, self._converter)
                edited = edited | {"metadata": edited["metadata"] | {"managedFields": entries}}
        except TimeoutError as error:
            return admission_review(request, refusal(500, _explain(wire, self._converter.gvk.version, error)))
        return admission_review(request, patch_response(wire, edited))

    async def refuse_loss(self, body: bytes) -> Json:
        """For a write in any version, as it would be stored."""
        request = read_admission(body, self._kinds)
        lack = annotations_of(request.get("object") or {}).get(INCOMPLETE)
        return admission_review(request, {"allowed": True} if lack is None else refusal(422, _LOSS.format(lack)))


def _explain(wire: Json, version: str, error: BaseException) -> str:
    """Log a failure, and give what the user may be told of it."""
    metadata = wire.get("metadata") or {}
    name = metadata.get("name") or metadata.get("generateName") or "(no name)"
    key = ObjectKey(str(name), metadata.get("namespace", ""))
    what = f"Cannot convert {wire['kind']} {key} from {version_of(wire)} to {version}"
    if isinstance(error, WouldLoseData):
        cause = _LOSS.format(error)
    elif isinstance(error, TimeoutError):
        cause = "The conversion took too long, and was cut off."
    elif isinstance(error, ValidationError | UsageError):
        cause = describe_error(error)
    else:
        log.bind(object=str(key)).opt(exception=error).error("{}: {}", what, describe_error(error))
        return f"{what}. The operator's log has the cause."
    log.bind(object=str(key)).warning("{}. {}", what, cause)
    return f"{what}. {cause}"
