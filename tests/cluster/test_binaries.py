import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ctrlfwk._model.errors import UsageError
from ctrlfwk.testing._clusters.embedded import binaries
from ctrlfwk.testing._clusters.embedded.binaries import find_binaries

PROGRAMS = ["etcd", "kube-apiserver", "kube-controller-manager", "kubectl"]


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.delenv("KUBEBUILDER_ASSETS", raising=False)
    monkeypatch.delenv("CTRLFWK_KUBERNETES_VERSION", raising=False)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / name)


def fill(folder, names):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / name).touch(0o755)


@pytest.fixture
def downloads(monkeypatch):
    versions = []

    async def download(packages, prefix, cache):
        versions.append(packages[0].partition("=")[2])
        fill(prefix / "bin", [*PROGRAMS, "kubelet"])

    monkeypatch.setattr(binaries, "_download", download)
    return versions


def test_each_version_is_downloaded_once_and_trimmed(downloads, monkeypatch):
    default = find_binaries()
    assert find_binaries() == default
    assert sorted(path.name for path in default.iterdir()) == PROGRAMS
    monkeypatch.setenv("CTRLFWK_KUBERNETES_VERSION", "v1.30")
    assert find_binaries() != default
    assert downloads == ["1.34", "1.30"]


def test_a_second_installer_waits_for_the_first(downloads, monkeypatch):
    both, lock = threading.Barrier(2, timeout=60), binaries._lock

    def lock_together(prefix):
        both.wait()  # Each has found the programs missing.
        return lock(prefix)

    monkeypatch.setattr(binaries, "_lock", lock_together)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: find_binaries(), range(2))
    assert first == second and downloads == ["1.34"]


def test_an_interrupted_download_is_not_taken_for_whole(downloads, monkeypatch):
    async def interrupted(packages, prefix, cache):
        fill(prefix / "bin", PROGRAMS)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(binaries, "_download", interrupted)
        with pytest.raises(KeyboardInterrupt):
            find_binaries()
    find_binaries()
    assert downloads == ["1.34"]


def test_assets_are_used_with_no_download(tmp_path, downloads, monkeypatch):
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path))
    fill(tmp_path, ["etcd", "kubectl"])
    with pytest.raises(UsageError, match="no executable kube-apiserver, kube-controller-manager"):
        find_binaries()
    fill(tmp_path, PROGRAMS)
    assert find_binaries() == tmp_path and not downloads


@pytest.mark.parametrize("version", ["latest", "1", "../1.34", "1.34 etcd"])
def test_a_bad_version_is_refused(version, downloads, monkeypatch):
    monkeypatch.setenv("CTRLFWK_KUBERNETES_VERSION", version)
    with pytest.raises(UsageError, match=r"such as 1\.34"):
        find_binaries()


@pytest.mark.parametrize("package", ["rattler", "platformdirs"])
def test_a_missing_extra_is_named(package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(UsageError, match=r"pip install -e '\.\[dev\]'"):
        find_binaries()


def test_a_cache_that_cannot_be_written_is_named(tmp_path, downloads):
    (tmp_path / "ctrlfwk").touch()
    with pytest.raises(UsageError, match="XDG_CACHE_HOME"):
        find_binaries()


def test_a_failed_download_gives_its_cause_and_the_other_ways(monkeypatch):
    from rattler.exceptions import GatewayError, SolverError

    async def solve(*_, **__):
        raise failures.pop()

    failures = [GatewayError("timed out"), SolverError("no candidates")]
    monkeypatch.setattr("rattler.solve", solve)
    with pytest.raises(UsageError, match=r"Kubernetes 1\.34: no candidates\n.*KUBEBUILDER_ASSETS"):
        find_binaries()
    with pytest.raises(UsageError, match=r"timed out\nCheck the network"):
        find_binaries()
