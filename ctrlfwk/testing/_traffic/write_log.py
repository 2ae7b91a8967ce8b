"""Which objects a test and its operators have written, so that they can be compared and cleaned up."""

from collections.abc import AsyncGenerator

from ctrlfwk._client.api import parse
from ctrlfwk._client.http.transport import Request, Transport
from ctrlfwk.testing._traffic.address import Address, parse_target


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

    def note(self, request: Request, code: int, body: bytes) -> None:
        """Take an operator's successful write."""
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


class WriteLogTransport:
    """It sits next to the wire, so that it sees the replies that a test keeps from the operator."""

    def __init__(self, inner: Transport, write_log: WriteLog) -> None:
        self._inner = inner
        self._write_log = write_log

    async def send(self, request: Request) -> tuple[int, bytes]:
        code, body = await self._inner.send(request)
        if request.method != "GET":
            self._write_log.note(request, code, body)
        return code, body

    def stream(self, request: Request) -> AsyncGenerator[list[bytes], None]:
        return self._inner.stream(request)
