"""A Kubernetes of one real node, for a machine with no container engine.

It lives in Linux namespaces of its own, with no route out, and ends with the command that it was started for. It
changes no setting of the machine, and its cgroups lie under those of its caller.
"""

import contextlib
import json
import os
import platform
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import platformdirs
import yaml

from ctrlfwk.testing._clusters.embedded.binaries import DEFAULT_VERSION, install
from ctrlfwk.testing._clusters.embedded.embedded import write_certificates
from ctrlfwk.testing._clusters.embedded.processes import ProcessGroup
from tests.e2e.images import PAUSE
from tests.support.images import run

# From the range that is set aside for tests of networks.
ADDRESS, POD_RANGE, SERVICE_RANGE = "198.18.0.1", "198.18.1.0/24", "198.19.0.0/24"
CGROUPS = Path("/sys/fs/cgroup")
NAMESPACES = {"net": "--net", "mnt": "--mount", "pid": "--pid", "uts": "--uts", "ipc": "--ipc", "cgroup": "--cgroup"}
DEBIAN_PACKAGES = ("containerd", "runc", "containernetworking-plugins", "nftables")
KUBERNETES = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy", "kubectl")
# The kubelet sets these, and they hold for the whole machine.
KERNEL_SETTINGS = (
    *("vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops"),
    *("kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes"),
)


def lacking():
    """What this machine would need to run the node."""
    if sys.platform != "linux":
        return ["Linux"]
    programs = [name for name in ("buildah", "debootstrap", "apt-get", "unshare", "ip") if not shutil.which(name)]
    return [
        *(["root"] if os.geteuid() else []),
        *([f"the programs {', '.join(programs)}"] if programs else []),
        *([] if (CGROUPS / "memory/tasks").exists() else ["cgroup v1"]),
    ]


def run_beside_node(pytest, archives, folder):
    """Run pytest in the node's namespaces, with these images on the node. Gives its exit status."""
    version = (os.environ.get("CTRLFWK_KUBERNETES_VERSION") or DEFAULT_VERSION).removeprefix("v")
    packages = (f"kubernetes-server={version}", f"kubernetes-client={version}", "etcd")
    plan = {
        "kubernetes": install(f"node-{version}", packages, KUBERNETES),
        "runtime": unpack_runtime(),
        "cgroup": folder.name,
        "archives": archives,
        "pytest": pytest,
        "outside": current_namespaces(),
    }
    unshare = ["unshare", *NAMESPACES.values(), "--fork", "--kill-child", "--mount-proc"]
    command = [*unshare, sys.executable, "-m", __name__, json.dumps(plan, default=str)]
    try:
        # The node's files go where the caller removes them, after the mounts among them have ended.
        return subprocess.call(command, env=os.environ | {"TMPDIR": str(folder)})
    finally:
        remove_cgroups(folder.name)


def unpack_runtime():
    """The machine's own packages, with the libraries that it lacks. They are not installed, so no service starts."""
    root = platformdirs.user_cache_path("ctrlfwk", ensure_exists=True) / f"node-runtime-{platform.machine()}"
    if not root.exists():
        print(f"Downloading {', '.join(DEBIAN_PACKAGES)}. This happens once. If it fails, run apt-get update.")
        with tempfile.TemporaryDirectory(dir=root.parent) as folder:
            flags = ("--download-only", "--reinstall", "--no-install-recommends", "--yes")
            run("apt-get", "install", *flags, f"--option=Dir::Cache::Archives={folder}", *DEBIAN_PACKAGES)
            for package in Path(folder).glob("*.deb"):
                run("dpkg", "--extract", package, f"{folder}/root")
            os.rename(f"{folder}/root", root)
    return root


def current_namespaces():
    return [os.readlink(f"/proc/self/ns/{name}") for name in NAMESPACES]


def remove_cgroups(name):
    for _ in range(50):  # The kernel takes a moment to notice that their processes are gone.
        if not (tops := [path for tree in CGROUPS.iterdir() for path in tree.glob(f"**/{name}")]):
            return
        for path, *_ in (entry for top in tops for entry in os.walk(top, topdown=False)):
            with contextlib.suppress(OSError):
                os.rmdir(path)
        time.sleep(0.1)


