"""HTTP's framing and the pool, against a script of bytes: what gateways may send, and an API server never does."""

import asyncio
from contextlib import aclosing, asynccontextmanager, suppress
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctrlfwk._client.auth.credentials import Credentials
from ctrlfwk._client.errors import ApiError
from ctrlfwk._client.fence import Fenced, fence
from ctrlfwk._client.http import transport as transport_module
from ctrlfwk._client.http.connection import Connection
from ctrlfwk._client.http.transport import HttpTransport, Request

GET = Request("GET", "/a?b=c", "text/plain", 60)
PATCH = Request("PATCH", "/a", "text/plain", 60, b"{}")
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
CLOSE = object()
SILENCE = b""
TOKEN = "hunter2-hunter2"


def ok(body=b"fine", headers=b""):
    return b"HTTP/1.1 200 OK\r\n%sContent-Length: %d\r\n\r\n%s" % (headers, len(body), body)


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


@asynccontextmanager
async def script(*replies, as_proxy=False):
    """Answers each request with the next reply: bytes, or a list of them that may end in CLOSE."""
    replies = list(replies)
    peer = SimpleNamespace(heads=asyncio.Queue(), writers=[], tasks=[])

    async def serve(reader, writer):
        peer.writers.append(writer)
        peer.tasks.append(asyncio.current_task())
        with suppress(asyncio.IncompleteReadError, OSError):
            while not writer.is_closing():
                head = await reader.readuntil(b"\r\n\r\n")
                await reader.readexactly(2 if head.startswith(b"PATCH") else 0)
                peer.heads.put_nowait(head.decode())
                reply = replies.pop(0)
                for part in reply if isinstance(reply, list) else [reply]:
                    writer.close() if part is CLOSE else writer.write(part)
        writer.close()

    async def credentials():
        return fixed

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        url, proxy = ("localhost:1", f"http://bob:pw@{address}") if as_proxy else (address, None)
        fixed = Credentials(f"http://{url}/prefix", TOKEN, None, None, proxy)
        transport = HttpTransport(SimpleNamespace(credentials=credentials), on_warning=print)
        try:
            yield transport, peer
        finally:
            await transport.close()
            await asyncio.gather(*peer.tasks)  # Each ends only once our side has closed.


async def lines_of(transport, request=GET):
    return [line async for batch in transport.stream(request) for line in batch]


async def test_requests_follow_each_other_on_one_connection():
    async with script(ok(b"1"), CHUNKED + chunk(b"2\n") + chunk(b""), ok(b"3")) as (transport, peer):
        assert await transport.send(GET) == (200, b"1")
        assert await lines_of(transport) == [b"2"]
        assert await transport.send(PATCH) == (200, b"3")
        assert len(peer.writers) == 1
        assert (await peer.heads.get()).startswith("GET /prefix/a?b=c HTTP/1.1\r\nHost: 127.0.0.1:")


