import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from ctrlfwk import Model, Status, TerminalError, Unstructured, UsageError, child_name
from ctrlfwk._model.patches.merge import contains, difference, merged
from ctrlfwk.kinds import Secret


class Inner(Model):
    k8s_version: str = "1.34"
    tags: set[str] = set()


class Outer(Model):
    inner_part: Inner = Inner()


def test_names_are_camel_case_on_the_wire_and_an_edit_to_a_nested_default_is_kept():
    outer = Outer()
    outer.inner_part.k8s_version = "1.30"
    assert outer.to_wire() == {"innerPart": {"k8sVersion": "1.30", "tags": []}}
    assert Outer().inner_part.k8s_version == "1.34"


def test_unknown_fields_from_the_server_are_kept_and_unknown_ones_in_code_are_refused():
    wire = {"innerPart": {"k8sVersion": "1", "tags": [], "newer": {"a": None}, "newest": None}}
    assert Outer.from_wire(wire).to_wire() == wire
    for make in (lambda: Outer(iner_part=Inner()), lambda: Outer(inner_part={"newer": 1})):
        with pytest.raises(ValidationError, match="Extra inputs"):
            make()
    with pytest.raises(AttributeError, match="Its fields are: inner_part"):
        Outer().iner_part = Inner()


@pytest.mark.parametrize(
    ("given", "stored"),
    [(True, "True"), (False, "False"), ("True", "True"), ("False", "False"), ("Unknown", "Unknown")],
)
def test_a_condition_has_the_status_that_it_was_given(given, stored):
    status = Status()
    status.set_condition("A", True, "Earlier")
    status.set_condition("A", given, "Because")
    assert [condition.status for condition in status.conditions] == [stored]


def test_any_other_text_is_refused_as_a_conditions_status():
    with pytest.raises(UsageError, match='Use True, False or "Unknown"'):
        Status().set_condition("A", "false", "Because")


def test_a_condition_can_be_removed_whether_or_not_it_is_there():
    status = Status()
    for type in ("A", "B"):
        status.set_condition(type, True, "Because")
    for type in ("A", "A", "C"):
        status.remove_condition(type)
    assert [condition.type for condition in status.conditions] == ["B"]


def test_a_set_is_written_alike_by_every_process():
    code = "from tests.model.test_model import *; print(Outer(inner_part=Inner(tags=set('hgfedcba'))).to_wire())"
    printed = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": "7"}, text=True)
    assert str(list("abcdefgh")) in printed


def test_the_nested_getter_gives_the_default_wherever_the_path_breaks():
    obj = Unstructured.from_wire({"metadata": {"name": "a"}, "spec": {"items": [{"on": False}], "text": "abc"}})
    assert (obj.get("spec", "items", 0, "on", default=1), obj.get("metadata", "name")) == (False, "a")
    for path in (("status",), ("spec", "items", 1), ("spec", "text", 0), ("spec", "items", "on")):
        assert obj.get(*path, default="none") == "none"


def test_a_contract_is_none_until_it_is_written_and_a_misfit_names_the_field_but_not_its_value():
    assert Unstructured().contract(Inner, "part") is None
    with pytest.raises(TerminalError, match=r"status\.part of Thing .* k8sVersion") as caught:
        Unstructured(kind="Thing", status={"part": {"k8sVersion": 987654}}).contract(Inner, "part")
    assert "987654" not in str(caught.value)


@given(st.from_regex(r"[a-z]([a-z.-]{0,80}[a-z])?", fullmatch=True), st.sampled_from(["", "-config"]))
def test_a_child_name_fits_stays_valid_and_keeps_names_apart(name, suffix):
    result = child_name(name, suffix, limit=40)
    assert len(result) <= 40 and result.endswith(suffix) and result != child_name(name + "x", suffix, limit=40)
    assert result == name + suffix if len(name + suffix) <= 40 else ".-" not in result[-len(suffix) - 12 :]


keys = st.sampled_from("abc")
values = st.recursive(
    st.booleans() | st.integers(0, 2) | st.lists(st.integers(0, 2), max_size=2),
    lambda inner: st.dictionaries(keys, inner),
    max_leaves=8,
)


@given(st.dictionaries(keys, values), st.dictionaries(keys, values))
def test_a_difference_turns_the_old_into_the_new_and_is_then_contained(old, new):
    patch = difference(old, new)
    assert merged(old, patch) == new
    assert contains(new, patch)
    assert difference(new, new) == {}


def test_text_that_happens_to_be_base64_is_never_decoded_in_code():
    with pytest.raises(ValidationError, match="use string_data") as caught:
        Secret(data={"user": "postgres"})
    assert "postgres" not in str(caught.value)
    assert Secret.from_wire({"data": {"user": "cG9zdGdyZXM="}}).data == {"user": b"postgres"}
