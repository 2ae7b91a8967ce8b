"""A real etcd, API server and controller manager, started in seconds and thrown away afterwards."""

import http.client
import json
import platform
import secrets
import socket
import ssl
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from ctrlfwk._model.errors import UsageError
from ctrlfwk._webhook.tls.authority import Authority
from ctrlfwk.testing._clusters.embedded.binaries import find_binaries
from ctrlfwk.testing._clusters.embedded.processes import ProcessGroup

# There is no kubelet, so tests write the status of workloads themselves, and no workload controller may fight them.
_CONTROLLERS = (
    "garbage-collector-controller",
    "namespace-controller",
    "serviceaccount-controller",
    "clusterrole-aggregation-controller",
    "persistentvolumeclaim-protection-controller",
    "persistentvolume-protection-controller",
)
# etcd listens on sockets in the private folder, which no other user can enter. It wants their names to look like
# host:port, and relative names stay within the 104 bytes that a socket's path may have.
_ETCD_SOCKET = "etcd:0"
_ETCD_PEER_URL = "unix://etcd-peer:0"
# Below the range from which kernels give ports to outgoing connections, one of which could otherwise take the port
# while the API server is down.
_PORTS = range(20000, 32000)
_PORT_ATTEMPTS = 5


class EmbeddedCluster:
    """A control plane on 127.0.0.1, with RBAC and no nodes. The public attributes exist once it has been entered."""

    def __enter__(self) -> Self:
        """Start etcd and the API server, downloading them first if need be, and wait until they are ready."""
        self._binaries = find_binaries()
        self.kubectl = self._binaries / "kubectl"
        self._processes = ProcessGroup()
        folder = self._processes.folder
        self.ca_file = folder / "ca.crt"
        self.token = secrets.token_hex(24)
        try:
            write_certificates(folder)
            write_private(folder / "tokens.csv", f"{self.token},admin,admin,system:masters\n".encode())
            self._tls = ssl.create_default_context(cafile=self.ca_file)
            self._start_etcd()
            self._start_apiserver_on_a_free_port()
            self._write_kubeconfig()
        except BaseException:
            self._processes.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._processes.close()

    @property
    def has_controller_manager(self) -> bool:
        return self._processes.is_running("kube-controller-manager")

    def start_controller_manager(self) -> None:
        """Start or restart the controller manager, and wait until it collects garbage.

        Its garbage collector looks for new kinds as it starts, and then only every 30 s: call this after adding CRDs.
        """
        processes = self._processes
        # Under its usual name, by which a webhook knows the garbage collector's bookkeeping.
        config, kubeconfig = json.loads(self.kubeconfig.read_text()), processes.folder / "controller-manager.kubeconfig"
        config["users"][0]["user"] |= {"as": "system:kube-controller-manager", "as-groups": ["system:masters"]}
        write_private(kubeconfig, json.dumps(config).encode())
        flags = [
            f"--kubeconfig={kubeconfig}",
            f"--controllers={','.join(_CONTROLLERS)}",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=1000",
            "--kube-api-burst=2000",
        ]
        self._start("kube-controller-manager", flags)
        # The collector deletes nothing until it has listed every kind, so the end of an orphan shows that it has.
        name = f"ctrlfwk-probe-{secrets.token_hex(4)}"
        owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": f"{name}-owner", "uid": name}
        orphan = {"metadata": {"name": name, "ownerReferences": [owner]}}
        path = "/api/v1/namespaces/kube-system/configmaps"
        processes.wait_until("kube-apiserver", lambda: self._ask("POST", path, orphan) in (201, 409))
        processes.wait_until("kube-controller-manager", lambda: self._ask("GET", f"{path}/{name}") == 404)

    def _write_kubeconfig(self) -> None:
        name, cluster = "ctrlfwk-embedded", {"server": self.server, "certificate-authority": str(self.ca_file)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": self.token}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": "admin", "namespace": "default"}}],
            "current-context": name,
        }
        self.kubeconfig = self._processes.folder / "kubeconfig"
        write_private(self.kubeconfig, json.dumps(config, indent=2).encode())

    def _start(self, name: str, flags: Sequence[str], environment: Mapping[str, str] | None = None) -> None:
        self._processes.start(self._binaries / name, flags, environment)

    def _start_etcd(self) -> None:
        flags = [
            "--data-dir=etcd-data",
            f"--listen-client-urls=unix://{_ETCD_SOCKET}",
            f"--advertise-client-urls=unix://{_ETCD_SOCKET}",
            f"--listen-peer-urls={_ETCD_PEER_URL}",
            f"--initial-advertise-peer-urls={_ETCD_PEER_URL}",
            f"--initial-cluster=default={_ETCD_PEER_URL}",
            # A lone member still waits out an election before it serves.
            "--heartbeat-interval=20",
            "--election-timeout=100",
        ]
        # etcd 3.4 refuses to run on ARM without this. Later versions ignore it, as they would not an unknown flag.
        environment = {"ETCD_UNSUPPORTED_ARCH": "arm64"} if platform.machine() in ("arm64", "aarch64") else {}
        self._start("etcd", flags, {**environment, "ETCD_UNSAFE_NO_FSYNC": "true"})
        # An API server that finds no socket backs off for a second.
        self._processes.wait_until("etcd", (self._processes.folder / _ETCD_SOCKET).exists)

    def _start_apiserver_on_a_free_port(self) -> None:
        for attempts_left in reversed(range(_PORT_ATTEMPTS)):
            self._port = _free_port()
            self.server = f"https://127.0.0.1:{self._port}"
            try:
                self._start_apiserver()
                return
            except UsageError as error:
                # Someone else can take the port between our look at it and the server's bind.
                if not attempts_left or "address already in use" not in str(error):
                    raise

    def _start_apiserver(self) -> None:
        flags = [
            f"--etcd-servers=unix://{_ETCD_SOCKET}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self._port}",
            "--tls-cert-file=serving.crt",
            "--tls-private-key-file=serving.key",
            "--client-ca-file=ca.crt",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=service-account.crt",
            "--service-account-signing-key-file=service-account.key",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--allow-privileged",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            # It refuses every Pod until the controller manager has made the namespace's default account.
            "--disable-admission-plugins=ServiceAccount",
            # Webhooks and aggregated APIs are looked up by their endpoints, so that no Service IP is ever dialled.
            "--enable-aggregator-routing",
            # A loopback address cannot be an endpoint of the `kubernetes` Service.
            "--endpoint-reconciler-type=none",
        ]
        self._start("kube-apiserver", flags)
        # The system namespaces are made in the background, and readiness does not wait for them.
        paths = ("/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-system")
        self._processes.wait_until("kube-apiserver", lambda: all(self._ask("GET", path) == 200 for path in paths))

    def _ask(self, method: str, path: str, body: object = None) -> int | None:
        """The status of one request, or `None` if our server did not answer."""
        connection = http.client.HTTPSConnection("127.0.0.1", self._port, context=self._tls, timeout=2)
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        with closing(connection), suppress(OSError, http.client.HTTPException):
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            response.read()
            return response.status
        return None


def write_certificates(folder: Path) -> None:
    """A .crt and a .key each for ca, serving and service-account."""
    authority = Authority.create(datetime.now(UTC))
    serving = authority.issue("127.0.0.1", "::1", "localhost", "kubernetes.default.svc")
    pairs = {"ca": authority.to_pem(), "serving": serving, "service-account": authority.issue("tokens")}
    for name, (certificate, key) in pairs.items():
        (folder / f"{name}.crt").write_bytes(certificate)
        write_private(folder / f"{name}.key", key)


def write_private(path: Path, content: bytes) -> None:
    path.touch(0o600)
    path.write_bytes(content)


def _free_port() -> int:
    for _ in range(100):
        port = secrets.choice(_PORTS)  # Not `random`, which tests seed alike in every process.
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise UsageError(f"Cannot listen on 127.0.0.1 at any port from {_PORTS[0]} to {_PORTS[-1]}. Is loopback up?")
