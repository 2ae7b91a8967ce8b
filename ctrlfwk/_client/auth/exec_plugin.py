"""Runs a kubeconfig's credential plugin as client-go does. kr8s tells it nothing, and ignores the expiry."""

import asyncio
import base64
import os
import signal
from contextlib import suppress
from typing import Any

import orjson
from pydantic import AliasPath, AwareDatetime, BaseModel, ConfigDict, Field, ValidationError

from ctrlfwk._client.auth.kubeconfig import Cluster, Exec
from ctrlfwk._model.errors import UsageError, describe_invalid

# Long enough to log in through a browser.
TIMEOUT_SECONDS = 120.0


class Issued(BaseModel):
    """The status of an ExecCredential."""

    model_config = ConfigDict(frozen=True, defer_build=True, hide_input_in_errors=True)

    token: str | None = Field(None, validation_alias=AliasPath("status", "token"), repr=False)
    certificate: bytes | None = Field(None, validation_alias=AliasPath("status", "clientCertificateData"), repr=False)
    key: bytes | None = Field(None, validation_alias=AliasPath("status", "clientKeyData"), repr=False)
    expires: AwareDatetime | None = Field(None, validation_alias=AliasPath("status", "expirationTimestamp"))


async def run_plugin(plugin: Exec, cluster: Cluster, authority: bytes | None) -> Issued:
    name = f'the exec plugin "{plugin.command.split(" ")[0]}"'  # Arguments put here by mistake may be secret.
    if plugin.interactive_mode == "Always":
        raise UsageError(f"{name} needs a terminal, which an operator lacks. Set interactiveMode: IfAvailable.")
    spec: dict[str, Any] = {"interactive": False}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster, authority)
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    environment = {
        **os.environ,
        **{variable.name: variable.value for variable in plugin.env},
        "KUBERNETES_EXEC_INFO": orjson.dumps(request, default=str, option=orjson.OPT_NON_STR_KEYS).decode(),
    }
    try:
        # Its stderr is ours, as under kubectl: that is where a plugin says which page to log in at.
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args,
            env=environment,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", "its args or env hold a forbidden character")
        cure = plugin.install_hint.strip() or "Check that it runs by hand."
        raise UsageError(f"{name} cannot be started: {cause}. {cure}") from None
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            output, _ = await process.communicate()
    except (TimeoutError, asyncio.CancelledError) as error:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)  # A wrapper script's children too.
        with suppress(TimeoutError):
            await asyncio.wait_for(process.communicate(), 5)
        if isinstance(error, asyncio.CancelledError):
            raise
        raise UsageError(
            f"{name} did not finish within {TIMEOUT_SECONDS:g} s. Run it by hand to see what it waits for."
        ) from None
    if process.returncode:
        raise UsageError(f"{name} failed with exit code {process.returncode}. See its output, or run it by hand.")
    try:
        issued = Issued.model_validate_json(output)
    except ValidationError as error:
        raise UsageError(f"{name} did not print an ExecCredential ({describe_invalid(error)}). Check `args`.") from None
    if not (issued.token or issued.certificate):
        raise UsageError(f"{name} printed neither a token nor a certificate. Log in to its provider again.")
    return issued


def _cluster_info(cluster: Cluster, authority: bytes | None) -> dict[str, Any]:
    configs = (each.extension for each in cluster.extensions if each.name == "client.authentication.k8s.io/exec")
    info = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": authority and base64.b64encode(authority).decode(),
        "proxy-url": cluster.proxy_url,
    }
    return {key: value for key, value in info.items() if value} | {"config": next(configs, None)}
