"""etcd is put back to an earlier revision under running operators. They share one restore, which takes seconds."""

import os
import shutil
import signal
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import pytest

from ctrlfwk._runtime import backoff
from ctrlfwk.kinds import ConfigMap
from ctrlfwk.testing._harness.operator import Operator
from ctrlfwk.testing._kube import Kube
from samples.widget import Config, Widget, WidgetReconciler
from tests.support.fault_proxy import FaultProxy
from tests.support.scenes import credentials, data_of, own_cluster, ready_widget, wait_for_username, widget

# Far more revisions than a server's start and the tests' own writes use up.
LOST_REVISIONS = 150


class Site(NamedTuple):
    kube: Kube
    proxy: FaultProxy
    operator: Operator


def back_up(embedded, copy):
    etcd = embedded._processes._running["etcd"]
    etcd.send_signal(signal.SIGSTOP)
    os.waitpid(etcd.pid, os.WUNTRACED)
    shutil.copytree(embedded._processes.folder / "etcd-data", copy, ignore=shutil.ignore_patterns("*.tmp"))
    etcd.send_signal(signal.SIGCONT)


def restore(embedded, copy):
    embedded.kill_apiserver()
    embedded._processes.kill("etcd")
    shutil.rmtree(data := embedded._processes.folder / "etcd-data")
    shutil.move(copy, data)
    for left in filter(Path.is_socket, list(data.parent.iterdir())):
        left.unlink()
    embedded._start_etcd()
    embedded.start_apiserver()


def advance_revision(kube, count):
    for number in range(count):
        kube.apply(ConfigMap(data={"number": str(number)}), "counter")


def coloured(colour):
    return widget(config=Config(data={"colour": colour}))


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """Operators that have each served an edit, a rotation and a new Widget, which the restore has undone."""
    folder = tmp_path_factory.mktemp("restore")
    with ExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).setattr(backoff, "LONGEST_RECONNECT", 0.15)
        cluster, sites = stack.enter_context(own_cluster()), {}
        for name in ("cut off", "unaware", "late"):
            proxy, kube = stack.enter_context(FaultProxy(cluster.embedded, folder)), stack.enter_context(Kube(cluster))
            sites[name] = Site(kube, proxy, kube.run(WidgetReconciler(), kubeconfig=proxy.kubeconfig))
            ready_widget(kube)
        # The backup catches this Widget between its child and its status, and nothing else of it changes later.
        kube, proxy, _ = sites["cut off"]
        refusal = proxy.answer("^PATCH .*/halfway/status", 403)
        kube.apply(credentials(), "steady")
        halfway = kube.apply(widget("steady"), "halfway")
        kube.wait_until(lambda: refusal.hits)
        back_up(cluster.embedded, folder / "backup")
        refusal.lift()
        kube.wait_for_ready(halfway)
        advance_revision(kube, LOST_REVISIONS)
        for kube, _, operator in sites.values():
            kube.apply(credentials("lost"), "credentials")
            kube.wait_for_ready(kube.apply(coloured("lost"), "demo"))
            kube.wait_for_ready(kube.apply(widget(), "lost"))
            operator.settle()
        sites["unaware"].proxy.silence()
        sites["late"].proxy.answer("", 503)
        restore(cluster.embedded, folder / "backup")
        assert kube.get(Widget, "lost") is None
        yield sites


@pytest.mark.parametrize("name", ["cut off", "unaware"])
def test_an_operator_serves_a_cluster_that_is_behind_its_watches(sites, name):
    kube, proxy, _ = sites[name]
    if name == "unaware":  # Its first try to connect again succeeds.
        proxy.cut()
    kube.wait_for_ready(kube.apply(widget(), "new"))
    assert data_of(kube, "new-config") == {"username": "ada"}
    kube.apply(credentials("grace"), "credentials")
    wait_for_username(kube, "grace")


def test_a_status_that_the_restore_has_undone_is_written_again(sites):
    kube = sites["cut off"].kube
    assert kube.wait_for_ready(kube.get(Widget, "halfway")).metadata.generation == 1


def test_an_edit_that_reuses_a_lost_generation_is_served_though_the_cluster_has_overtaken_the_watches(sites):
    kube, proxy, _ = sites["late"]
    kube.list(Widget)  # The server's cache of the kind starts here, so that no watch is refused as too old.
    # The same generation and the same username as the operator last saw.
    kube.apply(credentials("lost"), "credentials")
    demo = kube.apply(coloured("new"), "demo")
    advance_revision(kube, 2 * LOST_REVISIONS)
    proxy._rules[-1].lift()
    assert kube.wait_for_ready(demo).metadata.generation == 2
    assert data_of(kube, "demo-config") == {"username": "lost", "colour": "new"}
