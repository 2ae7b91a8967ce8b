import asyncio
from collections.abc import Sequence

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctrlfwk import GVK, ApiError, DependencyListBuilder, ObjectKey, ResourceBuilder, Selector, Step, UsageError, steps
from ctrlfwk._runtime.cache.selector_informer import Query, SelectorInformer
from ctrlfwk._runtime.cache.watcher import Watcher
from ctrlfwk.kinds import ConfigMap, LabelSelector, ObjectMeta, Secret
from tests.support.gadgets import config_maps, gadget, live, offline_context, ready, reconciler
from tests.support.wiretap import Wiretap


def secret(name, namespace=None, annotations=None, type=None, **labels):
    return Secret(
        metadata=ObjectMeta(name=name, namespace=namespace, labels=labels, annotations=annotations or {}), type=type
    )


def listing(configure, kind=Secret, **more):
    """Notes what it finds in the status."""

    def note(ctx):
        ctx.object.status.note = " ".join(each.name for each in ctx.data.anything)

    def all_steps(ctx):
        found = configure(DependencyListBuilder(ctx, kind), ctx).with_output("anything").build()
        return [steps.resolve_dependency(found), Step("note", note), steps.reconcile_resources()]

    return reconciler(steps=all_steps, **more)


def noted(kube, operator, obj):
    operator.settle()
    return live(kube, obj).status.note


def test_an_object_wakes_just_the_owners_that_it_matches_before_or_after(kube):
    made = listing(lambda builder, ctx: builder.with_selector(f"owner={ctx.object.name}"))
    operator = kube.run(made)
    a, b, _ = (kube.wait_for_ready(gadget(kube, name)) for name in "abc")
    woken = []
    for act in (
        lambda: kube.apply(secret("x", owner="a")),
        lambda: kube.apply(secret("unrelated", owner="nobody")),
        lambda: kube.patch(secret("x"), {"stringData": {"key": "value"}}),
        lambda: kube.apply(secret("x", owner="b")),
        lambda: kube.delete(secret("x")),
    ):
        made.passes.clear()
        act()
        woken.append(((noted(kube, operator, a), noted(kube, operator, b)), "".join(sorted(made.passes))))
    assert woken == [(("x", ""), "a"), (("x", ""), ""), (("x", ""), "a"), (("", "x"), "ab"), (("", ""), "b")]
    assert "get secrets unrelated" not in map(str, operator.calls)


def test_a_selector_counts_as_it_was_when_it_was_given(kube):
    def configure(builder, ctx):
        builder.with_selector({"matchLabels": (labels := {"tier": "web"})})
        labels["tier"] = "db"  # As a loop does that declares one list for each tier.
        return builder

    kube.apply(secret("web", tier="web"))
    kube.apply(secret("db", tier="db"))
    operator = kube.run(listing(configure))
    assert noted(kube, operator, gadget(kube)) == "web"


def test_every_form_of_selector(kube):
    far = kube.new_namespace()
    for each in (
        secret("b", tier="web"),
        secret("c", annotations={"note": "any text"}, type="a/b"),
        secret("a", far, tier="web"),
    ):
        kube.apply(each)
    forms = {
        "string": ("tier=web", "b"),
        "spec": (LabelSelector(match_expressions=[{"key": "tier", "operator": "DoesNotExist"}]), "c"),
        "none": (None, ""),
        "empty": (LabelSelector(), "b c"),
        "annotation": (Selector.annotation("note").equals("any text"), "c"),
        "function": (Selector.where(lambda meta: meta.name > "b"), "c"),
        "field": (Selector.field("type").equals("a/b"), "c"),
        "everywhere": ("tier", "b a"),
        "far": ("", "a"),
    }

    def configure(builder, ctx):
        name = ctx.object.name
        builder.with_selector(forms[name][0]).with_all_namespaces(name == "everywhere")
        return builder.with_namespace(far if name == "far" else None)

    kube.run(listing(configure, GVK("", "v1", "Secret")))
    found = {name: kube.wait_for_ready(gadget(kube, name)).status.note for name in forms}
    assert found == {name: expected for name, (_, expected) in forms.items()}


def test_many_objects_are_fetched_by_one_list_and_then_served_from_the_cache(kube):
    for index in range(12):
        kube.apply(secret(f"s{index:02}", tier="web"))
    operator = kube.run(listing(lambda builder, _: builder.with_selector("tier=web")))
    assert len(kube.wait_for_ready(gadget(kube)).status.note.split()) == 12
    assert [call for call in operator.calls if (call.verb, call.resource) == ("get", "secrets")] == []
    operator.settle()
    operator.clear()
    operator.resync()
    assert [call for call in operator.calls if call.verb != "watch"] == []


