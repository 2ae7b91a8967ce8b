import subprocess
import sys
from datetime import datetime, timedelta, timezone

import pytest
from pydantic import ValidationError

from ctrlfwk import kinds
from ctrlfwk._model.objects.metadata import ObjectMeta


def modules_loaded_by(statement):
    code = f"import sys; {statement}; print(*(name for name in sys.modules if name.startswith('ctrlfwk.kinds.')))"
    output = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    return {name.removeprefix("ctrlfwk.kinds.") for name in output.split()}


def test_the_most_used_kinds_load_without_the_core_group():
    loaded = modules_loaded_by("from ctrlfwk.kinds import ConfigMap, Namespace, Secret, Service, ServiceAccount")
    assert "_core.secret" in loaded and not loaded & {"_core.core", "_workloads", "_everything"}


def test_every_class_builds_and_needs_no_argument():
    for name in kinds.__all__:
        model = getattr(kinds, name)
        assert model.__name__ == name
        assert model().to_wire().keys() <= {"apiVersion", "kind", "metadata"}


def test_type_checkers_see_the_names_that_exist():
    from ctrlfwk.kinds import _everything

    assert {name: getattr(kinds, name) for name in dir(kinds)} == {
        name: getattr(_everything, name) for name in _everything.__all__
    }
    assert kinds.ObjectMeta is ObjectMeta


def test_a_misspelt_class_or_field_is_refused():
    with pytest.raises(ImportError):
        from ctrlfwk.kinds import Deploymnet  # noqa: F401
    with pytest.raises(ValidationError, match="imgae"):
        kinds.Container(imgae="x")


def test_clashing_names_go_where_the_docstring_says():
    assert kinds.Event().to_wire()["apiVersion"] == "v1"
    assert kinds.EventsEvent().to_wire()["apiVersion"] == "events.k8s.io/v1"
    assert kinds.HorizontalPodAutoscaler().to_wire()["apiVersion"] == "autoscaling/v2"
    assert kinds.ResourceClaim().to_wire()["apiVersion"] == "resource.k8s.io/v1"
    assert "api_group" in kinds.Subject.model_fields


@pytest.mark.parametrize(
    ("model", "field", "wire", "value"),
    [
        ("PodSpec", "host_ipc", "hostIPC", True),
        ("ServiceSpec", "cluster_ips", "clusterIPs", ["None"]),
        ("JSONSchemaProps", "ref", "$ref", "x"),
        ("JSONSchemaProps", "x_kubernetes_int_or_string", "x-kubernetes-int-or-string", True),
        ("CustomResourceValidation", "open_api_v3_schema", "openAPIV3Schema", {"not": {"minimum": 1}}),
        ("IPBlock", "except_", "except", ["10.0.0.0/8"]),
        ("DaemonEndpoint", "port", "Port", 1),
        ("DeviceAttribute", "bool_", "bool", False),
        ("ServicePort", "target_port", "targetPort", "8080"),
        ("ServicePort", "target_port", "targetPort", 8080),
        ("ResourceRequirements", "limits", "limits", {"cpu": 0.5, "memory": "1Gi", "pods": 2}),
    ],
)
def test_a_field_has_one_name_in_python_and_one_on_the_wire(model, field, wire, value):
    made = getattr(kinds, model)(**{field: value})
    assert repr(made.to_wire()) == repr({wire: value})
    assert type(made).from_wire({wire: value}) == made


def test_unknown_fields_from_the_server_are_kept():
    wire = {"apiVersion": "v1", "kind": "Pod", "metadata": {}, "spec": {"containers": [{"future": [1]}]}, "next": 2}
    assert kinds.Pod.from_wire(wire).to_wire() == wire


def test_a_micro_time_always_has_six_decimals():
    time = datetime(2030, 1, 1, 2, tzinfo=timezone(timedelta(hours=2)))
    assert kinds.LeaseSpec(renew_time=time).to_wire() == {"renewTime": "2030-01-01T00:00:00.000000Z"}


def test_a_time_without_a_zone_is_refused_before_the_server_does():
    with pytest.raises(ValidationError, match="timezone"):
        kinds.JobStatus(start_time="2030-01-01T00:00:00")


def test_a_secret_gives_its_values_as_text():
    secret = kinds.Secret(data={"a": "é".encode(), "binary": b"\xffx", "b": b"old"}, string_data={"b": ""})
    assert [secret.text(key) for key in ("a", "binary", "b", "missing")] == ["é", "\ufffdx", "", ""]
    assert kinds.Secret().text("a") == ""


def test_secret_values_and_tokens_are_not_shown():
    metadata = ObjectMeta(annotations={"last-applied": "hunter2"})
    secret = kinds.Secret(metadata=metadata, data={"password": b"hunter2"}, string_data={"other": "hunter2"})
    request = kinds.TokenRequest(status=kinds.TokenRequestStatus(token="hunter2"))
    shown = f"{secret} {[secret]} {request} {kinds.TokenReviewSpec(token='hunter2')}"
    assert "password" in shown and "hunter2" not in shown and "aHVudGVyMg" not in shown


@pytest.mark.parametrize(
    "fields",
    [{"data": {"a": "hunter2!"}}, {"data": "hunter2"}, {"string_data": {"a": ["hunter2"]}}, {"dat": "hunter2"}],
)
def test_a_validation_error_does_not_show_a_secret_value(fields):
    with pytest.raises(ValidationError) as caught:
        kinds.Secret(**fields)
    assert "hunter2" not in f"{caught.value} {caught.value!r}"
