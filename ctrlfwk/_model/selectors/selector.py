"""Which objects of a kind are meant: one value for the server to filter by and for the client to match with."""

import inspect
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, final

from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.model import Model
from ctrlfwk._model.objects.metadata import ObjectMeta
from ctrlfwk._model.selectors.field_term import FieldTerm, field_term, parse_field_terms
from ctrlfwk._model.selectors.label_term import (
    LabelOperator,
    LabelTerm,
    annotation_term,
    label_term,
    parse_label_selector,
    parse_label_terms,
)

_Predicate: TypeAlias = Callable[[ObjectMeta], object]


class _Terms(NamedTuple):
    labels: tuple[LabelTerm, ...]
    fields: tuple[FieldTerm, ...]
    annotations: tuple[LabelTerm, ...]
    predicates: tuple[_Predicate, ...]


@final
class Selector:
    """Selects objects by their labels, fields and annotations, or by a function. It is immutable and hashable.

    Write it as `kubectl` takes it, `Selector("tier in (a,b),!legacy", fields="metadata.name!=x")`, or typed,
    `Selector.label("tier").is_in("a", "b") & Selector.field("spec.color").equals("red")`. Use the typed form for
    values that come from outside: there, a value can never add a term. `Selector()` selects everything, and is false.

    The server matches labels and fields. `Selector.annotation` and `Selector.where` are matched in the operator.

    Args:
        labels: A label selector, as text or as the `LabelSelector` of a spec. As in Kubernetes, `None` selects nothing.
        fields: A field selector. A kind of your own offers `metadata.name`, `metadata.namespace` and its
            `selectable_fields`.

    Raises:
        UsageError: A string or a `LabelSelector` does not follow the grammar.
    """

    def __init__(self, labels: str | Model | None = "", fields: str = "") -> None:
        terms = parse_label_terms(labels) if isinstance(labels, str) else to_selector(labels)._terms.labels
        self._terms: _Terms = _of(terms, parse_field_terms(fields))._terms

    @staticmethod
    def label(key: str) -> "_Label":
        """Start a term on a label. End it with `equals`, `not_equals`, `is_in`, `not_in`, `exists` or `is_absent`."""
        return _Label(key)

    @staticmethod
    def annotation(key: str) -> "_Label":
        """Start a term on an annotation, and end it as one on a label. Its values may be any text."""
        return _Label(key, _is_annotation=True)

    @staticmethod
    def where(fn: _Predicate) -> "Selector":
        """Select the objects for whose `ObjectMeta` the function gives something true.

        It is called on the event loop, for each change of an object that the other terms select. So it must be quick,
        and depend on nothing but its argument.
        """
        if not callable(fn) or inspect.iscoroutinefunction(fn):
            raise UsageError(
                "Selector.where takes a plain function of an object's metadata, "
                'as in Selector.where(lambda meta: meta.namespace != "kube-system").'
            )
        return _of(predicates=[fn])

    @staticmethod
    def field(path: str) -> "_Field":
        """Start a term on a field, named as on the wire. End it with `equals` or `not_equals`."""
        return _Field(path)

    @property
    def labels(self) -> str:
        """The `labelSelector` for the server, in one canonical form."""
        return ",".join(map(str, self._terms.labels))

    @property
    def fields(self) -> str:
        """The `fieldSelector` for the server, in one canonical form."""
        return ",".join(map(str, self._terms.fields))

    def matches(self, obj: Mapping[str, Any]) -> bool:
        """Whether it selects this object, which is given in its wire form. Only field terms look past `metadata`."""
        labels, fields, annotations, predicates = self._terms
        metadata = obj.get("metadata") or {}
        for term in labels:
            if not term.matches(metadata.get("labels") or {}):
                return False
        for term in annotations:
            if not term.matches(metadata.get("annotations") or {}):
                return False
        if fields and not all(term.matches(obj) for term in fields):
            return False
        if not predicates:
            return True
        meta = ObjectMeta.from_wire({name: value for name, value in metadata.items() if name != "managedFields"})
        return all(predicate(meta) for predicate in predicates)

    def __and__(self, other: "Selector | str") -> "Selector":
        if isinstance(other, str):
            other = Selector(other)
        if not isinstance(other, Selector):
            return NotImplemented
        return _of(*map(operator.add, self._terms, other._terms))

    __rand__ = __and__

    def __bool__(self) -> bool:
        return any(self._terms)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Selector) and self._terms == other._terms

    def __hash__(self) -> int:
        return hash(self._terms._replace(predicates=()))  # A callable object need not be hashable.

    def __repr__(self) -> str:
        return f"<Selector: {describe(self)}>"


