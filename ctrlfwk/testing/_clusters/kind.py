"""Points pytest-kind at a current kind for this machine. By itself it fetches one from 2022, for amd64."""

import os
import platform
import subprocess
from pathlib import Path

import pytest

KIND_VERSION = "v0.33.0"
KUBECTL_VERSION = "v1.37.0"  # That of this kind's default node image.
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def check_prerequisites(config: pytest.Config) -> None:
    if not hasattr(config.option, "kind_bin"):
        raise pytest.UsageError("--ctrlfwk-cluster=kind needs pytest-kind. Install ctrlfwk with its test extra.")
    if config.option.kubeconfig and getattr(config.option, "numprocesses", None):
        raise pytest.UsageError("Each xdist worker has its own kind cluster and kubeconfig. Leave out --kubeconfig.")
    engine = os.environ.get("KIND_EXPERIMENTAL_PROVIDER") or "docker"
    try:
        subprocess.run([engine, "info"], capture_output=True, check=True, timeout=60)
    except (OSError, subprocess.SubprocessError):
        raise pytest.UsageError(
            f"kind needs a running Docker engine, and `{engine} info` fails. Start one, "
            "or leave out --ctrlfwk-cluster=kind to use the embedded cluster, which needs none."
        ) from None


def configure(config: pytest.Config) -> None:
    """Fill in the options of pytest-kind that the user has left out."""
    options, system = config.option, platform.system().lower()
    if worker := getattr(config, "workerinput", {}).get("workerid"):
        # Each worker's `kind_cluster` creates and deletes its cluster, so they cannot share one.
        options.cluster_name += f"-{worker}"
    machine = _ARCHITECTURES.get(platform.machine().lower(), platform.machine().lower())
    suffix = ".exe" if system == "windows" else ""
    kind = os.environ.get("KIND_VERSION") or KIND_VERSION
    kubectl = os.environ.get("KUBECTL_VERSION") or KUBECTL_VERSION
    # pytest-kind downloads a program that is missing, from the URL that the variable holds at that moment.
    folder = Path(".pytest-kind", options.cluster_name).absolute()
    options.kind_bin = options.kind_bin or str(folder / f"kind-{kind}-{machine}{suffix}")
    options.kind_kubectl_bin = options.kind_kubectl_bin or str(folder / f"kubectl-{kubectl}-{machine}{suffix}")
    urls = {
        "KIND_DOWNLOAD_URL": f"https://github.com/kubernetes-sigs/kind/releases/download/{kind}/kind-{system}-{machine}",
        "KUBECTL_DOWNLOAD_URL": f"https://dl.k8s.io/release/{kubectl}/bin/{system}/{machine}/kubectl{suffix}",
    }
    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    for variable, url in urls.items():
        patch.setenv(variable, os.environ.get(variable) or url)
