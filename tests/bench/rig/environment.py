"""Gives every contender the same Python 3.14, with its libraries installed and compiled to bytecode."""

import asyncio
import hashlib
import shutil
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

from tests.bench.rig.failure import BenchError

ROOT = Path(__file__).resolve().parents[3]
FOLDER = ROOT / ".bench"
OPERATORS = ROOT / "tests/bench/operators"


@dataclass(frozen=True)
class Environment:
    """Two virtual environments, because libraries import what they find: httpx loads rich if it is installed."""

    version: str
    ours: Path
    peers: Path


def prepare(python: str | None, *, with_peers: bool) -> Environment:
    FOLDER.mkdir(exist_ok=True)
    python = python or shutil.which("python3.14") or _conda_python()
    version = _run(python, "-c", "import platform; print(platform.python_version())").strip()
    if not version.startswith("3.14."):
        raise BenchError(f"{python} is Python {version}, and the benchmark needs 3.14. Leave out --python to fetch it.")
    environment = Environment(version, FOLDER / "ours/bin", FOLDER / "peers/bin")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needs = f"{version} {ROOT} {project['dependencies']} {project['scripts']}"
    _install(python, environment.ours, needs, "--editable", ROOT)
    # pip compiles what it installs, but not a checkout.
    _run(environment.ours / "python", "-m", "compileall", "-q", ROOT / "ctrlfwk", ROOT / "samples", OPERATORS)
    if with_peers:
        requirements = OPERATORS / "requirements.txt"
        _install(python, environment.peers, f"{version} {requirements.read_text()}", "--requirement", requirements)
    return environment


def _conda_python() -> str:
    prefix = FOLDER / "python"
    if not (done := prefix / ".installed").exists():
        import rattler

        async def download() -> None:
            cache = FOLDER / "downloads"
            packages = await rattler.solve(
                ["conda-forge"],
                ["python=3.14", "python_abi 3.14.* *_cp314"],  # Not the free-threaded build.
                gateway=rattler.Gateway(cache_dir=cache / "index"),
                virtual_packages=rattler.VirtualPackage.detect(),
            )
            await rattler.install(packages, prefix, cache_dir=cache / "packages", show_progress=False)
            shutil.rmtree(cache)

        print("Downloading Python 3.14 from conda-forge. This happens once.", file=sys.stderr)
        shutil.rmtree(prefix, ignore_errors=True)
        try:
            asyncio.run(download())
        except Exception as error:  # rattler's errors share no base class.
            raise BenchError(f"Cannot download Python 3.14: {error}\nName one with --python.") from None
        done.touch()
    return str(prefix / "bin/python3.14")


def _install(python: str, programs: Path, needs: str, *what: str | Path) -> None:
    stamp, digest = programs.parent / ".installed", hashlib.sha256(needs.encode()).hexdigest()
    if (programs / "python").exists() and stamp.exists() and stamp.read_text() == digest:
        return
    print(f"Installing into {programs.parent.relative_to(ROOT)}...", file=sys.stderr)
    _run(python, "-m", "venv", "--clear", programs.parent)
    _run(programs / "python", "-m", "pip", "install", "--quiet", "--compile", "--disable-pip-version-check", *what)
    stamp.write_text(digest)


def _run(*command: str | Path) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True)
    except OSError as error:
        raise BenchError(f"Cannot run {command[0]}: {error.strerror}.") from None
    if done.returncode:
        raise BenchError(f"`{' '.join(map(str, command))}` failed:\n{done.stdout}{done.stderr}")
    return done.stdout
