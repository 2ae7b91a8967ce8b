"""How tracked objects come to be held whole: by one list where many are wanted, and by events where most are."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from ctrlfwk import Reconciler
from ctrlfwk._engine.primary.metadata_keys import MANAGED_BY
from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._runtime.cache import packing, prefetch
from ctrlfwk._runtime.cache.prefetch import Scope, plan
from ctrlfwk._runtime.cache.store import Entry
from ctrlfwk.kinds import ConfigMap, Secret
from samples.widget import Widget, WidgetReconciler
from tests.support.leaderships import Names
from tests.support.scenes import credentials, data_of, widget
from tests.support.wiretap import Wiretap

NAMES = [f"w{number:02}" for number in range(12)]


def apply_all(kube, make, names):
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(lambda name: kube.apply(make(name), name), names))


def converge(kube):
    """Widgets with a Secret each, as an operator left them."""
    operator = kube.run(WidgetReconciler())
    apply_all(kube, lambda _: credentials(), NAMES)
    for each in apply_all(kube, widget, NAMES):
        kube.wait_for_ready(each)
    operator.settle()
    operator.stop()


def restart(kube, tap, *others):
    # Few at once, so that it is not the reconciles in flight that make up a list's worth.
    operator = kube._run([WidgetReconciler(), *others], {"max_concurrent_reconciles": 2}, tap.wrap)
    operator.settle()
    return operator


def gets(tap, plural):
    return [request.target for request in tap.sent if request.method == "GET" and f"/{plural}/" in request.target]


def whole(requests, plural):
    return [each.target for each in requests if f"/{plural}?" in each.target and "Metadata" not in each.accept]


def held(operator, kind):
    informers = [each for each in operator._engine.cache.informers() if each.watcher.gvk.kind == kind]
    return sorted(key.name for each in informers for key, entry in each.store.watched() if entry.body)


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(prefetch, "PATIENCE_SECONDS", 30)


def test_a_restart_lists_what_is_in_use_and_keeps_nothing_else(kube):
    converge(kube)
    claim = [{"name": NAMES[0], "namespace": kube.namespace, "gvk": {"Group": "samples.ctrlfwk.com", "Kind": "Widget"}}]
    kube.apply(Secret(metadata={"annotations": {MANAGED_BY: json.dumps(claim)}}), "wrongly-marked")
    kube.apply(Secret(), "unrelated")
    apply_all(kube, lambda _: ConfigMap(), [f"other{number}" for number in range(20)])

    operator = restart(kube, tap := Wiretap())
    assert gets(tap, "secrets") == gets(tap, "configmaps") == []
    assert all("labelSelector=owner.ctrlfwk.com" in target for target in whole(tap.sent, "configmaps"))
    assert held(operator, "Secret") == NAMES and held(operator, "ConfigMap") == [f"{name}-config" for name in NAMES]


def test_a_replica_that_takes_over_some_of_the_objects_lists_what_they_read(kube, monkeypatch):
    monkeypatch.setattr(prefetch, "WORTH_A_LIST", 4)
    converge(kube)
    leadership, tap = Names(NAMES[0]), Wiretap()
    operator = kube._run([WidgetReconciler()], {"max_concurrent_reconciles": 2}, tap.wrap, leadership=leadership)
    operator.settle()
    tap.sent.clear()
    leadership.set(kube, *NAMES[:5])
    operator.settle()
    assert gets(tap, "secrets") == gets(tap, "configmaps") == [] and held(operator, "Secret") == NAMES[:5]


def test_compressed_bodies_serve_as_plain_ones_do(kube, monkeypatch):
    monkeypatch.setattr(packing, "MANY", 0)
    converge(kube)
    operator = restart(kube, tap := Wiretap())
    assert [request for request in tap.sent if request.method != "GET"] == gets(tap, "secrets") == []
    for informer in operator._engine.cache.informers():
        assert any(isinstance(entry.body, tuple) for _, entry in informer.store.watched())
    kube.apply(credentials("grace"), NAMES[3])
    kube.wait_until(lambda: data_of(kube, f"{NAMES[3]}-config") == {"username": "grace"})


def test_where_little_is_in_use_no_other_secret_is_ever_sent(kube):
    converge(kube)
    apply_all(kube, lambda _: Secret(), [f"unrelated{number}" for number in range(len(NAMES) + 1)])
    operator = restart(kube, tap := Wiretap())
    rotate(kube, operator, "first", "second")
    assert whole(tap.sent + tap.streamed, "secrets") == [] and len(gets(tap, "secrets")) == 3 * len(NAMES)


def test_the_unselected_objects_of_a_reconciled_kind_are_not_sent_though_they_are_the_fewer(kube):
    class Chosen(Reconciler[Secret]):
        selector = "chosen"

    converge(kube)
    kube.apply(Secret(), "unselected")
    operator = restart(kube, tap := Wiretap(), Chosen())
    rotate(kube, operator, "first", "second")
    assert [
        target for target in whole(tap.sent + tap.streamed, "secrets") if "labelSelector=chosen" not in target
    ] == []


def test_events_come_whole_while_most_are_of_use_and_no_change_is_lost_in_between(kube):
    converge(kube)
    operator = restart(kube, tap := Wiretap())
    rotate(kube, operator, "first", "second")
    tap.sent.clear()
    kube.apply(credentials(), "unrelated")
    rotate(kube, operator, "third")
    assert gets(tap, "secrets") == [] and held(operator, "Secret") == NAMES

    for number in range(10):
        kube.apply(credentials(f"user{number}"), "unrelated")
    rotate(kube, operator, "fourth")
    assert "Metadata" in [each for each in tap.streamed if "/secrets?" in each.target][-1].accept


@pytest.mark.parametrize("fault", ["stalls", "fails"])
def test_readers_fetch_their_own_objects_when_the_list(kube, monkeypatch, fault):
    async def refuse(request):
        if fault == "fails" and whole([request], "secrets"):
            raise RuntimeError("no list today")

    converge(kube)
    kube.apply(credentials("changed"), NAMES[0])
    tap = Wiretap(refuse)
    if fault == "stalls":
        monkeypatch.setattr(prefetch, "PATIENCE_SECONDS", 0.01)
        tap.stall = lambda request: whole([request], "secrets")
    kube._run([WidgetReconciler()], {}, tap.wrap)
    kube.wait_until(lambda: len(gets(tap, "secrets")) == len(NAMES))
    kube.wait_until(lambda: data_of(kube, f"{NAMES[0]}-config")["username"] == "changed")
    assert all(each.status.conditions[0].status == "True" for each in kube.list(Widget))


def rotate(kube, operator, *usernames):
    for username in usernames:
        for name in NAMES:
            kube.apply(credentials(username), name)
        operator.settle()
        assert {each.data["username"] for each in kube.list(ConfigMap)} == {username}


def test_a_plan_counts_each_namespace_and_each_label_and_all_together():
    def objects(count, namespace, *tags):
        return [(ObjectKey(f"{tags}{number}", namespace), Entry(1, "", tags)) for number in range(count)]

    missing = objects(8, "a", "ours=x") + objects(7, "b", "ours=y") + objects(1, "b", "fields:b/x=y")
    planned = plan(missing, missing + objects(100, "a") + objects(5, "c", "ours=z"))
    assert {scope: (len(batch.missing), batch.listed) for scope, batch in planned.items()} == {
        Scope("a", "ours"): (8, 8),
        Scope("a", ""): (8, 108),
        Scope("b", ""): (8, 8),
        Scope("", "ours"): (15, 20),
        Scope("", ""): (16, 121),
    }
