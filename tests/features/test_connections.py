"""The finalizers on a connection that many owners use."""

import asyncio

import pytest

from ctrlfwk import DependencyBuilder, OutsideResourceBuilder
from ctrlfwk._client.errors import ApiError
from ctrlfwk._deploy.release import marks
from ctrlfwk._deploy.release.scope import scopes_of
from ctrlfwk._engine.primary.tags import tags_of
from ctrlfwk._features.outside import connections
from ctrlfwk._runtime.cache.cache import Cache
from ctrlfwk._runtime.session import Session
from ctrlfwk.kinds import ConfigMap, Secret
from tests.support.backups import create_from, lose, replace, stored
from tests.support.foreign import foreign
from tests.support.gadgets import Gadget, gadget, live, reconciler
from tests.support.leaderships import Names
from tests.support.systems import Accounts, System
from tests.support.wiretap import Wiretap


@pytest.fixture
def _ctrlfwk_rbac():
    return True


@pytest.fixture
def system():
    return System()


@pytest.fixture
def server(kube, monkeypatch):
    monkeypatch.setattr(connections, "MOST_OWN", 0)
    kube.install(Gadget)
    return kube.apply(Secret(), "server")


def parts(system, namespace=None):
    def dependencies(ctx):
        builder = DependencyBuilder(ctx, Secret).with_name("server").with_namespace(namespace or ctx.object.namespace)
        return [builder.with_watch().with_output("anything").build()]

    def resources(ctx):
        builder = OutsideResourceBuilder(ctx, provider).with_name(ctx.object.name)
        return [builder.with_connection(ctx.data.anything).build()]

    provider = Accounts(system)
    return {"dependencies": dependencies, "resources": resources, "reads": (Secret,), "owns": (provider,)}


def finalizers(kube, obj):
    return live(kube, obj).metadata.finalizers


def delete(kube, *owners):
    for each in owners:
        kube.delete(each)
    for each in owners:
        kube.wait_until_gone(each)


def release(kube, made, namespaces, *, dry_run=False):
    async def run():
        cache = Cache(kube._cluster.api, namespaces=namespaces, tags_of=tags_of)
        await marks.Release(cache, namespaces, said.append, dry_run=dry_run).run(scopes_of([made]), None)

    said = []
    kube._cluster.call(run())
    return "\n".join(said)


def count(operator, verb, resource):
    return sum((call.verb, call.resource) == (verb, resource) for call in operator.calls)


def test_many_owners_cost_a_connection_a_few_finalizers_writes_and_lists(kube, system, server, monkeypatch):
    monkeypatch.setattr(connections, "MOST_OWN", 2)
    operator = kube.run(reconciler(**parts(system)), max_concurrent_reconciles=1)
    *others, last = [kube.wait_for_ready(each) for each in [gadget(kube, f"g{number}") for number in range(10)]]
    assert len(finalizers(kube, server)) == count(operator, "patch", "secrets") == 3
    operator.clear()
    operator.resync()
    assert count(operator, "get", "secrets") == 0
    delete(kube, *others)
    assert len(finalizers(kube, server)) == 1 and count(operator, "list", "gadgets") == 1
    delete(kube, last)
    assert (finalizers(kube, server), live(kube, server).metadata.annotations, system.rows) == ([], {}, {})


def test_a_deleted_connection_outlasts_all_who_share_it_though_they_leave_at_once(kube, system, server):
    operator = kube.run(made := reconciler(**parts(system)))
    owners = [kube.wait_for_ready(gadget(kube, name)) for name in "abc"]
    operator.stop()
    for each in (server, *owners):
        kube.delete(each)
    kube.run(made)
    for each in (*owners, server):
        kube.wait_until_gone(each)
    assert system.rows == {}


@pytest.mark.parametrize("write", [1, 2], ids=["before the annotation", "before the removal"])
def test_an_owner_that_joins_on_another_replica_while_the_last_lets_go_keeps_it(kube, system, server, write):
    async def pause(request):
        if request.method == "PATCH" and "/secrets/" in request.target:
            writes.append(request)
            await (go_on.wait() if len(writes) == 1 + write else asyncio.sleep(0))

    async def resume():
        go_on.set()

    writes, go_on = [], asyncio.Event()
    kube._run([reconciler(**parts(system))], {}, Wiretap(pause).wrap, leadership=Names("leaving"))
    leaving = kube.wait_for_ready(gadget(kube, "leaving"))
    kube.delete(leaving)
    kube.wait_until(lambda: len(writes) == 1 + write)
    joining = kube.run(reconciler(**parts(system)), leadership=Names("joining"))
    kube.wait_for_ready(gadget(kube, "joining"))
    joining.stop()  # Or it would put the finalizer back.
    kube._cluster.call(resume())
    kube.wait_until_gone(leaving)
    assert len(finalizers(kube, server)) == 1


