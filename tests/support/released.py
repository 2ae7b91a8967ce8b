"""The source of 1.0, from this clone's history."""

import subprocess

import platformdirs

from tests.support.kubectl import ROOT

RELEASED_COMMIT = "a32051b61b773dbeeb3bad0c9a808f617601675b"


def released_source():
    folder = platformdirs.user_cache_path("ctrlfwk", ensure_exists=True) / f"source-{RELEASED_COMMIT}"
    if not folder.exists():
        try:
            archive = subprocess.run(["git", "archive", RELEASED_COMMIT], cwd=ROOT, capture_output=True, check=True)
        except (FileNotFoundError, subprocess.CalledProcessError):
            raise SystemExit("Error: an upgrade test needs the commit of 1.0. Run: git fetch --unshallow") from None
        partial = folder.with_suffix(".partial")
        partial.mkdir(exist_ok=True)
        subprocess.run(["tar", "-x", "-C", partial], input=archive.stdout, check=True)
        partial.rename(folder)
    return folder