def test_it_waits_for_enough_and_for_each_to_be_ready(kube):
    def configure(builder, _):
        return (
            builder.with_selector("tier")
            .with_at_least(2)
            .with_wait_for_ready()
            .with_is_ready_func(lambda each: each.data)
        )

    operator = kube.run(listing(configure))
    demo, first = gadget(kube), kube.apply(secret("first", tier=""))
    operator.settle()
    assert ready(kube, demo).message == (
        "Waiting for the Secret list: 1 of at least 2 match tier; "
        f"Waiting for Secret {kube.namespace}/first: it is not ready"
    )
    for each in (first, kube.apply(secret("second", tier=""))):
        kube.patch(each, {"stringData": {"key": "value"}})
    assert kube.wait_for_ready(demo).status.note == "first second"


def copies(ctx):
    return [ResourceBuilder(ctx, ConfigMap).with_name(each.name).build() for each in ctx.data.anything]


def test_a_selector_that_cannot_be_parsed_is_reported_and_deletes_nothing(kube):
    kube.apply(secret("x", tier="web"))
    kube.run(listing(lambda builder, ctx: builder.with_selector(ctx.object.spec.text), resources=copies))
    demo = kube.wait_for_ready(gadget(kube, text="tier=web"))
    kube.patch(demo, {"spec": {"text": "tier in web"}})
    assert "the Secret list: Bad label selector" in kube.wait_for_condition(demo, status=False).message
    assert config_maps(kube) == ["x"]


def test_a_list_that_cannot_be_read_is_not_an_empty_one(kube):
    def made(kind=Secret):
        return listing(lambda builder, _: builder, kind, resources=copies)

    async def refuse(request):
        if "/secrets" in request.target:
            raise ApiError(403, "Forbidden", "no")

    kube.apply(secret("x"))
    first = kube.run(made())
    demo = kube.wait_for_ready(gadget(kube))
    first.stop()
    second = kube._run([made()], {}, Wiretap(refuse).wrap)
    kube.wait_for_condition(demo, status=False, reason="Forbidden")
    second.stop()
    kube.run(made(GVK("absent.example.com", "v1", "Thing")))
    kube.wait_for_condition(demo, status=False, reason="DependencyNotFound")
    assert config_maps(kube) == ["x"]


def test_a_child_that_enters_or_leaves_its_owners_own_list_is_counted(kube):
    def children(ctx):
        return [
            ResourceBuilder(ctx, ConfigMap).with_name(f"c{index}").build() for index in range(ctx.object.spec.count)
        ]

    operator = kube.run(listing(lambda builder, _: builder, ConfigMap, resources=children))
    assert noted(kube, operator, gadget(kube, count=2)) == "c0 c1"
    assert noted(kube, operator, gadget(kube, count=1)) == "c0"


def test_the_output_must_be_a_list_of_the_kind():
    class Outputs:
        one: Secret
        others: list[ConfigMap]
        fine: Sequence[Secret]

    def build(field):
        return DependencyListBuilder(offline_context(Outputs()), Secret).with_output(field).build()

    assert build("fine")
    for field in ("one", "others"):
        with pytest.raises(UsageError, match=rf"Declare it as `{field}: list\[Secret\]`"):
            build(field)


KEYS, VALUES = st.sampled_from("abc"), st.sampled_from("123")
MAPS = st.dictionaries(KEYS, VALUES)
TERMS = st.builds(
    lambda start, key, test, values: getattr(start(key), test)(*(values if test.endswith("_in") else ())),
    st.sampled_from([Selector.label, Selector.annotation]),
    KEYS,
    st.sampled_from(["is_in", "not_in", "exists", "is_absent"]),
    st.lists(VALUES, min_size=1, max_size=2),
)


@given(st.lists(st.tuples(st.sampled_from(["", "x", "y"]), st.lists(TERMS, max_size=3)), max_size=6), MAPS, MAPS)
def test_the_indexes_find_and_wake_exactly_what_matching_would(queries, labels, annotations):
    class Woken(set):
        __hash__ = object.__hash__

        def wake(self, key, cause):
            self.add(key)

    async def check():
        informer, woken = SelectorInformer(Watcher(None, GVK("", "v1", "Secret"), "", {}, whole=False), ()), Woken()
        informer.is_synced = True
        made = [Query(namespace, Selector()) for namespace, _ in queries]
        for index, (_, terms) in enumerate(queries):
            for term in terms:
                made[index] = made[index]._replace(selector=made[index].selector & term)
            informer.track(made[index], (woken, index))
        metadata = {"name": "o", "namespace": "x", "resourceVersion": "1", "labels": labels, "annotations": annotations}
        informer.show(wire := {"metadata": metadata}, deleted=False)
        matching = {index for index, each in enumerate(made) if each.namespace != "y" and each.selector.matches(wire)}
        assert (
            set(woken)
            == matching
            == {index for index, each in enumerate(made) if informer.find(each) == [ObjectKey("o", "x")]}
        )
        for index, each in enumerate(made):
            informer.untrack(each, (woken, index))
        assert not informer._queries and not informer._filed

    asyncio.run(check())
