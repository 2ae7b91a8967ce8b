"""The values of an operator's Helm chart: their names are those of `helm create`, and their defaults the manifest's."""

from collections.abc import Iterable
from typing import Any

import orjson

from ctrlfwk._deploy.manifest.workload import FIXED_SETTINGS
from ctrlfwk._deploy.yaml_output import to_yaml_fragment
from ctrlfwk._manager.settings import Settings
from ctrlfwk._model.wire import Json

_TEXT, _FLAG, _OBJECT = {"type": "string"}, {"type": "boolean"}, {"type": "object"}
_COUNT = {"type": "integer", "minimum": 0}
_TEXTS = {"type": "object", "additionalProperties": _TEXT}
_OBJECTS = {"type": "array", "items": _OBJECT}


def _fields(**properties: Json) -> Json:
    """No others pass, so that a mistyped name is an error and not a silent default."""
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _named(name: Json = _TEXT, **properties: Json) -> Json:
    return {"type": "array", "items": {**_OBJECT, "required": ["name"], "properties": {"name": name, **properties}}}


def _value(description: str, schema: Json) -> Json:
    return {"description": description, **schema}


def describe_values(own_labels: Iterable[str]) -> dict[str, Json]:
    free = [f"CTRLFWK_{name.upper()}" for name in Settings.model_fields if name not in FIXED_SETTINGS]
    variable = _TEXT | {"if": {"pattern": "^CTRLFWK_"}, "then": {"enum": free}}
    labels = _TEXTS | {"propertyNames": {"not": {"enum": list(own_labels)}}}
    return {
        "image": _value(
            "An empty tag is the chart's appVersion. A tag may end in @sha256:..., or be just sha256:...",
            _fields(
                repository=_TEXT | {"minLength": 1},
                tag={"type": ["string", "integer"]},
                pullPolicy={"enum": ["", "Always", "IfNotPresent", "Never"]},
            ),
        ),
        "imagePullSecrets": _value("More Secrets to pull the image with, as in [{name: registry}].", _named()),
        "replicaCount": _value("How many pods. One leads each shard, and the others stand by.", _COUNT),
        "resources": _value("Set no CPU limit: a throttled leader is late to renew its Lease.", _OBJECT),
        "env": _value(
            "Variables, as in [{name: CTRLFWK_LOG_LEVEL, value: debug}]. They join the operator's own, by name.",
            _named(variable, value=_TEXT),
        ),
        "envFrom": _value("More Secrets and ConfigMaps whose keys become variables.", _OBJECTS),
        "terminationGracePeriodSeconds": _value("Keep it 15 above CTRLFWK_GRACEFUL_SHUTDOWN_TIMEOUT.", _COUNT),
        "volumes": _value("More volumes for the pod.", _named()),
        "volumeMounts": _value("Where the operator sees them.", _named()),
        "podAnnotations": _value("More annotations for the pods.", _TEXTS),
        "podLabels": _value("More labels for the pods.", labels),
        "podSecurityContext": _value("This and the next pass the restricted Pod Security level.", _OBJECT),
        "securityContext": _value("The container's.", _OBJECT),
        "priorityClassName": _value("The pods' PriorityClass.", _TEXT),
        "nodeSelector": _value("Labels that a pod's node must have.", _TEXTS),
        "tolerations": _value("Taints that it may have.", _OBJECTS),
        "affinity": _value("Further rules on where the pods run.", _OBJECT),
        "crds": _value("Turn off where another release has installed the CRDs.", _fields(enabled=_FLAG)),
        "monitoring": _value(
            "A metrics Service and a PodMonitor, with the labels that your Prometheus selects.",
            _fields(enabled=_FLAG, labels=labels),
        ),
    }


def values_file(values: dict[str, Json], defaults: dict[str, Any]) -> str:
    note = "# Set your own values with `helm --values FILE` or `--set`.\n"
    return note + "".join(
        f"\n# {value['description']}\n{to_yaml_fragment({name: defaults[name]})}"
        for name, value in values.items()
        if name in defaults
    )


def schema_file(values: dict[str, Json]) -> str:
    # A chart that depends on this one hands these two down.
    schema = _fields(**values, **{"global": _OBJECT, "enabled": _FLAG})
    document = {"$schema": "http://json-schema.org/draft-07/schema#", **schema}
    return orjson.dumps(document, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE).decode()
