"""Diffs, masking and the three output forms, without a cluster."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctrlfwk import GVK, ObjectKey
from ctrlfwk._deploy.plan.diff import LAST_APPLIED
from ctrlfwk._deploy.plan.forms.json_form import to_json
from ctrlfwk._deploy.plan.forms.mermaid_form import to_mermaid
from ctrlfwk._deploy.plan.forms.text_form import to_text
from ctrlfwk._deploy.plan.masking import Masker
from ctrlfwk._deploy.plan.result import Change, Entry, ObjectPlan, Plan, StepPlan

CONFIG_MAP, DEPLOYMENT = GVK("", "v1", "ConfigMap"), GVK("apps", "v1", "Deployment")
SECRET = {"kind": "Secret", "stringData": {"password": "new-password"}}


def changes(before, after, gvk=CONFIG_MAP, seen=(SECRET,), **options):
    found = Masker(seen, **options).changes(gvk, {"metadata": {}, **before}, {"metadata": {}, **after}, by_mutator=True)
    return {change.path: (change.before, change.after) for change in found}


def pod(*env, image="app:1"):
    return {"spec": {"containers": [{"name": "app", "image": image, "env": list(env)}]}}


def plan_with(text):
    key = ObjectKey(text, text)
    entry = Entry("resource", CONFIG_MAP, key, "update", [Change(text, {text: [text]}, text)], [text])
    return Plan(
        [entry],
        [ObjectPlan(CONFIG_MAP, key, text, "not-ready", text, [text], [StepPlan(text, "done", [entry])])],
        [text],
    )


def test_bookkeeping_is_no_change():
    def version(mark):
        annotations = {"ctrlfwk.com/applied": mark, LAST_APPLIED: mark}
        metadata = {"resourceVersion": mark, "generation": mark, "managedFields": [mark], "annotations": annotations}
        return {"metadata": metadata, "status": {"seen": mark}}

    assert changes(version("1"), version("2")) == {}


def test_items_go_by_name_and_a_new_order_is_a_change():
    a, b = {"name": "A", "value": "1"}, {"name": "B", "value": "2"}
    assert changes(pod(b), pod(a, b), DEPLOYMENT, ()) == {"spec.containers[app].env[A]": (None, a)}
    assert changes(pod(b, a), pod(a, b), DEPLOYMENT, ())["spec.containers[app].env[0].name"] == ("B", "A")


@pytest.mark.parametrize(
    "after",
    [
        [{"name": "DSN", "value": "db://u:new-password@h"}],
        [{"name": "DSN", "value": ""}],
        [{"name": "DSN", "valueFrom": {"secretKeyRef": {"name": "db", "key": "dsn"}}}],
        [{"name": "RENAMED", "value": "new-password"}],
        [],
    ],
)
def test_a_rotated_copy_in_a_variable_is_masked_whatever_takes_its_place(after):
    found = changes(pod({"name": "DSN", "value": "db://u:old-password@h"}), pod(*after, image="app:2"), DEPLOYMENT)
    assert found.pop("spec.containers[app].image") == ("app:1", "app:2")
    assert found and "-password" not in str(found)


def test_of_a_file_with_a_copy_only_the_old_lines_that_differ_are_masked():
    found = changes({"data": {"ini": "a=1\npw=old-password\n"}}, {"data": {"ini": "a=1\npw=new-password\n"}})
    assert found == {"data.ini": ("a=1\n***\n", "a=1\npw=***\n")}


def test_an_old_value_shows_when_it_cannot_be_a_copy():
    before, after, shown = {"data": {"a": "red"}}, {"data": {"a": "blue"}}, {"data.a": ("red", "blue")}
    digest = {"metadata": {"annotations": {"ctrlfwk.com/applied": "same"}}}
    assert changes(before, after) == {"data.a": ("***", "blue")}
    assert changes(before, after, seen=()) == shown
    assert changes(before, after, public=[{"spec": {"colour": "red"}}]) == shown
    assert changes(before | digest, after | digest) == shown


def test_values_that_only_kubectls_record_holds_are_masked_too():
    record = json.dumps({"stringData": {"pin": 86753099}})
    secret = {"kind": "Secret", "metadata": {"annotations": {LAST_APPLIED: record}}}
    found = changes({}, {"data": {"86753099": "x"}, "spec": {"port": 86753099}}, seen=[secret])
    assert found == {"data.***": (None, "x"), "spec.port": (None, "***")}


@settings(max_examples=50)
@given(st.text(st.sampled_from('\x1b[2J\r\n\x07\x7f\x9b\u202e\u2028"]<>`%;#&$aé '), min_size=1))
def test_no_text_becomes_an_escape_or_markup(text):
    plan = plan_with(text)
    for shown in (to_text(plan), to_json(plan), to_mermaid(plan)):
        assert shown.replace("\n", "").isprintable()
    assert re.sub(r"\x1b\[\d+m", "", to_text(plan, colour=True)) == to_text(plan) != to_text(plan, colour=True)
    assert json.loads(to_json(plan))["warnings"] == [text]
    lines = to_mermaid(plan).splitlines()
    assert len(lines) == len(to_mermaid(plan_with("a")).splitlines())
    assert re.fullmatch(r'  n0\["([\w ./,-]|#\d+;)+<br/>[a-z, -]+"\]', lines[1])


@pytest.mark.parametrize(
    ("before", "after", "lines"),
    [
        ("gr\u00fcn", "gru\u0308n", ["- a: gr\u00fcn", '+ a: "gru\\u0308n"']),
        ("1", 1, ['- a: "1"', "+ a: 1"]),
        ("x\ny\n", "x\nz\n", ["a: |", "x", "-   y", "+   z"]),
    ],
)
def test_the_text_shows_what_differs(before, after, lines):
    edit = Entry("file", CONFIG_MAP, ObjectKey("c"), "update", [Change("a", before, after)])
    assert [line.strip() for line in to_text(Plan([edit], [], [])).splitlines()[2:-2]] == lines
