"""Bounds, patterns and formats, put in the older dialect of JSON Schema that Kubernetes speaks."""

import math
import re

from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.wire import Json

_COPIED = {
    "string": ("minLength", "maxLength"),
    "array": ("minItems", "maxItems"),
    "object": ("minProperties", "maxProperties"),
}
_FORMATS = (
    "cidr",
    "date",
    "date-time",
    "email",
    "hostname",
    "ipv4",
    "ipv6",
    "mac",
    "uri",
    "uuid",
    "uuid3",
    "uuid4",
    "uuid5",
)
_BASE64 = r"^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"
_FORMAT_PATTERNS = {
    # The server's own `byte` format refuses an empty value.
    "byte": _BASE64,
    "base64": _BASE64,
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
        # With a fractional factor the server misjudges whole numbers: it refuses 1 as a multiple of 0.5.
        if "multipleOf" in node and not node["multipleOf"] % 1:
            result["multipleOf"] = node["multipleOf"]
    if type == "string":
        if node.get("format") in _FORMATS:
            result["format"] = node["format"]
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
    if float(tightest) <= -(2.0**63):  # No integer on the wire is past it, and the server's cast of it would overflow.
        return {}
    # The server cuts a bound's fraction off before it compares a whole number, so `ge=0.5` would let 0 in and `lt=2.5`
    # would keep 2 out. The neighbouring float, with the other kind of bound, means the same and survives the cut.
    if tightest % 1 and exclusive != (tightest > 0):
        tightest, exclusive = math.nextafter(tightest, math.inf if exclusive else -math.inf), not exclusive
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
