"""The record's own rules. What it does for each feature is in tests/conformance."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctrlfwk import GVK, CustomResource, ResourceBuilder, steps
from ctrlfwk._deploy.crd.definition import build_crd
from ctrlfwk._engine.record.places import Place, with_place
from ctrlfwk.kinds import ConfigMap, Lease, Namespace, Role, Secret, ServiceAccount
from tests.support.backups import stored
from tests.support.command import ctrlfwk
from tests.support.gadgets import GROUP, Gadget, config_maps, gadget, live, ready, reconciler
from tests.support.scenes import logged

INVENTORY = "inventory.ctrlfwk.com/gadget"
DAY = 86400


def annotation(kube, obj):
    return json.loads(live(kube, obj).metadata.annotations[INVENTORY])


def annotate(kube, obj, record):
    text = record if record is None or isinstance(record, str) else json.dumps(record)
    kube.patch(obj, {"metadata": {"annotations": {INVENTORY: text}}})


def daily(runs, **options):
    return reconciler(steps=lambda _: [steps.every("daily", DAY, lambda _, due: runs.append(due))], **options)


def serve(kube, made, **settings):
    operator = kube.run(made, **settings)
    operator.settle()
    operator.stop()
    return operator.writes


def distant(namespace):
    def resources(ctx):
        return [ResourceBuilder(ctx, ConfigMap).with_name("far").with_namespace(namespace).build()]

    return reconciler(resources=resources, owns=(ConfigMap,))


def test_an_owner_with_nothing_to_remember_has_no_second_copy(kube):
    kube.run(distant(kube.namespace))
    assert "ctrlfwk" not in stored(kube, kube.wait_for_ready(gadget(kube)))["status"]


@pytest.mark.parametrize("spoilt", [{"jobs": None}, {"children": None}, {"children": [{"kind": 3}]}, "{no json"])
def test_a_section_that_cannot_be_read_leaves_no_child_behind(kube, spoilt):
    kube.install(Gadget)
    far, demo = kube.new_namespace(), gadget(kube)
    serve(kube, distant(far))
    annotate(kube, demo, annotation(kube, demo) | spoilt if isinstance(spoilt, dict) else spoilt)
    kube.delete(demo)
    kube.run(distant(far))
    kube.wait_until_gone(demo)
    assert config_maps(kube, far) == [] and logged(kube, "Cannot read these parts of its record")


def test_a_section_that_cannot_be_found_again_is_reported_and_never_taken_for_empty(kube):
    kube.install(Gadget)
    annotate(kube, demo := gadget(kube), {"timers": {"daily": "yesterday"}})
    operator = kube.run(daily(runs := []))
    condition = kube.wait_for_condition(demo, status=False, reason="RecordUnreadable")
    operator.resync()
    assert runs == [] and "remove 'timers' there" in condition.message

    annotate(kube, demo, {name: value for name, value in annotation(kube, demo).items() if name != "timers"})
    kube.wait_for_ready(demo)
    assert len(runs) == 1


def test_a_section_of_a_later_release_is_kept_in_both_copies(kube):
    kube.install(Gadget)
    demo, later = gadget(kube), {"later": {"stage": "roll"}}
    serve(kube, daily(runs := []))
    text = json.dumps(json.loads(stored(kube, demo)["status"]["ctrlfwk"]["gadget"]) | later)
    kube.patch(demo, {"status": {"ctrlfwk": {"gadget": text}}}, status=True)
    annotate(kube, demo, annotation(kube, demo) | later)
    kube.run(daily(runs)).advance(DAY)
    copies = annotation(kube, demo), json.loads(stored(kube, demo)["status"]["ctrlfwk"]["gadget"])
    assert len(runs) == 2 and [each["later"] for each in copies] == [later["later"]] * 2


def test_an_edit_of_the_annotation_cannot_bring_a_timer_forward(kube):
    operator = kube.run(daily(runs := []))
    demo = kube.wait_for_ready(gadget(kube))
    operator.settle()
    before = annotation(kube, demo)
    annotate(kube, demo, before | {"timers": {"daily": "2001-01-01T00:00:00.000Z"}})
    operator.settle()
    assert (len(runs), annotation(kube, demo)) == (1, before)


def test_a_forged_record_changes_nothing_that_is_someone_elses(kube):
    operator = kube.run(reconciler(owns=(ConfigMap,), patches=(ConfigMap,)))
    theirs, demo = kube.apply(ConfigMap(data={"a": "b"}), "theirs"), kube.wait_for_ready(gadget(kube))
    place = {"apiVersion": "v1", "kind": "ConfigMap"}
    children = [place | {"delete": True, **more} for more in ({}, {"namespace": "*"}, {"name": "theirs"})]
    named = [place | {"name": "theirs"}, place | {"namespace": "*"}, place | {"name": "../secrets/x"}]
    forged = {"children": children, "fields": named, "dependencies": named}
    kube.patch(demo, {"metadata": {"annotations": {INVENTORY: json.dumps(forged)}, "finalizers": ["example.com/x"]}})
    operator.settle()
    annotate(kube, demo, forged)
    kube.delete(demo)
    kube.wait_for_condition(demo, status=False, reason="Deleting")
    assert live(kube, theirs).metadata.resource_version == theirs.metadata.resource_version
    assert kube.patch(demo, {"metadata": {"finalizers": None}})


class Antique(CustomResource, group=GROUP, version="v1"):
    pass


def test_a_crd_that_drops_the_second_copy_causes_no_loop(kube):
    crd = build_crd(Antique)
    del crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]["properties"]["ctrlfwk"]
    kube.apply_yaml(json.dumps(crd))
    kube._models.add(Antique)  # Or the run would install the whole CRD.
    operator = kube.run(daily(runs := [], kind=Antique))
    kube.wait_for_ready(kube.apply(Antique(), "old"))
    operator.settle()
    operator.clear()
    operator.resync()
    assert (len(runs), operator.writes) == (1, []) and len(logged(kube, "drops status.ctrlfwk")) == 1
    operator.advance(DAY)
    assert len(runs) == 2


def test_a_record_that_the_server_refuses_shows_in_the_status(kube):
    kube.install(Gadget)
    demo = kube.patch(gadget(kube), {"metadata": {"annotations": {"ballast": "x" * (256 * 1024 - 20)}}})
    kube.run(distant(kube.namespace))
    kube.wait_for_condition(demo, status=False, reason="Invalid")
    assert "may not be more than" in ready(kube, demo).message and config_maps(kube) == []


@given(
    st.lists(st.tuples(st.sampled_from("AB"), st.sampled_from("abcdefgh"), st.booleans())),
    st.sets(st.sampled_from("abcdef")),
)
def test_the_places_cover_all_that_was_added(added, served):
    places = {}
    for kind, namespace, flag in added:
        places = with_place(places, Place(GVK("", "v1", kind), namespace), flag, served)
    for kind, namespace, flag in added:
        covers = [namespace, *["*"] * (not served or namespace in served)]
        assert any(places.get(Place(GVK("", "v1", kind), each)) in (True, flag) for each in covers)


def test_children_of_four_kinds_in_many_namespaces_take_four_entries(kube):
    """`make soak` has the same in 5,000 namespaces."""
    spread_and_gather(kube, 8)


@pytest.mark.soak
@pytest.mark.timeout(3000)
def test_children_of_four_kinds_in_5000_namespaces_fit(kube):
    spread_and_gather(kube, 5000)


def spread_and_gather(kube, count):
    kinds, places = (ConfigMap, Secret, ServiceAccount, Role), [f"{kube.namespace}-{n}" for n in range(count)]
    for name in places:
        kube.apply(Namespace(), name)

    def resources(ctx):
        wanted = places[: ctx.object.spec.count]
        return [ResourceBuilder(ctx, kind).with_name("x").with_namespace(at).build() for at in wanted for kind in kinds]

    def children():
        found = (kube._client.list(kind, everywhere=True, selector="owner.ctrlfwk.com/spread") for kind in kinds)
        return sum(len(kube._cluster.call(each)) for each in found)

    kube.run(reconciler(resources=resources, owns=kinds, name="spread", selector="spread"), namespace=[])
    demo = kube.wait_for_ready(gadget(kube, labels={"spread": "yes"}, count=count), timeout=20 + count / 4)
    record = json.loads(demo.metadata.annotations["inventory.ctrlfwk.com/spread"])
    assert (children(), len(record["children"])) == (4 * count, 4)
    kube.wait_for_ready(kube.patch(demo, {"spec": {"count": count - 1}}), timeout=20 + count / 4)
    assert children() == 4 * count - 4
    kube.delete(demo)
    kube.wait_until_gone(demo, timeout=20 + count / 4)
    assert children() == 0


def account(kube):
    return kube.apply(ServiceAccount(metadata={"labels": {"served": "yes"}}), "served")


def for_accounts(*declared):
    return reconciler(kind=ServiceAccount, name="accounts", selector="served", steps=lambda _: declared)


def test_a_cron_time_that_falls_into_a_restart_is_run_on_a_foreign_object(kube):
    runs, soon = [], datetime.now(UTC) + timedelta(hours=2)
    timer = steps.every("nightly", f"0 {soon.hour} * * *", lambda _, due: runs.append(due))
    served = account(kube)
    assert (serve(kube, for_accounts(timer)), runs) == ([], [])
    kube._clock.offset += 3 * 3600
    serve(kube, for_accounts(timer))
    assert [due.hour for due in runs] == [soon.hour]

    kube.delete(served)
    kube.run(for_accounts(timer))
    kube.wait_until(lambda: not kube.list(Lease), "its record to go with it")


def test_a_new_foreign_object_of_the_same_name_inherits_nothing(kube):
    timer = steps.every("daily", DAY, lambda ctx, _: runs.append(ctx.object.metadata.uid))
    runs, first = [], account(kube)
    serve(kube, for_accounts(timer))
    kube.delete(first)
    second = account(kube)
    serve(kube, for_accounts(timer))
    assert runs == [first.metadata.uid, second.metadata.uid]


@pytest.mark.parametrize("name", ["cleanup", "example.com/cleanup"])
@pytest.mark.parametrize("ended_by", ["operator", "release"])
def test_a_foreign_object_whose_annotations_are_cleared_is_still_let_go(kube, embedded, tmp_path, name, ended_by):
    cleaned, served = [], account(kube)
    serve(kube, made := for_accounts(steps.finalizer(name, cleaned.append)))
    kube.delete(served)
    kube.patch(served, {"metadata": {"annotations": None}})
    if ended_by == "operator":
        kube.run(made)
    else:
        source = "import ctrlfwk.kinds\nclass R(ctrlfwk.Reconciler[ctrlfwk.kinds.ServiceAccount]): name = 'accounts'"
        (file := tmp_path / f"accounts_{len(name)}.py").write_text(source)
        assert (
            "SKIP the cleanup"
            in ctrlfwk("release", file, "--kubeconfig", embedded.kubeconfig, "-n", kube.namespace).output
        )
    kube.wait_until_gone(served)
    kube.wait_until(lambda: not kube.list(Lease))
    assert len(cleaned) == (ended_by == "operator")
