"""A transport wrapper that stalls requests, or loses their replies, on the way to a real API server."""

import asyncio

from ctrlfwk._client.errors import ApiError


class Wiretap:
    """Pass its `wrap` to `connect`. `stall` and `lose_reply` are predicates on a request; `before` is awaited."""

    def __init__(self):
        self.stall = self.lose_reply = lambda request: False
        self.before = lambda request: asyncio.sleep(0)
        self.sent = []
        self.stalled = []
        self.answered = []

    def wrap(self, transport):
        self._transport = transport
        return self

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
