"""The plugin as a user meets it: pytest in a project of its own. No test here can reach a real docker or kind."""

import json
import os
import platform
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import coverage
import pytest

from ctrlfwk.kinds import ClusterRole, ClusterRoleBinding, Namespace
from ctrlfwk.testing._clusters import kind as _kind

OPERATOR = """
from ctrlfwk import ApiError, CustomResource, Model, Reconciler, Step
from ctrlfwk.kinds import Secret

class MemoSpec(Model):
    nosy: bool = False

class Memo(CustomResource, group="plugin.test.ctrlfwk.com", version="v1"):
    spec: MemoSpec = MemoSpec()

class MemoReconciler(Reconciler[Memo]):
    def get_steps(self, ctx):
        return [Step("thread", self.in_thread), Step("loop", self.on_loop)]

    def in_thread(self, ctx):
        ctx.log.info("covered in a thread")

    async def on_loop(self, ctx):
        ctx.log.info("covered on the loop")
        if ctx.custom_resource.spec.nosy:
            try:
                await ctx.client.get(Secret, "none")
            except ApiError:
                pass
"""
TESTS = """
import os, pathlib, time, pytest
from memo import *

@pytest.mark.parametrize("number", range(2))
def test_ready(kube, number):
    kube.run(MemoReconciler())
    kube.wait_for_ready(kube.apply(Memo(), "demo"))
    made = [kube.namespace, kube._cluster.accounts._namespace]
    pathlib.Path(f"made-{number}").write_text(" ".join(made))
"""
NOSY = """
def test_nosy(kube):
    operator = kube.run(MemoReconciler())
    kube.apply(Memo(spec=MemoSpec(nosy=True)), "demo")
    while "patch memos/status demo" not in map(str, operator.writes):
        time.sleep(0.01)
"""
KIND = """#!/bin/sh
echo "$@" >> {log}
if [ "$1" = create ]; then
    name=${{3#--name=}}
    /bin/sed "s/ctrlfwk-embedded/kind-$name/" {kubeconfig} > "${{4#--kubeconfig=}}"
fi
"""


