"""A CRD as the server stores it. `kubectl apply` reports any other form as changed, every time."""

from ctrlfwk._model.model import Json
from ctrlfwk._model.patches.merge import without_nulls

# An empty or false value of these means something, and is kept. The server drops that of any other keyword.
_VALUES = ("default", "example", "additionalProperties", "items", "not")
_BOUNDS = ("minimum", "maximum", "multipleOf")
_EXACT_IN_A_FLOAT = 2**53


def stored_form(crd: Json) -> Json:
    versions = [
        version | {"schema": {"openAPIV3Schema": _schema(version["schema"]["openAPIV3Schema"])}}
        for version in crd["spec"]["versions"]
    ]
    return crd | {"spec": crd["spec"] | {"versions": versions}}


def _schema(node: Json) -> Json:
    stored: Json = {}
    for keyword, value in node.items():
        if value is None or (keyword not in _VALUES and (value is False or value in ("", [], {}))):
            continue
        if keyword == "properties":
            value = {name: _schema(each) for name, each in value.items()}
        elif keyword in ("items", "additionalProperties", "not") and isinstance(value, dict):
            value = _schema(value)
        elif keyword in ("allOf", "anyOf", "oneOf"):
            value = [_schema(each) for each in value]
        elif keyword in _BOUNDS and abs(value) > _EXACT_IN_A_FLOAT:
            value = float(value)
        elif keyword in ("default", "example"):  # kubectl drops nulls as it creates, and sends them ever after.
            value = without_nulls(value)
        stored[keyword] = value
    return stored
