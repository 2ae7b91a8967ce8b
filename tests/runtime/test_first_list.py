"""The order in which the objects of a first list are served, and the edits that do not wait for it."""

import asyncio
import threading

import pytest

from ctrlfwk import ApiError, DependencyBuilder, Reconciler
from ctrlfwk._runtime.cache import watcher
from ctrlfwk._runtime.controllers import controller, scheduler
from ctrlfwk.kinds import Secret, ServiceAccount
from samples.widget import Config, Widget, WidgetReconciler
from tests.support.scenes import credentials, data_of, widget
from tests.support.wiretap import Wiretap

# A list's first page holds ten, so the last of these come on later pages.
NAMES = [f"w{number:02}" for number in range(32)]
LAST = NAMES[-1]


def test_an_edit_that_was_made_while_the_operator_was_down_goes_first(kube):
    served = []

    class Noting(WidgetReconciler):
        def get_dependencies(self, ctx):
            served.append(ctx.object.name)
            return super().get_dependencies(ctx)

    def edit(name):
        return kube.apply(widget(config=Config(data={"edited": "yes"})), name)

    operator = kube.run(WidgetReconciler())
    kube.apply(credentials(), "credentials")
    for name in "abcd":
        kube.apply(widget(), name)
    kube.wait_for_ready(edit("b"))
    operator.settle()
    operator.stop()
    edit("c")
    kube.run(Noting(), max_concurrent_reconciles=1).settle()
    assert list(dict.fromkeys(served)) == ["c", "a", "b", "d"]


class SlowLists(Wiretap):
    """Holds back the pages of lists that `is_held` picks, until `go_on` is set."""

    def __init__(self, is_held):
        super().__init__(self._hold)
        self.go_on, self.held, self.refusal = threading.Event(), [], None
        self._is_held = is_held

    async def _hold(self, request):
        if "limit=" in request.target and "labelSelector" not in request.target and self._is_held(request.target):
            self.held.append(request)
            while not self.go_on.is_set():  # noqa: ASYNC110
                await asyncio.sleep(0.02)
            if self.refusal:
                raise self.refusal


@pytest.fixture
def few_are_many(monkeypatch):
    for module in (controller, scheduler, watcher):
        monkeypatch.setattr(module, "LONG_BACKLOG", 0)


@pytest.fixture
def converged(kube):
    operator = kube.run(WidgetReconciler())
    kube.apply(credentials(), "credentials")
    for each in [kube.apply(widget(), name) for name in NAMES]:
        kube.wait_for_ready(each)
    operator.stop()


def start(kube, tap, *others):
    operator = kube._run([WidgetReconciler(), *others], {"max_concurrent_reconciles": 8}, tap.wrap)
    kube.wait_until(lambda: tap.held, "a list to be held back")
    return operator


def test_an_edit_is_served_while_its_own_kind_is_still_being_listed(kube, converged, few_are_many):
    operator = start(kube, tap := SlowLists(lambda target: "/widgets?" in target and "continue=" in target))
    kube.wait_for_ready(kube.apply(widget(config=Config(name="renamed")), LAST))
    assert data_of(kube, "renamed") == {"username": "ada"}
    assert [each for each in tap.sent if "/configmaps?" in each.target] == []

    writes = len(operator.writes)
    tap.sent.clear()
    tap.go_on.set()  # The rest of the list shows the Widget as it was before the edit.
    operator.settle()
    assert [(call.verb, call.name) for call in operator.writes[writes:]] == [("delete", f"{LAST}-config")]
    assert len([each for each in tap.sent if "/configmaps/w" in each.target]) < len(NAMES) / 2, "no list fetched them"


def test_an_edit_is_served_while_its_kind_is_listed_again(proxy, kube, converged, few_are_many):
    tap = SlowLists(lambda target: "/widgets?" in target and "continue=" in target)
    tap.go_on.set()
    kube._run([WidgetReconciler()], {"kubeconfig": proxy.kubeconfig}, tap.wrap).settle()
    tap.go_on.clear()
    tap.held.clear()
    proxy.expire("widgets.*watch=true")
    proxy.cut("widgets.*watch=true")
    kube.wait_until(lambda: tap.held, "the new list to be held back")
    kube.wait_for_ready(kube.apply(widget(config=Config(data={"edited": "yes"})), LAST))
    assert data_of(kube, f"{LAST}-config") == {"edited": "yes", "username": "ada"}


