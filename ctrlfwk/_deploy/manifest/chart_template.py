"""Writes objects as a Helm template, in which only our placeholders become actions and all other text stays text."""

import re
import textwrap
from collections.abc import Iterable

from ctrlfwk._deploy.yaml_output import to_yaml
from ctrlfwk._model.wire import Json

RELEASE_NAMESPACE = "helm-release-namespace-q7x4"
"""Stands for the release's namespace, in any string."""
_PLACEHOLDER = "helm-value-q7x4/"
# Helm deletes these words from whatever it renders.
_NO_VALUE = "<no value>"
_VALUE = re.compile(rf"^( *)(?:- |(\S+): )?{_PLACEHOLDER}(\S+?)(?:: null)?$", re.MULTILINE)
_ACTIONS = re.compile(rf"^( *)(?:- )?{_PLACEHOLDER}=(\w+)(?:: null)?$", re.MULTILINE)
# A float may have lost digits, as 2.0 and 2 are the same. But Helm also reads what it stored of `--set` as a float. So
# one is taken if it is too long for a version's first part, or if that image is the one that runs.
_IMAGE = """\
{{- $tag := eq (toString .Values.image.tag) "" "<nil>" | ternary .Chart.AppVersion (toString .Values.image.tag) }}
{{- if kindIs "float64" .Values.image.tag }}
{{- $tag = toJson .Values.image.tag }}
{{- if not (regexMatch "^[0-9]{5,15}$" $tag) }}
{{- $pod := lookup "apps/v1" "Deployment" .Release.Namespace .Chart.Name | dig "spec" "template" "spec" dict }}
{{- if not (contains (print ":" $tag "\\"") (toJson $pod.containers)) }}
{{- fail "image.tag is a number. Put it in quotes." }}
{{- end }}{{ end }}{{ end }}
image: {{ print .Values.image.repository (hasPrefix "sha256:" $tag | ternary "@" ":") $tag | quote }}"""
_NUMBERS = ("replicaCount", "terminationGracePeriodSeconds")


def value(name: str) -> str:
    """A placeholder for a value of the chart.

    As a field's value, it is the whole field, which is left out while the value is empty. As a list's item, or as a
    key with no value, it adds the value's items to the others.
    """
    return _PLACEHOLDER + name


def action(*actions: str) -> str:
    """A placeholder for a line of actions, as a list's item or as a key with no value."""
    return f"{_PLACEHOLDER}={' }}{{ '.join(actions).encode().hex()}"


def to_template(objects: Iterable[Json]) -> str:
    # In quotes, a namespace such as 123 stays a string, and so does white space at the end, which Helm would trim.
    text = to_yaml(objects, quoting=rf"{RELEASE_NAMESPACE}|{_NO_VALUE}|\s\Z")
    text = text.replace("{{", '{{ "{{" }}').replace(_NO_VALUE, r"\x3c" + _NO_VALUE[1:])
    text = _ACTIONS.sub(lambda match: f"{match[1]}{{{{- {bytes.fromhex(match[2]).decode()} }}}}", text)
    return _VALUE.sub(_use_value, text).replace(RELEASE_NAMESPACE, "{{ .Release.Namespace }}")


def only_if(condition: str, template: str) -> str:
    return f"{{{{- if {condition} }}}}\n{template}{{{{- end }}}}\n"


def _use_value(match: re.Match[str]) -> str:
    indent, key, name = match.groups()
    if name == "image":
        text = _IMAGE
    elif name in _NUMBERS:  # Zero is not empty for them.
        text = f"{key}: {{{{ toJson .Values.{name} }}}}"
    else:
        head, depth = (f"{key}:\n  ", len(indent) + 2) if key else ("", len(indent))
        text = f"{{{{- with .Values.{name} }}}}\n{head}{{{{- toYaml . | nindent {depth} }}}}\n{{{{- end }}}}"
    return textwrap.indent(text, indent)
