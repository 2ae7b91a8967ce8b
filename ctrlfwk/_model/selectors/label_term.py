"""One requirement on an object's labels or annotations, read and matched as the API server does."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

from pydantic import ValidationError

from ctrlfwk._model.errors import UsageError, describe_invalid
from ctrlfwk._model.model import Model

LabelOperator: TypeAlias = Literal["in", "notin", "exists", "absent", ">", "<"]

_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_PREFIX = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_NAME_RULE = "up to 63 letters, digits, '-', '_' and '.', starting and ending with a letter or a digit"
_KEY_RULE = f"{_NAME_RULE}, after an optional prefix like example.com/"
_WORD = r"[^=!(),<>\s]"
_TERM = re.compile(
    rf"""\s*+ (?: ! \s*+ (?P<absent>{_WORD}++) | (?P<key>{_WORD}++) \s*+ (?:
        (?P<sign>[=!]=|[=<>]) \s*+ (?P<value>{_WORD}*+) | (?P<word>in|notin) \s*+ \( (?P<values>[^()]*+) \)
    )? ) \s*+ ,""",
    re.ASCII | re.VERBOSE,
)
_IN_TEXT: dict[str, LabelOperator] = {"=": "in", "==": "in", "!=": "notin", ">": ">", "<": "<"}
_IN_A_SPEC: dict[str, LabelOperator] = {"In": "in", "NotIn": "notin", "Exists": "exists", "DoesNotExist": "absent"}


class LabelTerm(NamedTuple):
    """`a=b` is held as `a in (b)`, and values are sorted, so that terms that mean the same are equal."""

    key: str
    operator: LabelOperator
    values: tuple[str, ...]

    def matches(self, labels: Mapping[str, str]) -> bool:
        key, operator, values = self
        value = labels.get(key)
        if operator == "in":
            return value in values
        if operator == "notin":
            return value not in values
        if value is None:
            return operator == "absent"
        if operator in ("exists", "absent"):
            return operator == "exists"
        return _is_int64(value) and (int(value) > int(values[0]) if operator == ">" else int(value) < int(values[0]))

    def __str__(self) -> str:
        key, operator, values = self
        if not values:
            return key if operator == "exists" else f"!{key}"
        if len(values) > 1:
            return f"{key} {operator} ({','.join(values)})"
        return key + {"in": "=", "notin": "!="}.get(operator, operator) + values[0]


def label_term(key: str, operator: LabelOperator, values: Iterable[str] = ()) -> LabelTerm:
    """Check a term. Nothing that passes holds a character of the grammar, so no value can add a term."""
    if not _is_key(key):
        raise UsageError(f"{key!r} is not a label key. Use {_KEY_RULE}.")
    term = _term("label", key, operator, tuple(values))
    for value in term.values:
        if value and not _NAME.fullmatch(value):
            raise UsageError(f"{value!r} is not a label value. Use {_NAME_RULE}.")
        if operator in (">", "<") and not _is_int64(value):
            raise UsageError(f"{key}{operator} is followed by {value!r}. Use a whole number from 0 to 2**63 - 1.")
    return term


def annotation_term(key: str, operator: LabelOperator, values: Iterable[str] = ()) -> LabelTerm:
    """The same requirement on an annotation, whose value may be any text, and whose prefix may have capitals."""
    if not (isinstance(key, str) and _is_key(key.lower())):
        raise UsageError(f"{key!r} is not an annotation key. Use {_KEY_RULE}.")
    return _term("annotation", key, operator, tuple(values))


def _is_key(key: object) -> bool:
    prefix, slash, name = key.rpartition("/") if isinstance(key, str) else ("", "", "")
    return bool(_NAME.fullmatch(name) and (not slash or (len(prefix) <= 253 and _PREFIX.fullmatch(prefix))))


def _term(noun: str, key: str, operator: LabelOperator, values: tuple[str, ...]) -> LabelTerm:
    for value in values:
        if not isinstance(value, str):
            raise UsageError(
                f"A value of the {noun} {key} is of type {type(value).__name__}. Pass each value as a str of its own."
            )
    if not values and operator in ("in", "notin"):
        raise UsageError(f"The set of values for the {noun} {key} is empty. Give at least one value.")
    # A (str, Enum) member would be formatted as its name.
    return LabelTerm(str.__str__(key), operator, tuple(sorted(set(map(str.__str__, values)))))


def parse_label_terms(text: str) -> list[LabelTerm]:
    terms, position, ended = [], 0, f"{text}," if text.strip(" \t\r\n") else ""
    try:
        while found := _TERM.match(ended, position):
            terms.append(_parsed(found))
            position = found.end()
        if position < len(ended):
            raise UsageError("Write terms such as tier=web, tier!=db, tier in (a,b) or !legacy, with commas between.")
    except UsageError as error:
        raise UsageError(f"Bad label selector {text!r}, at character {position + 1}: {error}") from None
    return terms


def _parsed(found: re.Match[str]) -> LabelTerm:
    if found["absent"]:
        return label_term(found["absent"], "absent")
    if found["sign"]:
        return label_term(found["key"], _IN_TEXT[found["sign"]], [found["value"]])
    if found["word"]:
        values = [value.strip() for value in found["values"].split(",")]
        return label_term(found["key"], "in" if found["word"] == "in" else "notin", values)
    return label_term(found["key"], "exists")


def _is_int64(text: str) -> bool:
    return text.isascii() and text.isdigit() and int(text) < 2**63


class _Expression(Model):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: list[str] | None = None

    def term(self) -> LabelTerm:
        if self.values and self.operator not in ("In", "NotIn"):
            raise UsageError(f"{self.operator} takes no values. Remove them, or use In or NotIn.")
        return label_term(self.key, _IN_A_SPEC[self.operator], self.values or ())


class _LabelSelector(Model):
    match_labels: dict[str, str] | None = None
    match_expressions: list[_Expression] | None = None


def parse_label_selector(given: Model | Mapping[str, Any]) -> list[LabelTerm]:
    """A spec's `LabelSelector`: any model of that shape, or its wire form. Raises `UsageError`."""
    try:
        parsed = _LabelSelector.from_wire(given.to_wire() if isinstance(given, Model) else given)
        if parsed.model_extra:  # Were it ignored, a misspelt field would select everything.
            raise UsageError(f"It has the field {min(parsed.model_extra)!r}. Put labels under matchLabels.")
        terms = [label_term(key, "in", [value]) for key, value in (parsed.match_labels or {}).items()]
        return terms + [expression.term() for expression in parsed.match_expressions or ()]
    except ValidationError as error:
        raise UsageError(f"Bad label selector, at {describe_invalid(error)}.") from None
    except UsageError as error:
        raise UsageError(f"Bad label selector: {error}") from None
