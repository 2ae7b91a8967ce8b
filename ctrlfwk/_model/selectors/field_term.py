"""One requirement on an object's field, read and matched as the API server does."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from ctrlfwk._model.errors import UsageError

_PATH = re.compile(r"[^\s.,=!\\]+(\.[^\s.,=!\\]+)*")
_TERM = re.compile(r"(?:\\.?|[^,\\])+", re.DOTALL)
_COMPARISON = re.compile(r"([^=!]*)(!=|==|=)((?:\\[\\,=]|[^\\,=])*)")

# Where a built-in kind's selectable field is not simply what is at that path: the paths to try, and the value without.
_BUILT_IN: Mapping[tuple[object, object, str], tuple[tuple[str, ...], str]] = {
    ("v1", "Pod", "spec.hostNetwork"): (("spec.hostNetwork",), "false"),
    ("v1", "Pod", "spec.host"): (("spec.nodeName",), ""),
    ("v1", "Node", "spec.unschedulable"): (("spec.unschedulable",), "false"),
    ("batch/v1", "Job", "status.successful"): (("status.succeeded",), "0"),
    ("v1", "Event", "source"): (("source.component", "reportingComponent"), ""),
}


class FieldTerm(NamedTuple):
    path: str
    equal: bool
    value: str

    def matches(self, obj: Mapping[str, Any]) -> bool:
        return (read_field(obj, self.path) == self.value) is self.equal

    def __str__(self) -> str:
        return self.path + ("=" if self.equal else "!=") + re.sub(r"[\\,=]", r"\\\g<0>", self.value)


def field_term(path: str, equal: bool, value: str | int | bool) -> FieldTerm:
    if not isinstance(path, str) or not _PATH.fullmatch(path):
        raise UsageError(f"{path!r} is not a field. Write a path like metadata.name, with no spaces or leading dot.")
    if not isinstance(value, str | int):
        raise UsageError(
            f"The value for the field {path} is of type {type(value).__name__}. "
            'Pass a str, an int or a bool; "" stands for an absent field.'
        )
    return FieldTerm(path, equal, _text(value))


def parse_field_terms(text: str) -> list[FieldTerm]:
    terms = []
    for term in _TERM.findall(text):
        if not (found := _COMPARISON.fullmatch(term)):
            raise UsageError(
                f"Bad field selector, at {term!r}. Write path=value or path!=value, and in a value \\\\, \\, and \\=."
            )
        path, operator, value = found.groups()
        terms.append(field_term(path, operator != "!=", re.sub(r"\\(.)", r"\1", value)))
    return terms


def read_field(obj: Mapping[str, Any], path: str) -> str:
    """The text that a selector's value is compared with."""
    if rule := _BUILT_IN.get((obj.get("apiVersion"), obj.get("kind"), path)):
        sources, otherwise = rule
        return next(filter(None, (_read(obj, source) for source in sources)), otherwise)
    return _read(obj, path)


def _read(obj: Mapping[str, Any], path: str) -> str:
    value: Any = obj
    try:
        for name in path.split("."):
            value = value[name]
    except (KeyError, TypeError):
        return ""
    return "" if value is None else _text(value)


def _text(value: object) -> str:
    if isinstance(value, str):
        return str.__str__(value)  # str() of a (str, Enum) member gives its name.
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(int(value) if isinstance(value, int) else value)
