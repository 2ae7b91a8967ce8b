"""Generated CRDs on a real API server."""

import json
import random
import re
import ssl
import subprocess
import time
from datetime import date, datetime, timedelta
from datetime import time as time_of_day
from decimal import Decimal
from enum import IntEnum, StrEnum
from ipaddress import IPv4Address
from typing import Annotated, Any, Literal
from uuid import UUID

import httpx
import pytest
from pydantic import AfterValidator, Field, ValidationError, create_model

from ctrlfwk._deploy.crd.definition import build_crds
from ctrlfwk._model.markers import Column, Immutable, ListMap, Rule, Scale
from ctrlfwk._model.model import Base64, Model
from ctrlfwk._model.objects.custom_resource import CustomResource
from ctrlfwk._model.objects.status import Status
from ctrlfwk._model.objects.unstructured import Unstructured
from ctrlfwk.kinds import LabelSelector, PersistentVolumeClaim, PodTemplateSpec, ResourceRequirements

GROUP = "crd.test.ctrlfwk.com"
NAMESPACE = "crd-test"


class Color(StrEnum):
    RED = "red"
    BLUE = "blue"


class Level(IntEnum):
    LOW = 1
    HIGH = 2


class Range(Model, frozen=True):
    low: int = 1
    high: int = 5


class Disk(Model):
    type: Literal["disk"]
    size: int = Field(gt=0)


class Bucket(Model):
    type: Literal["bucket"] = "bucket"
    url: str


class Port(Model):
    port_name: str
    number: Annotated[int, Immutable] = 80


class Storage(Model):
    namespace: Annotated[str | None, Immutable] = None


class MachineSpec(Model):
    replicas: int = 1
    color: Color = Color.RED
    zone: Annotated[str, Immutable] = "a"
    disk: Annotated[str, Immutable] | None = None
    storage: Storage | None = None
    range: Annotated[Range, Rule("self.low <= self.high", "low is above high")] = Range()
    ports: Annotated[list[Port], ListMap("port_name")] = Field(default_factory=list)


class MachineStatus(Status):
    replicas: int = 0
    serial: Annotated[str | None, Immutable] = None


class Machine(
    CustomResource[MachineStatus],
    group=GROUP,
    version="v1",
    short_names=["crdtestmc"],
    categories=["crdtest"],
    columns=[Column("Wanted", "spec.replicas"), Column("Zone", ".spec.zone", wide=True)],
    scale=Scale(),
    selectable_fields=["spec.color"],
    rules=[Rule("!self.metadata.name.startsWith('bad')", "bad name")],
):
    spec: MachineSpec


class OldMachine(Machine, group=GROUP, version="v1beta1", kind="Machine"):
    pass


class FleetSpec(Model):
    template: PodTemplateSpec
    resources: ResourceRequirements = ResourceRequirements(requests={"cpu": 0.25})
    claims: list[PersistentVolumeClaim] = Field(default_factory=list)
    extra: Unstructured | None = None
    namespace_selector: LabelSelector | None = None


class Fleet(CustomResource, group=GROUP, version="v1", scope="Cluster"):
    spec: FleetSpec


