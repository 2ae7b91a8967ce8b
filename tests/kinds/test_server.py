import json
import os
import ssl
import urllib.request
from datetime import UTC, datetime

import pytest

from ctrlfwk import kinds as k
from ctrlfwk._model.model import Model
from ctrlfwk.kinds._index import KINDS
from tests.tools.generate_kinds import Catalogue, discover, fetch

# A server of another version has fields and kinds that the models rightly lack, or lacks some that they have.
same_version = pytest.mark.skipif(
    bool(os.environ.get("KUBEBUILDER_ASSETS")) or os.environ.get("CTRLFWK_KUBERNETES_VERSION", "1.34") != "1.34",
    reason="the models are generated from the default version",
)


def call(cluster, path, body=None):
    headers = {"Authorization": f"Bearer {cluster.token}", "Content-Type": "application/json"}
    request = urllib.request.Request(cluster.server + path, body and json.dumps(body).encode(), headers)
    tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=cluster.ca_file))
    with urllib.request.build_opener(urllib.request.ProxyHandler({}), tls).open(request) as response:
        return json.load(response)


def collection(model):
    info = model.__kind__
    root = f"/apis/{info.gvk.api_version}" if info.gvk.group else "/api/v1"
    return f"{root}{'/namespaces/default' if info.namespaced else ''}/{info.plural}"


def created(cluster, obj):
    return call(cluster, f"{collection(type(obj))}?dryRun=All&fieldValidation=Strict", obj.to_wire())


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def unknown_fields(value):
    if isinstance(value, Model):
        return set(value.model_extra).union(*map(unknown_fields, vars(value).values()))
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return set().union(*map(unknown_fields, items))


def assert_survives(model, wire):
    obj = model.from_wire(wire)
    assert obj.to_wire() == without_nulls(wire)
    assert unknown_fields(obj) <= {"managedFields"}


@pytest.fixture(scope="module")
def resources(embedded):
    return discover(embedded)


def test_discovery_has_no_stable_kind_that_we_lack(embedded, resources):
    custom = {crd["spec"]["group"] for crd in call(embedded, collection(k.CustomResourceDefinition))["items"]}
    served = {gvk: entry for gvk, entry in resources.items() if "/" not in entry["name"] and gvk.group not in custom}
    assert len(served) > 50
    for gvk, resource in served.items():
        entry = KINDS[gvk.group, gvk.kind]
        model = getattr(k, entry.class_name)
        assert entry[:4] == (gvk.version, resource["name"], resource["namespaced"], model.__module__)
        assert vars(model.__kind__) == {"gvk": gvk, "plural": entry.plural, "namespaced": entry.namespaced}


@same_version
def test_every_class_has_the_fields_of_the_servers_schema(embedded, resources):
    definitions = fetch(embedded, "/openapi/v2")["definitions"]
    catalogue = Catalogue({name: part for name, part in definitions.items() if name.startswith("io.k8s.")}, resources)
    assert len(catalogue.modules) == len(k.__all__)
    for definition, name in zip(catalogue.modules, k.__all__, strict=True):
        if name != "ObjectMeta":
            model = getattr(k, name)
            model.model_rebuild()
            for alias in ("validation_alias", "serialization_alias"):
                names = {getattr(field, alias) for field in model.model_fields.values()}
                assert names == set(definitions[definition]["properties"]), name


@pytest.mark.parametrize("name", ["APIService", "ClusterRole", "FlowSchema", "Namespace", "PriorityClass", "Service"])
def test_the_servers_own_objects_survive_a_round_trip(embedded, name):
    model = getattr(k, name)
    listing = call(embedded, collection(model))
    assert listing["items"]
    for item in listing["items"]:
        assert_survives(model, {"apiVersion": listing["apiVersion"], "kind": name, **item})


META = k.ObjectMeta(name="round-trip")
NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
SELECTOR = k.LabelSelector(match_labels={"app": "a"})
CONTAINER = k.Container(
    name="a",
    image="a",
    resources=k.ResourceRequirements(limits={"cpu": 0.5, "memory": 1024}),
    readiness_probe=k.Probe(http_get=k.HTTPGetAction(port="http")),
)
TEMPLATE = k.PodTemplateSpec(
    metadata=k.ObjectMeta(labels={"app": "a"}), spec=k.PodSpec(host_ipc=True, containers=[CONTAINER])
)
SCHEMA = k.JSONSchemaProps(
    type="object",
    properties={
        "count": k.JSONSchemaProps(type="integer", minimum=1, default=2),
        "list": k.JSONSchemaProps(type="array", items=k.JSONSchemaProps(x_kubernetes_int_or_string=True)),
        "map": k.JSONSchemaProps(type="object", additional_properties=k.JSONSchemaProps(type="string")),
    },
)
OBJECTS = [
    k.ConfigMap(metadata=META, data={"a": "é"}, binary_data={"b": bytes(range(256))}),
    k.Secret(metadata=META, data={"b": bytes(range(256)), "empty": b""}, string_data={"a": "é"}),
    k.Deployment(metadata=META, spec=k.DeploymentSpec(selector=SELECTOR, template=TEMPLATE)),
    k.Service(metadata=META, spec=k.ServiceSpec(cluster_ip="None", ports=[k.ServicePort(port=1, target_port="a")])),
    k.Lease(metadata=META, spec=k.LeaseSpec(acquire_time=NOON, renew_time=NOON.replace(microsecond=120000))),
    k.PodDisruptionBudget(metadata=META, spec=k.PodDisruptionBudgetSpec(min_available="50%", selector=SELECTOR)),
    k.CustomResourceDefinition(
        metadata=k.ObjectMeta(name="trips.kinds.example.com"),
        spec=k.CustomResourceDefinitionSpec(
            group="kinds.example.com",
            scope="Namespaced",
            names=k.CustomResourceDefinitionNames(kind="Trip", plural="trips"),
            versions=[
                k.CustomResourceDefinitionVersion(
                    name="v1",
                    served=True,
                    storage=True,
                    subresources=k.CustomResourceSubresources(status={}),
                    schema_=k.CustomResourceValidation(open_api_v3_schema=SCHEMA),
                )
            ],
        ),
    ),
]


@pytest.mark.parametrize("obj", OBJECTS, ids=lambda obj: type(obj).__name__)
def test_the_server_takes_a_model_and_its_answer_survives_a_round_trip(embedded, obj):
    assert_survives(type(obj), created(embedded, obj))


def test_values_mean_to_the_server_what_they_mean_in_python(embedded):
    secret = k.Secret.from_wire(created(embedded, OBJECTS[1]))
    assert secret.data == {"a": "é".encode(), "b": bytes(range(256)), "empty": b""}
    pod = k.Deployment.from_wire(created(embedded, OBJECTS[2])).spec.template.spec
    assert pod.host_ipc and pod.containers[0].resources.limits == {"cpu": "500m", "memory": "1024"}