def test_an_edit_passes_a_backlog_that_waits_for_the_list_of_another_kind(kube, converged, few_are_many):
    start(kube, SlowLists(lambda target: "/widgets?" not in target))
    kube.wait_for_ready(kube.apply(widget(config=Config(data={"edited": "yes"})), LAST))
    assert data_of(kube, f"{LAST}-config") == {"edited": "yes", "username": "ada"}


def test_an_edit_that_was_served_during_the_list_holds_up_no_later_one(kube, converged, few_are_many):
    """The watch that follows the list shows it again, and so it takes the worker that is kept for edits."""
    others = SlowLists(lambda target: "/widgets?" not in target)
    widgets = SlowLists(lambda target: "/widgets?" in target and "continue=" in target)
    kube._run([WidgetReconciler()], {"max_concurrent_reconciles": 8}, lambda inner: widgets.wrap(others.wrap(inner)))
    kube.wait_until(lambda: widgets.held, "the list of Widgets to be held back")
    kube.wait_for_ready(kube.apply(widget(config=Config(data={"edited": "first"})), LAST))
    widgets.go_on.set()
    kube.wait_until(lambda: others.held, "another list to be held back")
    kube.wait_for_ready(kube.apply(widget(config=Config(data={"edited": "second"})), NAMES[-2]))
    assert data_of(kube, f"{NAMES[-2]}-config") == {"edited": "second", "username": "ada"}


def test_a_new_label_holds_up_no_later_edit(kube, converged, few_are_many):
    start(kube, SlowLists(lambda target: "/widgets?" not in target))
    labelled = widget()
    labelled.metadata.labels = {"team": "shop"}
    kube.apply(labelled, NAMES[-2])
    kube.wait_for_ready(kube.apply(widget(config=Config(data={"edited": "yes"})), LAST))
    assert data_of(kube, f"{LAST}-config") == {"edited": "yes", "username": "ada"}


def test_an_edit_to_a_foreign_object_holds_up_no_later_edit(kube, converged, few_are_many):
    class Reading(Reconciler[ServiceAccount]):
        name = "reading"
        reads = (Secret,)

        def get_dependencies(self, ctx):
            if not ctx.object.metadata.labels:
                return []
            return [DependencyBuilder(ctx, Secret).with_name("credentials").with_watch().build()]

    account = kube.apply(ServiceAccount(), "reader")
    start(kube, SlowLists(lambda target: "/secrets?" in target), Reading())
    kube.patch(account, {"metadata": {"labels": {"team": "shop"}}})
    kube.wait_for_ready(kube.apply(widget(config=Config(data={"edited": "yes"})), LAST))
    assert data_of(kube, f"{LAST}-config") == {"edited": "yes", "username": "ada"}


@pytest.fixture
def secrets_list(kube, few_are_many):
    """It is held back, and an edit has been served without it."""
    kube.apply(credentials(), "credentials")
    kube.install(Widget)
    kube.apply(widget(), LAST)
    edited = kube.apply(widget(config=Config(data={"edited": "yes"})), LAST)
    start(kube, tap := SlowLists(lambda target: "/secrets?" in target))
    kube.wait_for_ready(edited)
    return tap


def test_what_changes_after_such_an_edit_and_before_the_list_is_not_missed(kube, secrets_list):
    kube.apply(credentials("grace"), "credentials")
    secrets_list.go_on.set()
    kube.wait_until(lambda: data_of(kube, f"{LAST}-config")["username"] == "grace")


def test_such_an_edit_does_not_stay_ready_if_the_list_is_refused_in_the_end(kube, secrets_list):
    secrets_list.refusal = ApiError(403, "Forbidden", "cannot list secrets")
    secrets_list.go_on.set()
    kube.wait_for(kube.get(Widget, LAST), lambda now: now.status.get_condition("Ready").reason == "Forbidden")