NUMBERS = [-1, 0, 1, 2, 3, 4, 9, 10, 11, 0.5, 2.5, 2**53, "x", [], {}]
TEXTS = ["", "a", "ab", "AB", "abc", "abcd", "ééé", "a1", "red", "auto", "a\n", 7, True, ["a"]]
# Each type, with values on both sides of its limits. What pydantic would coerce ("5" for an int) is left out.
TYPES = {
    "bounded": (Annotated[int, Field(ge=1, lt=10)], NUMBERS),
    "checked": (Annotated[int, AfterValidator(abs), Field(gt=-2, le=3)], NUMBERS),
    "even": (Annotated[int, Field(multiple_of=2, le=100)], NUMBERS),
    "ratio": (Annotated[float, Field(gt=0, le=2.5)], NUMBERS),
    "between": (Annotated[float, Field(ge=0.5, lt=2.5)], NUMBERS),
    "below": (Annotated[float, Field(gt=-1.5, le=-0.5)], [-2, -1.5, -1, -0.5, -0.25, 0]),
    "halves": (Annotated[float, Field(multiple_of=0.5)], [1, 1.5]),
    "level": (Level, NUMBERS),
    "flag": (bool, [True, False, "x", 7, []]),
    "short": (Annotated[str, Field(min_length=1, max_length=3)], TEXTS),
    "word": (Annotated[str, Field(pattern="^[a-z]+$")], TEXTS),
    "folded": (Annotated[str, Field(pattern=re.compile(r"^ab\Z", re.IGNORECASE))], TEXTS),
    "color": (Color, TEXTS),
    "either": (Literal["a"] | Annotated[str, Field(min_length=4)], TEXTS),
    "mixed": (Literal["a", 2], ["a", "b", 2, 3, []]),
    "port": (int | str, [1, "a", "", 0.5, [], {}]),
    "auto": (Annotated[int, Field(ge=2)] | Literal["auto"], [*NUMBERS, "auto", "autos"]),
    "quantity": (str | int | float, [*NUMBERS, "500m", [1], {"a": 1}]),
    "price": (Decimal, [1, 0.5, "1.5", True, [], {}]),
    "day": (date, ["2024-02-29", "2023-02-29", "x", ""]),
    "moment": (datetime, ["2024-01-02T03:04:05Z", "2024-01-02T03:04:05.5+01:00", "2024-13-02T03:04:05Z", "x"]),
    "clock": (time_of_day, ["03:04", "03:04:05.5Z", "25:00", "x"]),
    "wait": (timedelta, ["PT5M", "P1DT1H0.5S", "PT0S", "P", "5 parsecs"]),
    "id": (UUID, ["123e4567-e89b-12d3-a456-426614174000", "123", 1]),
    "address": (IPv4Address, ["192.0.2.1", "192.0.2.256", "x"]),
    "blob": (Base64, ["aGk=", "a", "!!!!", "", 1]),
    "names": (Annotated[list[str], Field(min_length=1, max_length=2)], [[], ["a"], ["a"] * 3, [1], [None], "a"]),
    "gaps": (list[int | None], [[1, None], ["x"], {}]),
    "tags": (set[str], [[], ["a", "b"], [1], "a"]),
    "ranges": (frozenset[Range], [[{}, {"low": 2}], [{"low": "x"}]]),
    "pair": (tuple[int, int], [[1, 2], [1], [1, 2, 3], [1, "x"]]),
    "counts": (Annotated[dict[str, int], Field(max_length=1)], [{}, {"a": 1}, {"a": 1, "b": 2}, {"a": "x"}, []]),
    "paints": (dict[Color, int], [{"red": 1}, {"blue": "x"}]),
    "free": (dict[str, Any], [{"a": {"b": [1, None]}}, [], "x"]),
    "anything": (Any, [1, "a", [None], {"a": {"b": 1}}]),
    "things": (list[Any], [[1, None, {"a": 1}], 1]),
    "nested": (Port, [{"portName": "a"}, {"portName": "a", "number": "x"}, {"port_name": "a"}, {}, []]),
    "source": (
        Annotated[Disk | Bucket, Field(discriminator="type")],
        [
            *({"type": type, **rest} for type in ("disk", "bucket", "x") for rest in ({"size": 1}, {"url": "u"})),
            {"type": "disk", "size": 0},
            {"url": "u"},
        ],
    ),
}
ZooSpec = create_model("ZooSpec", __base__=Model, **{name: (type | None, None) for name, (type, _) in TYPES.items()})


class Zoo(CustomResource, group=GROUP, version="v1"):
    spec: ZooSpec


