"""Loggers that name the controller, object and step of each line, and keep Secret values out of it."""

import re
import traceback
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from loguru import logger
from pydantic import ValidationError

from ctrlfwk._model import secrets
from ctrlfwk._model.errors import describe_invalid
from ctrlfwk._runtime.logs.redaction import ANYONE, Redactor

if TYPE_CHECKING:
    from loguru import Record

SCOPED = "_ctrlfwk"
"""Marks a record that needs no more cleaning."""
QUOTE = "    > "
"""Starts each printed line of a traceback, so that no line of an exception's text can pass for one of ours."""

_WARNING = 30
# At each end of an error that is cut. A container runtime splits a log line at 16 KiB.
_KEPT_CHARACTERS, _KEPT_LINES = 6000, 100
# pydantic quotes its input with the middle cut out, which no redactor would recognise.
_QUOTED_INPUT = re.compile(r" \[type=[^[\n]*?input_value=.*")


class LogScope:
    """What every line of one reconcile says about itself."""

    __slots__ = ("fields", "redactor")

    def __init__(self, redactor: Redactor | None = None, /, **fields: object) -> None:
        self.fields = fields
        self.redactor = redactor or Redactor(str(fields.get("object", "")))


log_scope: ContextVar[LogScope | None] = ContextVar("log_scope", default=None)


def add_scope(record: "Record") -> None:
    scope, extra = log_scope.get(), record["extra"]
    if (raised := record["exception"]) and raised.value:
        # A sink would print the frames' local variables, so it gets the traceback as text.
        extra["traceback"] = current_redactor().clean(format_traceback(raised.value))
        record["exception"] = None
    if record["level"].no >= _WARNING:
        record["message"] = cut(record["message"])
    if isinstance(extra.get("traceback"), str):
        extra["traceback"] = cut(extra["traceback"])
    if scope:
        extra.update(scope.fields | extra)
    extra[SCOPED] = True


def clean_and_add_scope(record: "Record") -> None:
    redactor = current_redactor()
    record["message"] = redactor.clean(record["message"])
    record["extra"].update({name: _clean(redactor, value) for name, value in record["extra"].items()})
    add_scope(record)


def current_redactor() -> Redactor:
    scope = log_scope.get()
    return scope.redactor if scope else Redactor(ANYONE)


def _learn(texts: list[str]) -> None:
    current_redactor().learn({"kind": "Secret", "stringData": dict(enumerate(texts))})


secrets.listeners.append(_learn)


def _clean(redactor: Redactor, value: Any) -> Any:
    if value is None or isinstance(value, int | float):
        return value
    text = str(value)
    cleaned = redactor.clean(text)
    return value if cleaned == text else cleaned


def describe_error(error: BaseException) -> str:
    if isinstance(error, ValidationError):
        return f"invalid {error.title}: {describe_invalid(error)}"
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(describe_error, error.exceptions))
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def format_traceback(error: BaseException) -> str:
    return _QUOTED_INPUT.sub("", "".join(traceback.format_exception(error))).rstrip()


def printable(text: str) -> str:
    """Text from a cluster must not move the cursor or forge a line."""
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def cut(text: str) -> str:
    """Keep the start and the end of a huge error. Mask Secrets first, since a value that is cut is not recognised."""
    if len(text) <= 2 * _KEPT_CHARACTERS and text.count("\n") <= 2 * _KEPT_LINES:
        return text
    head = "\n".join(text[:_KEPT_CHARACTERS].split("\n")[:_KEPT_LINES])
    tail = "\n".join(text[len(head) :][-_KEPT_CHARACTERS:].split("\n")[-_KEPT_LINES:])
    return f"{head} [{len(text) - len(head) - len(tail):,} characters cut] {tail}"


log = logger.patch(add_scope)
"""For the framework's own words. Text from an author or a server must be cleaned before it is passed in."""

author_log = logger.patch(clean_and_add_scope)
