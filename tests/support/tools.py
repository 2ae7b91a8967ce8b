"""Programs that tests run beside Kubernetes. They come from conda-forge, as the embedded cluster's do."""

import subprocess

from ctrlfwk.testing._clusters.embedded.binaries import install


def find_tool(program, version, package=None):
    return install(f"{program}-{version}", [f"{package or program}={version}"], [program]) / program


def find_helm(version="4"):
    return find_tool("helm", version, "kubernetes-helm")


def find_kustomize():
    return find_tool("kustomize", "5")


def kustomize(*args):
    return subprocess.check_output([find_kustomize(), *args], text=True)


class Helm:
    """Its settings and cache go to `folder`, and stay out of the user's home."""

    def __init__(self, folder, kubeconfig=None, version="4"):
        self._program = find_helm(version)
        self._env = {"HOME": str(folder), "KUBECONFIG": str(kubeconfig or folder / "no-cluster")}

    def run(self, *args):
        return subprocess.run([self._program, *args], env=self._env, capture_output=True, text=True, timeout=300)

    def __call__(self, *args):
        done = self.run(*args)
        assert done.returncode == 0, f"helm {' '.join(map(str, args))} failed:\n{done.stdout}{done.stderr}"
        return done.stdout
