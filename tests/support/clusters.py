"""An embedded cluster of a test's own."""

from ctrlfwk.testing._clusters.embedded.embedded import EmbeddedCluster


class OwnCluster(EmbeddedCluster):
    """Its API server takes more flags and variables, and may be killed."""

    def __init__(self, *, apiserver_args=(), apiserver_env=None):
        self.apiserver_args, self._apiserver_env = apiserver_args, apiserver_env

    def kill_apiserver(self):
        """With SIGKILL. etcd keeps the data."""
        self._processes.kill("kube-apiserver")

    def start_apiserver(self):
        """On the same port and data, unless it is running."""
        if not self._processes.is_running("kube-apiserver"):
            self._start_apiserver()

    def _start(self, name, flags, environment=None):
        if name == "kube-apiserver":
            flags, environment = [*flags, *self.apiserver_args], self._apiserver_env
        super()._start(name, flags, environment)
