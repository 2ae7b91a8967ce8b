"""Selectors: their grammar, their typed form, and that the client matches as the server does."""

import asyncio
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
from ctrlfwk._model.selectors.selector import NOTHING, Selector, describe, local_part, to_selector
from ctrlfwk.kinds import LabelSelector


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


def is_short(meta):
    return len(meta.name) < 3


def test_annotations_and_functions_are_matched_by_metadata_alone_and_are_not_sent_to_the_server():
    local = Selector.annotation("Example.com/to").is_in("a in (b), c", "") & Selector.where(is_short)
    selector = "tier=web" & local & Selector.where(is_short) & Selector(fields="spec.on=true")
    assert (selector.labels, selector.fields) == ("tier=web", "spec.on=true")
    assert {local_part(selector)} == {local} and local and not local_part(Selector("a", fields="b=c"))
    metadata = {"name": "a", "labels": {"tier": "web"}, "annotations": {"Example.com/to": "a in (b), c"}}
    assert local.matches({"metadata": metadata}) and not selector.matches({"metadata": metadata})
    assert selector.matches({"metadata": metadata, "spec": {"on": True}})
    for change in ({"name": "long"}, {"annotations": None}, {"annotations": {"Example.com/to": "c"}}):
        assert not local.matches({"metadata": metadata | change})


def test_a_function_sees_only_the_objects_that_the_other_terms_select():
    selector = Selector.where(lambda meta: int(meta.annotations["n"]) > 1) & Selector.annotation("n").exists()
    objects = [{"metadata": {"annotations": annotations}} for annotations in ({}, {"n": "1"}, {"n": "2"})]
    assert list(map(selector.matches, objects)) == [False, False, True]


def test_a_description_names_every_term():
    selector = Selector("a=b", fields="c=d") & Selector.annotation("e").exists() & Selector.where(is_short)
    assert describe(selector) == "a=b,c=d, the annotation e, where is_short"
    assert (describe(Selector()), describe(NOTHING)) == ("everything", "nothing")


def expression(operator, *values, key="a"):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


def test_a_label_selector_from_a_spec_means_what_it_does_in_kubernetes():
    tests = {"b": ("In", "y", "x"), "c": ("NotIn", "x"), "d": ("Exists",), "e": ("DoesNotExist",)}
    expressions = [expression(*test, key=key)["matchExpressions"][0] for key, test in tests.items()]
    wire = {"matchLabels": {"a": "1"}, "matchExpressions": expressions}
    text = "a=1,b in (x,y),c!=x,d,!e"
    for form in (wire, LabelSelector.from_wire(wire), text, Selector(text)):
        assert to_selector(form) == Selector(text)
    assert to_selector(LabelSelector()) == to_selector({"matchLabels": None}) == Selector()
    for labels in ({}, {"ctrlfwk.com/nothing": ""}):
        assert not to_selector(None).matches({"metadata": {"labels": labels}})


def test_an_enum_member_stands_for_its_value():
    Color = enum.Enum("Color", {"RED": "red"}, type=str)
    selector = Selector.label("c").equals(Color.RED) & Selector.field("spec.c").equals(Color.RED)
    assert (selector.labels, selector.fields) == ("c=red", "spec.c=red")


def test_a_selector_cannot_be_changed_but_can_be_copied():
    selector = Selector("a=b", fields=r"spec.x=1\,2") & Selector.annotation("c").not_in("it's", "")
    with pytest.raises(AttributeError):
        selector.labels = "c"
    assert copy.deepcopy(selector) == pickle.loads(pickle.dumps(selector)) == selector


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Selector("a=b,"), "character 5: Write terms such as"),
        (lambda: Selector("a in x"), "character 1: Write terms such as"),
        (lambda: Selector("b,a in (x"), "character 3: Write terms such as"),
        (lambda: Selector("a=b c=d"), "character 1: .*with commas between"),
        (lambda: Selector("a not in (b)"), "character 1: Write terms such as"),
        (lambda: Selector("a in (b c)"), "'b c' is not a label value"),
        (lambda: Selector("a,b=-c"), "character 3: '-c' is not a label value"),
        (lambda: Selector("A.com/b"), "not a label key"),
        (lambda: Selector("a>x"), "whole number"),
        (lambda: Selector({"a": "b"}), "has the field 'a'"),
        (lambda: Selector(fields="a=b,c"), "at 'c'. Write path=value"),
        (lambda: Selector(fields="a=b=c"), "at 'a=b=c'. .*in a value"),
        (lambda: Selector(fields="a=b\\"), "in a value"),
        (lambda: Selector(fields="a = b"), "no spaces"),
        (lambda: Selector.label("a").equals("x,b=y"), "not a label value"),
        (lambda: Selector.label("a").equals("x\n"), "not a label value"),
        (lambda: Selector.label("a").equals("x" * 64), "not a label value"),
        (lambda: Selector.label("a,b").exists(), "not a label key"),
        (lambda: Selector.label("a").is_in(), "at least one value"),
        (lambda: Selector.label("a").is_in(["x"]), "a str of its own"),
        (lambda: Selector.field("a=b,c").equals("d"), "not a field"),
        (lambda: Selector.field("a").equals(None), "stands for an absent field"),
        (lambda: Selector.annotation("a b").exists(), "not an annotation key"),
        (lambda: Selector.annotation("a").equals(True), "annotation a is of type bool"),
        (lambda: Selector.where("a=b"), "takes a plain function"),
        (lambda: Selector.where(asyncio.sleep), "takes a plain function"),
        (lambda: to_selector(7), "Bad label selector"),
        (lambda: to_selector({"app": "web"}), "has the field 'app'.*under matchLabels"),
        (lambda: to_selector(LabelSelector.from_wire({"matchLabel": {}})), "has the field 'matchLabel'"),
        (lambda: to_selector({"matchLabels": ["a"]}), "matchLabels: .*dictionary"),
        (lambda: to_selector({"matchLabels": {"a": "b c"}}), "'b c' is not a label value"),
        (lambda: to_selector(expression("in", "x")), r"matchExpressions\[0\].operator: .*'In', 'NotIn'"),
        (lambda: to_selector(expression("In")), "at least one value"),
        (lambda: to_selector(expression("Exists", "x")), "Exists takes no values"),
        (lambda: to_selector({"matchExpressions": [{"operator": "Exists"}]}), r"matchExpressions\[0\].key: .*required"),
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


def test_a_specs_label_selector_makes_a_selector_that_combines_and_matches():
    web = Selector(LabelSelector(match_labels={"app": "web"}), fields="metadata.name=a") & "!skip"
    assert web == Selector("app=web,!skip", fields="metadata.name=a")
    pod = {"metadata": {"name": "a", "labels": {"app": "web"}}}
    assert [each.matches(pod) for each in (web, Selector(LabelSelector()), Selector(None))] == [True, True, False]
