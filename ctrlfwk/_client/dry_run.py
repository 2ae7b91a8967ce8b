"""The door to the cluster in a plan, or in a webhook's dry run. Whatever asks for a write, only a dry run leaves."""

from urllib.parse import parse_qsl, quote, urlencode

import orjson

from ctrlfwk._client.errors import ApiError
from ctrlfwk._client.http.transport import Request

# Others, such as exec and proxy, act whatever the method is, and take no notice of dryRun.
_SUBRESOURCES: tuple[list[str], ...] = ([], ["status"], ["scale"], ["eviction"])


def as_dry_run(request: Request) -> Request:
    """Raises `ApiError` for a request that has no dry run."""
    path, _, query = request.target.partition("?")
    if request.method not in ("GET", "POST", "PUT", "PATCH", "DELETE") or _subresource(path) not in _SUBRESOURCES:
        raise _refusal(request.method, path)
    if request.method == "GET":
        return request
    params = [(name, value) for name, value in parse_qsl(query) if name != "dryRun"]
    request = request._replace(target=f"{path}?{urlencode([*params, ('dryRun', 'All')], quote_via=quote)}")
    if request.method != "DELETE" or not request.body:
        return request
    # Once a DELETE has a body, the server takes all options from there and ignores the query.
    try:
        return request._replace(body=orjson.dumps({**orjson.loads(request.body), "dryRun": ["All"]}))
    except (ValueError, TypeError):
        raise _refusal(request.method, path) from None


def _subresource(path: str) -> list[str]:
    parts = path.strip("/").split("/")
    parts = parts[2 if parts[0] == "api" else 3 :]
    if parts[:1] == ["namespaces"] and parts[2:] not in ([], ["status"], ["finalize"]):
        parts = parts[2:]
    return parts[2:]


def _refusal(method: str, path: str) -> ApiError:
    return ApiError(405, "MethodNotAllowed", f"{method} {path} has no dry run, so a plan refuses it; check ctx.dry_run")
