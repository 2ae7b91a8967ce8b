"""The options and fixtures. Nothing heavy is imported until a test asks for a cluster."""

from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from ctrlfwk.testing._clusters import kind as _kind

if TYPE_CHECKING:
    from ctrlfwk.testing._clusters.cluster import Cluster
    from ctrlfwk.testing._kube import Kube

_KUBE = pytest.StashKey["Kube"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("ctrlfwk")
    group.addoption(
        "--ctrlfwk-cluster",
        choices=("embedded", "kind", "existing"),
        default="embedded",
        help="The cluster behind the `kube` fixture. Default: embedded.",
    )
    # pytest-kind has taken --kubeconfig, for the file that it writes.
    group.addoption("--ctrlfwk-kubeconfig", metavar="FILE", help="The kubeconfig of the existing cluster.")
    group.addoption("--ctrlfwk-context", metavar="NAME", help="The context of the existing cluster.")
    parser.addini("ctrlfwk_rbac", "Run operators under their generated RBAC. Default: true.", "bool", default=True)


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    options = session.config.option
    is_named = options.ctrlfwk_kubeconfig or options.ctrlfwk_context
    if options.ctrlfwk_cluster == "existing" and not is_named:
        raise pytest.UsageError(
            "Tests install CRDs and create objects, so --ctrlfwk-cluster=existing never takes the current context "
            "unasked. Name the cluster with --ctrlfwk-context=NAME or --ctrlfwk-kubeconfig=FILE."
        )
    if options.ctrlfwk_cluster != "existing" and is_named:
        raise pytest.UsageError("--ctrlfwk-kubeconfig and --ctrlfwk-context need --ctrlfwk-cluster=existing. Add it.")
    if options.ctrlfwk_cluster == "kind" and not options.collectonly and not hasattr(session.config, "workerinput"):
        _kind.check_prerequisites(session.config)


def pytest_collection_finish(session: pytest.Session) -> None:
    # Under xdist only the workers get here. Earlier, they would inherit the controller's choices.
    if session.config.option.ctrlfwk_cluster == "kind" and not session.config.option.collectonly:
        _kind.configure(session.config)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    __tracebackhide__ = True
    yield
    if kube := item.stash.get(_KUBE, None):  # So that it is the test that fails, and not its teardown.
        kube._raise_failure()


@pytest.fixture(scope="session")
def _ctrlfwk_cluster(request: pytest.FixtureRequest) -> "Iterator[Cluster]":
    from ctrlfwk.testing._clusters.cluster import Cluster
    from ctrlfwk.testing._clusters.embedded.embedded import EmbeddedCluster

    options = request.config.option
    if options.ctrlfwk_cluster == "kind":
        kind = request.getfixturevalue("kind_cluster")
        # By name: in a file that the user gave, the current context may be another cluster's.
        with Cluster(Path(kind.kubeconfig_path).absolute(), f"kind-{kind.name}") as cluster:
            yield cluster
    elif options.ctrlfwk_cluster == "existing":
        file = options.ctrlfwk_kubeconfig
        path = request.config.invocation_params.dir / Path(file).expanduser() if file else None
        with Cluster(path, options.ctrlfwk_context) as cluster:
            yield cluster
    else:
        with EmbeddedCluster() as embedded, Cluster(embedded.kubeconfig, embedded=embedded) as cluster:
            yield cluster


@pytest.fixture
def kube(request: pytest.FixtureRequest, _ctrlfwk_cluster: "Cluster") -> "Iterator[Kube]":
    """A fresh namespace in a real cluster, with helpers to run an operator there."""
    __tracebackhide__ = True
    from ctrlfwk._runtime.logs.redaction import seen_secrets
    from ctrlfwk.testing._kube import Kube

    seen_secrets.clear()  # Or a value from an earlier test would be masked in this one's messages.
    with Kube(_ctrlfwk_cluster, rbac=request.config.getini("ctrlfwk_rbac")) as kube:
        request.node.stash[_KUBE] = kube
        yield kube
        del request.node.stash[_KUBE]
