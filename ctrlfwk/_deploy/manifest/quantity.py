"""Amounts of CPU and memory in the form that the server stores, or each `kubectl apply` would see a change."""

import math
import re

from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.units.quantity import parse_quantity

_DECIMAL = {"T": 1000**4, "G": 1000**3, "M": 1000**2, "k": 1000}
_BINARY = {"Ti": 1024**4, "Gi": 1024**3, "Mi": 1024**2, "Ki": 1024}
_NUMBER = r"([0-9]{1,12}(?:\.[0-9]{1,9})?|\.[0-9]{1,9})"


def canonical_cpu(text: str) -> str:
    match = re.fullmatch(rf"{_NUMBER}(m?)", text)
    millis = math.ceil(parse_quantity(text) * 1000) if match else 0
    if not millis:
        raise UsageError(f"--cpu {text} is no amount of CPU. Use a form like 100m or 0.5.")
    return f"{millis}m" if millis % 1000 else _shortest(millis // 1000, _DECIMAL)


def canonical_memory(text: str) -> str:
    # A unit is required: a bare 512 is bytes, and 512m is half a byte.
    match = re.fullmatch(rf"{_NUMBER}([KMGT]i|[kMGT])", text)
    size = math.ceil(parse_quantity(text)) if match else 0
    if not (match and size):
        raise UsageError(f"--memory {text} is no amount of memory. Use a form like 256Mi or 1Gi.")
    return _shortest(size, _BINARY if match[2] in _BINARY and size % 1024 == 0 else _DECIMAL)


def _shortest(amount: int, units: dict[str, int]) -> str:
    return next((f"{amount // size}{unit}" for unit, size in units.items() if amount % size == 0), str(amount))
