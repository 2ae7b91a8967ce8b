"""The cluster of a `ctrlfwk dev` session, embedded or named, and the CRDs that the operator has installed there."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ctrlfwk._client.auth.kubeconfig import find_profile
from ctrlfwk._model.wire import Json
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
    _installed: Sequence[Json] | None = None

    def note_installed(self, crds: Sequence[Json]) -> list[str]:
        """Gives the names of those that differ from last time."""
        before, self._installed = self._installed, crds
        if before is None or _versions(before) != _versions(crds):
            self.on_new_kinds()
        return [crd["metadata"]["name"] for crd in crds if crd not in (before or ())]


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


def _versions(crds: Sequence[Json]) -> set[tuple[str, str]]:
    return {(crd["metadata"]["name"], version["name"]) for crd in crds for version in crd["spec"]["versions"]}
