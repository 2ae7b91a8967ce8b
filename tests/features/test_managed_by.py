import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctrlfwk import GVK, DependencyBuilder, EarlyReturn, ObjectKey, Step, steps
from ctrlfwk._features.dependencies.managed_by import Annotator, Referrer, edit
from ctrlfwk._model.identity import SECRET
from ctrlfwk._runtime.session import Session
from ctrlfwk.kinds import ConfigMap, Secret
from tests.support.gadgets import FINALIZER, GROUP, MANAGED_BY, Gadget, gadget, live, ready, reconciler, referrers
from tests.support.wiretap import Wiretap

GO_ENTRY = '{"name":"theirs","namespace":"go","gvk":{"Group":"example.com","Version":"v1","Kind":"Thing"}}'


def managed(ctx, name=None):
    return (
        DependencyBuilder(ctx, Secret)
        .with_name(name or ctx.custom_resource.spec.target)
        .with_add_managed_by_annotation()
        .build()
    )


def annotating(**attributes):
    return reconciler(dependencies=lambda ctx: [managed(ctx)], **attributes)


def target(kube, name="target", **annotations):
    secret = kube.apply(Secret(), name)
    return kube.patch(secret, {"metadata": {"annotations": annotations}}) if annotations else secret


def test_the_annotation_and_finalizer_are_gos_byte_for_byte_and_others_entries_stay(kube):
    secret = target(kube, **{MANAGED_BY: f"[{GO_ENTRY}]"})
    kube.run(annotating())
    demo = kube.wait_for_ready(gadget(kube))
    ours = (
        f'{{"name":"demo","namespace":"{kube.namespace}","gvk":{{"Group":"{GROUP}","Version":"v1","Kind":"Gadget"}}}}'
    )
    assert live(kube, secret).metadata.annotations[MANAGED_BY] == f"[{GO_ENTRY},{ours}]"
    assert demo.metadata.finalizers == [FINALIZER]

    kube.delete(demo)
    kube.wait_until_gone(demo)
    assert live(kube, secret).metadata.annotations[MANAGED_BY] == f"[{GO_ENTRY}]"


def test_the_reference_moves_as_soon_as_the_declaration_does_even_to_something_missing(kube):
    secret = target(kube)
    kube.run(annotating())
    demo = kube.wait_for_ready(gadget(kube))
    kube.wait_for_condition(kube.patch(demo, {"spec": {"target": "absent"}}), status=False)
    assert MANAGED_BY not in live(kube, secret).metadata.annotations


def test_a_reference_is_released_by_a_later_version_that_declares_nothing(kube):
    secret = target(kube)
    first = kube.run(annotating())
    demo = kube.wait_for_ready(gadget(kube))
    first.stop()
    kube.run(reconciler()).settle()
    assert referrers(kube, secret) == []
    assert (live(kube, demo).metadata.finalizers, live(kube, demo).metadata.annotations) == ([], {})


def test_a_change_and_a_deletion_while_the_operator_was_down_release_the_old_dependency(kube):
    old, new = target(kube), target(kube, "new")
    first = kube.run(annotating())
    changed, deleted = (kube.wait_for_ready(gadget(kube, name)) for name in ("changed", "deleted"))
    first.stop()
    for each in (changed, deleted):
        kube.patch(each, {"spec": {"target": "new"}})
    kube.delete(deleted)
    kube.run(annotating()).settle()
    assert (referrers(kube, old), referrers(kube, new), live(kube, deleted)) == ([], ["changed"], None)


def test_a_pass_that_stops_early_keeps_the_references_of_steps_that_it_did_not_reach(kube):
    static, dynamic = target(kube, "static"), target(kube)

    def all_steps(ctx):
        gate = Step("gate", lambda ctx: EarlyReturn() if ctx.custom_resource.spec.count == 0 else None)
        return [gate, steps.resolve_dependency(managed(ctx, "static")), steps.resolve_dynamic_dependencies()]

    kube.run(annotating(steps=all_steps))
    demo = kube.wait_for_ready(gadget(kube))
    kube.wait_for_condition(kube.patch(demo, {"spec": {"count": 0}}), status=False)
    assert referrers(kube, static) == referrers(kube, dynamic) == ["demo"]


