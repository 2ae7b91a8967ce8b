"""A `LabelSelector`, as users write one in a spec, read as a `Selector`."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from ctrlfwk._model.errors import UsageError, describe_invalid
from ctrlfwk._model.model import Model
from ctrlfwk._model.selector import NOTHING, Selector, all_of


class _Expression(Model):
    key: str
    operator: str
    values: list[str] | None = None


class _LabelSelector(Model):
    match_labels: dict[str, str] | None = None
    match_expressions: list[_Expression] | None = None


def to_selector(given: Selector | str | Model | Mapping[str, Any] | None) -> Selector:
    """As in Kubernetes, `None` selects nothing, and an empty selector everything.

    A `LabelSelector` may be any model of that shape, or its wire form.

    Raises:
        UsageError: It cannot be parsed.
    """
    if given is None:
        return NOTHING
    if isinstance(given, Selector | str):
        return Selector() & given
    if not isinstance(given, Model | Mapping):
        raise UsageError(f"The selector is of type {type(given).__name__}. Use a Selector, a str or a LabelSelector.")
    try:
        parsed = _LabelSelector.from_wire(given.to_wire() if isinstance(given, Model) else given)
    except ValidationError as error:
        raise UsageError(f"Bad label selector, at {describe_invalid(error)}.") from None
    if parsed.model_extra:  # Were it ignored, a misspelt field would select everything.
        raise UsageError(
            f"Bad label selector: it has the field {min(parsed.model_extra)!r}. "
            "Put labels under matchLabels, and other terms under matchExpressions."
        )
    terms, place = [], "matchLabels"
    try:
        for key, value in (parsed.match_labels or {}).items():
            terms.append(Selector.label(key).equals(value))
        for index, expression in enumerate(parsed.match_expressions or ()):
            place = f"matchExpressions[{index}]"
            terms.append(_term(expression))
    except UsageError as error:
        raise UsageError(f"Bad label selector, at {place}: {error}") from None
    return all_of(terms)


def _term(expression: _Expression) -> Selector:
    label, operator, values = Selector.label(expression.key), expression.operator, expression.values or ()
    if operator in ("In", "NotIn"):
        return label.is_in(*values) if operator == "In" else label.not_in(*values)
    if operator not in ("Exists", "DoesNotExist"):
        raise UsageError(f"{operator!r} is not an operator. Use In, NotIn, Exists or DoesNotExist.")
    if values:
        raise UsageError(f"{operator} takes no values. Remove them, or use In or NotIn.")
    return label.exists() if operator == "Exists" else label.is_absent()
