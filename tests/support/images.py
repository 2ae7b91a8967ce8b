"""Builds images with Buildah, with no engine and no registry."""

import fcntl
import os
import platform
import shlex
import ssl
import subprocess
import tempfile

import platformdirs

BASE_IMAGE = "localhost/base"
SUITE = "bookworm"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{shlex.join(map(str, command))}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout.strip()


def base_files():
    """A Debian with Python, as a tar file. It takes 40 s to make, and so is kept in the user's cache."""
    archive = platformdirs.user_cache_path("ctrlfwk", ensure_exists=True) / f"base-{SUITE}-{platform.machine()}.tar"
    with open(f"{archive}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not archive.exists():
            with tempfile.TemporaryDirectory(dir=archive.parent) as folder:
                root = f"{folder}/root"
                run("debootstrap", "--variant=minbase", "--include=python3,python3-venv,ca-certificates", SUITE, root)
                # Without bytecode, as the slim images are.
                unwanted = ("./dev/*", "./var/cache/apt/*", "./var/lib/apt/lists/*", "./usr/share/doc", "__pycache__")
                run("tar", "-C", root, "-cf", f"{folder}/base.tar", *(f"--exclude={each}" for each in unwanted), ".")
                os.rename(f"{folder}/base.tar", archive)
    return archive


def add_base_image(buildah):
    scratch = run(*buildah, "from", "scratch")
    run(*buildah, "add", scratch, base_files(), "/")
    run(*buildah, "config", "--env", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", scratch)
    run(*buildah, "commit", "--rm", scratch, BASE_IMAGE)


def buildah_flags():
    """For a build that needs no container runtime, and in which pip reaches the package index as it does here."""
    flags = ["--isolation=chroot", "--pull-never"]
    if "PIP_INDEX_URL" in os.environ:
        flags += ["--build-arg", "PIP_INDEX_URL"]
    if bundle := os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile:
        flags += ["--volume", f"{bundle}:/run/index-ca.crt:ro", "--build-arg", "PIP_CERT=/run/index-ca.crt"]
    return flags