MACHINES = f"/apis/{GROUP}/v1/namespaces/{NAMESPACE}/machines"
ZOOS = f"/apis/{GROUP}/v1/namespaces/{NAMESPACE}/zoos"
FLEETS = f"/apis/{GROUP}/v1/fleets"


@pytest.fixture(scope="module")
def kubectl(embedded, tmp_path_factory):
    command = [embedded.kubectl, "--kubeconfig", embedded.kubeconfig, "--cache-dir", tmp_path_factory.mktemp("cache")]

    def run(*args, document=None):
        done = subprocess.run(
            [*command, "-n", NAMESPACE, *args], input=json.dumps(document), capture_output=True, text=True
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run


@pytest.fixture(scope="module")
def http(embedded, kubectl):
    items = [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}]
    items += build_crds([Machine, OldMachine, Fleet, Zoo])
    kubectl("apply", "-f-", document={"apiVersion": "v1", "kind": "List", "items": items})
    with httpx.Client(
        base_url=embedded.server,
        headers={"Authorization": f"Bearer {embedded.token}"},
        verify=ssl.create_default_context(cafile=embedded.ca_file),
        trust_env=False,
        timeout=60,
    ) as client:
        while any(client.get(path).status_code != 200 for path in (MACHINES, ZOOS, FLEETS)):
            time.sleep(0.05)
        yield client


def document(kind, name, **fields):
    return {"apiVersion": f"{GROUP}/v1", "kind": kind, "metadata": {"name": name}, **fields}


def create(http, name, **fields):
    return http.post(MACHINES, json=document("Machine", name, **fields))


def patch(http, path, **body):
    return http.patch(f"{MACHINES}/{path}", json=body, headers={"Content-Type": "application/merge-patch+json"})


def test_the_server_and_pydantic_give_the_same_verdict_and_read_the_same_values(http):
    rng = random.Random(3)
    specs = [{name: value} for name, (_, values) in TYPES.items() for value in values]
    specs += [{name: rng.choice([*TYPES[name][1], None]) for name in rng.sample(list(TYPES), 3)} for _ in range(150)]
    disagreements, accepted = [], 0
    for spec in specs:
        sent = document("Zoo", "zoo", spec=spec)
        response = http.post(ZOOS, json=sent, params={"dryRun": "All"})
        assert response.status_code in (201, 422), response.text
        try:
            parsed = Zoo.from_wire(sent)
        except ValidationError:
            parsed = None
        if response.is_success != (parsed is not None):
            disagreements.append((spec, response.json().get("message")))
        elif parsed:
            accepted += 1
            assert Zoo.from_wire(response.json()).spec == parsed.spec
            again = http.post(ZOOS, json=parsed.to_wire(), params={"dryRun": "All", "fieldValidation": "Strict"})
            assert again.is_success, again.text
    assert not disagreements, "\n".join(map(str, disagreements))
    assert 80 < accepted < len(specs) - 80


def test_an_omitted_spec_gets_pydantics_defaults_and_no_status_is_invented(http):
    create(http, "bare").raise_for_status()
    stored = http.get(f"{MACHINES}/bare").json()
    assert stored["spec"] == Machine.from_wire({}).spec.to_wire()
    assert "status" not in stored
    assert http.get(f"{MACHINES}/bare".replace("/v1/", "/v1beta1/")).json()["spec"] == stored["spec"]


def test_an_unknown_field_is_pruned(http):
    assert "typo" not in create(http, "typo", spec={"typo": 1}).json()["spec"]


def test_rules_and_list_keys_are_enforced(http):
    assert "bad name" in create(http, "bad").text
    assert "low is above high" in create(http, "ranged", spec={"range": {"low": 6}}).text
    assert "Duplicate value" in create(http, "twice", spec={"ports": [{"portName": "a"}] * 2}).text


