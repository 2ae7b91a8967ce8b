"""A `LabelSelector`, as users write one in a spec, read as terms."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from ctrlfwk._model.errors import UsageError, describe_invalid
from ctrlfwk._model.model import Model
from ctrlfwk._model.selectors.label_term import LabelOperator, LabelTerm, label_term

_OPERATORS: dict[str, LabelOperator] = {"In": "in", "NotIn": "notin", "Exists": "exists", "DoesNotExist": "absent"}


class _Expression(Model):
    key: str
    operator: str
    values: list[str] | None = None


class _LabelSelector(Model):
    match_labels: dict[str, str] | None = None
    match_expressions: list[_Expression] | None = None


def parse_label_selector(given: Model | Mapping[str, Any]) -> list[LabelTerm]:
    """It may be any model of that shape, or its wire form. Raises `UsageError`."""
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
            terms.append(label_term(key, "in", [value]))
        for index, expression in enumerate(parsed.match_expressions or ()):
            place = f"matchExpressions[{index}]"
            terms.append(_term(expression))
    except UsageError as error:
        raise UsageError(f"Bad label selector, at {place}: {error}") from None
    return terms


def _term(expression: _Expression) -> LabelTerm:
    operator, values = expression.operator, expression.values or ()
    if operator not in _OPERATORS:
        raise UsageError(f"{operator!r} is not an operator. Use In, NotIn, Exists or DoesNotExist.")
    if values and operator not in ("In", "NotIn"):
        raise UsageError(f"{operator} takes no values. Remove them, or use In or NotIn.")
    return label_term(expression.key, _OPERATORS[operator], values)
