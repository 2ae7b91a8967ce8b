"""Notes what a test and its operators send, so that it can be asserted on, compared and cleaned up."""

import re
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from ctrlfwk._client.api import APPLY, parse
from ctrlfwk._client.errors import GRANT_REFUSED, ApiError
from ctrlfwk._client.fence import fence
from ctrlfwk._client.http.transport import Request, Transport
from ctrlfwk._runtime.cache.sampler import is_sampling
from ctrlfwk.testing._clusters.address import Address, parse_target

# A quota, a policy and a namespace that is being deleted answer 403 too, and no rule would help there.
_MISSING_RULE = re.compile(rf'User "[^"]*" cannot |cannot set (blockOwnerDeletion|an ownerRef)|{GRANT_REFUSED.pattern}')


@dataclass(frozen=True)
class Call:
    """One request of an operator to the API server."""

    verb: str
    """`get`, `list`, `watch`, `create`, `update`, `patch` or `delete`. An apply is a `create` or an `update`."""
    resource: str
    """Such as `configmaps` or `widgets/status`. It is empty for discovery."""
    namespace: str = ""
    """Empty for a cluster-scoped object, and for all namespaces."""
    name: str = ""
    """Empty for a list, a watch and a POST."""
    code: int = field(default=0, compare=False)
    """The reply's status, or 0 if none came."""

    def __str__(self) -> str:
        return f"{self.verb} {self.resource} {self.name}".rstrip()


def describe(request: Request, code: int) -> Call:
    (_, resource, namespace, name), part = parse_target(request.target)
    if request.method == "GET":
        verb = "watch" if "watch=true" in request.target else "list" if resource and not name else "get"
    elif request.content_type == APPLY:
        verb = "create" if code == 201 else "update"
    else:
        verb = {"POST": "create", "PUT": "update"}.get(request.method, request.method.lower())
    return Call(verb, f"{resource}/{part}" if part else resource, namespace, name, code)


class Wire(NamedTuple):
    """A transport that is made of two functions."""

    send: Callable[..., Coroutine[Any, Any, tuple[int, bytes]]]
    stream: Callable[..., AsyncGenerator[list[bytes], None]]


class Recorder:
    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.refusals: list[str] = []
        """What the server has said each time that a permission was missing."""
        self.awaited = 0
        """How many replies a reconcile, a task or a lifespan waits for."""

    def wrap(self, inner: Transport) -> Transport:
        return Wire(partial(self._send, inner), partial(self._stream, inner))

    async def _send(self, inner: Transport, request: Request) -> tuple[int, bytes]:
        with self._awaiting(request, is_work=fence.get() is not None):
            code, body = await inner.send(request)
        self.calls.append(describe(request, code))
        return code, body

    async def _stream(self, inner: Transport, request: Request) -> AsyncGenerator[list[bytes], None]:
        async with aclosing(inner.stream(request)) as batches:
            with self._awaiting(request, is_work=False):
                opened = await anext(batches)
            self.calls.append(describe(request, 200))
            yield opened
            async for batch in batches:
                yield batch

    @contextmanager
    def _awaiting(self, request: Request, *, is_work: bool) -> Iterator[None]:
        self.awaited += is_work
        try:
            yield
        except ApiError as error:
            self.calls.append(describe(request, error.code))
            if error.code == 403 and _MISSING_RULE.search(error.message) and not is_sampling.get():
                self.refusals.append(error.message)
            raise
        finally:
            self.awaited -= is_work


class WriteLog:
    """Only the cluster's loop may touch it."""

    def __init__(self) -> None:
        self.written: dict[Address, None] = {}
        """In the order of their first writes."""
        self.with_status: set[Address] = set()
        """Those whose status an operator wrote."""
        self.created: dict[str, Address] = {}
        """By an operator, keyed by UID. A request that is sent twice thus counts once."""
        self.deleted: dict[str, Address] = {}
        self.made_by_test: dict[str, Address] = {}

    @property
    def made(self) -> dict[str, Address]:
        return self.made_by_test | self.created

    def wrap(self, inner: Transport) -> Transport:
        async def send(request: Request) -> tuple[int, bytes]:
            code, body = await inner.send(request)
            if request.method != "GET":
                self._note(request, code, body)
            return code, body

        return Wire(send, inner.stream)

    def _note(self, request: Request, code: int, body: bytes) -> None:
        address, part = parse_target(request.target)
        if address.is_bookkeeping or part == "eviction":  # The pod is its controller's.
            return
        if request.method == "DELETE":
            reply = parse(body)
            if uid := reply.get("metadata", {}).get("uid") or reply.get("details", {}).get("uid"):
                self.deleted[uid] = address
        elif code == 201 and not part:
            metadata = parse(body).get("metadata", {})
            if not metadata.get("uid"):  # A review is answered, and not stored.
                return
            address = self.created[metadata["uid"]] = address._replace(name=metadata["name"])
        if address.name:
            self.written[address] = None
            if part == "status":
                self.with_status.add(address)
