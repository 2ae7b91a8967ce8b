import json
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from ctrlfwk._cli.development.cluster import DevCluster
from ctrlfwk._cli.development.session import is_source
from tests.support.kubectl import Kubectl
from tests.support.operators import NOTE, write
from tests.support.program import Program

COMMAND = (Path(sys.executable).with_name("ctrlfwk"), "dev")
RUNNING = "The operator is running"
NOT_RUNNING = "The operator is not running"


def note(name, **spec):
    return json.dumps({"apiVersion": "cli.ctrlfwk.com/v1", "kind": "Note", "metadata": {"name": name}, "spec": spec})


def family(session):
    return psutil.Process(session.process.pid).children(recursive=True)


def alive(processes):
    def is_alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(is_alive, processes))


@pytest.mark.soak
def test_one_cluster_lasts_through_edits_mistakes_and_new_models_until_ctrl_c(tmp_path):
    project, scratch = tmp_path / "project", tmp_path / "scratch"
    scratch.mkdir()
    write(project, {"operator.py": "from notes import *\n", "notes.py": NOTE})
    # Settings that are meant for `ctrlfwk run` must not lead this session to another cluster.
    environment = {"CTRLFWK_KUBECONFIG": str(tmp_path / "absent"), "CTRLFWK_CONTEXT": "mine", "TMPDIR": str(scratch)}
    with Program(*COMMAND, "operator.py", cwd=project, env=os.environ | environment, process_group=0) as session:
        kubectl = Kubectl.pasted(session.expect("export KUBECONFIG="))

        def wait_for_data(**data):
            def is_there():
                return (kubectl.get("configmap", "a") or {}).get("data", {}) == data

            session.wait_until(is_there, data)

        session.expect(RUNNING)
        kubectl("apply", "-f", "-", stdin=note("a", text="hi"))
        wait_for_data(code="one", text="hi")
        first = family(session)

        write(project, {"notes.py": NOTE.replace('"one"', '"two"')})
        session.expect("notes.py changed")
        wait_for_data(code="two", text="hi")
        assert len(alive(first)) == len(first) - 1
        assert session.output.count("Installed the CRD") == 1

        write(project, {"notes.py": "def ("})
        assert "notes.py, line 1" in session.expect("SyntaxError")
        session.expect(NOT_RUNNING)
        assert kubectl("get", "notes", "-o", "name") == "note.cli.ctrlfwk.com/a"

        write(project, {"notes.py": NOTE.replace('version="v1"', 'version="v1", scope="Cluster"')})
        assert "spec.scope" in session.expect("Cannot install the CRDs")
        session.expect(NOT_RUNNING)

        write(project, {"notes.py": NOTE.replace('    text: str = ""', '    text: str = ""\n    color: str = "red"')})
        session.expect("Installed the CRD notes.cli.ctrlfwk.com")
        wait_for_data(code="one", text="hi", color="red")
        assert "color" in kubectl("get", "crd", "notes.cli.ctrlfwk.com", "-o", "json")

        kubectl("delete", "note", "a")
        wait_for_data()

        last = family(session)
        os.killpg(session.process.pid, signal.SIGINT)  # As a terminal does.
        assert session.wait() == 0
    assert "Traceback" not in session.output
    assert (alive(first + last), list(scratch.iterdir())) == ([], [])


@pytest.fixture
def named(embedded, kube, tmp_path):
    """Arguments that name a context which is not its kubeconfig's current one."""
    config = json.loads(embedded.kubeconfig.read_text())
    write(tmp_path, {"config": json.dumps(config | {"current-context": "absent"})})
    return (*COMMAND, "notes", "--kubeconfig=config", "--context=ctrlfwk-embedded", "-n", kube.namespace)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_named_context_is_served_and_the_operator_ends_with_the_session(named, kube, tmp_path, number):
    with_worker = "import subprocess\nsubprocess.Popen(['sleep', '600'])\n" + NOTE
    write(tmp_path, {"notes.py": with_worker})
    with Program(*named, cwd=tmp_path) as session:
        assert "--context ctrlfwk-embedded" in session.expect("kubectl")
        session.expect(RUNNING)
        [applied] = kube.apply_yaml(note("a"))
        kube.wait_for_ready(applied)
        processes = family(session)
        assert len(processes) == 2
        session.process.send_signal(number)
        assert session.wait() == (0 if number == signal.SIGTERM else -number)
    assert ("Stopping" in session.output) == (number == signal.SIGTERM)
    kube.wait_until(lambda: not alive(processes), "the operator and its worker to end")


def test_a_broken_first_version_is_waited_out_but_a_target_with_no_reconciler_is_not(named, tmp_path):
    write(tmp_path, {"notes.py": "def ("})
    with Program(*named, cwd=tmp_path) as session:
        session.expect(NOT_RUNNING)
        write(tmp_path, {"notes.py": NOTE})
        session.expect(RUNNING)

    write(tmp_path, {"notes.py": ""})
    with Program(*named, cwd=tmp_path) as session:
        assert session.wait() == 2
    assert session.lines[-1].startswith("Error: notes has no reconciler.")


def test_the_garbage_collector_is_started_for_new_kinds_and_once_for_an_operator_with_no_crd():
    starts = []
    cluster = DevCluster("", "", {}, lambda: starts.append(1))
    crd = {"metadata": {"name": "notes"}, "spec": {"versions": [{"name": "v1"}]}}
    seen = [(cluster.note_installed(crds), len(starts)) for crds in ([], [], [crd], [crd])]
    assert seen == [([], 1), ([], 1), (["notes"], 2), ([], 2)]


@pytest.mark.parametrize(
    ("path", "counts"),
    [
        ("pkg/model.py", True),
        ("beside.py", True),
        ("pkg/release/app.yaml", True),
        ("example.yaml", False),
        ("pkg/operator.log", False),
        ("pkg/.#model.py", False),
        (".venv/bin/activate_this.py", False),
        ("env/lib/python3.11/site-packages/yaml/loader.py", False),
    ],
)
def test_only_source_files_cause_a_restart(path, counts):
    root = Path("/home/me/.hidden/project")
    assert is_source(root / path, {root}, [root / "pkg"]) == counts
