"""A transport wrapper that records, delays or fails requests on the way to a real API server."""

import asyncio

from ctrlfwk._client.errors import ApiError


class Wiretap:
    """Pass its `wrap` to `connect` or `kube._run`. One serves one client.

    `stall` and `lose_reply` are predicates on a request. `before` is awaited with each, and may raise to refuse it.
    Watches pass untouched, and are noted in `streamed`.
    """

    def __init__(self, before=lambda request: asyncio.sleep(0)):
        self.stall = self.lose_reply = lambda request: False
        self.before = before
        self.streamed = []
        self.sent = []
        self.stalled = []
        self.answered = []

    def wrap(self, transport):
        self._transport = transport
        return self

    def stream(self, request):
        self.streamed.append(request)
        return self._transport.stream(request)

    async def send(self, request):
        self.sent.append(request)
        if self.stall(request):
            self.stalled.append(request)
            await asyncio.Event().wait()
        await self.before(request)
        reply = await self._transport.send(request)
        if self.lose_reply(request):
            raise ApiError(0, "Interrupted", "the connection broke")
        self.answered.append(request)
        return reply
