"""What the API server asks a webhook, checked far enough that the code behind can rely on its form, and the answers."""

import base64
from typing import Annotated, Any, Generic, Literal, NotRequired, TypeVar

import jsonpatch
import orjson
from pydantic import Field, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from ctrlfwk._model.errors import describe_invalid
from ctrlfwk._model.identity import GVK, parse_gvk
from ctrlfwk._model.wire import Json
from ctrlfwk.kinds import UserInfo

_RequestT = TypeVar("_RequestT")


class BadReview(Exception):
    """No API server would have sent this. It is answered with a 400."""


@with_config(extra="allow", strict=True)
class _Metadata(TypedDict, total=False):
    name: str
    generateName: str
    namespace: str
    labels: dict[str, str] | None
    annotations: dict[str, str] | None


@with_config(extra="allow", strict=True)
class _Object(TypedDict):
    """An object, or what a server-side apply has left of one."""

    apiVersion: str
    kind: str
    metadata: NotRequired[_Metadata | None]


class _Admission(TypedDict):
    uid: str
    kind: GVK
    operation: Literal["CREATE", "UPDATE", "DELETE"]
    name: NotRequired[str]
    namespace: NotRequired[str]
    subResource: NotRequired[str]
    userInfo: NotRequired[UserInfo]
    dryRun: NotRequired[bool | None]
    object: NotRequired[_Object | None]
    oldObject: NotRequired[_Object | None]


class _Conversion(TypedDict):
    uid: str
    desiredAPIVersion: str
    objects: Annotated[list[_Object], Field(fail_fast=True)] | None


class _Review(TypedDict, Generic[_RequestT]):
    request: _RequestT


_ADMISSION, _CONVERSION = TypeAdapter(_Review[_Admission]), TypeAdapter(_Review[_Conversion])


def read_admission(body: bytes, kinds: list[GVK]) -> Json:
    """The request of an AdmissionReview about one of these kinds."""
    request = _read(_ADMISSION, body)
    _check_kinds({request["kind"]}, kinds)
    operation = request["operation"]
    for field, spared in (("object", "DELETE"), ("oldObject", "CREATE")):
        if operation == spared:
            request[field] = None
        elif (request.get(field) or {}).get("metadata") is None:
            raise BadReview(f"a request to {operation} needs an {field} with metadata")
    return request


def read_conversion(body: bytes, kinds: list[GVK]) -> Json:
    """The request of a ConversionReview among these versions of one kind."""
    request = _read(_CONVERSION, body)
    given = {parse_gvk(each["apiVersion"], each["kind"]) for each in request["objects"] or ()}
    _check_kinds({parse_gvk(request["desiredAPIVersion"], kinds[0].kind), *given}, kinds)
    return request


def admission_review(request: Json, response: Json) -> Json:
    response = {"uid": request["uid"], **response}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}


def patch_response(original: Json, edited: Json) -> Json:
    """The response that admits the object, as edited."""
    if edited == original:
        return {"allowed": True}
    patch = orjson.dumps(jsonpatch.make_patch(original, edited).patch)
    return {"allowed": True, "patchType": "JSONPatch", "patch": base64.b64encode(patch).decode()}


def refusal(code: int, message: str) -> Json:
    """The response that denies an admission request."""
    return {"allowed": False, "status": {"code": code, "message": message}}


def _check_kinds(given: set[GVK], kinds: list[GVK]) -> None:
    for kind in given.difference(kinds):
        raise BadReview(f"this path does not take the kind {kind.kind[:63]!r} of {kind.api_version[:253]!r}")


def _read(adapter: TypeAdapter[Any], body: bytes) -> Json:
    try:
        request: Json = adapter.validate_python(orjson.loads(body))["request"]
    except orjson.JSONDecodeError as error:
        raise BadReview(f"the body is no JSON: {error.msg}") from None
    except ValidationError as error:
        raise BadReview(describe_invalid(error)[:500]) from None
    return request