class Project:
    def __init__(self, folder):
        self.folder = folder
        (folder / "bin").mkdir()
        (folder / "memo.py").write_text(OPERATOR)
        (folder / "test_memo.py").write_text(TESTS)

    def script(self, name, text):
        path = self.folder / "bin" / name
        path.write_text(text)
        path.chmod(0o755)

    def pytest(self, *arguments, before=(), **variables):
        kept = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "KIND_"))}
        environment = kept | {"PATH": str(self.folder / "bin"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"} | variables
        environment["no_proxy"] = "127.0.0.1"
        command = [sys.executable, *before, "-m", "pytest", "-p", "ctrlfwk.testing._plugin", "-q", *arguments]
        done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    def assert_cleaned_up(self, kube):
        names = {name for file in self.folder.glob("made-*") for name in file.read_text().split()}
        assert len(names) >= 3
        for name in names:
            namespace = kube.get(Namespace, name)
            assert namespace is None or namespace.metadata.deletion_timestamp
            assert kube.get(ClusterRole, name) is None and kube.get(ClusterRoleBinding, name) is None


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def downloads():
    """A stand-in for the site that kind is released on."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(server.content)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.content, server.url = [], b"", f"http://127.0.0.1:{server.server_port}/kind"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def test_the_plugin_imports_nothing_heavy_where_it_is_not_used(project):
    (project.folder / "test_memo.py").write_text(
        "import sys\n"
        "def test_light():\n"
        "    assert 'ctrlfwk.testing._plugin' in sys.modules\n"
        "    assert not {'pydantic', 'aiohttp', 'kr8s', 'loguru', 'yaml', 'rattler'} & set(sys.modules)\n"
    )
    status, output = project.pytest()
    assert status == 0, output


def test_a_crash_point_does_nothing_in_production_and_imports_no_pytest():
    code = "import sys; from ctrlfwk.testing import crash_point; crash_point('x'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "ctrlfwk.testing" in modules and not {"pytest", "pydantic", "asyncio"} & set(modules)


@pytest.mark.parametrize(
    ("option", "advice"),
    [("--ctrlfwk-cluster=existing", "never takes the current context"), ("--ctrlfwk-context=a", "need --ctrlfwk-cl")],
)
def test_an_existing_cluster_must_be_both_asked_for_and_named(project, option, advice):
    status, output = project.pytest(option)
    assert status == pytest.ExitCode.USAGE_ERROR and advice in output


def test_on_an_existing_cluster_rbac_is_on_coverage_works_and_nothing_is_left(project, kube, embedded):
    (project.folder / "test_memo.py").write_text(TESTS + NOSY)
    config = json.loads(embedded.kubeconfig.read_text()) | {"current-context": "another"}
    (project.folder / "kubeconfig").write_text(json.dumps(config))
    where = ("--ctrlfwk-cluster=existing", "--ctrlfwk-kubeconfig=kubeconfig", "--ctrlfwk-context=ctrlfwk-embedded")
    _, output = project.pytest(*where, before=("-m", "coverage", "run", "--include=memo.py"))

    # The refusal blocked nothing, and no wait was there to notice it.
    assert "1 failed, 2 passed" in output and 'cannot get resource "secrets"' in output, output
    project.assert_cleaned_up(kube)
    data = coverage.CoverageData(project.folder / ".coverage")
    data.read()
    covered = [OPERATOR.splitlines()[line - 1] for line in data.lines(*data.measured_files()) if line]
    assert sum("covered" in line for line in covered) == 2


@pytest.mark.parametrize("docker", [None, "#!/bin/sh\necho 'Cannot connect to the daemon' >&2; exit 1\n"])
def test_kind_without_a_docker_engine_fails_before_any_download(project, downloads, docker):
    if docker:
        project.script("docker", docker)
    status, output = project.pytest(
        "-p", "pytest_kind.plugin", "--ctrlfwk-cluster=kind", KIND_DOWNLOAD_URL=downloads.url
    )
    assert status == pytest.ExitCode.USAGE_ERROR and "kind needs a running Docker engine" in output
    assert "`docker info` fails" in output and downloads.asked == []


def test_under_xdist_each_worker_gets_a_kind_cluster_of_its_own(project, downloads, kube, embedded):
    log = project.folder / "kind.log"
    project.script("docker", "#!/bin/sh\n")
    downloads.content = KIND.format(log=log, kubeconfig=embedded.kubeconfig).encode()
    plugins = ("-p", "pytest_kind.plugin", "-p", "xdist.plugin")
    status, output = project.pytest(*plugins, "-n2", "--ctrlfwk-cluster=kind", KIND_DOWNLOAD_URL=downloads.url)
    assert status == 0 and "2 passed" in output, output
    commands = {" ".join(line.split()[:3]) for line in log.read_text().splitlines()}
    assert commands >= {f"{verb} cluster --name=pytest-kind-gw{n}" for verb in ("create", "delete") for n in (0, 1)}
    project.assert_cleaned_up(kube)


def test_kind_and_kubectl_are_current_and_for_this_machine(monkeypatch):
    class Config:
        class option:
            cluster_name, kind_bin, kind_kubectl_bin = "pytest-kind", None, "/given/kubectl"

        add_cleanup = (cleanups := []).append

    for variable in ("KIND_VERSION", "KUBECTL_VERSION", "KIND_DOWNLOAD_URL", "KUBECTL_DOWNLOAD_URL"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    _kind.configure(Config)
    urls = os.environ["KIND_DOWNLOAD_URL"], os.environ["KUBECTL_DOWNLOAD_URL"]
    Config.cleanups[0]()
    assert urls[0].endswith(f"/{_kind.KIND_VERSION}/kind-linux-arm64")
    assert urls[1].endswith(f"/{_kind.KUBECTL_VERSION}/bin/linux/arm64/kubectl")
    assert Config.option.kind_bin.endswith("-arm64") and Config.option.kind_kubectl_bin == "/given/kubectl"
    assert "KIND_DOWNLOAD_URL" not in os.environ


def test_only_the_lines_outside_a_safety_check_are_printed_and_none_reaches_the_terminal(project, embedded):
    (project.folder / "test_memo.py").write_text(
        "from loguru import logger\n"
        "from memo import *\n"
        "def test_check(kube):\n"
        "    try:\n"
        "        kube.check_safety(MemoReconciler, Memo(), given=[lambda _: logger.info('inside') or 1 / 0])\n"
        "    except ZeroDivisionError:\n"
        "        logger.info('outside')\n"
        "    assert any('inside' in line for line in kube.log)\n"
    )
    where = ("--ctrlfwk-cluster=existing", f"--ctrlfwk-kubeconfig={embedded.kubeconfig}")
    status, output = project.pytest("-rP", *where)
    terminal, _, captured = output.partition("Captured stderr")
    assert status == 0 and "inside" not in output and "outside" not in terminal and "outside" in captured, output


def test_no_log_line_reaches_the_terminal_where_a_subfolders_conftest_imported_loguru(project, embedded):
    (folder := project.folder / "sub").mkdir()
    (folder / "test_quiet.py").write_text("def test_quiet(kube): pass")
    (folder / "conftest.py").write_text(
        "from loguru import logger\n"
        "def pytest_runtest_makereport(call):\n"
        "    if call.when == 'call':\n"
        "        logger.debug('between two phases')\n"
    )
    status, output = project.pytest(
        "--ignore=test_memo.py", "--ctrlfwk-cluster=existing", f"--ctrlfwk-kubeconfig={embedded.kubeconfig}"
    )
    assert status == 0 and "between two phases" not in output, output