def test_without_watch_dependencies_it_annotates_and_starts_no_watch(kube):
    secret = target(kube)
    operator = kube.run(annotating(watch_dependencies=False))
    kube.wait_for_ready(gadget(kube))
    assert referrers(kube, secret) == ["demo"]
    assert {call.verb for call in operator.calls if call.resource == "secrets"} == {"get", "patch"}


def test_an_annotation_write_wakes_no_other_owner(kube):
    target(kube)
    made = annotating()
    operator = kube.run(made)
    first = kube.wait_for_ready(gadget(kube, "first"))
    second = kube.wait_for_ready(gadget(kube, "second"))
    kube.delete(second)
    operator.settle()
    assert made.passes == [first.name, "second", "second"]


def test_an_entry_that_someone_removes_comes_back_and_so_does_a_dependency_made_again(kube):
    secret = target(kube)
    operator = kube.run(annotating())
    kube.wait_for_ready(gadget(kube))
    kube.patch(secret, {"metadata": {"annotations": {MANAGED_BY: None}}})
    operator.settle()
    assert referrers(kube, secret) == ["demo"]
    kube.delete(secret)
    secret = target(kube)
    operator.settle()
    assert referrers(kube, secret) == ["demo"]


def test_a_write_that_meets_another_writer_loses_neither_entry(kube):
    secret = target(kube)

    def interfere(ctx, obj):
        if MANAGED_BY not in obj.metadata.annotations:
            kube.patch(secret, {"metadata": {"annotations": {MANAGED_BY: f"[{GO_ENTRY}]"}}})

    def dependencies(ctx):
        return [
            DependencyBuilder(ctx, Secret)
            .with_name("target")
            .with_add_managed_by_annotation()
            .with_after_reconcile(interfere)
            .build()
        ]

    operator = kube.run(reconciler(dependencies=dependencies, watch_dependencies=False))
    kube.wait_for_ready(gadget(kube))
    assert [call.code for call in operator.writes if call.resource == "secrets"] == [409, 200]
    assert referrers(kube, secret) == ["theirs", "demo"]


@pytest.mark.parametrize(
    ("annotations", "is_full"),
    [
        ({MANAGED_BY: "{not json"}, False),
        ({MANAGED_BY: '{"a": 1}'}, False),
        ({MANAGED_BY: f"[{','.join([GO_ENTRY] * 344)}]"}, True),
        ({"ballast": "x" * (256 * 1024 - 100)}, True),
    ],
    ids=["broken", "no list", "full", "crowded out"],
)
def test_garbage_is_replaced_and_no_room_costs_one_warning_and_neither_blocks(kube, annotations, is_full):
    secret = target(kube, **annotations)
    operator = kube.run(annotating())
    owners = [kube.wait_for_ready(gadget(kube, name)) for name in "abc"]
    operator.resync()
    assert ["no room left" in line for line in kube.log if "WARNING" in line] == [True] * is_full
    assert is_full or referrers(kube, secret) == list("abc")
    assert len(live(kube, secret).metadata.annotations.get(MANAGED_BY, "")) < 32 * 1024
    for owner in owners:
        kube.delete(owner)
        kube.wait_until_gone(owner)


def test_a_missing_dependency_or_the_pause_label_never_holds_a_deletion(kube):
    secret, gone = target(kube), target(kube, "gone")
    kube.run(annotating())
    paused, bereft = (
        kube.wait_for_ready(gadget(kube, "paused")),
        kube.wait_for_ready(gadget(kube, "bereft", target="gone")),
    )
    kube.patch(paused, {"metadata": {"labels": {"ctrlfwk.com/pause": ""}}})
    kube.delete(gone)
    for each in (paused, bereft):
        kube.delete(each)
        kube.wait_until_gone(each)
    assert referrers(kube, secret) == []


