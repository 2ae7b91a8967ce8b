"""The source of a release, from this clone's history."""

import subprocess

import platformdirs

from tests.support.kubectl import ROOT

COMMITS = {"1.0": "a32051b61b773dbeeb3bad0c9a808f617601675b", "1.1": "3eecf01ab8a6b4cef13240ea150dd2cba504333e"}


def released_source(version):
    folder = platformdirs.user_cache_path("ctrlfwk", ensure_exists=True) / f"source-{COMMITS[version]}"
    if not folder.exists():
        try:
            archive = subprocess.run(["git", "archive", COMMITS[version]], cwd=ROOT, capture_output=True, check=True)
        except (FileNotFoundError, subprocess.CalledProcessError):
            raise SystemExit(
                f"Error: an upgrade test needs the commit of {version}. Run: git fetch --unshallow"
            ) from None
        partial = folder.with_suffix(".partial")
        partial.mkdir(exist_ok=True)
        subprocess.run(["tar", "-x", "-C", partial], input=archive.stdout, check=True)
        partial.rename(folder)
    return folder
