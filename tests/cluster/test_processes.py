import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from ctrlfwk._model.errors import UsageError
from ctrlfwk.testing._clusters.embedded.processes import ProcessGroup

PARENT = """
import os, shutil, sys, threading
from pathlib import Path
from ctrlfwk.testing._clusters.embedded.processes import ProcessGroup

def start():
    global group
    group = ProcessGroup()
    group.start(Path(shutil.which("sleep")), ["600"])

thread = threading.Thread(target=start)
thread.start()
thread.join()
try:
    print(group.folder, flush=True)
    while sys.stdin.readline():
        if os.fork() == 0:
            print("forked", flush=True)
            sys.stdin.read()
            os._exit(0)
except KeyboardInterrupt:
    print("interrupted", flush=True)
    sys.stdin.read()
"""


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture
def parent():
    """A process that has started a program from a thread, which has since ended."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    code = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n{PARENT}"
    with subprocess.Popen([sys.executable, "-c", code], start_new_session=True, **pipes) as process:
        process.folder = Path(process.stdout.readline().strip())
        process.children = psutil.Process(process.pid).children()
        assert process.folder.is_dir() and [is_alive(child) for child in process.children] == [True, True]
        yield process


def assert_everything_goes(parent):
    deadline = time.monotonic() + 60
    while parent.folder.exists() or any(map(is_alive, parent.children)):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_nothing_outlives_a_killed_parent(parent):
    parent.kill()
    assert_everything_goes(parent)


def test_nothing_outlives_a_parent_that_exits_without_stopping(parent):
    parent.stdin.close()
    assert_everything_goes(parent)


def test_nothing_outlives_a_killed_parent_whose_fork_lives_on(parent):
    parent.stdin.write("fork\n")
    assert parent.stdout.readline() == "forked\n"
    parent.kill()
    assert_everything_goes(parent)


def test_ctrl_c_reaches_the_parent_alone(parent):
    os.killpg(parent.pid, signal.SIGINT)
    assert parent.stdout.readline() == "interrupted\n"
    assert all(is_alive(child) and os.getpgid(child.pid) != parent.pid for child in parent.children)


def test_a_file_that_cannot_run_is_named(tmp_path):
    (tmp_path / "etcd").touch(0o700)
    with contextlib.closing(ProcessGroup()) as group, pytest.raises(UsageError, match=r"Cannot run .*etcd"):
        group.start(tmp_path / "etcd", [])
