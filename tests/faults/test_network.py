"""The line to the API server stalls, breaks, or is answered by something else."""

import json
import time
from itertools import pairwise

import pytest

from ctrlfwk._client import api
from ctrlfwk._runtime.cache import watcher
from ctrlfwk.kinds import ConfigMap
from samples.widget import Config, WidgetReconciler
from tests.support.chores import ChoreReconciler
from tests.support.scenes import chore, credentials, data_of, logged, noted, ready_widget, wait_for_username, widget


def go_silent_and_recover(proxy, kube, patience):
    operator = kube.run(WidgetReconciler(), kubeconfig=proxy.kubeconfig)
    ready_widget(kube)
    operator.settle()
    proxy.silence()
    started = time.monotonic()
    kube.apply(credentials("grace"), "credentials")
    kube.apply(widget(config=Config(data={"color": "red"})), "demo")
    kube.wait_until(lambda: data_of(kube, "demo-config") == {"username": "grace", "color": "red"}, timeout=patience)
    assert logged(kube, "did not answer within")
    return time.monotonic() - started


def test_connections_that_go_silent_are_replaced(proxy, kube, quick_reconnect, monkeypatch):
    monkeypatch.setattr(watcher, "WATCH_SECONDS", (2, 2))
    monkeypatch.setattr(watcher, "SILENCE_GRACE", 0.5)
    monkeypatch.setattr(api, "_TIMEOUT_SECONDS", 1)
    go_silent_and_recover(proxy, kube, 40)


@pytest.mark.soak
def test_silent_connections_are_replaced_within_90_seconds(proxy, kube):
    print(f"\nrecovered from silence in {go_silent_and_recover(proxy, kube, 90):.0f} s")


def test_after_a_410_it_lists_again_and_notices_what_was_deleted(proxy, kube, quick_reconnect):
    operator = kube.run(WidgetReconciler(), kubeconfig=proxy.kubeconfig)
    ready_widget(kube)
    doomed = kube.apply(credentials(), "doomed")
    orphan = kube.wait_for_ready(kube.apply(widget("doomed"), "orphan"))
    vanished = kube.wait_for_ready(kube.apply(widget(), "vanished"))
    operator.settle()

    blocked = proxy.answer("watch=true", 503)
    proxy.cut()
    kube.delete(doomed)
    kube.delete(kube.get(ConfigMap, "demo-config"))
    kube.delete(vanished)
    kube.patch(vanished, {"metadata": {"finalizers": None}})
    proxy.requests.clear()
    for kind in ("widgets", "secrets", "configmaps"):
        proxy.expire(rf"{kind}\?watch=true")
    blocked.lift()

    kube.wait_for_condition(orphan, status=False, reason="DependencyNotFound")
    wait_for_username(kube, "ada")
    operator.settle()
    assert len(proxy.seen(r"(widgets|secrets|configmaps)\?limit=10")) == 3
    assert {key.name for key in operator._engine.controllers[0]._members} == {"demo", "orphan"}


def test_a_change_that_a_list_shows_under_our_own_write_still_wakes_its_readers(proxy, kube, quick_reconnect):
    operator = kube.run(WidgetReconciler(), kubeconfig=proxy.kubeconfig)
    ready_widget(kube)
    operator.settle()
    held = proxy.hold_events("secrets")
    kube.apply(credentials("grace"), "credentials")
    # Its annotation is our own write, which wakes nobody, on top of the rotation that no event has shown.
    kube.wait_for_ready(kube.apply(widget(), "second"))
    proxy.expire(r"secrets\?watch=true")
    proxy.cut(r"secrets\?watch=true")
    kube.wait_until(lambda: len(proxy.seen(r"secrets\?limit=10")) == 2)
    held.lift()
    wait_for_username(kube, "grace")


@pytest.fixture
def pauses(monkeypatch):
    """How many failures in a row each of the watchers' pauses was for."""
    counts = []
    monkeypatch.setattr(watcher, "reconnect_delay", lambda failures: counts.append(failures) or 0.01)
    return counts


