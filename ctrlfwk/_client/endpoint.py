"""The requests that can be made about one kind."""

import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing
from urllib.parse import quote

from ctrlfwk._client.api import APPLY, JSON, Api, parse, target
from ctrlfwk._client.errors import ApiError, Attempt, NoSuchPath, UnknownKind, from_status, not_a
from ctrlfwk._client.http.transport import Request
from ctrlfwk._model.errors import TerminalError
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.wire import Json

_METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"
_METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
_PLAIN_SEGMENT = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")

# A list starts with a small page, and grows to full pages unless the objects are large: a page is held whole.
_FIRST_PAGE, _FULL_PAGE, _PAGE_BYTES = 10, 500, 2**19
# When a list has to start again, its pages are this much larger, so that it ends sooner.
_GROWTH = 8


def segment(text: str) -> str:
    """One segment of a path. Whatever a user's spec says, it cannot reach another URL."""
    if _PLAIN_SEGMENT.fullmatch(text):
        return text
    if text in ("", ".", "..") or "/" in text or "%" in text or len(text) > 1024 or not text.isprintable():
        raise TerminalError(f"{text[:80]!r} cannot be the name of anything in Kubernetes. Correct the name.")
    return quote(text, safe="")


def next_page_size(limit: int, count: int, size: int) -> int:
    """After a page of `count` objects in `size` bytes. Those say little of the rest, so it at most doubles."""
    fitting = _PAGE_BYTES * count // size if count else _FULL_PAGE
    return max(_FIRST_PAGE, min(fitting, 2 * limit, _FULL_PAGE))


def group_path(group: str, version: str) -> str:
    return f"/apis/{segment(group)}/{segment(version)}" if group else f"/api/{segment(version)}"


