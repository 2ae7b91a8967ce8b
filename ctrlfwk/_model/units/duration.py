"""Lengths of time as Kubernetes' users write them, which is Go's form: `90s`, `1h30m`."""

import re
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, TypeAlias

from pydantic import BeforeValidator, PlainSerializer, WithJsonSchema

_NANOSECONDS = {"ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9}
_PART = rf"([0-9]+(?:\.[0-9]+)?)({'|'.join(_NANOSECONDS)})"
_PATTERN = rf"^(0|-?({_PART})+)$"


def parse_duration(text: str) -> timedelta:
    if not re.fullmatch(_PATTERN, text):
        raise ValueError(f"{text!r} is no duration; use a form like 90s or 1h30m")
    total = sum(Decimal(number) * _NANOSECONDS[unit] for number, unit in re.findall(_PART, text))
    try:
        return timedelta(microseconds=round(total / (-1000 if text.startswith("-") else 1000)))
    except OverflowError:
        raise ValueError(f"{text!r} is over two million years; use a shorter duration") from None


def _format(duration: timedelta) -> str:
    hours, rest = divmod(abs(duration), timedelta(hours=1))
    minutes, rest = divmod(rest, timedelta(minutes=1))
    seconds = f"{rest.total_seconds():.6f}".rstrip("0").rstrip(".")
    text = "".join(part for part in (f"{hours}h", f"{minutes}m", f"{seconds}s") if part[:-1] != "0")
    return "-" * (duration < timedelta()) + (text or "0s")


Duration: TypeAlias = Annotated[
    timedelta,
    BeforeValidator(lambda value: parse_duration(value) if isinstance(value, str) else value),
    PlainSerializer(_format, when_used="json"),
    WithJsonSchema({"type": "string", "pattern": _PATTERN, "examples": ["30s", "5m", "1h30m"]}),
]
"""A `timedelta` that users write as `90s` or `1h30m`, like Go's `metav1.Duration`: `timeout: Duration`."""
