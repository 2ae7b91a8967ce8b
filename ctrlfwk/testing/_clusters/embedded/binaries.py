"""Finds the control plane's programs, and installs them from conda-forge the first time."""

import asyncio
import os
import platform
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ctrlfwk._model.errors import UsageError

DEFAULT_VERSION = "1.34"
_PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl")


class _DownloadFailed(Exception):
    pass


def find_binaries() -> Path:
    """The folder that holds the programs."""
    if os.name != "posix":
        raise UsageError("The embedded cluster runs on Linux and macOS. On Windows, run it in WSL.")
    if assets := os.environ.get("KUBEBUILDER_ASSETS"):
        folder = Path(assets).expanduser().absolute()
        if missing := _missing(folder, _PROGRAMS):
            raise UsageError(
                f"KUBEBUILDER_ASSETS names {folder}, which has no executable {', '.join(missing)}. "
                "Correct it, or unset it to have the programs downloaded."
            )
        return folder

    version = (os.environ.get("CTRLFWK_KUBERNETES_VERSION") or DEFAULT_VERSION).removeprefix("v")
    if not re.fullmatch(r"1\.[0-9]{1,3}(\.[0-9]{1,3})?", version):
        raise UsageError(f"CTRLFWK_KUBERNETES_VERSION is {version!r}. Set it to a version such as {DEFAULT_VERSION}.")
    packages = (f"kubernetes-server={version}", f"kubernetes-client={version}", "etcd")
    try:
        return install(f"kubernetes-{version}", packages, _PROGRAMS)
    except ModuleNotFoundError as error:
        # Never by ctrlfwk's bare name, which could fetch a stranger's package.
        cure = "In your project, or in ctrlfwk's checkout, run: pip install -e '.[dev]'"
        raise UsageError(f"The embedded cluster needs the module {error.name}. {cure}") from None
    except (OSError, _DownloadFailed) as error:
        cure = "Set XDG_CACHE_HOME to a folder with 2 GB free" if isinstance(error, OSError) else "Check the network"
        cure += ", or choose another CTRLFWK_KUBERNETES_VERSION, or set KUBEBUILDER_ASSETS to a folder with"
        raise UsageError(f"Cannot install Kubernetes {version}: {error}\n{cure} {', '.join(_PROGRAMS)}.") from None


def install(name: str, packages: Sequence[str], programs: Sequence[str]) -> Path:
    """The folder in the user's cache that holds these programs. Only the first call downloads their packages."""
    import platformdirs

    prefix = platformdirs.user_cache_path("ctrlfwk").absolute() / f"{name}-{sys.platform}-{platform.machine()}"
    if _missing(prefix / "bin", programs):
        print(f"Installing {name} from conda-forge into {prefix}. This happens once.", file=sys.stderr, flush=True)
        with _lock(prefix):
            if _missing(prefix / "bin", programs):  # Or another process has done it meanwhile.
                _install(packages, programs, prefix)
    return prefix / "bin"


def _missing(folder: Path, programs: Sequence[str]) -> list[str]:
    return [name for name in programs if not shutil.which(folder / name)]


@contextmanager
def _lock(prefix: Path) -> Iterator[None]:
    import fcntl

    prefix.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{prefix}.lock", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _install(packages: Sequence[str], programs: Sequence[str], prefix: Path) -> None:
    """Build the prefix beside its place and rename it, so that an interrupted download is never taken for whole."""
    staging = Path(f"{prefix}.partial")
    shutil.rmtree(staging, ignore_errors=True)
    try:
        asyncio.run(_download(packages, staging / "prefix", staging / "cache"))
        folder = staging / "prefix" / "bin"
        if missing := _missing(folder, programs):
            raise _DownloadFailed(f"conda-forge's build has no {missing[0]}")
        for program in folder.iterdir():
            if program.name not in programs:  # The others are half of Kubernetes' size.
                program.unlink()
        shutil.rmtree(prefix, ignore_errors=True)
        folder.parent.rename(prefix)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


async def _download(packages: Sequence[str], prefix: Path, cache: Path) -> None:
    import rattler

    try:
        gateway, machine = rattler.Gateway(cache_dir=cache / "index"), rattler.VirtualPackage.detect()
        builds = await rattler.solve(["conda-forge"], packages, gateway=gateway, virtual_packages=machine)
        await rattler.install(builds, prefix, cache_dir=cache / "packages", show_progress=True)
    except Exception as error:  # rattler's errors share no base class.
        raise _DownloadFailed(error) from None
