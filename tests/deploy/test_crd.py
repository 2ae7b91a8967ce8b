"""What a CRD says, and what is refused before any cluster sees it."""

import ast
import gc
import os
import random
import re
import socket
import subprocess
import sys
from collections.abc import Callable
from datetime import UTC, date, datetime, time
from enum import StrEnum
from typing import Annotated, Any, Literal
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field, SecretStr, create_model
from typing_extensions import TypedDict

from ctrlfwk._deploy.crd.definition import build_crd, build_crds
from ctrlfwk._deploy.yaml_output import to_yaml
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.markers import Column, Immutable, ListMap, Rule, Scale
from ctrlfwk._model.model import Model
from ctrlfwk._model.objects.custom_resource import CustomResource
from ctrlfwk._model.objects.status import Status
from ctrlfwk._model.schema.json_schema import attribute_docstrings
from ctrlfwk._model.schema.plural import plural_of


class Color(StrEnum):
    RED = "red"
    BLUE = "blue"


class Port(Model):
    """A port."""

    name: Annotated[str, Immutable]
    """Its name."""


class Tree(Model):
    children: list["Tree"] = Field(default_factory=list)


class Token(Model):
    path: str = Field(default_factory=lambda: os.environ["PATH"])
    size: int = 3


def kind_with(annotation=int, default=..., **keywords):
    spec = create_model("Spec", __base__=Model, my_field=(annotation, default))
    keywords = {"group": "example.com", "version": "v1"} | keywords
    return create_model("Thing", __base__=CustomResource, __cls_kwargs__=keywords, spec=(spec, ...))


def schema_of(model):
    return build_crd(model)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]


def field_of(annotation, default=...):
    return schema_of(kind_with(annotation, default))["properties"]["spec"]["properties"]["myField"]


def test_plurals_are_those_that_clusters_use():
    plurals = """Widgets Ingresses NetworkPolicies Gateways Prometheuses ResourceQuotas Statuses Aliases Analyses
        Boxes Elasticsearches Databases Caches Shelves Humans Schemas Repos Proxies StorageClasses Route53s"""
    kinds = """Widget Ingress NetworkPolicy Gateway Prometheus ResourceQuota Status Alias Analysis
        Box Elasticsearch Database Cache Shelf Human Schema Repo Proxy StorageClass Route53"""
    assert [plural_of(kind) for kind in kinds.split()] == plurals.lower().split()
    odd = {"Endpoints": "endpoints", "ClusterDNS": "clusterdnses", "SalesPerson": "salespeople", "Redis": "redis"}
    assert {kind: plural_of(kind) for kind in odd} == odd


def test_only_an_authors_docstrings_become_descriptions():
    class Named(Model):
        port: Port
        """Inherited."""

    class Spec(Named):
        other: Port
        third: Port = Field(description="Given.")
        """Ignored."""

    class Plain(CustomResource, group="example.com", version="v1"):
        spec: Spec

    descriptions = re.findall(r"'description': '([^']*)'", str(build_crd(Plain)))
    assert sorted(descriptions) == ["A port.", "Given.", "Inherited.", *["Its name."] * 3]


def test_docstrings_are_read_though_something_else_parses_source_meanwhile():
    class Measured:
        size: int
        """How large."""

    def parse(*_):  # As another thread can, once a collection has let it run.
        ast.parse("0")

    gc.callbacks.append(parse)
    try:
        assert attribute_docstrings(Measured) == {"size": "How large."}
    finally:
        gc.callbacks.remove(parse)
    assert gc.isenabled()


def test_a_model_is_closed_unless_it_asks_to_be_open():
    class Open(BaseModel, extra="allow"):
        size: int

    class Closed(TypedDict, total=False):
        size: int

    assert field_of(Token).keys() == field_of(Closed).keys() == {"type", "properties"}
    assert field_of(Open)["x-kubernetes-preserve-unknown-fields"] is True


def test_an_immutable_key_gets_no_rule_since_it_cannot_change():
    assert "x-kubernetes-validations" not in str(field_of(Annotated[list[Port], ListMap("name")]))


def test_a_marker_stays_on_its_own_field():
    class Pair(Model):
        marked: Annotated[Color, Immutable, Rule("self != 'red'", "no")]
        plain: Color
        marked_model: Annotated[Token, Rule("self.size > 0", "no")]
        plain_model: Token

    fields = field_of(Pair)["properties"]
    assert [len(field.get("x-kubernetes-validations", ())) for field in fields.values()] == [2, 0, 1, 0]
    assert "&id" not in to_yaml([build_crd(kind_with(Pair))])