@pytest.mark.parametrize(
    ("before", "change", "refused_at"),
    [
        ({"disk": "a", "storage": {"namespace": "a"}}, {"replicas": 2}, None),
        ({}, {"zone": "b"}, "spec.zone"),
        ({"zone": "b"}, None, "spec.zone"),
        ({"disk": "a"}, {"disk": "b"}, "spec.disk"),
        ({"disk": "a"}, {"disk": None}, "spec.disk"),
        ({}, {"disk": "a"}, "spec.disk"),
        ({"storage": {"namespace": "a"}}, {"storage": None}, "spec.storage.namespace"),
        ({}, {"storage": {"namespace": "a"}}, "spec.storage.namespace"),
        ({}, {"storage": {}}, None),
        ({"ports": [{"portName": "a"}]}, {"ports": [{"portName": "a", "number": 1}]}, "spec.ports[0].number"),
        ({"ports": [{"portName": "a"}]}, {"ports": [{"portName": "b", "number": 1}]}, None),
    ],
)
def test_an_immutable_field_cannot_be_changed_added_or_removed(http, before, change, refused_at):
    created = http.post(MACHINES, json=document("Machine", "", spec=before) | {"metadata": {"generateName": "m-"}})
    response = patch(http, created.json()["metadata"]["name"], spec=change)
    if refused_at is None:
        response.raise_for_status()
    else:
        assert re.search(rf"{re.escape(refused_at)}: .*is immutable", response.json()["message"])


def test_an_immutable_status_field_is_written_once(http):
    create(http, "once").raise_for_status()
    changes = [{"replicas": 1}, {"serial": "a"}, {"serial": "b"}, {"serial": None}]
    assert [patch(http, "once/status", status=change).status_code for change in changes] == [200, 200, 422, 422]


def test_two_managers_keep_each_others_conditions(http):
    create(http, "shared").raise_for_status()
    conditions = [{"type": "A", "status": "True"}, {"type": "B", "status": "False"}]
    for condition in conditions:
        response = http.patch(
            f"{MACHINES}/shared/status",
            json=document("Machine", "shared", status={"conditions": [condition]}),
            params={"fieldManager": condition["type"]},
            headers={"Content-Type": "application/apply-patch+yaml"},
        )
    assert response.json()["status"]["conditions"] == conditions


@pytest.mark.usefixtures("selectable_fields")
def test_kubectl_scales_selects_and_shows_columns(http, kubectl):
    create(http, "shown", spec={"color": "blue"}).raise_for_status()
    patch(http, "shown/status", status={"conditions": [{"type": "Ready", "status": "False", "reason": "Waiting"}]})
    kubectl("scale", "crdtestmc/shown", "--replicas=3")
    head, row = map(str.split, kubectl("get", "crdtest", "--field-selector=spec.color=blue").splitlines())
    assert head == ["NAME", "WANTED", "READY", "REASON", "AGE"]
    assert row[:4] == ["shown", "3", "False", "Waiting"]


def test_embedded_objects_survive_a_client_side_apply_whole(http, kubectl):
    for cpu in (0.5, "500m", 2):
        container = {
            "name": "a",
            "resources": {"limits": {"cpu": cpu}},
            "readinessProbe": {"httpGet": {"port": "web"}},
            "livenessProbe": {"httpGet": {"port": 80}},
        }
        spec = {
            "template": {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [container]}},
            "resources": {"requests": {"cpu": cpu}},
            "claims": [{"metadata": {"name": "data"}, "spec": {"resources": {"requests": {"storage": "1Gi"}}}}],
            "extra": {"apiVersion": "a/v1", "kind": "B", "metadata": {"labels": {"c": "d"}}, "spec": {"e": [1]}},
            "namespaceSelector": {} if cpu == 2 else {"matchExpressions": [{"key": "a", "operator": "Exists"}]},
        }
        kubectl("apply", "-f-", document=document("Fleet", "fleet", spec=spec))
        stored = http.get(f"{FLEETS}/fleet").json()
        assert stored["spec"] == spec == Fleet.from_wire(stored).spec.to_wire()
