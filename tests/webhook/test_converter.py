"""Conversion as a pure function, and the check that authors run on theirs."""

import itertools
import uuid
from datetime import datetime
from typing import Annotated, Any, Literal

import pytest
from pydantic import Field

from ctrlfwk import Conversion, CustomResource, Model, Status, UsageError
from ctrlfwk._webhook.conversion.annotations import INCOMPLETE, KEPT
from ctrlfwk._webhook.conversion.converter import Converter, WouldLoseData
from ctrlfwk._webhook.conversion.examples import Examples
from ctrlfwk._webhook.conversion.managed_fields import move_entries
from ctrlfwk._webhook.conversion.schema import Schema, body_of
from ctrlfwk.kinds import Container, PodTemplateSpec
from ctrlfwk.testing import check_round_trip
from tests.support.routes import GROUP, AlphaToBeta, BetaToV1, Route, RouteSpec, RouteV1Alpha1, Target

CHAIN = Converter([AlphaToBeta(), BetaToV1()])


def route(version, spec, **metadata):
    return {"apiVersion": f"{GROUP}/{version}", "kind": "Route", "metadata": {"name": "a", **metadata}, "spec": spec}


def conversion(old_spec, new_spec, up, down):
    class Old(CustomResource, group=GROUP, version="v1beta1", kind="Thing"):
        spec: old_spec

    class New(CustomResource, group=GROUP, version="v1", kind="Thing"):
        spec: new_spec

    methods = {"up": lambda _, old: New(spec=up(old.spec)), "down": lambda _, new: Old(spec=down(new.spec))}

    class Base(Conversion[Old, New]): ...

    return type("ThingConversion", (Base,), methods)()


@pytest.mark.parametrize(("start", "other"), list(itertools.permutations(CHAIN.versions, 2)))
def test_an_object_comes_back_whole_from_any_version_of_a_chain(start, other):
    schema = Schema(CHAIN.versions[start])
    for seed in range(40):
        body = Examples(schema, seed, optional=0.6).make(schema.root)
        schema.fill_defaults(body)
        back = CHAIN.convert(CHAIN.convert(route(start, None, labels={"a": "b"}) | body, other), start)
        assert (body_of(back), back["metadata"]["labels"]) == (body, {"a": "b"})


def test_nothing_is_annotated_where_nothing_is_lost_and_the_status_is_carried_over():
    status = {"conditions": [{"type": "Ready", "status": "True"}]}
    new = CHAIN.convert(route("v1alpha1", {"host": "a.example", "ports": [], "retries": 2}) | {"status": status}, "v1")
    spec = {"target": {"host": "a.example"}, "ports": [], "attempts": 2, "weight": 1}
    assert new == route("v1", spec) | {"status": status}


def test_nothing_that_was_made_up_for_a_piece_comes_out():
    assert CHAIN.convert(route("v1alpha1", {"retries": 7, "ports": [1]}), "v1")["spec"] == {
        "target": {},
        "attempts": 7,
        "ports": [{"number": 1}],
    }


@pytest.mark.parametrize("forged", ['"7"', "0", "[]", "null"])
def test_a_value_that_the_model_or_a_client_would_refuse_is_never_put_back(forged):
    old = CHAIN.convert(route("v1", {"target": {"host": "a"}, "ports": [], "attempts": 2, "weight": 7}), "v1beta1")
    annotations = old["metadata"]["annotations"]
    annotations[KEPT + "v1"] = annotations[KEPT + "v1"].replace('"value":7', f'"value":{forged}')
    new = CHAIN.convert(old, "v1")
    assert new["spec"]["weight"] == 1 and "does not fit v1" in new["metadata"]["annotations"][INCOMPLETE]


def test_a_read_goes_on_when_the_users_own_annotations_leave_no_room_at_all():
    spec = {"target": {"host": "a"}, "ports": [], "attempts": 2, "weight": 7}
    old = CHAIN.convert(route("v1", spec, annotations={"a": "x" * (256 * 1024 - 3), "b": "c"}), "v1beta1")
    assert old["metadata"]["annotations"].keys() == {"b", INCOMPLETE}
    with pytest.raises(WouldLoseData):
        CHAIN.convert(old, "v1")


def test_a_managers_fields_are_renamed_with_the_version_and_its_entries_joined():
    def entry(version, **fields):
        owned = {"f:spec": {f"f:{name}": inner for name, inner in fields.items()}}
        return {"manager": "kubectl", "operation": "Update", "apiVersion": f"{GROUP}/{version}", "fieldsV1": owned}

    entries = [entry("v1alpha1", host={}), entry("v1", weight={})]
    spec = {"target": {"host": "a.example"}, "ports": [], "attempts": 5, "weight": 1}
    assert move_entries(route("v1", spec, managedFields=entries), CHAIN.gvk, CHAIN) == [
        entry("v1", target={"f:host": {}}, weight={})
    ]