@pytest.mark.parametrize(
    "reply",
    [
        [b"HTTP/1.0 200 OK\r\n\r\nfine", CLOSE],
        [b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nfi", b"ne", CLOSE],
        ok(headers=b"Connection: close\r\n"),
        ok() + ok(b"nobody asked for this"),
    ],
)
async def test_a_connection_that_cannot_go_on_gives_its_reply_and_is_not_used_again(reply):
    async with script(reply, ok(b"next")) as (transport, peer):
        assert [await transport.send(PATCH) for _ in range(2)] == [(200, b"fine"), (200, b"next")]
        assert len(peer.writers) == 2


async def test_an_informational_reply_is_passed_over():
    async with script(b"HTTP/1.1 103 Early Hints\r\n\r\n" + ok()) as (transport, _):
        assert await transport.send(GET) == (200, b"fine")


@pytest.mark.parametrize("reply", [b"", ok()[:-1], CHUNKED + chunk(b"half\n"), b"SSH-2.0-OpenSSH\r\n"])
@pytest.mark.parametrize("read", [HttpTransport.send, lines_of])
async def test_a_reply_that_is_cut_short_or_is_no_http_is_an_error(reply, read):
    async with script([reply, CLOSE]) as (transport, _):
        with pytest.raises(ApiError, match="connection to the API server broke"):
            await read(transport, GET)


async def test_a_refusal_brings_its_text_and_its_retry_after_in_any_case():
    reply = b"HTTP/1.1 429 Slow down\r\nretry-AFTER: 7\r\nContent-Length: 4\r\n\r\nbusy"
    async with script(reply) as (transport, _):
        with pytest.raises(ApiError, match=r"\(429\): busy") as caught:
            await transport.send(GET)
        assert caught.value._retry_after == 7


@pytest.mark.parametrize("body", [b"bad token %s", b'{"kind":"Status","message":"bad token %s"}'])
async def test_a_refusal_that_quotes_the_token_is_told_without_it(body):
    async with script(ok(body % TOKEN.encode()).replace(b"200 OK", b"403 No")) as (transport, _):
        with pytest.raises(ApiError, match=r"bad token \*\*\*$"):
            await transport.send(GET)


async def test_a_streams_last_line_needs_no_line_break():
    async with script(ok(b"one\n<html>Sign in</html>")) as (transport, _):
        assert await lines_of(transport) == [b"one", b"<html>Sign in</html>"]


async def test_a_redirect_is_not_followed():
    async with script(b"HTTP/1.1 307 There\r\nLocation: /b\r\nContent-Length: 0\r\n\r\n") as (transport, peer):
        with pytest.raises(ApiError, match="307"):
            await transport.send(GET)
        assert peer.heads.qsize() == 1


async def test_only_a_read_goes_again_when_a_kept_connection_turns_out_to_be_closed():
    async with script(ok(), [CLOSE], ok(b"again"), [CLOSE]) as (transport, peer):
        await transport.send(GET)
        assert await transport.send(GET) == (200, b"again")
        with pytest.raises(ApiError) as caught:
            await transport.send(PATCH)
        assert (caught.value.reason, peer.heads.qsize()) == ("Interrupted", 4)


@pytest.mark.parametrize("ending", ["closed", "timed out", "cancelled"])
async def test_after_a_request_that_got_no_answer_no_idle_connection_is_trusted(ending):
    """A failover kills them all without a word, and each would cost a write, or the Lease, one of its few tries."""
    async with script(ok(), ok(), ok(), [CLOSE] if ending == "closed" else SILENCE, ok()) as (transport, peer):
        await asyncio.gather(*(transport.send(GET) for _ in range(3)))
        lost = asyncio.create_task(transport.send(PATCH._replace(timeout=0.01 if ending == "timed out" else 60)))
        for _ in range(4):
            await peer.heads.get()
        if ending == "cancelled":
            lost.cancel()
        with pytest.raises((ApiError, asyncio.CancelledError)):
            await lost
        await transport.send(PATCH)
        assert len(peer.writers) == 4


async def test_a_read_that_is_under_way_at_the_close_opens_no_new_connection():
    async with script(ok(), SILENCE) as (transport, peer):
        await transport.send(GET)
        late = asyncio.create_task(transport.send(GET))
        for _ in range(2):
            await peer.heads.get()
        await transport.close()
        with pytest.raises(RuntimeError, match="had stopped"):
            await late
        assert len(peer.writers) == 1


@pytest.mark.parametrize("reply", [SILENCE, ok()[:-1]])
async def test_a_short_timeout_holds_on_a_connection_that_had_a_long_one(reply):
    async with script(ok(), reply) as (transport, _):
        await transport.send(GET)
        with pytest.raises(ApiError, match="did not answer"):
            await transport.send(GET._replace(timeout=0.01))


async def test_an_idle_connection_is_dropped_but_a_busy_one_outlives_that_time(monkeypatch):
    monkeypatch.setattr(transport_module, "IDLE_SECONDS", 0.01)
    async with script(ok(), SILENCE, ok()) as (transport, peer):
        await transport.send(GET)
        async with asyncio.TaskGroup() as group:
            busy = group.create_task(transport.send(PATCH))
            for _ in range(2):
                await peer.heads.get()
            busy_writer = peer.writers[-1]
            await transport.send(GET)
            await peer.tasks[-1]  # It has idled out, and the busy one's earlier idling is older still.
            busy_writer.write(ok(b"late"))
        assert busy.result() == (200, b"late")


async def test_the_reply_to_a_cancelled_request_reaches_no_other():
    async with script(SILENCE, ok(b"mine")) as (transport, peer):
        cancelled = asyncio.create_task(transport.send(GET))
        await peer.heads.get()
        cancelled.cancel()
        peer.writers[0].write(ok(b"stale"))
        await asyncio.wait([cancelled])
        assert await transport.send(GET) == (200, b"mine")


async def test_a_stream_that_is_left_closes_its_connection():
    async with script(CHUNKED + chunk(b"one\ntw")) as (transport, peer):
        async with aclosing(transport.stream(GET)) as batches:
            assert [await anext(batches), await anext(batches)] == [[], [b"one"]]
        await peer.tasks[0]


async def test_a_stream_that_is_not_read_is_not_gathered_in_memory():
    line, count = b"x" * 2**16, 400
    async with script(CHUNKED + chunk(line + b"\n") * count + chunk(b"")) as (transport, _):
        batches = transport.stream(GET)
        await anext(batches)
        (connection,) = transport._connections.values()
        for _ in range(count):  # Each turn of the loop would read more.
            await asyncio.sleep(0)
        assert sum(map(len, connection.body)) < 2**20
        assert [each async for batch in batches for each in batch] == [line] * count


async def test_no_write_leaves_behind_a_fence_that_closed_while_it_was_connecting():
    async with script(ok()) as (transport, peer):
        fence.set(lambda: not transport._connections)
        with pytest.raises(Fenced):
            await transport.send(PATCH)
        await transport.send(GET)
        assert (await peer.heads.get()).startswith("GET")


async def test_a_plain_server_is_reached_through_a_proxy_by_a_tunnel():
    async with script(b"HTTP/1.1 200 OK\r\n\r\n", ok(), as_proxy=True) as (transport, peer):
        assert await transport.send(GET) == (200, b"fine")
        opening, request = await peer.heads.get(), await peer.heads.get()
    assert opening.startswith("CONNECT localhost:1 ") and "Proxy-Authorization: Basic Ym9iOnB3" in opening
    assert request.startswith("GET /prefix/a?b=c ")


@pytest.mark.parametrize("target", ["/a HTTP/1.1", "/a\r\nImpersonate-User:root"])
async def test_a_target_cannot_add_to_the_request(target):
    async with script() as (transport, peer):
        with pytest.raises(ValueError, match="percent-encoded"):
            await transport.send(GET._replace(target=target))
        assert not peer.writers


@given(st.lists(st.binary(min_size=1), max_size=5), st.booleans(), st.data())
def test_a_reply_is_the_same_however_its_bytes_arrive(parts, is_chunked, data):
    wire = CHUNKED + b"".join(map(chunk, [*parts, b""])) if is_chunked else ok(b"".join(parts))
    cuts = sorted(data.draw(st.sets(st.integers(1, len(wire) - 1))))

    async def receive():
        connection = Connection()
        connection.connection_made(SimpleNamespace(write=len))
        connection.send(b"")
        for start, end in zip([0, *cuts], [*cuts, len(wire)], strict=True):
            assert not connection.is_complete
            connection.progress()
            connection.data_received(wire[start:end])
        return connection.is_complete, connection.status, connection.take_body()

    assert asyncio.run(receive()) == (True, 200, b"".join(parts))
