"""Bounds, patterns and formats, put in the older dialect of JSON Schema that Kubernetes speaks."""

import re

from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.model import Json

_COPIED = {
    "string": ("minLength", "maxLength"),
    "array": ("minItems", "maxItems"),
    "object": ("minProperties", "maxProperties"),
    "integer": ("multipleOf",),
    "number": ("multipleOf",),
}
_SHARED_FORMATS = (
    *("byte", "cidr", "date", "date-time", "email", "hostname", "ipv4", "ipv6", "mac", "uri"),
    *("uuid", "uuid3", "uuid4", "uuid5"),
)
_FORMATS = {name: name for name in _SHARED_FORMATS} | {"base64": "byte"}
_FORMAT_PATTERNS = {
    # To Kubernetes a duration is Go's `1h30m`, which pydantic does not read.
    "duration": r"^-?P((\d+[YMWD])+(T(\d+[HM])*\d+(\.\d+)?[HMS])?|T(\d+[HM])*\d+(\.\d+)?[HMS])$",
    "time": r"^([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)?$",
}
_PATTERN_PART = re.compile(
    r"(?P<foreign>\\[1-9]|\(\?(?:<?[=!]|P=|[>(#]|[imsU]*[axuLR])|[*+?]\+)"
    r"|\{(?:\d+,)?(?P<count>\d+),?\}|\\.|\[\^?\]?(?:\\.|[^\]\\])*\]"
)
_MOST_REPEATS = 1000


def constraints_of(node: Json, type: str | None, path: str) -> Json:
    """What `node` demands of a value of this type."""
    result = {key: node[key] for key in _COPIED.get(type or "", ()) if key in node}
    if type in ("integer", "number"):
        result |= _bound(node, "minimum", "exclusiveMinimum", "ge", "gt", 1)
        result |= _bound(node, "maximum", "exclusiveMaximum", "le", "lt", -1)
    if type == "string":
        if node.get("format") in _FORMATS:
            result["format"] = _FORMATS[node["format"]]
        if pattern := node.get("pattern") or _FORMAT_PATTERNS.get(node.get("format", "")):
            result["pattern"] = _go_pattern(pattern, path)
    return result


def _bound(node: Json, key: str, exclusive_key: str, name: str, exclusive_name: str, sign: int) -> Json:
    # Behind a validator or on a union, pydantic leaves a bound under its Python name.
    bounds = [
        (sign * node[source], exclusive)
        for source, exclusive in ((key, False), (name, False), (exclusive_key, True), (exclusive_name, True))
        if source in node and abs(node[source]) != float("inf")
    ]
    if not bounds:
        return {}
    tightest, exclusive = max(bounds)
    return {key: sign * tightest, exclusive_key: True} if exclusive else {key: sign * tightest}


def _go_pattern(pattern: str, path: str) -> str:
    def translate(part: re.Match[str]) -> str:
        if part["foreign"] or int(part["count"] or 0) > _MOST_REPEATS:
            raise UsageError(
                f"{path}: its pattern uses {part[0]}, which Kubernetes' regular expressions (RE2) lack. "
                "Write the pattern without it, or use a Rule."
            )
        return re.sub(
            r"\\u([0-9a-fA-F]{4})|\\.",
            lambda escape: rf"\x{{{escape[1]}}}" if escape[1] else escape[0].replace(r"\Z", r"\z"),
            part[0],
        )

    return _PATTERN_PART.sub(translate, pattern)
