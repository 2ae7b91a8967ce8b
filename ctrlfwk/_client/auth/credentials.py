"""Turns a profile into what a request needs. We gather the secrets, and kr8s logs in with them."""

import os
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ctrlfwk._client.auth.address import is_loopback, proxy_url, server_url
from ctrlfwk._client.auth.deferred import deferring
from ctrlfwk._client.auth.kubeconfig import Profile, User
from ctrlfwk._model.errors import UsageError

# kr8s imports these for its own requests, exec and `whoami`. They would be a fifth of an operator's memory.
_UNUSED_BY_LOGIN = ("cryptography.x509", "httpx", "httpx_ws", "jsonpath")


@dataclass(frozen=True)
class Credentials:
    server: str
    token: str | None = field(repr=False)
    ssl: ssl.SSLContext
    tls_server_name: str | None
    proxy: str | None = field(repr=False)


@dataclass(frozen=True, repr=False)
class Secrets:
    """The content of all that a profile holds or points to, so that a change can be seen."""

    token: str | None
    authority: bytes | None
    certificate: bytes | None
    key: bytes | None


def read_secrets(profile: Profile) -> Secrets:
    cluster, user = profile.cluster, profile.user
    return Secrets(
        token=_token(user),
        authority=cluster.certificate_authority_data or _read(cluster.certificate_authority, "certificate-authority"),
        certificate=user.client_certificate_data or _read(user.client_certificate, "client-certificate"),
        key=user.client_key_data or _read(user.client_key, "client-key"),
    )


async def log_in(profile: Profile, secrets: Secrets, tls: ssl.SSLContext | None) -> Credentials:
    """Pass `tls` to keep a context whose certificates have not changed."""
    with deferring(*_UNUSED_BY_LOGIN):
        from kr8s.asyncio import Api

    server = server_url(profile.cluster)
    _check(profile, secrets)
    if server.scheme == "http" and secrets.token and not is_loopback(server):
        raise UsageError("`server` is plain http://, which would expose the token. Use https://.")
    cluster: dict[str, Any] = {
        "server": str(server).rstrip("/"),
        "insecure-skip-tls-verify": profile.cluster.insecure_skip_tls_verify,
        "tls-server-name": profile.cluster.tls_server_name,
        "proxy-url": proxy_url(profile.cluster, server),
    }
    user: dict[str, Any] = {"token": secrets.token and secrets.token.strip()}
    with ExitStack() as files:
        for section, key, content in (
            (cluster, "certificate-authority", secrets.authority),
            (user, "client-certificate", secrets.certificate),
            (user, "client-key", secrets.key),
        ):
            if content and tls is None:
                section[key] = files.enter_context(_fleeting_file(content))
        # Not `kr8s.api()`, which asks the server for its version, and shares the login with the whole process.
        auth = await Api(bypass_factory=True, kubeconfig=as_kubeconfig(cluster, user), serviceaccount="").auth
        if tls is None:
            tls = await _tls_context(auth, secrets)
    name = auth.tls_server_name and auth.tls_server_name.rstrip(".")  # No certificate holds the root's dot.
    return Credentials(auth.server, auth.token or None, tls, name, auth.proxy)


def as_kubeconfig(cluster: dict[str, Any], user: dict[str, Any]) -> dict[str, Any]:
    """Given this, kr8s reads no file, which might by now name another cluster."""
    return {
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": cluster}],
        "users": [{"name": "it", "user": user}],
    }


def _check(profile: Profile, secrets: Secrets) -> None:
    token = (secrets.token or "").strip()
    if not (token.isascii() and token.isprintable()) or " " in token:
        raise UsageError("the token holds a space, line break or other character that no token has. Copy it anew.")
    if bool(secrets.certificate) != bool(secrets.key):
        raise UsageError("a client certificate and its key go together, but only one is given. Add the other.")
    if secrets.key and (b"ENCRYPTED PRIVATE KEY" in secrets.key or b",ENCRYPTED" in secrets.key):
        raise UsageError("the client key has a passphrase. Remove it with `openssl pkey`.")  # OpenSSL would prompt.
    if secrets.authority and profile.cluster.insecure_skip_tls_verify:
        raise UsageError("a certificate authority and insecure-skip-tls-verify contradict each other. Remove one.")


async def _tls_context(auth: Any, secrets: Secrets) -> ssl.SSLContext:
    try:
        context = await auth.ssl_context()
    except ssl.SSLError as error:
        culprit = "certificate authority, client certificate or key" if secrets.key else "certificate authority"
        raise UsageError(f"the {culprit} is not usable PEM ({error.reason or 'unreadable'}). Fetch it anew.") from None
    # Not `create_default_context`: from Python 3.13 on, that refuses the certificates of many a real cluster.
    tls = context if isinstance(context, ssl.SSLContext) else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # As in Go, the authority may be an intermediate one.
    if not secrets.authority and tls.verify_mode != ssl.CERT_NONE:
        tls.load_default_certs()
    return tls


@contextmanager
def _fleeting_file(content: bytes) -> Iterator[str]:
    """`ssl` loads keys only from files. One in memory needs no writable folder, and no crash can leave it behind."""
    in_memory = hasattr(os, "memfd_create") and os.path.isdir("/proc/self/fd")
    with open(os.memfd_create("pem"), "wb") if in_memory else tempfile.NamedTemporaryFile() as file:
        file.write(content)
        file.flush()
        yield f"/proc/self/fd/{file.fileno()}" if in_memory else file.name


def _token(user: User) -> str | None:
    if user.token_file:
        try:
            return (_read(user.token_file, "tokenFile") or b"").decode("utf-8-sig", errors="replace")
        except UsageError:
            if not user.token:
                raise
    if user.auth_provider and not user.token:
        if user.auth_provider.name == "oidc" and (token := user.auth_provider.config.get("id-token")):
            return token
        raise UsageError("of an `auth-provider`, only the id-token of oidc is supported. Use its exec plugin instead.")
    return user.token


def _read(path: Path | None, key: str) -> bytes | None:
    if path is None:
        return None
    try:
        content = path.read_bytes()
    except (OSError, ValueError) as error:
        raise UsageError(
            f"cannot read the file that `{key}` names: {getattr(error, 'strerror', 'Not a path')}. "
            "Check the path; a relative one starts at the kubeconfig's folder."
        ) from None
    if not content.strip():
        raise UsageError(f"the file that `{key}` names is empty. Fetch it anew.")
    return content
