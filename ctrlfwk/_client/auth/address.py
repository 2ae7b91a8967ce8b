"""Where requests go: the server's URL, and the proxy that kubectl would reach it through."""

import os
from contextlib import suppress
from ipaddress import ip_address, ip_network

from yarl import URL

from ctrlfwk._client.auth.kubeconfig import Cluster
from ctrlfwk._model.errors import UsageError


def server_url(cluster: Cluster) -> URL:
    url = _parse(cluster.server, "https")
    if url is None or url.scheme not in ("http", "https") or url.user or url.password or url.query_string:
        raise UsageError("`server` must be a URL such as https://host:6443 or https://[::1]:6443/path.")
    return url.with_fragment(None)


def proxy_url(cluster: Cluster, server: URL) -> str | None:
    source, text = "`proxy-url`", cluster.proxy_url
    if not text:
        source, text = f"{server.scheme.upper()}_PROXY", _proxy_from_environment(server)
    if not text:
        return None
    url = _parse(text, "http")
    if url is None or url.scheme not in ("http", "https"):
        raise UsageError(
            f"{source} must be an http:// or https:// URL. "
            "In place of SOCKS, forward a port (ssh -L), and set `server` and `tls-server-name`."
        )
    return str(url)


def is_loopback(server: URL) -> bool:
    try:
        return ip_address(server.host or "").is_loopback
    except ValueError:
        return server.host == "localhost"


def _proxy_from_environment(server: URL) -> str | None:
    if not any(name.lower().endswith("_proxy") for name in os.environ):
        return None  # Spares the import, which brings an HTTP client along.
    import urllib.request

    proxies = urllib.request.getproxies_environment()
    exempt = urllib.request.proxy_bypass_environment  # type: ignore[attr-defined]
    if is_loopback(server) or exempt(f"{server.host}:{server.port}", proxies):
        return None
    # Go also takes networks in NO_PROXY, which is how clusters exempt their Service range, and `*.` before a domain.
    for entry in map(str.strip, proxies.get("no", "").split(",")):
        if entry.startswith("*") and (server.host or "").endswith(entry[1:]):
            return None
        with suppress(ValueError):
            if ip_address(server.host or "") in ip_network(entry, strict=False):
                return None
    return proxies.get(server.scheme)


def _parse(text: str, default_scheme: str) -> URL | None:
    text = text.strip()
    try:
        url = URL(text if "://" in text else f"{default_scheme}://{text}")
        return url if url.host and url.port else None
    except ValueError:
        return None
