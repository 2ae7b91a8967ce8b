import os
import subprocess
import sys
from importlib.metadata import version

import pytest

from tests.support.command import ctrlfwk
from tests.support.operators import NOTE, write


def in_own_process(*arguments, flags=(), **options):
    return subprocess.run(
        [sys.executable, *flags, "-m", "ctrlfwk", *arguments], capture_output=True, text=True, timeout=90, **options
    )


def test_help_imports_nothing_heavy():
    done = in_own_process("--help", flags=["-X", "importtime"])
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "Usage: ctrlfwk" in done.stdout
    assert "typer" in imported
    assert not imported & {"pydantic", "aiohttp", "rich", "kr8s", "loguru", "yaml", "watchfiles"}


def test_version_is_that_of_the_installed_package():
    assert ctrlfwk("--version")[:2] == (0, f"ctrlfwk {version('ctrlfwk')}\n")


def test_logging_in_loads_no_library_for_another_programs_command_line(embedded):
    done = in_own_process("plan", "samples.widget", f"--kubeconfig={embedded.kubeconfig}", flags=["-X", "importtime"])
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "kr8s" in imported  # Not httpx: on Python 3.14, whose annotations are lazy, kr8s never reaches it.
    assert not imported & {"rich", "pygments"}


def test_no_kubeconfig_is_one_line_and_a_failure(tmp_path):
    write(tmp_path, {"notes.py": NOTE})
    environment = {name: value for name, value in os.environ.items() if name != "KUBECONFIG"}
    done = in_own_process("run", "notes", cwd=tmp_path, env=environment | {"HOME": str(tmp_path)})
    assert done.returncode != 0
    [line] = done.stderr.splitlines()
    assert line.startswith("Error: ") and "--kubeconfig" in line


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run"], "Missing argument"),
        (["walk"], "No such command"),
        (["run", "notes", "--leader-elct"], "--leader-elect"),
        (["run", "notes", "--max-concurrent-reconciles=0"], "Bad value for --max-concurrent-reconciles"),
        (["run", "notes", "--graceful-shutdown-timeout=soon"], "Bad value for --graceful-shutdown-timeout"),
        (["run", "notes", "--metrics-bind-address=8080"], "use a form like :8080"),
        (["run", "notes", "-n", "Not_One"], "'Not_One' is no namespace"),
        (["dev", "notes", "--log-level=loud"], "Bad value for --log-level"),
        (["dev", "absent"], "There is no module absent."),
        (["dev", "notes.absent"], "There is no module notes.absent."),
        (["dev", "notes", "--kubeconfig=config"], "never takes the current context"),
        (["dev", "notes", "--context="], "never takes the current context"),
        (["dev", "notes", "--kubeconfig=absent", "--context=staging"], "absent"),
    ],
)
def test_a_bad_flag_gets_one_message_and_a_failure(folder, arguments, message):
    write(folder, {"notes.py": NOTE})
    status, output, errors = ctrlfwk(*arguments)
    assert (status, output, errors.count("Error: ")) == (2, "", 1)
    assert message in errors.splitlines()[-1]