@pytest.mark.parametrize(
    ("annotation", "default", "expected"),
    [
        (list[str], Field(default_factory=list), []),
        (list[Color], Field(default_factory=lambda: [Color.BLUE]), ["blue"]),
        (set[str], {"c", "a", "b", "d"}, ["a", "b", "c", "d"]),
        (Token, Token(), {"size": 3}),
        (Token, Field(default_factory=lambda: Token(size=4)), {"size": 4}),
        (date, date(2020, 1, 2), "2020-01-02"),
        (time, Field(default_factory=lambda: time(2, 30)), None),
        (str, Field(default_factory=lambda fields: fields.get("other", "")), None),
        (str, Field(default_factory=lambda: os.environ["PATH"]), None),
        (int, Field(0, ge=1), None),
        (float, float("inf"), None),
        (SecretStr, SecretStr("hunter2"), None),
    ],
)
def test_a_default_is_written_only_if_it_is_constant_valid_and_no_secret(annotation, default, expected):
    assert field_of(annotation, default).get("default") == expected


@pytest.mark.parametrize(
    ("annotation", "factory"),
    [
        (UUID, uuid4),
        (UUID | None, uuid4),
        (str, lambda fields: f"{fields['name']}-{uuid4()}"),
        (SecretStr, lambda: SecretStr(os.urandom(8).hex())),
        (date, date.today),
        (date, lambda: datetime.now(UTC).date()),
        (int, lambda: random.choice([1, 2])),
        (str, socket.gethostname),
    ],
)
def test_a_default_that_would_differ_at_each_read_is_refused(annotation, factory):
    inner = create_model("Inner", __base__=Model, id=(annotation, Field(default_factory=factory)))
    with pytest.raises(
        UsageError, match=r"Thing.spec.myField\[\].id: its default_factory .* Move the field to the status"
    ):
        field_of(list[inner])


def test_a_crd_is_the_same_in_every_process():
    code = (
        "from tests.deploy.test_crd import *;"
        "print(build_crd(kind_with(tuple[set[str], ...], ({'a', 'b', 'c'},))), build_crd(kind_with(Token, Token())))"
    )
    root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    first, second = (
        subprocess.check_output([sys.executable, "-c", code], cwd=root, env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert first == second and b"CustomResourceDefinition" in first


@pytest.mark.parametrize(
    ("annotation", "default", "message"),
    [
        (Tree, ..., r"\.children\[\]: Tree contains itself"),
        (tuple[int, str], ..., ": .*tuple"),
        (str | list[str], ..., ": .*union"),
        (Callable[[], int], ..., ": .*no JSON form"),
        (None, None, ": it can only be None"),
        (int | None, 5, ": .*back into the default"),
        (int | None, ..., ": .*Add `= None`"),
        (list[Color | None], ..., r"\[\]: .*null"),
        (set[int | None], ..., r"\[\]: .*null"),
        (str, Field(pattern=re.compile("(?!x)y")), ": .*RE2"),
        (str, Field(pattern="x{2000}"), ": .*RE2"),
        (int, Field(serialization_alias="other"), ": .*another"),
        (list[Port], ..., r"\[\]\.name: .*ListMap"),
        (Annotated[list[str], ListMap("name")], ..., ": .*list of models"),
        (Annotated[list[Port], ListMap("nam")], ..., ": 'nam' cannot be a key"),
        (Annotated[Any, Immutable], ..., ": CEL cannot read"),
        (Annotated[list[Any], Immutable], ..., ": CEL cannot read"),
        (Annotated[dict[str, list[str | float]], Immutable], ..., ": CEL cannot read"),
    ],
)
def test_what_kubernetes_cannot_express_is_refused_by_its_path(annotation, default, message):
    with pytest.raises(UsageError, match=r"^Thing\.spec\.myField" + message):
        field_of(annotation, default)


@pytest.mark.parametrize(("annotation", "name"), [(socket.socket, "socket"), ("Missing", "Missing")])
def test_a_type_that_pydantic_does_not_know_is_named(annotation, name):
    with pytest.raises(UsageError, match=f"^Thing: .*{name}"):
        field_of(annotation)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"group": "example"}, "with a dot"),
        ({"group": None}, "both keywords"),
        ({"group": None, "version": None, "plural": "things"}, "both keywords"),
        ({"version": "V1"}, "version="),
        ({"kind": "My_Thing"}, "kind="),
        ({"plural": "Things"}, "plural="),
        ({"scope": "cluster"}, '"Cluster"'),
        ({"short_names": "th"}, "list of str"),
        ({"shortnames": ["th"]}, "unknown keyword.*short_names"),
        ({"columns": ["spec.x"]}, "list of Column"),
        ({"scale": True}, r"Scale\(\)"),
        ({"rules": ["true"]}, "list of Rule"),
    ],
)
def test_a_bad_keyword_is_refused_when_the_class_is_made(keywords, message):
    with pytest.raises(UsageError, match=f"Thing.*{message}"):
        kind_with(**keywords)