def test_conversions_must_link_the_versions_by_exactly_one_way():
    class Shortcut(Conversion[RouteV1Alpha1, Route]):
        up = down = None

    with pytest.raises(UsageError, match="Shortcut links v1alpha1 and v1, which other conversions link already"):
        Converter([AlphaToBeta(), BetaToV1(), Shortcut()])


def test_the_check_lists_the_fields_that_only_the_annotation_brings_back():
    given = Route(spec=RouteSpec(target=Target(host="a")))
    assert check_round_trip(BetaToV1(), given, count=30) == {
        "v1beta1": [],
        "v1": ["spec.notes", "spec.ports[].protocol", "spec.weight", "status.hits"],
    }


class Cat(Model):
    type: Literal["cat"]
    lives: int = Field(default=9, gt=0, le=9)


class Dog(Model):
    type: Literal["dog"]
    tricks: set[str] = set()


class Wide(Model):
    pet: Annotated[Cat | Dog, Field(discriminator="type")]
    at: datetime | None = None
    ratio: float = Field(default=0.5, ge=0, lt=1)
    free: dict[str, Any] = {}
    sidecars: dict[str, Container] = {}
    template: PodTemplateSpec | None = None
    token: str = Field(default_factory=lambda: str(uuid.uuid4()))


class Empty(Model):
    pass


def test_a_wide_model_survives_a_version_that_has_nothing_and_one_that_has_all():
    kept = check_round_trip(conversion(Empty, Wide, lambda _: Wide(pet=Cat(type="cat")), lambda _: Empty()), count=9)
    assert {"spec.token", "spec.ratio"} <= set(kept["v1"])
    same = conversion(Wide, Wide, lambda spec: spec, lambda spec: spec)
    assert check_round_trip(same, count=9) == {"v1beta1": [], "v1": []}


def test_what_is_kept_of_a_built_in_list_follows_its_merge_key():
    class Ported(Model):
        container: Container

    def without_names(spec):
        ports = [{"containerPort": each.container_port} for each in spec.container.ports or ()]
        return Ported(container={"name": "a", "ports": ports})

    converter = Converter([conversion(Ported, Ported, lambda spec: spec, without_names)])
    spec = {"container": {"name": "a", "ports": [{"containerPort": 80, "name": "web"}]}}
    old = converter.convert(route("v1", spec) | {"kind": "Thing"}, "v1beta1")
    old["spec"]["container"]["ports"] = [{"containerPort": 22}]
    assert converter.convert(old, "v1")["spec"]["container"]["ports"] == [{"containerPort": 22}]


def test_an_annotation_brings_no_status_to_an_object_that_has_none():
    forged = {KEPT + "v1": '{"status":{"value":{"hits":1}}}'}
    old = route("v1beta1", {"target": {"host": "a"}, "ports": [], "attempts": 2}, annotations=forged)
    assert "status" not in CHAIN.convert(old, "v1")


class Text(Model):
    every: str


class Examplary(Model):
    every: str = Field(examples=["5s", "60s"])


class Number(Model):
    seconds: int


class Positive(Model):
    seconds: int = Field(gt=0)


def to_seconds(spec):
    return Number(seconds=int(spec.every[:-1]))


@pytest.mark.parametrize(
    ("tried", "said"),
    [
        (
            conversion(Number, Positive, lambda spec: Positive(seconds=spec.seconds), Number.model_dump),
            "greater than 0",
        ),
        (
            conversion(Text, Number, to_seconds, lambda spec: Text(every=f"{spec.seconds}s")),
            r"(?s)ValueError.*examples=",
        ),
        (conversion(Empty, Text, lambda _: Text(every=str(uuid.uuid4())), lambda _: Empty()), "differently each time"),
    ],
)
def test_the_check_shows_an_object_that_fails(tried, said):
    with pytest.raises(AssertionError, match=said):
        check_round_trip(tried)


def test_a_fields_examples_stand_in_for_a_form_that_only_the_code_knows():
    tried = conversion(Examplary, Number, to_seconds, lambda spec: Examplary(every=f"{spec.seconds}s"))
    assert check_round_trip(tried, count=9) == {"v1beta1": [], "v1": []}


def test_a_default_that_is_edited_in_place_counts_as_set():
    class Counted(Status):
        count: int = 0

    class Tags(Model):
        tags: list[str] = []

    class New(CustomResource[Counted], group=GROUP, version="v1", kind="Route"):
        spec: Tags

    class InPlace(Conversion[RouteV1Alpha1, New]):
        def up(self, old):
            new = New(spec=Tags())
            new.spec.tags.append(old.spec.host)
            new.status.count = 3
            return new

        def down(self, new):
            return RouteV1Alpha1(spec={"host": new.spec.tags[0]})

    new = Converter([InPlace()]).convert(route("v1alpha1", {"host": "a.example", "ports": [], "retries": 2}), "v1")
    assert body_of(new) == {"spec": {"tags": ["a.example"]}, "status": {"count": 3}}
