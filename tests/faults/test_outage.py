"""The API server is killed."""

import time

import pytest

from ctrlfwk import Manager, Settings
from ctrlfwk.kinds import ConfigMap
from ctrlfwk.testing._kube import Kube
from samples.widget import WidgetReconciler
from tests.support.chores import Chore, ChoreReconciler
from tests.support.replica import PORTS, QUICK_LEASE, Pages
from tests.support.scenes import chore, credentials, logged, own_cluster, ready_widget, wait_for_username


def outlast(folder, seconds, **lease):
    """One operator runs through the outage, and another starts during it. Gives the time that they took to recover."""
    with own_cluster() as cluster, Kube(cluster) as kube:
        kube.install(Chore)
        veteran = kube.run(WidgetReconciler(), leader_elect=True, **lease)
        ready_widget(kube)
        one = kube.apply(chore(folder), "one")

        cluster.embedded.kill_apiserver()
        killed = time.monotonic()
        settings = Settings(kubeconfig=cluster.kubeconfig, **PORTS)
        kube._start(Manager(ChoreReconciler(), settings=settings))
        pages = Pages("\n".join(kube.log))
        try:
            kube.wait_until(lambda: logged(kube, "Not watching Chore") and logged(kube, "Its work stops"))
            time.sleep(max(0, killed + seconds - time.monotonic()))
            assert pages.get("/healthz") == (200, "ok\n")
            assert pages.get("/readyz") == (500, "the cache of Chore has not synced\n")
        finally:
            cluster.embedded.start_apiserver()
        back = time.monotonic()

        kube.apply(credentials("grace"), "credentials")
        kube.delete(kube.get(ConfigMap, "demo-config"))
        wait_for_username(kube, "grace", timeout=60)
        kube.wait_for_ready(one, timeout=60)
        assert pages.get("/readyz") == (200, "ok\n")
        assert not logged(kube, "Traceback")
        # A server that has just started answers every older version with a 410.
        assert [call.resource for call in veteran.calls if call.verb == "list"].count("secrets") >= 2
        return time.monotonic() - back


@pytest.mark.soak
def test_operators_outlast_an_outage_and_can_start_during_one(tmp_path, quick_reconnect):
    outlast(tmp_path, 0, **QUICK_LEASE)


@pytest.mark.soak
def test_operators_outlast_an_outage_of_a_minute(tmp_path):
    print(f"\nconverged {outlast(tmp_path, 60):.0f} s after an outage of a minute")