class Node:
    """Only for a process in new namespaces: it rearranges their network and their mounts."""

    def __init__(self, kubernetes, runtime, cgroup, outside):
        assert set(outside).isdisjoint(current_namespaces()), "The node would change the machine itself."
        self.kubernetes, self.runtime, self.cgroup = Path(kubernetes), Path(runtime), cgroup
        self.processes = ProcessGroup()
        self.folder = self.processes.folder
        self.kubeconfig = self.folder / "kubeconfig"
        os.environ["PATH"] = f"{kubernetes}:{runtime}/usr/bin:{runtime}/usr/sbin:{os.environ['PATH']}"

    def start(self, archives):
        self._make_network()
        self._make_mounts()
        self._start_containerd()
        self._start_api_server()
        for archive in archives:
            run("ctr", "--namespace=k8s.io", "images", "import", archive)
        self._wait("kube-apiserver", "get", "--raw=/readyz")
        self._start_controllers()
        self._start_kubelet()
        self._wait("kubelet", "wait", "--for=condition=Ready", "node/node", "--timeout=0")
        self._wait("kube-controller-manager", "get", "serviceaccount", "default")

    def _make_network(self):
        socket.sethostname("node")
        run("ip", "link", "add", "eth0", "type", "veth", "peer", "name", "nowhere")
        for link in ("lo", "eth0", "nowhere"):
            run("ip", "link", "set", link, "up")
        run("ip", "address", "add", f"{ADDRESS}/24", "dev", "eth0")
        run("ip", "route", "add", "default", "dev", "eth0")  # Or a packet for a Service would never reach its rule.

    def _make_mounts(self):
        for folder in ("/run", "/var/log", "/var/lib"):
            run("mount", "--types=tmpfs", "none", folder)
        # Mounted anew in a cgroup namespace, each tree has the caller's cgroup for its root.
        trees = [line.split(":")[1] for line in Path("/proc/self/cgroup").read_text().splitlines()]
        run("umount", "--recursive", CGROUPS)
        run("mount", "--types=tmpfs", "none", CGROUPS)
        for controllers in filter(None, trees):
            tree = CGROUPS / controllers.removeprefix("name=")
            options = f"none,{controllers}" if controllers.startswith("name=") else controllers
            tree.mkdir()
            run("mount", "--types=cgroup", f"--options={options}", "cgroup", tree)
            (tree / self.cgroup).mkdir()
        for name in ("cpuset.cpus", "cpuset.mems"):  # A new cpuset is empty.
            (CGROUPS / "cpuset" / self.cgroup / name).write_text((CGROUPS / "cpuset" / name).read_text())
        run("mount", "--make-rshared", "/")
        for setting in map(Path("/proc/sys").joinpath, KERNEL_SETTINGS):
            run("mount", "--bind", self._write(setting.name, setting.read_text()), setting)

    def _start_containerd(self):
        addresses = {"type": "host-local", "subnet": POD_RANGE, "routes": [{"dst": "0.0.0.0/0"}]}
        network = {"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": addresses}]}
        self._write("pods.conflist", json.dumps(network))
        settings = f"""
            version = 2
            root = "{self.folder}/containerd"
            disabled_plugins = ["io.containerd.internal.v1.opt"] # It would write to /opt.
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{PAUSE}"
            restrict_oom_score_adj = true
            disable_apparmor = true
            cni = {{ bin_dir = "{self.runtime}/usr/lib/cni", conf_dir = "{self.folder}" }}
        """
        self._start("containerd", f"--config={self._write('containerd.toml', settings)}")
        self.processes.wait_until("containerd", Path("/run/containerd/containerd.sock").exists)

    def _start_api_server(self):
        write_certificates(self.folder)
        token = secrets.token_hex(16)
        self._write("tokens.csv", f"{token},admin,admin,system:masters\n")
        # The server makes this certificate itself, for its own address and for that of its Service.
        server = {"server": f"https://{ADDRESS}:6443", "certificate-authority": f"{self.folder}/apiserver.crt"}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "node", "cluster": server}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "node", "context": {"cluster": "node", "user": "admin"}}],
            "current-context": "node",
        }
        self._write("kubeconfig", json.dumps(config))
        self._start("etcd", "--data-dir=etcd", "--unsafe-no-fsync")
        self._start(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--advertise-address={ADDRESS}",
            f"--service-cluster-ip-range={SERVICE_RANGE}",
            f"--cert-dir={self.folder}",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=service-account.crt",
            "--service-account-signing-key-file=service-account.key",
            "--kubelet-preferred-address-types=InternalIP",
        )

    def _start_controllers(self):
        flags = (f"--kubeconfig={self.kubeconfig}", "--secure-port=0", "--leader-elect=false")
        keys = ("--root-ca-file=apiserver.crt", "--service-account-private-key-file=service-account.key")
        self._start("kube-controller-manager", *flags, *keys)
        self._start("kube-scheduler", *flags)

    def _start_kubelet(self):
        settings = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "cgroupDriver": "cgroupfs",
            "cgroupRoot": f"/{self.cgroup}",
            "failCgroupV1": False,
            "failSwapOn": False,
            "oomScoreAdj": 0,
            # The disk and the memory are shared with the machine, whose use of them must evict no pod and no image.
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "10Mi"},
            "resolvConf": "",
            "clusterDNS": ["198.19.0.10"],  # Nothing answers there. Without one, each pod gets a warning.
            # Only what is inside these namespaces can reach it.
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
        }
        login, config = f"--kubeconfig={self.kubeconfig}", self._write("kubelet.yaml", yaml.safe_dump(settings))
        self._start("kubelet", login, f"--config={config}", f"--node-ip={ADDRESS}", f"--root-dir={self.folder}/kubelet")
        # The size of the connection table is the machine's setting, which 0 leaves alone.
        self._start("kube-proxy", login, "--proxy-mode=nftables", "--conntrack-max-per-core=0")

    def _start(self, program, *flags):
        libraries = ":".join(map(str, self.runtime.glob("**/lib/*-linux-gnu")))
        self.processes.start(Path(shutil.which(program)), flags, {"LD_LIBRARY_PATH": libraries})

    def _wait(self, program, *arguments):
        command = ["kubectl", f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder}/kubectl", *arguments]
        self.processes.wait_until(program, lambda: subprocess.run(command, capture_output=True).returncode == 0)

    def _write(self, name, text):
        (self.folder / name).write_text(text)
        return self.folder / name


def main(archives, pytest, **parts):
    """Process 1 of the new namespaces. When it ends, the kernel ends all others."""
    for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
        os.environ.pop(name, None)
    print("Starting the node...", flush=True)
    node = Node(**parts)
    node.start(archives)
    tests = subprocess.Popen([*pytest, "--ctrlfwk-cluster=existing", f"--ctrlfwk-kubeconfig={node.kubeconfig}"])
    while (ended := os.wait())[0] != tests.pid:  # Orphans are left to process 1.
        pass
    return os.waitstatus_to_exitcode(ended[1])


if __name__ == "__main__":
    sys.exit(main(**json.loads(sys.argv[1])))