def _of(
    labels: Iterable[LabelTerm] = (),
    fields: Iterable[FieldTerm] = (),
    annotations: Iterable[LabelTerm] = (),
    predicates: Sequence[_Predicate] = (),
) -> Selector:
    selector = object.__new__(Selector)
    selector._terms = _Terms(
        tuple(sorted(set(labels))),
        tuple(sorted(set(fields))),
        tuple(sorted(set(annotations))),
        tuple(each for index, each in enumerate(predicates) if each not in predicates[:index]),
    )
    return selector


NOTHING = Selector("ctrlfwk.com/nothing,!ctrlfwk.com/nothing")
"""Selects no object. It is a contradiction, so that the server and `&` need no special case for it."""


def to_selector(given: Selector | str | Model | Mapping[str, Any] | None) -> Selector:
    """As in Kubernetes, `None` selects nothing, and an empty selector everything. Raises `UsageError`."""
    if given is None:
        return NOTHING
    if isinstance(given, Selector | str):
        return Selector() & given
    return _of(parse_label_selector(given))


def local_part(selector: Selector) -> Selector:
    """The terms that the server cannot match. It is false where there are none, and needs only an object's metadata."""
    return _of(annotations=selector._terms.annotations, predicates=selector._terms.predicates)


def is_opt_out(selector: Selector) -> bool:
    """Whether its local part only excludes the objects that are annotated for it, and so selects most."""
    terms = selector._terms
    return not terms.predicates and all(term.operator in ("notin", "absent") for term in terms.annotations)


def without_fields(selector: Selector) -> Selector:
    """The terms that need only an object's metadata."""
    labels, fields, annotations, predicates = selector._terms
    return _of(labels, (), annotations, predicates) if fields else selector


def describe(selector: Selector) -> str:
    """For a message: `tier=web, the annotation example.com/copy, where is_recent`."""
    if selector == NOTHING:
        return "nothing"
    parts = [",".join(filter(None, (selector.labels, selector.fields)))]
    parts += [f"the annotation {term}" for term in selector._terms.annotations]
    parts += [f"where {getattr(fn, '__name__', type(fn).__name__)}" for fn in selector._terms.predicates]
    return ", ".join(filter(None, parts)) or "everything"


@dataclass(frozen=True)
class _Label:
    """A label, or an annotation, which takes the same tests."""

    _key: str
    _is_annotation: bool = False

    def _select(self, test: LabelOperator, values: Sequence[str]) -> Selector:
        if self._is_annotation:
            return _of(annotations=[annotation_term(self._key, test, values)])
        return _of([label_term(self._key, test, values)])

    def equals(self, value: str) -> Selector:
        """It has this value."""
        return self.is_in(value)

    def not_equals(self, value: str) -> Selector:
        """It has another value, or is absent."""
        return self.not_in(value)

    def is_in(self, *values: str) -> Selector:
        """It has one of these values."""
        return self._select("in", values)

    def not_in(self, *values: str) -> Selector:
        """It has none of these values, or is absent."""
        return self._select("notin", values)

    def exists(self) -> Selector:
        """It is there, with any value."""
        return self._select("exists", ())

    def is_absent(self) -> Selector:
        """It is not there."""
        return self._select("absent", ())


@dataclass(frozen=True)
class _Field:
    _path: str

    def equals(self, value: str | int | bool) -> Selector:
        """The field has this value. An absent field has the value `""`."""
        return _of(fields=[field_term(self._path, True, value)])

    def not_equals(self, value: str | int | bool) -> Selector:
        """The field has another value."""
        return _of(fields=[field_term(self._path, False, value)])
