"""Finds the control plane's programs, and installs them from conda-forge the first time."""

import asyncio
import os
import platform
import re
import shutil
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from ctrlfwk._model.errors import UsageError

DEFAULT_VERSION = "1.34"
_REQUIRED = ("etcd", "kube-apiserver", "kubectl")
_PROGRAMS = (*_REQUIRED, "kube-controller-manager")
_OTHERWISE = (
    f"choose another CTRLFWK_KUBERNETES_VERSION, or set KUBEBUILDER_ASSETS to a folder with {', '.join(_PROGRAMS)}"
)


@dataclass(frozen=True)
class Toolset:
    """Programs that are installed together."""

    name: str
    version: str
    packages: tuple[str, ...]
    """As conda takes them, such as `etcd=3.5`."""
    programs: tuple[str, ...]
    """What to keep of those packages' programs."""
    otherwise: str
    """What to do if they cannot be installed, as the end of a sentence."""

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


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
    packages = (f"kubernetes-server={version}", f"kubernetes-client={version}", "etcd")
    return install(Toolset("Kubernetes", version, packages, _PROGRAMS, _OTHERWISE))


def install(tools: Toolset) -> Path:
    """The folder in the user's cache that holds the programs. Only the first call downloads them."""
    with _needing("platformdirs"):
        import platformdirs
    cache = platformdirs.user_cache_path("ctrlfwk").absolute()
    prefix = cache / f"{tools.name.lower()}-{tools.version}-{sys.platform}-{platform.machine()}"
    if _missing(prefix / "bin", tools.programs):
        try:
            with _lock(tools, prefix):
                if _missing(prefix / "bin", tools.programs):
                    _install(tools, prefix)
        except OSError as error:
            raise UsageError(
                f"Cannot install {tools} into {prefix}: {error.strerror or error}. "
                f"Set XDG_CACHE_HOME to a writable folder with 2 GB free, or {tools.otherwise}."
            ) from None
    return prefix / "bin"


def _missing(folder: Path, programs: tuple[str, ...]) -> list[str]:
    return [name for name in programs if not shutil.which(folder / name)]


@contextmanager
def _needing(package: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError:
        # Never by ctrlfwk's bare name, which could fetch a stranger's package.
        cure = "In your project, or in ctrlfwk's checkout, run: pip install -e '.[dev]'"
        raise UsageError(f"The embedded cluster needs {package}. {cure}") from None


@contextmanager
def _lock(tools: Toolset, prefix: Path) -> Iterator[None]:
    import fcntl

    prefix.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{prefix}.lock", "w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            _tell(f"Waiting for another process, which is downloading {tools}...")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _install(tools: Toolset, prefix: Path) -> None:
    """Build the prefix beside its place and rename it, so that an interrupted download is never taken for whole."""
    staging = Path(f"{prefix}.partial")
    shutil.rmtree(staging, ignore_errors=True)
    try:
        _download(tools, staging / "prefix", staging / "cache")
        programs = staging / "prefix" / "bin"
        if missing := _missing(programs, tools.programs):
            raise UsageError(f"conda-forge's {tools} has no {missing[0]}. Instead, {tools.otherwise}.")
        for program in programs.iterdir():
            if program.name not in tools.programs:  # The others are half of Kubernetes' size.
                program.unlink()
        shutil.rmtree(prefix, ignore_errors=True)
        programs.parent.rename(prefix)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    _tell(f"Installed into {prefix}.")


def _download(tools: Toolset, prefix: Path, cache: Path) -> None:
    with _needing("py-rattler"):
        import rattler
        from rattler.exceptions import SolverError

    async def download() -> None:
        _tell(f"Looking up {tools} on conda-forge. This happens once.")
        packages = await rattler.solve(
            ["conda-forge"],
            tools.packages,
            gateway=rattler.Gateway(cache_dir=cache / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        _tell(f"Downloading {len(packages)} packages, {sum(package.size or 0 for package in packages) / 1e6:.0f} MB...")
        await rattler.install(packages, prefix, cache_dir=cache / "packages", show_progress=True)

    # The caller's thread may already run an event loop, so the download gets a thread, and Ctrl-C cancels it there.
    loop = asyncio.new_event_loop()
    task = loop.create_task(download())
    try:
        with closing(loop), ThreadPoolExecutor(1) as thread:
            try:
                thread.submit(loop.run_until_complete, task).result()
            finally:
                loop.call_soon_threadsafe(task.cancel)
    except SolverError:
        raise UsageError(
            f"conda-forge has no build of {tools} for {sys.platform} on {platform.machine()}. "
            f"Instead, {tools.otherwise}."
        ) from None
    except Exception as error:  # rattler's errors share no base class.
        raise UsageError(
            f"Cannot download {tools} from conda-forge: {error}\nCheck the network, or {tools.otherwise}."
        ) from None


def _tell(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
