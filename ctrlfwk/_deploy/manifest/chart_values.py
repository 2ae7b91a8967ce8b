"""The values of an operator's Helm chart: their names are those of `helm create`, and their defaults the manifest's."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import orjson

from ctrlfwk._deploy.manifest.workload import FIXED_SETTINGS
from ctrlfwk._deploy.yaml_output import to_yaml_fragment
from ctrlfwk._model.model import Json

_TEXT, _FLAG, _OBJECT = {"type": "string"}, {"type": "boolean"}, {"type": "object"}
_COUNT = {"type": "integer", "minimum": 0}
_TEXTS = {"type": "object", "additionalProperties": _TEXT}
_OBJECTS = {"type": "array", "items": _OBJECT}


def _fields(**properties: Json) -> Json:
    """No others pass, so that a mistyped name is an error and not a silent default."""
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _named(name: Json = _TEXT, **properties: Json) -> Json:
    return {"type": "array", "items": {**_OBJECT, "required": ["name"], "properties": {"name": name, **properties}}}


class Value(NamedTuple):
    description: str
    schema: Json


def describe_values(own_labels: Iterable[str]) -> dict[str, Value]:
    variable = _TEXT | {"not": {"enum": [f"CTRLFWK_{name.upper()}" for name in FIXED_SETTINGS]}}
    labels = _TEXTS | {"propertyNames": {"not": {"enum": list(own_labels)}}}
    return {
        "image": Value(
            "An empty tag is the chart's appVersion. A tag may end in @sha256:..., or be just sha256:...",
            _fields(
                repository=_TEXT | {"minLength": 1},
                tag={"type": ["string", "integer"]},
                pullPolicy={"enum": ["", "Always", "IfNotPresent", "Never"]},
            ),
        ),
        "imagePullSecrets": Value("More Secrets to pull the image with, as in [{name: registry}].", _named()),
        "replicaCount": Value("How many pods. One leads each shard, and the others stand by.", _COUNT),
        "resources": Value("Set no CPU limit: a throttled leader is late to renew its Lease.", _OBJECT),
        "env": Value(
            "Variables, as in [{name: CTRLFWK_LOG_LEVEL, value: debug}]. They join the operator's own, by name.",
            _named(variable, value=_TEXT),
        ),
        "envFrom": Value("More Secrets and ConfigMaps whose keys become variables.", _OBJECTS),
        "terminationGracePeriodSeconds": Value(
            "It is raised to outlast a CTRLFWK_GRACEFUL_SHUTDOWN_TIMEOUT in env.", _COUNT
        ),
        "volumes": Value("More volumes for the pod.", _named()),
        "volumeMounts": Value("Where the operator sees them.", _named()),
        "podAnnotations": Value("More annotations for the pods.", _TEXTS),
        "podLabels": Value("More labels for the pods.", labels),
        "podSecurityContext": Value("This and the next pass the restricted Pod Security level.", _OBJECT),
        "securityContext": Value("The container's.", _OBJECT),
        "priorityClassName": Value("The pods' PriorityClass.", _TEXT),
        "nodeSelector": Value("Labels that a pod's node must have.", _TEXTS),
        "tolerations": Value("Taints that it may have.", _OBJECTS),
        "affinity": Value("Further rules on where the pods run.", _OBJECT),
        "crds": Value("Turn off where another release has installed the CRDs.", _fields(enabled=_FLAG)),
        "monitoring": Value(
            "A metrics Service and a PodMonitor, with the labels that your Prometheus selects.",
            _fields(enabled=_FLAG, labels=labels),
        ),
    }


def values_file(values: dict[str, Value], defaults: dict[str, Any]) -> str:
    note = "# Set your own values with `helm --values FILE` or `--set`.\n"
    return note + "".join(
        f"\n# {value.description}\n{to_yaml_fragment({name: defaults[name]})}"
        for name, value in values.items()
        if name in defaults
    )


def schema_file(values: dict[str, Value]) -> str:
    properties = {name: {"description": value.description, **value.schema} for name, value in values.items()}
    # A chart that depends on this one hands these two down.
    schema = _fields(**properties, **{"global": _OBJECT, "enabled": _FLAG})
    document = {"$schema": "http://json-schema.org/draft-07/schema#", **schema}
    return orjson.dumps(document, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE).decode()
