"""What stands between people and their API servers, on loopback: a CONNECT proxy, and a TLS front with a path."""

import asyncio
import ssl
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import aiohttp
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID
from yarl import URL


def certify(name, issuer=None, *, authority=False, hosts=()):
    """A certificate and key in PEM, signed by another such pair. Like many a real one, it has no key identifiers."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    builder = x509.CertificateBuilder(
        issuer_name=x509.load_pem_x509_certificate(issuer[0]).subject if issuer else subject,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=datetime.now(UTC) - timedelta(days=1),
        not_valid_after=datetime.now(UTC) + timedelta(days=1),
    ).add_extension(x509.BasicConstraints(ca=authority, path_length=None), critical=False)
    if hosts:
        names = [x509.DNSName(host) if host[0].isalpha() else x509.IPAddress(ip_address(host)) for host in hosts]
        builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
    signer = serialization.load_pem_private_key(issuer[1], None) if issuer else key
    pem = serialization.Encoding.PEM
    return (
        builder.sign(signer, hashes.SHA256()).public_bytes(pem),
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    )


def serving(pair, folder):
    """A server's TLS context."""
    (folder / "front.pem").write_bytes(b"".join(pair))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "front.pem")
    return tls


@asynccontextmanager
async def connect_proxy(embedded, answer=b"HTTP/1.1 200 OK\r\n\r\n", tls=None):
    """Tunnels to the embedded server, whatever it is asked for. Yields its address and the requests' heads."""
    heads, writers, tasks = [], [], []

    async def pipe(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        tasks.append(asyncio.current_task())
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", URL(embedded.server).port)
        writers.extend([writer, far_writer])
        writer.write(answer)
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    async with await asyncio.start_server(tunnel, "127.0.0.1", 0, ssl=tls) as server:
        try:
            yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", heads
        finally:
            for writer in writers:
                writer.close()
            await asyncio.gather(*tasks)


@asynccontextmanager
async def tls_front(embedded, folder, pair, *, host="127.0.0.1", prefix=""):
    """Serves the embedded server under another certificate, and only below `prefix`. Yields its URL."""
    tls = serving(pair, folder)
    trust = ssl.create_default_context(cafile=embedded.ca_file)

    async def forward(request):
        headers = {key: request.headers[key] for key in ("Authorization", "Content-Type") if key in request.headers}
        url = embedded.server + request.raw_path.removeprefix(prefix)
        async with session.request(request.method, url, headers=headers, data=await request.read(), ssl=trust) as reply:
            return web.Response(status=reply.status, body=await reply.read(), content_type=reply.content_type)

    app = web.Application()
    app.router.add_route("*", prefix + "/apis/{rest:.*}", forward)
    runner = web.AppRunner(app)
    await runner.setup()
    try:
        async with aiohttp.ClientSession() as session:
            await web.TCPSite(runner, host, 0, ssl_context=tls).start()
            yield str(URL.build(scheme="https", host=host, port=runner.addresses[0][1], path=prefix))
    finally:
        await runner.cleanup()
