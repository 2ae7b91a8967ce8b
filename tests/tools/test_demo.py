"""`make demo`, and the set-up before it."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def make(*arguments, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "MFLAGS"))}
    return subprocess.run(["make", *arguments], cwd=ROOT, env=environment | variables, capture_output=True, text=True)


pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")


@pytest.mark.soak
def test_the_demo_tells_its_story_and_cleans_up(tmp_path):
    # --old-file: the environment that runs this test is the set-up, and must not be installed anew.
    done = make("demo", f"VENV={sys.prefix}", f"--old-file={sys.prefix}/.runnable", TMPDIR=str(tmp_path))
    assert done.returncode == 0, done.stdout + done.stderr
    story = done.stdout
    for told in (
        "Waiting for Secret default/demo-credentials",
        "True    Reconciled",
        '{"username":"grace"}',
        "its annotation is gone",
        "All checks passed",
    ):
        assert told in story
        story = story.partition(told)[2]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ('[ "$1" = --version ] && echo Python 3.9.2', "is Python 3.9.2."),
        ("exit 127", "is not installed."),
        (f'[ "$2" != "import venv" ] && exec {shlex.quote(sys.executable)} "$@"', "apt-get install python3."),
    ],
)
def test_a_python_that_will_not_do_is_named_with_the_cure(tmp_path, script, message):
    python = tmp_path / "python"
    python.write_text(f"#!/bin/sh\n{script}\n")
    python.chmod(0o755)
    done = make("demo", f"PYTHON={python}", f"VENV={tmp_path}/venv")
    assert done.returncode != 0 and message in done.stderr
    assert not (tmp_path / "venv").exists()
