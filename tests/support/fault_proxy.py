"""A loopback proxy before a real API server, which stalls, cuts, or answers in the server's place."""

import asyncio
import json
import math
import re
import ssl
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit


@dataclass
class Seen:
    method: str
    target: str
    token: str
    at: float = field(default_factory=time.monotonic)

    def __str__(self):
        return f"{self.method} {self.target} {self.token}"


@dataclass
class Rule:
    """Applies to the next `times` requests whose "METHOD target token" the pattern is found in."""

    pattern: str
    action: str
    times: float
    reply: bytes = b""
    hits: int = 0

    def lift(self):
        self.times = 0


class _Line:
    def __init__(self, near, far):
        self.near, self.far = near, far
        self.request = None
        self.rule = None
        self.is_silent = False
        self.has_answered = False

    def cut(self):
        self.near.transport.abort()
        self.far.transport.abort()


class FaultProxy:
    """Use it in `with`, and give `kubeconfig` to an operator. It runs on a thread of its own."""

    def __init__(self, embedded, folder):
        self.requests = []
        self._embedded = embedded
        self._folder = folder
        self._rules = []
        self._lines = set()
        self._tasks = set()
        self._trust = ssl.create_default_context(cafile=embedded.ca_file)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self._server = self._call(asyncio.start_server(self._serve, "127.0.0.1", 0))
        self.kubeconfig = self.kubeconfig_for({"token": self._embedded.token})
        return self

    def __exit__(self, *_):
        async def close():
            self._server.close()
            await asyncio.sleep(0)
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

        self._call(close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def kubeconfig_for(self, user):
        server = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        config = {
            "clusters": [{"name": "it", "cluster": {"server": server}}],
            "users": [{"name": "it", "user": user}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "current-context": "it",
        }
        path = self._folder / f"kubeconfig-{time.monotonic_ns()}"
        path.write_text(json.dumps(config))
        return path

    def seen(self, pattern):
        return [request for request in list(self.requests) if re.search(pattern, str(request))]

    def answer(self, pattern, code, *, times=math.inf, retry_after=None, body="the proxy says no"):
        head = f"HTTP/1.1 {code} Fault\r\nContent-Length: {len(body)}\r\n"
        head += f"Retry-After: {retry_after}\r\n" if retry_after else ""
        return self._add(Rule(pattern, "answer", times, f"{head}\r\n{body}".encode()))

    def lose_reply(self, pattern, *, times=1):
        """The server does its work, and the connection breaks before its answer."""
        return self._add(Rule(pattern, "lose", times))

    def expire(self, pattern, *, times=1):
        """Answer a watch as the server does when its version is too old."""
        status = {"kind": "Status", "status": "Failure", "reason": "Expired", "code": 410, "message": "too old"}
        return self.answer(pattern, 200, times=times, body=json.dumps({"type": "ERROR", "object": status}) + "\n")

    def hold_events(self, pattern=""):
        """Keep back what these watches send, open ones too, until the rule is lifted."""
        return self._add(Rule(pattern, "hold", math.inf))

    def silence(self):
        """The open connections carry nothing more, and never close. New ones work."""

        async def on_loop():
            for line in self._lines:
                line.is_silent = True

        self._call(on_loop())

    def cut(self, pattern=""):
        async def on_loop():
            for line in self._lines:
                if re.search(pattern, str(line.request)):
                    line.cut()

        self._call(on_loop())

    def _add(self, rule):
        self._rules.append(rule)
        return rule

    def _call(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _rule_for(self, request, *actions):
        for rule in self._rules:
            if rule.action in actions and rule.hits < rule.times and re.search(rule.pattern, str(request)):
                rule.hits += 1
                return rule
        return None

    async def _serve(self, reader, writer):
        self._tasks.add(task := asyncio.current_task())
        task.add_done_callback(self._tasks.discard)
        try:
            with suppress(OSError, asyncio.CancelledError):
                port = urlsplit(self._embedded.server).port
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port, ssl=self._trust)
                self._lines.add(line := _Line(writer, far_writer))
                replies = asyncio.create_task(self._pass_replies(far_reader, line))
                try:
                    await self._pass_requests(reader, line)
                finally:
                    self._lines.discard(line)
                    line.cut()
                    replies.cancel()
                    await asyncio.wait([replies])
        finally:
            writer.transport.abort()

    async def _pass_requests(self, reader, line):
        with suppress(asyncio.IncompleteReadError):
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).decode()
                length, token = re.search(r"(?i)content-length: (\d+)", head), re.search(r"Bearer (\S+)", head)
                body = await reader.readexactly(int(length[1])) if length else b""
                line.request, line.has_answered = Seen(*head.split()[:2], token[1] if token else ""), False
                if line.is_silent:
                    continue
                self.requests.append(line.request)
                rule = line.rule = self._rule_for(line.request, "answer", "lose")
                if rule and rule.action == "answer":
                    line.near.write(rule.reply)
                    continue
                line.far.write(head.encode() + body)

    async def _pass_replies(self, reader, line):
        with suppress(OSError):
            while data := await reader.read(2**16):
                if line.rule and line.rule.action == "lose":
                    break
                if line.has_answered and "watch=true" in line.request.target:
                    while self._rule_for(line.request, "hold"):  # noqa: ASYNC110
                        await asyncio.sleep(0.02)
                line.has_answered = True
                if not line.is_silent:
                    line.near.write(data)
        if not line.is_silent:
            line.near.close()