@pytest.mark.parametrize("is_foreign", [False, True])
def test_an_owner_whose_annotation_was_replaced_away_still_counts(kube, system, server, is_foreign):
    options = parts(system) | {"selector": "owner", "patches": (ConfigMap,)}
    kind = ConfigMap if is_foreign else Gadget
    operator = kube.run(foreign(ConfigMap, **options) if is_foreign else reconciler(**options))
    a, b = (kube.apply(kind(metadata={"labels": {"owner": name}}), name) for name in "ab")
    operator.settle()
    kube.patch(b, {"metadata": {"labels": {"ctrlfwk.com/pause": "true"}}})
    operator.settle()
    replace(kube, b)
    delete(kube, a)
    assert len(finalizers(kube, server)) == 1 and system.names() == ["b"]


@pytest.mark.parametrize("is_owner_going", [False, True])
def test_a_copy_loses_the_finalizers_that_came_along(kube, system, server, is_owner_going):
    operator = kube.run(reconciler(**parts(system)))
    owner = kube.wait_for_ready(gadget(kube))
    wire = stored(kube, server)
    copy = create_from(kube, wire, name="copy", finalizers=[*wire["metadata"]["finalizers"], "example.com/theirs"])
    operator.settle()
    delete(kube, owner) if is_owner_going else operator.advance(300)
    assert stored(kube, copy)["metadata"]["finalizers"] == ["example.com/theirs"]
    assert bool(finalizers(kube, server)) != is_owner_going
    kube.patch(copy, {"metadata": {"finalizers": None}})


def test_an_owner_keeps_its_share_of_a_deleted_connection_through_a_stale_view(kube, system, server, monkeypatch):
    async def read(session, endpoint, key, *, watch=False):
        return past if watch and key.name == "server" else await fresh(session, endpoint, key, watch=watch)

    past, fresh = stored(kube, server), Session.read
    operator = kube.run(reconciler(**parts(system)))
    owner = kube.wait_for_ready(gadget(kube))
    kube.delete(server)
    operator.settle()
    monkeypatch.setattr(connections, "MOST_OWN", 1)  # In that view there is room for a finalizer of its own.
    monkeypatch.setattr(Session, "read", read)
    operator.resync()
    assert stored(kube, server)
    delete(kube, owner)
    assert system.rows == {} and not stored(kube, server)


@pytest.fixture
def from_afar(kube, system, server):
    """A reconciler, and two owners in other namespaces than their connection, which it has served cluster-wide."""
    made = reconciler(**parts(system, kube.namespace), selector=f"test={kube.namespace}")
    wanted = Gadget(metadata={"labels": {"test": kube.namespace}})
    owners = [kube.apply(wanted, name, namespace=kube.new_namespace()) for name in "ab"]
    operator = kube.run(made, namespace=[], rbac=False)
    for each in owners:
        kube.wait_for_ready(each)
    operator.stop()
    return made, owners


def test_owners_in_all_namespaces_share_one_finalizer(kube, system, server, from_afar):
    made, (first, last) = from_afar
    assert len(finalizers(kube, server)) == 1
    kube.run(made, namespace=[], rbac=False)
    delete(kube, first)
    assert len(finalizers(kube, server)) == 1
    delete(kube, last)
    assert (finalizers(kube, server), system.rows) == ([], {})


def test_a_release_by_namespace_frees_what_all_namespaces_share(kube, server, from_afar, monkeypatch):
    monkeypatch.setattr(marks, "_settle", lambda: asyncio.sleep(0))
    made, owners = from_afar
    for owner, left in zip(owners, (1, 0), strict=True):
        release(kube, made, [owner.namespace])
        assert len(finalizers(kube, server)) == left


def test_an_operator_that_may_no_longer_list_all_owners_leaves_their_finalizer(kube, system, server, from_afar):
    async def refuse(request):
        if request.target.partition("?")[0].endswith("/v1/gadgets"):
            raise ApiError(403, "Forbidden", "it has only Roles")

    made, owners = from_afar
    kube._run([made], {}, Wiretap(refuse).wrap)
    delete(kube, *owners)
    assert (len(finalizers(kube, server)), system.rows) == (1, {})
    kube.patch(server, {"metadata": {"finalizers": None}})


def test_a_dry_run_of_a_release_tells_of_a_shared_finalizer_once(kube, system, server):
    operator = kube.run(made := reconciler(**parts(system)))
    for name in "ab":
        kube.wait_for_ready(gadget(kube, name))
    operator.stop()
    assert release(kube, made, [kube.namespace], dry_run=True).count("remove its finalizer from Secret") == 1


@pytest.mark.parametrize("most", [0, 32])
def test_foreign_owners_that_went_with_no_cleanup_let_go(kube, system, server, monkeypatch, most):
    monkeypatch.setattr(connections, "MOST_OWN", most)
    made = foreign(ConfigMap, **parts(system) | {"selector": "owner", "patches": (ConfigMap,)})
    operator = kube.run(made)
    owners = [kube.apply(ConfigMap(metadata={"labels": {"owner": name}}), name) for name in "ab"]
    operator.settle()
    operator.stop()
    for each in owners:
        lose(kube, each)
    kube.run(made).settle()
    assert (finalizers(kube, server), system.names()) == ([], ["a", "b"])