def test_what_go_ctrlfwk_left_is_released_though_there_is_no_inventory(kube):
    made = annotating()
    kube.run(made).stop()
    demo = kube.patch(gadget(kube), {"metadata": {"finalizers": [FINALIZER]}})
    entry = Referrer(GVK(GROUP, "v1", "Gadget"), ObjectKey("demo", kube.namespace)).encode()
    secret = target(kube, **{MANAGED_BY: f"[{entry}]"})
    kube.delete(demo)
    kube.run(made)
    kube.wait_until_gone(demo)
    assert referrers(kube, secret) == []


@pytest.mark.parametrize(
    "forged",
    ["[1]", '{"children": 3}', '{"dependencies": [{"apiVersion": "../x", "kind": "Y", "name": "../z"}]}',
     '{"children": [{"apiVersion": "v1", "kind": "ConfigMap", "delete": true},'
     '{"apiVersion": "no.such/v1", "kind": "Y", "delete": true}]}'],
)  # fmt: skip
def test_a_forged_inventory_harms_nothing_and_holds_no_deletion(kube, forged):
    bystander = kube.apply(ConfigMap(), "bystander")
    target(kube)
    operator = kube.run(annotating())
    demo = kube.wait_for_ready(gadget(kube))
    kube.patch(demo, {"metadata": {"annotations": {"inventory.ctrlfwk.com/gadget": forged}}})
    operator.settle()
    assert ready(kube, demo).status == "True"
    kube.delete(demo)
    kube.wait_until_gone(demo)
    assert live(kube, bystander)


@given(st.lists(st.dictionaries(st.sampled_from("abcdef"), st.booleans()), max_size=6))
def test_any_series_of_edits_lists_just_those_added_and_keeps_what_it_does_not_understand(batches):
    annotations, expected = {MANAGED_BY: f'[7,{GO_ENTRY},{{"gvk":3}}]'}, {}
    for batch in batches:
        changes = {Referrer(GVK("g", "v1", "K"), ObjectKey(name, "n")): listed for name, listed in batch.items()}
        annotations[MANAGED_BY] = edit(annotations, changes)
        expected |= batch
    entries = json.loads(annotations[MANAGED_BY])
    assert entries[:3] == [7, json.loads(GO_ENTRY), {"gvk": 3}]
    assert sorted(entry["name"] for entry in entries[3:]) == sorted(name for name in expected if expected[name])


def test_an_owner_whose_deletion_overtakes_its_finalizer_leaves_no_reference(kube):
    """The server lets a delete that overlaps a finalizer's write go through. This has the same effect, every time."""

    def overtake():
        kube.delete(kube.patch(demo, {"metadata": {"finalizers": None}}))
        overtaken.append(True)

    async def before(request):
        if request.method == "PATCH" and "/secrets/" in request.target and not overtaken:
            await asyncio.to_thread(overtake)

    kube.install(Gadget)
    secret, demo, overtaken = target(kube), gadget(kube), []
    operator = kube._run([annotating()], {}, Wiretap(before).wrap)
    operator.settle()
    assert overtaken and referrers(kube, secret) == []


def test_many_owners_learn_at_once_that_their_dependency_is_gone(kube):
    class Counting(Session):
        async def patch(self, *args, **options):
            tries.append(1)
            return await super().patch(*args, **options)

    async def annotate():
        session, annotator = Counting(kube._cluster.cache), Annotator()
        endpoint = await session.discovery.find(SECRET)
        owners = (Referrer(SECRET, ObjectKey(f"owner-{number}", kube.namespace)) for number in range(20))
        await asyncio.gather(*(annotator.set(session, endpoint, wire, each, listed=True) for each in owners))

    tries, wire = [], (gone := kube.apply(Secret(), "gone")).to_wire()
    kube.delete(gone)
    kube._cluster.call(annotate())
    assert len(tries) == 2
