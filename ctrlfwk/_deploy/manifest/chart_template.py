"""Writes objects as a Helm template, in which only our placeholders become actions and all other text stays text."""

import re
from collections.abc import Iterable

from ctrlfwk._deploy.yaml_output import to_yaml
from ctrlfwk._model.model import Json

RELEASE_NAMESPACE = "helm-release-namespace-q7x4"
"""Stands for the release's namespace, in any string."""
_PLACEHOLDER = "helm-value-q7x4/"
# Helm deletes these words from whatever it renders.
_NO_VALUE = "<no value>"
_FIELD = re.compile(rf"^( *)(\S+): {_PLACEHOLDER}(\S+)$", re.MULTILINE)
_MORE = re.compile(rf"^( *)(?:- )?{_PLACEHOLDER}(\S+?)(?:: null)?$", re.MULTILINE)
_NUMBERS = {"replicaCount", "terminationGracePeriodSeconds"}
# A number in a values file has lost its digits, as 1.10 and 1.1 are the same. One from --set has not.
_IMAGE = """\
{{- if kindIs "float64" .Values.image.tag }}{{ fail "image.tag is a number. Put it in quotes." }}{{ end }}
{{- $tag := eq (toString .Values.image.tag) "" "<nil>" | ternary .Chart.AppVersion (toString .Values.image.tag) }}
image: {{ print .Values.image.repository (hasPrefix "sha256:" $tag | ternary "@" ":") $tag | quote }}"""


def value(name: str) -> str:
    """A placeholder for a value of the chart.

    As a field's value, it is the whole field, which is left out while the value is empty. As a list's item, or as a
    key with no value, it adds the value's items to the others.
    """
    return _PLACEHOLDER + name


def to_template(objects: Iterable[Json]) -> str:
    # In quotes, a namespace such as 123 stays a string, and so does white space at the end, which Helm would trim.
    text = to_yaml(objects, quoting=rf"{RELEASE_NAMESPACE}|{_NO_VALUE}|\s\Z")
    text = text.replace("{{", '{{ "{{" }}').replace(_NO_VALUE, r"\x3c" + _NO_VALUE[1:])
    text = _MORE.sub(_more, _FIELD.sub(_field, text))
    return text.replace(RELEASE_NAMESPACE, "{{ .Release.Namespace }}")


def only_if(name: str, template: str) -> str:
    return f"{{{{- if .Values.{name} }}}}\n{template}{{{{- end }}}}\n"


def _field(match: re.Match[str]) -> str:
    indent, key, name = match.groups()
    if name == "image":
        return _indent(indent, _IMAGE)
    if name in _NUMBERS:  # Zero is not empty here.
        return f"{indent}{key}: {{{{ toJson .Values.{name} }}}}"
    return _indent(indent, _with(name, f"{key}:\n  {_dump(len(indent) + 2)}"))


def _more(match: re.Match[str]) -> str:
    indent, name = match.groups()
    return _indent(indent, _with(name, _dump(len(indent))))


def _with(name: str, body: str) -> str:
    return f"{{{{- with .Values.{name} }}}}\n{body}\n{{{{- end }}}}"


def _dump(depth: int) -> str:
    return f"{{{{- toYaml . | nindent {depth} }}}}"


def _indent(indent: str, text: str) -> str:
    return "\n".join(indent + line for line in text.splitlines())
