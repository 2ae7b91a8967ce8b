"""Kubernetes' amounts of CPU, memory and storage, read as numbers."""

import re
from decimal import Decimal

QUANTITY = re.compile(
    r"\s*(?P<number>[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+))"
    r"(?:(?P<binary>[KMGTPE])i|(?P<decimal>[numkMGTPE])|[eE](?P<exponent>[-+]?[0-9]{1,9}))?\s*"
)
_EXPONENTS = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}


def parse_quantity(quantity: str | int | float) -> Decimal:
    """The amount in cores or bytes, to compare or add: `"500m"` gives 0.5, and `"1Ki"` gives 1024.

    Raises:
        ValueError: It is no quantity.
    """
    if not (match := QUANTITY.fullmatch(str(quantity))):
        raise ValueError(f"{quantity!r} is no quantity; use a form like 500m, 2 or 1Gi")
    if match["binary"]:
        return Decimal(match["number"]) * (1 << 10 * ("KMGTPE".index(match["binary"]) + 1))
    return Decimal(f"{match['number']}e{_EXPONENTS.get(match['decimal']) or match['exponent'] or 0}")
