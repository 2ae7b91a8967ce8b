"""Selectors: their grammar, their typed form, and that the client matches as the server does."""

import copy
import enum
import pickle
import random
import ssl
import time

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.selector import Selector


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        (" ", ""),
        ("b == x , a", "a,b=x"),
        ("tier in (b, a,b),! legacy", "!legacy,tier in (a,b)"),
        ("a notin (x),a!=x", "a!=x"),
        ("a in ()", "a="),
        ("a in (x,)", "a in (,x)"),
        ("in in (in,notin)", "in in (in,notin)"),
        ("example.com/n>3,n<7", "example.com/n>3,n<7"),
    ],
)
def test_label_selectors_that_mean_the_same_are_written_the_same(text, canonical):
    assert Selector(text).labels == canonical
    assert Selector(text) == Selector(canonical)
    assert bool(Selector(text)) is bool(canonical)


def test_the_typed_form_equals_the_string_form():
    label, field = Selector.label, Selector.field
    typed = label("a").equals("1") & label("b").not_equals("2") & label("c").is_in("y", "x") & "g"
    typed = "h" & typed & label("d").not_in("x", "y") & label("e").exists() & label("f").is_absent()
    typed &= field("spec.on").equals(True) & field("spec.n").not_equals(3)
    written = Selector("a=1,b!=2,c in (x,y),d notin (x,y),e,!f,g,h", fields="spec.n!=3,,spec.on==true")
    assert {typed} == {written}


def test_an_enum_member_stands_for_its_value():
    Color = enum.Enum("Color", {"RED": "red"}, type=str)
    selector = Selector.label("c").equals(Color.RED) & Selector.field("spec.c").equals(Color.RED)
    assert (selector.labels, selector.fields) == ("c=red", "spec.c=red")


def test_a_selector_cannot_be_changed_but_can_be_copied():
    selector = Selector("a=b", fields=r"spec.x=1\,2")
    with pytest.raises(AttributeError, match="cannot be changed"):
        selector.labels = "c"
    assert copy.deepcopy(selector) == pickle.loads(pickle.dumps(selector)) == eval(repr(selector)) == selector


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Selector("a=b,"), "character 5: Found the end. Write a label key"),
        (lambda: Selector("a in x"), "character 6: Found 'x'. Write values in parentheses"),
        (lambda: Selector("a in (x"), "character 8: .*closing parenthesis"),
        (lambda: Selector("a=b c=d"), "character 5: .*a comma"),
        (lambda: Selector("a not in (b)"), "character 3: .*notin"),
        (lambda: Selector("a,b=-c"), "character 3: '-c' is not a label value"),
        (lambda: Selector("A.com/b"), "not a label key"),
        (lambda: Selector("a>x"), "whole number"),
        (lambda: Selector({"a": "b"}), "takes strings"),
        (lambda: Selector(fields="a=b,c"), "character 5: 'c' compares nothing"),
        (lambda: Selector(fields="a=b=c"), "character 4: Found a bare ="),
        (lambda: Selector(fields="a=b\\"), "character 4: Found a bare"),
        (lambda: Selector(fields="a = b"), "no spaces"),
        (lambda: Selector.label("a").equals("x,b=y"), "not a label value"),
        (lambda: Selector.label("a").equals("x\n"), "not a label value"),
        (lambda: Selector.label("a").equals("x" * 64), "not a label value"),
        (lambda: Selector.label("a,b").exists(), "not a label key"),
        (lambda: Selector.label("a").is_in(), "at least one value"),
        (lambda: Selector.label("a").is_in(["x"]), "a str of its own"),
        (lambda: Selector.field("a=b,c").equals("d"), "not a field"),
        (lambda: Selector.field("a").equals(None), "stands for an absent field"),
    ],
)
def test_a_bad_selector_is_refused_with_its_place_and_cure(build, message):
    with pytest.raises(UsageError, match=message):
        build()


@settings(derandomize=True, database=None, deadline=None)
@given(st.text("\\,=! a\n"))
def test_a_field_value_never_adds_a_term(value):
    selector = Selector.field("spec.x").equals(value)
    assert Selector(fields=selector.fields) == selector
    assert selector.matches({"spec": {"x": value}})


NAMESPACE = "selector-test"
GROUP = "selector.test.ctrlfwk.com"
THINGS = f"/apis/{GROUP}/v1/namespaces/{NAMESPACE}/things"
KEYS = ["a", "in", "example.com/n"]
VALUES = ["", "x", "notin", "7", "010", "1_0", "9" * 19]
FIELDS = {"text": ["", "red", "a,b", "=x", "\\", " ", "true", "é"], "count": [0, -1, 2**62], "on": [True, False]}