def test_a_list_map_with_no_key_is_refused():
    with pytest.raises(UsageError):
        ListMap()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"columns": [Column("X", "spec.my_field")]}, "no field my_field.*myField"),
        ({"scale": Scale(spec_replicas="spec.myField")}, "no field replicas"),
        ({"scale": Scale(spec_replicas="spec")}, "wrong type"),
        ({"group": "things.k8s.io"}, "reserved"),
    ],
)
def test_a_keyword_that_does_not_fit_the_schema_is_refused(keywords, message):
    with pytest.raises(UsageError, match=message):
        build_crd(kind_with(**keywords))


def test_each_path_of_a_scale_can_be_chosen():
    class PoolSpec(Model):
        size: int = 1

    class PoolStatus(Status):
        running: int = 0
        pods: str = ""

    scale = Scale(spec_replicas="spec.size", status_replicas="status.running", label_selector="status.pods")

    class Pool(CustomResource[PoolStatus], group="example.com", version="v1", scale=scale):
        spec: PoolSpec

    assert build_crd(Pool)["spec"]["versions"][0]["subresources"]["scale"] == {
        "specReplicasPath": ".spec.size",
        "statusReplicasPath": ".status.running",
        "labelSelectorPath": ".status.pods",
    }


def test_a_status_that_a_new_object_could_not_have_is_refused():
    class Needy(Status):
        phase: str

    with pytest.raises(UsageError, match=r"Needy\.phase has no default"):
        CustomResource[Needy]
    with pytest.raises(UsageError, match="not a Status"):
        create_model("Thing", __base__=CustomResource, status=(Token, ...))


def test_a_status_given_as_a_plain_field_may_be_absent():
    class Counted(Status):
        count: int = 1

    class Thing(CustomResource, group="example.com", version="v1"):
        status: Counted

    assert Thing.from_wire({}).status.count == 1
    assert "required" not in schema_of(Thing) and "default" not in schema_of(Thing)["properties"]["status"]


def test_versions_share_one_crd_and_the_most_stable_is_stored():
    models = [kind_with(version=version) for version in ("v2alpha1", "v1", "v1beta1", "v1")]
    models.append(kind_with(kind="Apple"))
    crds = build_crds(models)
    assert crds == build_crds(reversed(models))
    assert [crd["metadata"]["name"] for crd in crds] == ["apples.example.com", "things.example.com"]
    versions = [(version["name"], version["storage"]) for version in crds[1]["spec"]["versions"]]
    assert versions == [("v1", True), ("v1beta1", False), ("v2alpha1", False)]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (kind_with(str, version="v2"), r"differ at spec\.myField.*conversion webhook"),
        (kind_with(Literal[1]), "both define Thing v1"),
        (kind_with(version="v2", scope="Cluster"), "same plural= and scope="),
        (kind_with(kind="Other", plural="things"), "both go by 'things'"),
    ],
)
def test_classes_that_cannot_be_served_together_are_refused(other, message):
    with pytest.raises(UsageError, match=message):
        build_crds([kind_with(), other])


def test_a_bound_that_the_server_would_overflow_on_is_left_out():
    class Spec(Model):
        size: int = Field(0, ge=-(2**70), le=2**63 - 1)

    class Huge(CustomResource, group="example.com", version="v1"):
        spec: Spec

    [version] = build_crd(Huge)["spec"]["versions"]
    size = version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["size"]
    assert size.keys().isdisjoint({"minimum", "maximum"})