def opened_watches(operator):
    """A cut before the reply's head has come is no failure: the transport sends that request again."""
    return sum((call.verb, call.code) == ("watch", 200) for call in operator.calls)


def test_the_410_that_ends_an_outage_is_followed_by_no_pause(proxy, kube, pauses):
    operator = kube.run(WidgetReconciler(), kubeconfig=proxy.kubeconfig)
    kube.wait_until(lambda: opened_watches(operator))
    proxy.answer("watch=true", 503, times=3)
    proxy.expire("watch=true")
    proxy.cut()
    kube.wait_until(lambda: len(proxy.seen(r"widgets\?limit=10")) == 2)
    assert len(pauses) == 4  # The cut, and the three refusals.


def test_the_pauses_do_not_grow_while_the_server_fills_its_cache(proxy, kube, pauses):
    refusal = {"kind": "Status", "code": 429, "reason": "TooManyRequests", "message": "storage is (re)initializing"}
    proxy.answer("watch=true", 429, times=4, body=json.dumps(refusal))
    proxy.answer("watch=true", 429, times=2)
    operator = kube.run(WidgetReconciler(), kubeconfig=proxy.kubeconfig)
    kube.wait_until(lambda: opened_watches(operator))
    assert pauses == [1, 1, 1, 1, 2, 3]


def test_watches_that_always_expire_are_no_busy_loop(proxy, kube, pauses):
    expired = proxy.expire("watch=true", times=5)
    kube.run(WidgetReconciler(), kubeconfig=proxy.kubeconfig)
    kube.wait_until(lambda: expired.hits == 5)
    assert len(pauses) >= 3


def test_a_balancer_that_cuts_idle_watches_does_not_make_the_pauses_grow(proxy, kube, pauses, monkeypatch):
    monkeypatch.setattr(watcher, "_SOUND_SECONDS", 0)
    operator = kube.run(WidgetReconciler(), kubeconfig=proxy.kubeconfig)
    for count in range(1, 4):
        kube.wait_until(lambda count=count: opened_watches(operator) == count)
        proxy.cut("watch=true")
        kube.wait_until(lambda count=count: len(pauses) == count)
    assert pauses == [1, 1, 1] and len(proxy.seen(r"widgets\?limit=10")) == 1


@pytest.mark.parametrize("pattern", ["^PATCH .*/configmaps/", r"secrets\?watch=true"])
def test_retry_after_is_obeyed(proxy, kube, quick_reconnect, pattern):
    proxy.answer(pattern, 429, times=1, retry_after=1)
    kube.run(WidgetReconciler(), kubeconfig=proxy.kubeconfig)
    ready_widget(kube)
    kube.wait_until(lambda: len(proxy.seen(pattern)) == 2)
    ((first, second),) = pairwise(proxy.seen(pattern))
    assert second.at - first.at >= 1


def test_server_errors_are_reported_and_outlasted(proxy, kube):
    broken = proxy.answer("^PATCH .*/configmaps/", 502, body="<h1>Bad Gateway</h1>")
    kube.run(WidgetReconciler(), kubeconfig=proxy.kubeconfig)
    kube.apply(credentials(), "credentials")
    demo = kube.apply(widget(), "demo")
    condition = kube.wait_for_condition(demo, status=False, reason="RequestFailed")
    assert 'cannot patch configmaps "demo-config"' in condition.message and "(502)" in condition.message
    broken.lift()
    kube.wait_for_ready(demo)


@pytest.mark.parametrize(("code", "body"), [(500, "oops"), (404, "no backend"), (200, "<html>Sign in</html>")])
def test_it_converges_after_something_else_answered_everything(proxy, kube, quick_reconnect, code, body):
    kube.run(WidgetReconciler(), kubeconfig=proxy.kubeconfig)
    ready_widget(kube)
    uid = kube.get(ConfigMap, "demo-config").metadata.uid
    impostor = proxy.answer("", code, body=body)
    proxy.cut()
    kube.apply(credentials("grace"), "credentials")
    kube.wait_until(lambda: impostor.hits >= 9)
    impostor.lift()
    wait_for_username(kube, "grace")
    assert kube.get(ConfigMap, "demo-config").metadata.uid == uid