@pytest.fixture(scope="module")
def http(embedded):
    with httpx.Client(
        base_url=embedded.server,
        headers={"Authorization": f"Bearer {embedded.token}"},
        verify=ssl.create_default_context(cafile=embedded.ca_file),
        trust_env=False,
        timeout=60,
    ) as client:
        client.post("/api/v1/namespaces", json={"metadata": {"name": NAMESPACE}}).raise_for_status()
        yield client


@pytest.fixture(scope="module")
def things(http):
    types = {"text": "string", "count": "integer", "on": "boolean"}
    spec = {"type": "object", "properties": {name: {"type": type, "nullable": True} for name, type in types.items()}}
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}},
        "selectableFields": [{"jsonPath": f".spec.{name}"} for name in types],
    }
    names = {"kind": "Thing", "plural": "things"}
    crd = {
        "metadata": {"name": f"things.{GROUP}"},
        "spec": {"group": GROUP, "scope": "Namespaced", "names": names, "versions": [version]},
    }
    http.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", json=crd).raise_for_status()
    while http.get(THINGS).status_code != 200:
        time.sleep(0.05)
    rng = random.Random(1)
    for number in range(25):
        labels = {key: rng.choice(VALUES) for key in KEYS if rng.random() < 0.7}
        thing = {"apiVersion": f"{GROUP}/v1", "kind": "Thing", "metadata": {"name": f"t{number}", "labels": labels}}
        if number:
            thing["spec"] = {name: rng.choice([*values, None]) for name, values in FIELDS.items() if rng.random() < 0.8}
        http.post(THINGS, json=thing).raise_for_status()
    return http.get(THINGS).json()["items"]


def selected(http, path, labels="", fields=""):
    """The names that the server selects, or None where it refuses the selector."""
    response = http.get(path, params={"labelSelector": labels, "fieldSelector": fields})
    if response.status_code == 400:
        return None
    return [item["metadata"]["name"] for item in response.raise_for_status().json()["items"]]


def random_strings(rng):
    def label():
        key, value, values = rng.choice(KEYS), rng.choice(VALUES), ",".join(rng.sample(VALUES, rng.randrange(4)))
        operator = rng.choice(["=", "==", " != ", ">", "<"])
        return rng.choice([key, f"!{key}", f"{key} in ({values})", f"{key} notin({values})", key + operator + value])

    def field():
        name = rng.choice(list(FIELDS))
        term = Selector.field(f"spec.{name}").equals(rng.choice([*FIELDS[name], ""])).fields
        term = rng.choice([term, term, term, "metadata.name=t3", f"metadata.namespace={NAMESPACE}"])
        return term.replace("=", rng.choice(["=", "==", "!="]), 1)

    labels, fields = (",".join(term() for _ in range(rng.randrange(3))) for term in (label, field))
    if rng.random() < 0.3:
        cut = rng.randint(0, len(labels))
        labels = labels[:cut] + rng.choice("!=,() /-") + labels[cut:]
    elif fields and rng.random() < 0.2:
        fields += rng.choice("\\=, ")
    return labels, fields


@pytest.mark.usefixtures("selectable_fields")
def test_the_client_refuses_and_matches_exactly_what_the_server_does(http, things):
    rng = random.Random(2)
    refused = partial = 0
    for _ in range(300):
        labels, fields = random_strings(rng)
        expected = selected(http, THINGS, labels, fields)
        if expected is None:
            refused += 1
            with pytest.raises(UsageError):
                Selector(labels, fields)
            continue
        selector = Selector(labels, fields)
        assert [thing["metadata"]["name"] for thing in things if selector.matches(thing)] == expected, (labels, fields)
        assert selected(http, THINGS, selector.labels, selector.fields) == expected, selector
        partial += 0 < len(expected) < len(things)
    assert refused > 30 and partial > 80


@pytest.mark.parametrize(
    ("path", "body", "fields"),
    [
        (f"/api/v1/namespaces/{NAMESPACE}/events", {"source": {"component": "x"}}, "source=x"),
        (f"/api/v1/namespaces/{NAMESPACE}/events", {"reportingComponent": "y"}, "source=y"),
        (
            f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs",
            {
                "spec": {
                    "suspend": True,
                    "template": {"spec": {"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]}},
                }
            },
            "status.successful=0",
        ),
    ],
)
def test_a_built_in_field_that_is_not_a_plain_path_matches_as_on_the_server(http, path, body, fields):
    body = {"metadata": {"generateName": "x-"}, "involvedObject": {"namespace": NAMESPACE}, **body}
    created = http.post(path, json=body).raise_for_status().json()
    assert created["metadata"]["name"] in selected(http, path, fields=fields)
    assert Selector(fields=fields).matches(created)
