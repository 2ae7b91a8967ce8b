"""Finds the control plane's programs, and installs them from conda-forge the first time."""

import os
import platform
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ctrlfwk._cluster.errors import ClusterError, missing_extra
from ctrlfwk._model.errors import UsageError

DEFAULT_VERSION = "1.34"
_REQUIRED = ("etcd", "kube-apiserver", "kubectl")
_PROGRAMS = (*_REQUIRED, "kube-controller-manager")
_OTHERWISE = f"set KUBEBUILDER_ASSETS to a folder that holds {', '.join(_PROGRAMS)}"


def find_binaries() -> Path:
    """The folder that holds the programs. Only one named by `KUBEBUILDER_ASSETS` may lack the controller manager."""
    if os.name != "posix":
        raise UsageError("The embedded cluster runs on Linux and macOS. On Windows, run it in WSL.")
    if assets := os.environ.get("KUBEBUILDER_ASSETS"):
        folder = Path(assets).expanduser().absolute()
        if missing := _missing(folder, _REQUIRED):
            raise UsageError(
                f"KUBEBUILDER_ASSETS names {folder}, which has no executable {', '.join(missing)}. "
                "Correct it, or unset it to have the programs downloaded."
            )
        return folder

    version = (os.environ.get("CTRLFWK_KUBERNETES_VERSION") or DEFAULT_VERSION).removeprefix("v")
    if not re.fullmatch(r"1\.[0-9]{1,3}(\.[0-9]{1,3})?", version):
        raise UsageError(f"CTRLFWK_KUBERNETES_VERSION is {version!r}. Set it to a version such as {DEFAULT_VERSION}.")
    prefix = _cache() / f"kubernetes-{version}-{sys.platform}-{platform.machine()}"
    if _missing(prefix / "bin", _PROGRAMS):
        try:
            with _lock(prefix):
                if _missing(prefix / "bin", _PROGRAMS):
                    _install(version, prefix)
        except OSError as error:
            raise UsageError(
                f"Cannot install Kubernetes into {prefix}: {error.strerror or error}. "
                f"Set XDG_CACHE_HOME to a writable folder with 2 GB free, or {_OTHERWISE}."
            ) from None
    return prefix / "bin"


def _missing(folder: Path, programs: tuple[str, ...]) -> list[str]:
    return [name for name in programs if not shutil.which(folder / name)]


def _cache() -> Path:
    try:
        import platformdirs
    except ModuleNotFoundError:
        raise missing_extra("platformdirs") from None
    return platformdirs.user_cache_path("ctrlfwk").absolute()


@contextmanager
def _lock(prefix: Path) -> Iterator[None]:
    import fcntl

    prefix.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{prefix}.lock", "w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            _tell("Waiting for another process, which is downloading Kubernetes...")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _install(version: str, prefix: Path) -> None:
    """Build the prefix beside its place and rename it, so that an interrupted download is never taken for whole."""
    staging = Path(f"{prefix}.partial")
    shutil.rmtree(staging, ignore_errors=True)
    try:
        _download(version, staging / "prefix", staging / "cache")
        programs = staging / "prefix" / "bin"
        if missing := _missing(programs, _PROGRAMS):
            raise ClusterError(f"conda-forge's Kubernetes {version} has no {missing[0]}. Instead, {_OTHERWISE}.")
        for program in programs.iterdir():
            if program.name not in _PROGRAMS:  # The kubelet, the scheduler and the like are half of the size.
                program.unlink()
        shutil.rmtree(prefix, ignore_errors=True)
        programs.parent.rename(prefix)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    _tell(f"Installed into {prefix}.")


def _download(version: str, prefix: Path, cache: Path) -> None:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    try:
        import rattler
        from rattler.exceptions import SolverError
    except ModuleNotFoundError:
        raise missing_extra("py-rattler") from None

    async def download() -> None:
        _tell(f"Looking up Kubernetes {version} on conda-forge. This happens once.")
        packages = await rattler.solve(
            ["conda-forge"],
            [f"kubernetes-server={version}", f"kubernetes-client={version}", "etcd"],
            gateway=rattler.Gateway(cache_dir=cache / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        _tell(f"Downloading {len(packages)} packages, {sum(package.size or 0 for package in packages) / 1e6:.0f} MB...")
        await rattler.install(packages, prefix, cache_dir=cache / "packages", show_progress=True)

    # The caller's thread may already run an event loop, so the download gets a thread, and Ctrl-C cancels it there.
    loop = asyncio.new_event_loop()
    task = loop.create_task(download())
    try:
        with ThreadPoolExecutor(1) as thread:
            try:
                thread.submit(loop.run_until_complete, task).result()
            finally:
                loop.call_soon_threadsafe(task.cancel)
    except SolverError:
        raise UsageError(
            f"conda-forge has no build of Kubernetes {version} and etcd for {sys.platform} on {platform.machine()}. "
            f"Choose another CTRLFWK_KUBERNETES_VERSION, or {_OTHERWISE}."
        ) from None
    except Exception as error:  # rattler's errors share no base class.
        raise ClusterError(
            f"Cannot download Kubernetes {version} from conda-forge: {error}\nCheck the network, or {_OTHERWISE}."
        ) from None
    finally:
        loop.close()


def _tell(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
