"""The changes that are made from a model."""

from typing import Literal

import pytest
from pydantic import Field, SecretStr

from ctrlfwk import CustomResource, Model, UsageError
from ctrlfwk.testing._safety.exploration.edits import Edits, smaller
from ctrlfwk.testing._safety.scenario import patched


class Port(Model):
    number: int = Field(ge=1, le=65535)


class Tls(Model):
    issuer: str = Field(pattern="^[a-z]{3}$")
    strict: bool = False


class ServerSpec(Model):
    secret: str
    size: int = Field(default=3, gt=0, lt=10)
    disk: str = Field(default="10Gi", max_length=6)
    mode: Literal["a", "b", "c"] = "a"
    password: SecretStr | None = None
    ports: list[Port] = []
    tls: Tls | None = None


class Server(CustomResource, group="edits.ctrlfwk.com", version="v1"):
    spec: ServerSpec


EXAMPLE = Server(spec=ServerSpec(secret="login", password="hunter2000", ports=[Port(number=80)]))


def edits(skip=()):
    return Edits(EXAMPLE, {"login"}, skip)


def values(changes, name):
    return [edit.value for change in changes for edit in change if edit.field.name == name]


def test_each_field_is_set_unset_and_at_its_bounds():
    planned = edits().planned()
    assert values(planned, "spec.size") == [4, None, 1, 9]
    assert values(planned, "spec.disk") == ["11Gi", None, "", "aaaaaa"]
    assert values(planned, "spec.mode") == ["b", None, "c"]
    assert values(planned, "spec.ports.number") == [81, 1, 65535]
    assert [len(each or ()) for each in values(planned, "spec.ports")] == [2, 0, 0, 0]


def test_each_field_has_a_turn_before_any_has_a_second():
    names = [edit.field.name for (edit,) in edits().planned()]
    assert len(set(names[: len(set(names))])) == len(set(names))


def test_a_field_under_an_unset_parent_gets_the_siblings_that_it_needs():
    made = edits()
    change = next(each for each in made.planned() if each[0].field.name == "spec.tls.strict")
    assert patched(EXAMPLE, made.patch(change)).spec.tls.strict


def test_no_change_touches_a_reference_or_a_skipped_field_or_is_made_from_a_secret():
    made = edits(["spec.tls", "copy"])
    changes = [*made.planned(), *made.random(100, 1)]
    assert {edit.field.name for change in changes for edit in change} == {
        f"spec.{name}" for name in ("size", "disk", "mode", "password", "ports", "ports.number")
    }
    assert "hunter" not in repr(values(changes, "spec.password"))


def test_random_changes_follow_their_seed_and_fit_the_model():
    def patches(seed):
        made = edits()
        return [made.patch(change) for change in made.random(40, seed)]

    assert patches(1) == patches(1) != patches(2)
    assert all(patched(EXAMPLE, patch) for patch in patches(1))


def test_a_change_shrinks_to_fewer_fields_and_toward_the_example():
    made = edits()
    change = made.of_patch({"spec": {"size": 9, "mode": "b"}})
    assert [made.patch(each)["spec"] for each in smaller(change)][:4] == [
        {"mode": "b"},
        {"size": 9},
        {"size": 4, "mode": "b"},
        {"size": 6, "mode": "b"},
    ]


def test_a_misspelt_field_is_refused():
    with pytest.raises(UsageError, match=r"no field spec\.sise to skip"):
        edits(["spec.sise"])
    with pytest.raises(UsageError, match="changes no field"):
        edits().of_patch({"spec": {"sise": 1}})
