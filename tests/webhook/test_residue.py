import base64
import copy
import json
from datetime import datetime, timedelta

import jsonpatch
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ConfigDict

from ctrlfwk import Duration, Model
from ctrlfwk._webhook.admission.edits import track_edits
from ctrlfwk._webhook.conversion import residue as residues
from ctrlfwk._webhook.conversion.residue import restore
from ctrlfwk._webhook.review import patch_response

KEYS = st.sampled_from(["a", "name", "x/y~", "0", "-"])
VALUES = st.recursive(
    st.sampled_from([None, 2, 3, "a", "b"]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=12,
)
MAPS = st.dictionaries(KEYS, VALUES | st.lists(st.dictionaries(KEYS, VALUES, max_size=2), max_size=3), max_size=3)


def find_residue(original, returned, *keys):
    return residues.find_residue(original, returned, lambda _: keys)


def patched(original, edited):
    patch = patch_response(original, edited).get("patch")
    return json.loads(base64.b64decode(patch)) if patch else []


@given(MAPS, MAPS, st.lists(KEYS, max_size=2, unique=True))
def test_an_unedited_trip_is_undone_by_its_residue_as_stored(original, returned, keys):
    assert restore(json.loads(json.dumps(find_residue(original, returned, *keys))), returned) == original


@given(MAPS, MAPS)
def test_a_residue_is_undone_part_by_part_too(original, returned):
    restored = returned
    for _, part in sorted(residues.split(find_residue(original, returned)["fields"]), key=lambda each: each[0]):
        restored = restore({"fields": part}, restored)
    assert restored == original


ITEMS = st.lists(st.dictionaries(st.sampled_from(["a", "name"]), st.sampled_from(["x", "y", None])), max_size=4)


@given(ITEMS, ITEMS, st.sampled_from([(), ("a",), ("a", "name")]))
def test_an_unedited_list_is_put_back_however_the_trip_sorted_filtered_or_padded_it(original, returned, keys):
    assert restore(find_residue({"l": original}, {"l": returned}, *keys), {"l": returned}) == {"l": original}


def test_an_item_that_the_other_version_cannot_show_outlasts_an_edit_of_the_others():
    residue = find_residue({"l": [{"host": "udp"}, {"host": "a", "port": 1}]}, {"l": [{"host": "a"}]}, "host")
    restored = restore(residue, {"l": [{"host": "a"}, {"host": "b"}]})
    assert restored == {"l": [{"host": "udp"}, {"host": "a", "port": 1}, {"host": "b"}]}


def test_a_residue_from_before_items_had_keys_is_put_back():
    items = [{"fields": {"port": {"value": 1}}, "replaces": residues._digest({"host": "a"})}]
    restored = restore({"fields": {"l": {"items": items}}}, {"l": [{"host": "b"}, {"host": "a"}]})
    assert restored == {"l": [{"host": "b"}, {"host": "a", "port": 1}]}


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
    spec = Spec.from_wire(copy.deepcopy(wire))
    applied = track_edits(spec, wire)
    spec.items[0].size = 2
    spec.items.insert(0, Item(name="b", size=3))
    spec.part.size = 4
    edited = applied(spec)
    assert edited == wire | {
        "part": {"name": "default", "size": 4},
        "items": [{"name": "b", "size": 3}, {"name": "a", "unknown": 1, "size": 2}],
    }
    assert all(step["path"].startswith(("/items", "/part")) for step in patched(wire, edited))


class Hop(Model):
    wait: Duration
    tries: int = 3


class Trip(Model):
    hops: list[Hop] = []
    pauses: list[Duration] = []
    by_name: dict[str, Hop] = {}
    mode: str = "safe"
    note: str | None = None


A, B = {"wait": "90s"}, {"wait": "120s", "unknown": None}
TRIP = {"hops": [A, B], "pauses": ["90s"], "byName": {"a": A}, "note": "x"}


@pytest.mark.parametrize(
    ("edit", "change"),
    [
        (lambda _: None, {}),
        (lambda trip: setattr(trip, "mode", "safe"), {"mode": "safe"}),
        (lambda trip: setattr(trip.hops[1], "tries", 3), {"hops": [A, B | {"tries": 3}]}),
        (lambda trip: setattr(trip.by_name["a"], "tries", 1), {"byName": {"a": A | {"tries": 1}}}),
        (lambda trip: trip.hops.reverse(), {"hops": [B, A]}),
        (lambda trip: trip.hops.pop(0), {"hops": [B]}),
        (lambda trip: trip.pauses.append(timedelta(seconds=1)), {"pauses": ["90s", "1s"]}),
        (lambda trip: setattr(trip, "hops", [each.model_copy() for each in trip.hops]), {}),
        (lambda trip: setattr(trip, "note", None), {"note": None}),
    ],
)
def test_only_the_edit_reaches_the_object(edit, change):
    applied = track_edits(trip := Trip.from_wire(copy.deepcopy(TRIP)), TRIP)
    edit(trip)
    assert applied(trip) == {name: value for name, value in (TRIP | change).items() if value}


@given(MAPS, MAPS)
def test_free_form_data_comes_out_as_it_was_assigned(before, after):
    class Free(Model):
        data: dict

    applied = track_edits(free := Free.from_wire({"data": copy.deepcopy(before)}), {"data": before})
    free.data = after
    assert applied(free) == {"data": after}
