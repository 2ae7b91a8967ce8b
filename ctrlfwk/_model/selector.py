"""Which objects of a kind are meant: one value for the server to filter by and for the client to match with."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, final

from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.field_term import FieldTerm, field_term, parse_field_terms
from ctrlfwk._model.label_term import LabelTerm, label_term, parse_label_terms


@final
class Selector:
    """Selects objects by their labels and fields. It is immutable and hashable.

    Write it as `kubectl` takes it, `Selector("tier in (a,b),!legacy", fields="metadata.name!=x")`, or typed,
    `Selector.label("tier").is_in("a", "b") & Selector.field("spec.color").equals("red")`. Use the typed form for
    values that come from outside: there, a value can never add a term. `Selector()` selects everything, and is false.

    Args:
        labels: A label selector.
        fields: A field selector. A kind of your own offers `metadata.name`, `metadata.namespace` and its
            `selectable_fields`.

    Raises:
        UsageError: A string does not follow the grammar.
    """

    __slots__ = ("_fields", "_labels")

    _labels: tuple[LabelTerm, ...]
    _fields: tuple[FieldTerm, ...]

    def __init__(self, labels: str = "", fields: str = "") -> None:
        for text in (labels, fields):
            if not isinstance(text, str):
                raise UsageError(
                    f"Selector takes strings, not a {type(text).__name__}. "
                    'Write Selector("tier=web") or Selector.label("tier").equals("web").'
                )
        _fill(self, parse_label_terms(labels), parse_field_terms(fields))

    @staticmethod
    def label(key: str) -> "_Label":
        """Start a term on a label. End it with `equals`, `not_equals`, `is_in`, `not_in`, `exists` or `is_absent`."""
        return _Label(key)

    @staticmethod
    def field(path: str) -> "_Field":
        """Start a term on a field, named as on the wire. End it with `equals` or `not_equals`."""
        return _Field(path)

    @property
    def labels(self) -> str:
        """The `labelSelector` for the server, in one canonical form."""
        return ",".join(map(str, self._labels))

    @property
    def fields(self) -> str:
        """The `fieldSelector` for the server, in one canonical form."""
        return ",".join(map(str, self._fields))

    def matches(self, obj: Mapping[str, Any]) -> bool:
        """Whether the server would select this object, which is given in its wire form."""
        if self._labels:
            labels = (obj.get("metadata") or {}).get("labels") or {}
            for term in self._labels:
                if not term.matches(labels):
                    return False
        return not self._fields or all(term.matches(obj) for term in self._fields)

    def __and__(self, other: "Selector | str") -> "Selector":
        if isinstance(other, str):
            other = Selector(other)
        if not isinstance(other, Selector):
            return NotImplemented
        return _of(self._labels + other._labels, self._fields + other._fields)

    __rand__ = __and__

    def __bool__(self) -> bool:
        return bool(self._labels or self._fields)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Selector) and (self._labels, self._fields) == (other._labels, other._fields)

    def __hash__(self) -> int:
        return hash((self._labels, self._fields))

    def __repr__(self) -> str:
        return f"Selector({self.labels!r}, fields={self.fields!r})" if self._fields else f"Selector({self.labels!r})"

    def __reduce__(self) -> tuple[type["Selector"], tuple[str, str]]:
        return Selector, (self.labels, self.fields)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A Selector cannot be changed. Make a new one with &.")


def _fill(selector: Selector, labels: Iterable[LabelTerm], fields: Iterable[FieldTerm]) -> Selector:
    object.__setattr__(selector, "_labels", tuple(sorted(set(labels))))
    object.__setattr__(selector, "_fields", tuple(sorted(set(fields))))
    return selector


def _of(labels: Iterable[LabelTerm] = (), fields: Iterable[FieldTerm] = ()) -> Selector:
    return _fill(object.__new__(Selector), labels, fields)


@dataclass(frozen=True)
class _Label:
    _key: str

    def equals(self, value: str) -> Selector:
        """The label has this value."""
        return self.is_in(value)

    def not_equals(self, value: str) -> Selector:
        """The label has another value, or is absent."""
        return self.not_in(value)

    def is_in(self, *values: str) -> Selector:
        """The label has one of these values."""
        return _of([label_term(self._key, "in", values)])

    def not_in(self, *values: str) -> Selector:
        """The label has none of these values, or is absent."""
        return _of([label_term(self._key, "notin", values)])

    def exists(self) -> Selector:
        """The label is there, with any value."""
        return _of([label_term(self._key, "exists")])

    def is_absent(self) -> Selector:
        """The label is not there."""
        return _of([label_term(self._key, "absent")])


@dataclass(frozen=True)
class _Field:
    _path: str

    def equals(self, value: str | int | bool) -> Selector:
        """The field has this value. An absent field has the value `""`."""
        return _of(fields=[field_term(self._path, True, value)])

    def not_equals(self, value: str | int | bool) -> Selector:
        """The field has another value."""
        return _of(fields=[field_term(self._path, False, value)])
