"""The cluster of a `ctrlfwk dev` session, embedded or named, and the CRDs that it has been given."""

import asyncio
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from ctrlfwk._client.api import connect
from ctrlfwk._client.auth.kubeconfig import find_profile
from ctrlfwk._client.auth.login import Login
from ctrlfwk._deploy.crd.installation import install_crds
from ctrlfwk._model.model import Json
from ctrlfwk._runtime.cache.cache import Cache
from ctrlfwk.testing._clusters.embedded.embedded import EmbeddedCluster


@dataclass
class DevCluster:
    title: str
    shell_line: str
    """What makes `kubectl` in another terminal talk to it."""
    variables: dict[str, str]
    """What makes the operator talk to it."""
    on_new_kinds: Callable[[], None] = lambda: None
    is_introduced: bool = False
    _installed: dict[str, Json] = field(default_factory=dict)

    def install(self, crds: Sequence[Json]) -> list[str]:
        """Apply those that differ from last time, and give their names. Another project's gets a warning instead."""
        changed = {crd["metadata"]["name"]: crd for crd in crds if self._installed.get(crd["metadata"]["name"]) != crd}
        warnings: dict[str, str] = {}
        if changed:
            # Forgotten first: after a failure, the cluster may hold the old or the new one of each.
            before = {name: self._installed.pop(name, None) for name in changed}
            warnings = asyncio.run(self._apply(list(changed.values())))
            for warning in warnings.values():
                print(f"Warning: {warning}", file=sys.stderr)
            self._installed |= changed
            if any(_versions(before[name]) != _versions(crd) for name, crd in changed.items()):
                self.on_new_kinds()
        return [name for name in changed if name not in warnings]

    async def _apply(self, crds: Sequence[Json]) -> dict[str, str]:
        login = Login(self.variables["CTRLFWK_KUBECONFIG"] or None, self.variables["CTRLFWK_CONTEXT"] or None)
        try:
            async with connect(login) as api:
                return await install_crds(Cache(api), crds)
        finally:
            await login.close()


@contextmanager
def embedded_cluster() -> Iterator[DevCluster]:
    with EmbeddedCluster() as embedded:
        kubeconfig = str(embedded.kubeconfig)
        yield DevCluster(
            "the embedded cluster",
            f'export KUBECONFIG={shlex.quote(kubeconfig)} PATH={shlex.quote(str(embedded.kubectl.parent))}:"$PATH"',
            # KUBECONFIG too, so that any other client in the author's code stays off the user's own cluster.
            {"KUBECONFIG": kubeconfig, "CTRLFWK_KUBECONFIG": kubeconfig, "CTRLFWK_CONTEXT": ""}
            # Webhooks spare the operator's own namespace, and `default` is where a developer tries them.
            | {"CTRLFWK_LEADER_ELECTION_NAMESPACE": "kube-system"},
            embedded.start_controller_manager,  # Its garbage collector would take 30 s to notice them.
        )


def named_cluster(kubeconfig: Path | None, context: str) -> DevCluster:
    find_profile(kubeconfig, context)  # It says so if there is no such context.
    file = str(kubeconfig.absolute()) if kubeconfig else ""
    command = shlex.join(["kubectl", *(["--kubeconfig", file] if file else []), "--context", context])
    return DevCluster(
        f"the context {context}",
        f"alias kubectl={shlex.quote(command)}",
        {"CTRLFWK_KUBECONFIG": file, "CTRLFWK_CONTEXT": context},
    )


def _versions(crd: Json | None) -> list[str]:
    return [version["name"] for version in crd["spec"]["versions"]] if crd else []