def test_a_404_for_the_whole_kind_is_not_taken_for_the_objects_deletion(proxy, kube, tmp_path):
    status = '{"kind":"Status","reason":"NotFound","message":"the server could not find the requested resource"}'
    lied = proxy.answer("/chores/one", 404, times=2, body=status)
    kube.run(ChoreReconciler(), kubeconfig=proxy.kubeconfig)
    kube.wait_for_ready(kube.apply(chore(tmp_path), "one"))
    assert lied.hits == 2


def test_writes_whose_replies_are_lost_create_nothing_twice(proxy, kube, tmp_path):
    losses = [proxy.lose_reply(f"^PATCH .*/{path}") for path in (r"chores/one\?", "configmaps/one", "one/status")]
    operator = kube.run(ChoreReconciler(), kubeconfig=proxy.kubeconfig)
    one = kube.wait_for_ready(kube.apply(chore(tmp_path), "one"))
    operator.resync()
    assert [rule.hits for rule in losses] == [1, 1, 1]
    assert len(noted(tmp_path, "created")) == 1
    assert [(each.name, each.data) for each in kube.list(ConfigMap)] == [("one", {"revision": "1"})]
    assert not [event for event in kube.events(one) if event.type == "Warning"]


def test_nothing_is_created_twice_while_watch_events_are_held_back(proxy, kube, tmp_path):
    operator = kube.run(ChoreReconciler(), kubeconfig=proxy.kubeconfig)
    held = proxy.hold_events("configmaps")
    one = kube.wait_for_ready(kube.apply(chore(tmp_path, repeat=True), "one"))
    also_held = proxy.hold_events("chores")
    writes = operator.writes
    passes = len(noted(tmp_path, "end"))
    kube.wait_until(lambda: len(noted(tmp_path, "end")) >= passes + 7)  # Over two seconds.
    assert held.hits and len(operator.writes) <= len(writes) + 1  # The status's reply may have been on its way.
    held.lift()
    also_held.lift()
    kube.wait_for_ready(kube.patch(one, {"spec": {"repeat": False}}))
    assert len(noted(tmp_path, "created")) == len(proxy.seen("^PATCH .*/configmaps/")) == 1


def test_a_child_that_shows_up_after_its_owner_moved_on_is_pruned(proxy, kube):
    operator = kube.run(WidgetReconciler(), kubeconfig=proxy.kubeconfig)
    demo = ready_widget(kube)
    operator.settle()
    held = proxy.hold_events("configmaps")
    proxy.lose_reply("^PATCH .*/configmaps/late")
    proxy.answer("^PATCH .*/configmaps/late", 503)
    kube.patch(demo, {"spec": {"config": {"name": "late"}}})
    kube.wait_for_condition(demo, status=False, reason="RequestFailed")
    kube.wait_for_ready(kube.patch(demo, {"spec": {"config": {"name": "last"}}}))
    late = kube.get(ConfigMap, "late")
    held.lift()
    kube.wait_until_gone(late)

    kube.delete(demo)
    kube.wait_until(lambda: not any(getattr(each, "_collectors", 0) for each in operator._engine.cache.informers()))


def test_a_huge_object_and_odd_line_breaks_pass_through_a_watch(proxy, kube):
    kube.run(WidgetReconciler(), kubeconfig=proxy.kubeconfig)
    demo = ready_widget(kube)
    data = {"large": "x" * 900_000, "odd": "a\u0085b\u2028c\nd\x7f\U0001f600"}
    kube.wait_for_ready(kube.patch(demo, {"spec": {"config": {"data": data}}}))
    assert data_of(kube, "demo-config") == {**data, "username": "ada"}
    assert len(proxy.seen(r"widgets\?")) == 2  # One list and one watch: it came as an event.
