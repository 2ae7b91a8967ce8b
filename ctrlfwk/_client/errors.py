"""What a failed request turns into."""

import re
from collections.abc import Collection
from typing import Any

import orjson

# The server answers with a 500 both a field that its schema lacks, and a quantity or a time that it cannot parse.
_BAD_BODY = re.compile("failed to create typed patch object|failed to convert new .*: unable to convert unstructured")
# So it does an object that is too large for etcd, or for the server's own client of etcd.
_TOO_LARGE = re.compile("etcdserver: request is too large|trying to send message larger than max")
# A role or a binding would grant what its writer does not hold.
GRANT_REFUSED = re.compile("attempting to grant RBAC permissions|must have cluster-admin privileges")
# A Status with the code 404 that says nothing about the object.
_NOT_ABOUT_THE_OBJECT = ("the server could not find the requested resource", "admission webhook ")


class ApiError(Exception):
    """A request to the API server failed.

    Attributes:
        code: The HTTP status, or 0 when the server could not be reached. It is 404 only where the API server itself
            says that the object or its kind is absent. Any other 404, such as a gateway's, is given as 502.
        reason: Kubernetes' word for it, such as `NotFound`, `Conflict` or `Forbidden`.
        message: What the server said.
    """

    code: int
    reason: str
    message: str

    def __init__(self, code: int, reason: str, message: str) -> None:
        super().__init__(code, reason, message)
        self.code = code
        self.reason = reason
        self.message = message
        self._causes: list[dict[str, str]] = []
        self._retry_after: float | None = None
        self._continue = ""
        """After a list has expired, the token with which it can go on at a later version."""
        self._attempt: Attempt | None = None
        self._repeated = False
        """An earlier try of this request may have landed, though its reply never came."""

    def __str__(self) -> str:
        what = f"cannot {self._attempt}" if self._attempt else "the request failed"
        return f"{what} ({self.code}): {self.message}" if self.code else f"{what}: {self.message}"

    @property
    def _is_transient(self) -> bool:
        """Whether the fault is the server's or the network's, so that the same request may succeed later."""
        return (self.code in (0, 429) and not self._is_over_budget) or (self.code >= 500 and not self._is_invalid)

    @property
    def _is_over_budget(self) -> bool:
        """Whether a disruption budget has refused an eviction."""
        return self.code == 429 and "disruption budget" in self.message

    @property
    def _is_invalid(self) -> bool:
        """Whether the body is at fault, so that sending it again at once cannot help."""
        return self.code == 422 or self._is_too_large or (self.code == 500 and bool(_BAD_BODY.search(self.message)))

    @property
    def _is_denied(self) -> bool:
        """Whether admission control refused what the body says, with a code of its own choice."""
        return "denied the request" in self.message or "denied request" in self.message

    @property
    def _is_too_large(self) -> bool:
        return self.code == 413 or (self.code == 500 and bool(_TOO_LARGE.search(self.message)))


class Attempt(tuple[str, str, str, str]):
    """The verb, resource, namespace and name that a request was about, in RBAC's words."""

    def __str__(self) -> str:
        verb, resource, namespace, name = self
        return f"{verb} {resource}" + (f' "{name}"' if name else "") + (f' in "{namespace}"' if namespace else "")


class UnknownKind(ApiError):
    """The cluster does not serve this kind, at least not yet."""

    def __init__(self, api_version: str, kind: str) -> None:
        super().__init__(404, "NotFound", f"the cluster has no kind {kind} in {api_version}; install its CRD")

    def __str__(self) -> str:
        return self.message


class NoSuchPath(ApiError):
    """A 404 that proves no absence: a gateway with no backend answers just as the server does for an unserved kind."""


def not_a(expected: str) -> ApiError:
    return ApiError(502, "", f"the reply is no {expected}; something may be answering in the API server's place")


def from_status(status: dict[str, Any], code: int = 500) -> ApiError:
    error = ApiError(status.get("code") or code, status.get("reason") or "", status.get("message") or "")
    if error.code == 404 and (error.reason != "NotFound" or error.message.startswith(_NOT_ABOUT_THE_OBJECT)):
        error = NoSuchPath(502, "", f"the answer was a 404 that does not say what is absent: {error.message}")
    details = status.get("details") or {}
    error._causes, error._retry_after = details.get("causes") or [], details.get("retryAfterSeconds")
    error._continue = (status.get("metadata") or {}).get("continue") or ""
    return error


def from_reply(code: int, body: bytes, retry_after: str | None) -> ApiError:
    try:
        status = orjson.loads(body)
    except orjson.JSONDecodeError:
        status = None
    if not isinstance(status, dict) or status.get("kind") != "Status":  # A proxy answered in the server's place.
        status = {"message": " ".join(body[:200].decode(errors="replace").split()) or "no reason was given"}
    error = from_status(status, code)
    if retry_after and retry_after.isdecimal():
        error._retry_after = float(retry_after)
    return error


def conflicts_only_with(error: ApiError, managers: Collection[str]) -> bool:
    """Whether an apply was refused just for the fields of these managers."""
    rivals = [each["message"] for each in error._causes if each.get("reason") == "FieldManagerConflict"]
    return bool(rivals) and all(any(f'"{name}"' in each for name in managers) for each in rivals)
