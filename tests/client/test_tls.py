"""Our side of TLS, against OpenSSL's server side, in memory."""

import ssl
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctrlfwk._client.http.tls import Tls
from tests.support.gateways import certify, serving

AUTHORITY = certify("authority", authority=True)


@pytest.fixture(scope="module")
def server_context(tmp_path_factory):
    return serving(certify("server", AUTHORITY, hosts=["localhost"]), tmp_path_factory.mktemp("tls"))


def shake_hands(server_context, name="localhost", authority=AUTHORITY):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=authority[0].decode())
    client, incoming, outgoing = Tls(context, name), ssl.MemoryBIO(), ssl.MemoryBIO()
    server = server_context.wrap_bio(incoming, outgoing, server_side=True)
    while client.has_to_send:
        incoming.write(client.seal(b""))
        with suppress(ssl.SSLWantReadError):
            server.do_handshake()
        assert client.open(outgoing.read()) == b""
    assert client.is_ready
    return client, server, incoming, outgoing


@given(size=st.integers(1, 100_000), step=st.integers(50, 50_000))
def test_text_passes_both_ways_whole_however_it_is_cut(server_context, size, step):
    client, server, incoming, outgoing = shake_hands(server_context)
    text = (bytes(range(251)) * 400)[:size]
    incoming.write(client.seal(text))
    while incoming.pending:
        server.write(server.read(2**14))
    with suppress(ssl.SSLWantReadError):
        server.unwrap()
    echo = b""
    while outgoing.pending:
        assert not client.has_ended
        echo += client.open(outgoing.read(step))
    assert echo == text and client.has_ended


@pytest.mark.parametrize("wrong", [{"name": "other.invalid"}, {"authority": certify("authority", authority=True)}])
def test_a_server_with_another_name_or_authority_is_refused(server_context, wrong):
    with pytest.raises(ssl.SSLCertVerificationError):
        shake_hands(server_context, **wrong)


def test_a_record_that_was_tampered_with_is_refused(server_context):
    client, server, _, outgoing = shake_hands(server_context)
    server.write(b"text")
    record = bytearray(outgoing.read())
    record[-1] ^= 1
    with pytest.raises(ssl.SSLError):
        client.open(bytes(record))