class Endpoint:
    """A kind as the cluster serves it. Each error names the verb and resource, so that a missing rule is plain.

    Any request may raise `UnknownKind`, once discovery has confirmed that the kind is served no more.
    """

    def __init__(
        self, api: Api, gvk: GVK, plural: str, namespaced: bool, find_anew: Callable[[GVK], Awaitable[object]]
    ) -> None:
        self.gvk = gvk
        self.plural = plural
        self.namespaced = namespaced
        self._api = api
        self._find_anew = find_anew
        self._root = group_path(gvk.group, gvk.version)

    def key(self, name: str, namespace: str) -> ObjectKey:
        if self.namespaced and not namespace:
            raise TerminalError(
                f"The kind {self.gvk.kind} is namespaced, and {name} is given no namespace. "
                "Use with_namespace in a builder, or name one in the call to ctx.client."
            )
        return ObjectKey(name, namespace if self.namespaced else "")

    async def get(self, key: ObjectKey, not_older_than: int = 0) -> bytes | None:
        """The object, or `None`. With a version, the server may answer from its own cache."""
        params = {"resourceVersion": str(not_older_than)} if not_older_than else None
        try:
            return await self._api.get(self._path(key), params)
        except ApiError as error:
            if error.code == 404:
                return None
            raise await self._explain(error, "get", key) from None

    async def write(
        self, method: str, key: ObjectKey, body: Json, content_type: str, params: Mapping[str, str], part: str = ""
    ) -> bytes:
        """PATCH or DELETE an object or a part of it, such as `/status`, or POST a new one or a subresource."""
        path = self._collection(key.namespace) if method == "POST" and not part else self._path(key) + part
        if content_type == APPLY:
            # Or the server parses the body a second time, only to warn of duplicate keys, which ours cannot have.
            # It refuses an unknown field in an apply either way.
            params = {**params, "fieldValidation": "Ignore"}
        try:
            return await self._api.write(method, path, params, body, content_type)
        except ApiError as error:
            raise await self._explain(error, "create" if method == "POST" else method.lower(), key, part) from None

    async def items(self, namespace: str, selector: Mapping[str, str], *, whole: bool) -> list[Json]:
        """All the pages of a list. The namespace `""` stands for all."""
        found: list[Json] = []
        async for page in self.pages(namespace, selector, whole=whole, on_restart=found.clear):
            found += page["items"]
        return found

    async def pages(
        self, namespace: str, selector: Mapping[str, str], *, whole: bool, on_restart: Callable[[], object] = tuple
    ) -> AsyncIterator[Json]:
        """A list, page by page. One that outlasts its `continue` token calls `on_restart`, and starts again.

        If it expires once more, it goes on where it was, and the rest shows objects as they are by then. Every page
        bears the first one's version, so that a watch from there misses nothing.
        """
        limit, token, growth, version = _FIRST_PAGE, "", 1, ""
        while True:
            params = {**selector, "limit": str(limit * growth)} | ({"continue": token} if token else {})
            try:
                body = await self._api.get(self._collection(namespace), params, JSON if whole else _METADATA_LIST)
                page = parse(body, flattening=True)
                if "items" not in page and not str(page.get("kind")).endswith("List"):
                    raise not_a("list")
            except ApiError as error:
                if not (token and error.code == 410):
                    raise await self._explain(error, "list", ObjectKey("", namespace)) from None
                if growth > 1 and error._continue not in ("", token):
                    token = error._continue
                else:
                    token, growth = "", growth * _GROWTH
                    on_restart()
                continue
            version = version if token else page["metadata"].get("resourceVersion", "")
            page["metadata"]["resourceVersion"] = version
            page["items"] = page.get("items") or []
            limit = next_page_size(limit, len(page["items"]), len(body))
            del body
            token = page["metadata"].get("continue", "")
            if whole:  # The items of a built-in kind's list lack these two.
                for item in page["items"]:
                    item["apiVersion"], item["kind"] = self.gvk.api_version, self.gvk.kind
            yield page
            if not token:
                return

    async def is_behind(self, namespace: str, version: str) -> bool:
        """Whether the cluster has yet to reach a version that it once gave, as after a restore from a backup."""
        try:
            page = parse(await self._api.get(self._collection(namespace), {"limit": "1"}, _METADATA_LIST))
        except ApiError as error:
            raise await self._explain(error, "list", ObjectKey("", namespace)) from None
        latest = page["metadata"].get("resourceVersion", "")
        return latest.isdecimal() and version.isdecimal() and int(latest) < int(version)

    async def watch(
        self, namespace: str, selector: Mapping[str, str], version: str, *, whole: bool, seconds: int, grace: float
    ) -> AsyncGenerator[tuple[str, Json], None]:
        """One `("OPEN", {})`, then the events after `version`. A stream that outlasts `seconds` is a dead line."""
        params = {
            **selector,
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
        }
        path, accept = target(self._collection(namespace), params), JSON if whole else _METADATA
        try:
            async with aclosing(self._api.stream(Request("GET", path, accept, seconds + grace))) as batches:
                await anext(batches)
                yield "OPEN", {}
                async for lines in batches:
                    for line in filter(None, lines):
                        event = parse(line, flattening=True)
                        if event.get("type") == "ERROR" or "object" not in event:
                            raise from_status(event.get("object") or event)
                        yield event["type"], event["object"]
        except ApiError as error:
            raise await self._explain(error, "watch", ObjectKey("", namespace)) from None

    def _collection(self, namespace: str) -> str:
        if namespace and self.namespaced:
            return f"{self._root}/namespaces/{segment(namespace)}/{self.plural}"
        return f"{self._root}/{self.plural}"

    def _path(self, key: ObjectKey) -> str:
        return f"{self._collection(key.namespace)}/{segment(key.name)}"

    async def _explain(self, error: ApiError, verb: str, key: ObjectKey, part: str = "") -> ApiError:
        if isinstance(error, NoSuchPath):
            try:
                await self._find_anew(self.gvk)
            except ApiError as verdict:
                error = verdict if isinstance(verdict, UnknownKind) else error
        resource = f"{self.plural}.{self.gvk.group}" if self.gvk.group else self.plural
        error._attempt = Attempt((verb, resource + part, key.namespace if self.namespaced else "", key.name))
        return error
