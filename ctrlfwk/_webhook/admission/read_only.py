"""Keeps a webhook from writing, whatever rights the reconcilers beside it hold."""

from collections.abc import AsyncGenerator

from ctrlfwk._client.http.transport import Request, Transport
from ctrlfwk._model.errors import UsageError


class ReadOnly:
    def __init__(self, inner: Transport) -> None:
        self._inner = inner

    async def send(self, request: Request) -> tuple[int, bytes]:
        if request.method != "GET":
            raise UsageError(
                "request.client only reads, since the request may yet be refused, and anyone who reaches the port can "
                "send one. Write from a reconciler, or add the kind to the webhook's `writes`."
            )
        return await self._inner.send(request)

    def stream(self, request: Request) -> AsyncGenerator[list[bytes], None]:
        return self._inner.stream(request)
