import base64
import json
from datetime import datetime

import jsonpatch
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ConfigDict

from ctrlfwk import Model
from ctrlfwk._webhook.admission.patch import patch_response, with_edits
from ctrlfwk._webhook.residue import find_residue, restore

KEYS = st.sampled_from(["a", "name", "x/y~", "0", "-"])
VALUES = st.recursive(
    st.sampled_from([None, 2, 3, "a", "b"]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=12,
)
MAPS = st.dictionaries(KEYS, VALUES | st.lists(st.dictionaries(KEYS, VALUES, max_size=2), max_size=3), max_size=3)


def patched(original, edited):
    patch = patch_response(original, edited).get("patch")
    return json.loads(base64.b64decode(patch)) if patch else []


@given(MAPS, MAPS)
def test_an_unedited_trip_is_undone_by_its_residue_as_stored(original, returned):
    assert restore(json.loads(json.dumps(find_residue(original, returned))), returned) == original


@given(MAPS, MAPS)
def test_a_patch_turns_the_one_object_into_the_other(original, edited):
    assert jsonpatch.apply_patch(original, patched(original, edited)) == edited


@given(MAPS, MAPS, KEYS)
def test_an_edit_wins_and_all_else_is_put_back(original, returned, key):
    assert restore(find_residue(original, returned), returned | {key: "edited"}) == original | {key: "edited"}


@pytest.mark.parametrize(
    ("field", "now", "hidden"),
    [
        ("name", ["b", "a"], ["B", "A"]),
        ("name", ["c", "a", "b"], [None, "A", "B"]),
        ("name", ["b"], ["B"]),
        ("name", ["c", "b"], [None, "B"]),
        ("host", ["b", "c", "a"], ["B", None, "A"]),
        ("host", ["c", "b"], ["A", "B"]),
        ("host", ["c"], [None]),
    ],
)
def test_what_is_kept_of_a_list_item_follows_that_item(field, now, hidden):
    original = {"items": [{field: each, "hidden": each.upper()} for each in "ab"]}
    residue = find_residue(original, {"items": [{field: each} for each in "ab"]})
    restored = restore(residue, {"items": [{field: each} for each in now]})
    assert [each.get("hidden") for each in restored["items"]] == hidden


def test_a_map_that_the_user_removed_is_not_brought_back_for_its_hidden_fields():
    assert restore(find_residue({"tls": {"shown": 1, "hidden": 2}}, {"tls": {"shown": 1}}), {}) == {}


def test_a_patch_holds_the_edits_and_no_default_null_or_respelling():
    class Item(Model):
        model_config = ConfigDict(extra="ignore")
        name: str
        size: int = 1

    class Spec(Model):
        at: datetime
        absent: int = 5
        null: str | None = None
        part: Item = Item(name="default")
        items: list[Item]

    wire = {"at": "2030-01-02T03:04:05+00:00", "null": None, "new": [None], "items": [{"name": "a", "unknown": 1}]}
    spec = Spec.from_wire(wire)
    before = spec.to_wire()
    spec.items[0].size = 2
    spec.items.insert(0, Item(name="b", size=3))
    spec.part.size = 4
    edited = with_edits(wire, before, spec.to_wire())
    assert edited == wire | {
        "part": {"size": 4},
        "items": [{"name": "b", "size": 3}, {"name": "a", "unknown": 1, "size": 2}],
    }
    assert all(step["path"].startswith(("/items", "/part")) for step in patched(wire, edited))
