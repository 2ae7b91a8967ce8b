import contextlib
import json
import socket
import ssl
import stat
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from ctrlfwk._model.errors import UsageError
from ctrlfwk.testing._clusters.embedded import embedded as module
from tests.support.clusters import OwnCluster
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def cluster():
    """A cluster of our own, to kill and restart. It starts by losing a race for its port."""
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.MonkeyPatch.context() as patch:
        ports = iter([taken.getsockname()[1]])
        free_port = module._free_port
        patch.setattr(module, "_free_port", lambda: next(ports, None) or free_port())
        patch.setenv("ETCD_DATA_DIR", "/a/variable/that/etcd/must/not/see")
        started = OwnCluster(apiserver_args=["--service-node-port-range=100-101"]).__enter__()
        assert not started.server.endswith(f":{taken.getsockname()[1]}")
    yield started
    folder = started.kubeconfig.parent
    running = programs(started)
    started.__exit__()
    assert not folder.exists() and not any(process.is_running() for process in running)


def programs(cluster):
    folder = cluster.kubeconfig.parent.resolve()
    found = []
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            found += [child] if Path(child.cwd()) == folder else []
    return found


def kubectl(cluster, *arguments, stdin=None, config=None):
    command = [cluster.kubectl, "--kubeconfig", config or cluster.kubeconfig, *arguments]
    environment = {"HOME": str(cluster.kubeconfig.parent)}
    done = subprocess.run(command, input=stdin and json.dumps(stdin), env=environment, capture_output=True, text=True)
    return (done.stdout + done.stderr).strip()


def create(cluster, api_version, kind, metadata, *flags, **rest):
    obj = {"apiVersion": api_version, "kind": kind, "metadata": metadata, **rest}
    return kubectl(cluster, "create", "--validate=false", "-f", "-", "-o=jsonpath={.metadata.uid}", *flags, stdin=obj)


def test_only_the_api_server_has_a_port_and_only_we_can_enter_the_folder(cluster):
    sockets = [each for process in programs(cluster) for each in process.net_connections("inet")]
    listening = [f"https://{each.laddr.ip}:{each.laddr.port}" for each in sockets if each.status == "LISTEN"]
    assert listening == [cluster.server]
    assert stat.S_IMODE(cluster.kubeconfig.parent.stat().st_mode) == 0o700


@pytest.mark.parametrize("name", ["127.0.0.1", "::1", "localhost", "kubernetes.default.svc"])
def test_the_certificate_is_valid_for(cluster, name):
    context = ssl.create_default_context(cafile=cluster.ca_file)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    address = ("127.0.0.1", int(cluster.server.rpartition(":")[2]))
    with socket.create_connection(address) as plain, context.wrap_socket(plain, server_hostname=name) as secure:
        assert secure.getpeercert()


def test_extra_flags_reach_the_api_server(cluster):
    assert "100-101" in kubectl(cluster, "create", "service", "nodeport", "a", "--tcp=1", "--node-port=30000")


def test_a_service_account_logs_in_and_is_held_to_its_role(cluster):
    kubectl(cluster, "create", "serviceaccount", "robot")
    kubectl(cluster, "create", "role", "robot", "--verb=create,delete", "--resource=configmaps")
    kubectl(cluster, "create", "rolebinding", "robot", "--role=robot", "--serviceaccount=default:robot")
    robot = f"--token={kubectl(cluster, 'create', 'token', 'robot')}"
    assert '"system:serviceaccount:default:robot" cannot list' in kubectl(cluster, "get", "secrets", robot)
    owner = {"apiVersion": "v1", "kind": "Secret", "name": "a", "uid": "a", "blockOwnerDeletion": True}
    metadata = {"name": "a", "ownerReferences": [owner]}
    eventually(lambda: "cannot set blockOwnerDeletion" in create(cluster, "v1", "ConfigMap", metadata, robot))


def test_a_client_certificate_signed_with_the_ca_key_logs_in(cluster, tmp_path):
    key_file = cluster.ca_file.with_suffix(".key")
    key = serialization.load_pem_private_key(key_file.read_bytes(), None)
    now = datetime.now(UTC)
    certificate = x509.CertificateBuilder(
        issuer_name=x509.load_pem_x509_certificate(cluster.ca_file.read_bytes()).subject,
        subject_name=x509.Name.from_rfc4514_string("CN=certified"),
        public_key=key.public_key(),
        serial_number=1,
        not_valid_before=now - timedelta(hours=1),
        not_valid_after=now + timedelta(hours=1),
    ).sign(key, hashes.SHA256())
    (tmp_path / "crt").write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
    config = json.loads(cluster.kubeconfig.read_text())
    config["users"][0]["user"] = {
        "client-certificate": str(tmp_path / "crt"),
        "client-key": str(key_file),
    }
    (tmp_path / "config").write_text(json.dumps(config))
    assert 'User "certified" cannot list' in kubectl(cluster, "get", "secrets", config=tmp_path / "config")


def test_a_restarted_controller_manager_collects_for_a_new_kind_and_runs_no_workloads(cluster):
    cluster.start_controller_manager()
    kubectl(cluster, "create", "deployment", "idle", "--image=none")
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    spec = {
        "group": "a.example",
        "scope": "Namespaced",
        "names": {"kind": "Toy", "plural": "toys"},
        "versions": [version],
    }
    create(cluster, "apiextensions.k8s.io/v1", "CustomResourceDefinition", {"name": "toys.a.example"}, spec=spec)
    eventually(lambda: "No resources" in kubectl(cluster, "get", "toys"))
    owner = {"apiVersion": "a.example/v1", "kind": "Toy", "name": "a"}
    owner["uid"] = create(cluster, "a.example/v1", "Toy", {"name": "a"})
    create(cluster, "v1", "ConfigMap", {"name": "child", "ownerReferences": [owner]})
    before = set(programs(cluster))

    cluster.start_controller_manager()

    assert len(before - set(programs(cluster))) == 1 and len(programs(cluster)) == 3
    assert kubectl(cluster, "get", "configmap", "child", "-o=name") == "configmap/child"
    kubectl(cluster, "delete", "toy", "a")
    eventually(lambda: "NotFound" in kubectl(cluster, "get", "configmap", "child"))
    eventually(lambda: kubectl(cluster, "get", "serviceaccount", "default", "-o=name") == "serviceaccount/default")
    eventually(lambda: "configmaps" in kubectl(cluster, "get", "clusterrole", "view", "-o=jsonpath={.rules}"))
    assert kubectl(cluster, "get", "deployment", "idle", "-o=jsonpath={.status}") == "{}"


def test_a_killed_api_server_comes_back_on_its_port_with_its_data(cluster):
    uid = create(cluster, "v1", "ConfigMap", {"name": "kept"})
    cluster.kill_apiserver()
    assert "refused" in kubectl(cluster, "get", "--raw", "/readyz")
    cluster.start_apiserver()
    assert kubectl(cluster, "get", "configmap", "kept", "-o=jsonpath={.metadata.uid}") == uid


def test_a_failed_start_shows_the_log_and_leaves_nothing():
    before = set(psutil.Process().children())
    failed = OwnCluster(apiserver_args=["--no-such-flag"])
    with pytest.raises(UsageError, match=r"(?s)kube-apiserver exited with status 1.*unknown flag: --no-such-flag"):
        failed.__enter__()
    assert set(psutil.Process().children()) <= before
    assert not failed.ca_file.parent.exists()
