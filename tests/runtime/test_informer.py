"""Who is woken, and what a reader is told, when replies and the watch's news cross."""

import asyncio

import pytest

from ctrlfwk._client.api import MERGE
from ctrlfwk._client.errors import ApiError, UnknownKind
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._runtime.cache import watcher
from ctrlfwk._runtime.cache.related import UNNOTICED, RelatedInformer
from ctrlfwk._runtime.cache.watcher import Watcher
from samples.widget import WidgetReconciler
from tests.support.scenes import credentials, ready_widget, wait_for_username

SECRET, KEY = GVK("", "v1", "Secret"), ObjectKey("it", "here")


class Causes(list):
    __hash__ = object.__hash__

    def wake(self, key, cause):
        self.append(cause)


def new_informer(discovery=None):
    return RelatedInformer(Watcher(discovery, SECRET, "", {}, whole=False))


@pytest.mark.parametrize("made", ["before the list", "while the list is awaited"])
async def test_an_object_that_we_made_and_that_no_list_or_event_shows_wakes_its_reader(made):
    informer, causes = new_informer(), Causes()
    informer.begin_list()
    informer.end_list("1")
    informer.track(KEY, (causes, KEY))
    wire = {"apiVersion": "v1", "metadata": {**KEY._asdict(), "uid": "a", "resourceVersion": "5"}}
    moves = [lambda: informer.learn(wire, b"{}"), informer.begin_list]
    for move in moves if made == "before the list" else reversed(moves):
        move()
    informer.end_list("9")
    assert causes == ["Secret here/it deleted"]


@pytest.mark.parametrize("undone", ["write", "deletion"])
async def test_a_list_that_shows_our_own_change_undone_wakes_its_reader_at_once(undone):
    def secret(version):
        return {"apiVersion": "v1", "metadata": {**KEY._asdict(), "uid": "a", "resourceVersion": version}}

    informer, causes = new_informer(), Causes()
    informer.begin_list()
    informer.show(secret("3"), deleted=False)
    informer.end_list("4")
    informer.track(KEY, (causes, KEY))
    informer.learn(secret("9"), b"{}") if undone == "write" else informer.store.learn_gone(KEY, "a")
    informer.begin_list()
    informer.show(secret("3"), deleted=False)
    assert causes == ["Secret here/it changed"] and informer.store.get(KEY).version == 3


async def test_a_reader_is_told_that_the_kind_is_gone():
    informer = new_informer()
    reader = asyncio.create_task(informer.wait_until_synced())
    await asyncio.sleep(0)
    informer.fail(UnknownKind("v1", "Secret"), unsynced=True)
    with pytest.raises(UnknownKind, match="no kind Secret in v1") as raised:
        await reader
    assert raised.value.code == 404 and raised.value is not informer.error


class NoKinds:
    async def find(self, gvk, max_age):
        raise UnknownKind(gvk.api_version, gvk.kind)


@pytest.mark.looptime
async def test_the_watch_of_a_dependency_whose_crd_is_absent_does_not_count_as_silent():
    informer = new_informer(NoKinds())
    informer.track(KEY, (Causes(), KEY))
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(informer.watcher.run(informer), 600)
    assert asyncio.get_running_loop().time() - informer.watcher.heard_at <= 30


@pytest.mark.looptime
@pytest.mark.parametrize("ticks", range(4))
async def test_a_watcher_that_was_just_hurried_can_be_stopped(ticks):
    informer = new_informer(NoKinds())
    task = asyncio.create_task(informer.watcher.run(informer))
    await asyncio.sleep(0.1)
    informer.watcher.retry_now()
    for _ in range(ticks):
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task], timeout=10)
    assert not task.cancel()


@pytest.mark.looptime
@pytest.mark.parametrize(
    ("errors", "pauses"),
    [
        pytest.param([(0, "Unreachable")] * 5, [1, 2, 3, 3, 3], id="stay short while nothing listens"),
        pytest.param([(0, "Timeout")] * 5, [1, 2, 3, 4, 5], id="grow while the server is too slow"),
        pytest.param([(0, "Timeout")] * 4 + [(503, "")] * 2, [1, 2, 3, 4, 1, 2], id="start anew once it answers"),
    ],
)
async def test_the_pauses_of_a_watcher(monkeypatch, errors, pauses):
    left, counts = list(errors), []

    class Failing:
        async def find(self, gvk, max_age):
            raise ApiError(*left.pop(0), "it failed") if left else asyncio.CancelledError

    monkeypatch.setattr(watcher, "reconnect_delay", lambda failures: counts.append(failures) or 1)
    informer = new_informer(Failing())
    informer.track(KEY, (Causes(), KEY))
    with pytest.raises(asyncio.CancelledError):
        await informer.watcher.run(informer)
    assert counts == pauses


async def test_a_later_list_foresees_the_readers_of_what_nobody_tracks():
    informer, shown = new_informer(), []
    informer.foresights = [lambda _, key, metadata: shown.append(key.name) or True]
    informer.track(KEY, (Causes(), KEY))
    for version in "12":
        informer.begin_list()
        for name in ("it", "other"):
            informer.show({"metadata": {"name": name, "namespace": "here", "resourceVersion": "1"}}, deleted=False)
        informer.end_list(version)
    assert shown == ["it", "other", "other"]


async def test_events_that_a_list_has_overtaken_do_not_take_an_object_back():
    def secret(version):
        return {"metadata": {**KEY._asdict(), "uid": "a", "resourceVersion": str(version)}}

    informer, causes = new_informer(), Causes()
    informer.track(KEY, (causes, KEY))
    informer.begin_list()
    informer.show(secret(8), deleted=False)
    informer.end_list("5")
    informer.show(secret(6), deleted=False)
    informer.show(secret(7), deleted=True)
    assert informer.store.get(KEY).version == 8 and not causes
    informer.show(secret(9), deleted=True)
    assert causes == ["Secret here/it deleted"]


def test_a_write_that_changes_nothing_does_not_claim_the_change_before_it(proxy, kube):
    operator = kube.run(WidgetReconciler(), kubeconfig=proxy.kubeconfig)
    ready_widget(kube)
    operator.settle()
    held = proxy.hold_events("secrets")
    rotated = kube.apply(credentials("grace"), "credentials")

    async def annotate_in_vain():  # As when a webhook strips the managed-by annotation.
        cache, key = operator._engine.cache, ObjectKey(rotated.name, rotated.namespace)
        patch = {"metadata": {"resourceVersion": rotated.metadata.resource_version}}
        await cache.patch(await cache.discovery.find(SECRET), key, patch, MERGE, {}, author=UNNOTICED)

    kube._cluster.call(annotate_in_vain())
    held.lift()
    wait_for_username(kube, "grace")
