"""Sends what Python itself would print to stderr through the redaction and the log format."""

import asyncio
import contextlib
import contextvars
import logging
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any

from ctrlfwk._runtime.logs.log import author_log, describe_error, format_traceback
from ctrlfwk._runtime.logs.redaction import ANYONE, Redactor


def install_hooks() -> None:
    """For a program's entry. A hook that the program or an error tracker has set stays."""
    # Typer's hook, which is always set under `ctrlfwk run`, only prints.
    if sys.excepthook is sys.__excepthook__ or sys.excepthook.__module__ == "typer.main":
        sys.excepthook = lambda _, error, __: _report("The operator failed", error)
    if threading.excepthook is threading.__excepthook__:
        threading.excepthook = _on_thread_error
    if sys.unraisablehook is sys.__unraisablehook__:
        sys.unraisablehook = lambda args: _report(args.err_msg or "An error was ignored", args.exc_value)
    if warnings.showwarning.__module__.lstrip("_") in ("warnings", "py_warnings"):
        warnings.showwarning = _on_warning
    logging.lastResort = _Forwarder(logging.WARNING)


def on_loop_error(_: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    # asyncio quotes a callback's arguments with the middle cut out, which no redactor would recognise.
    what = "A callback failed" if context["message"].startswith("Exception in callback") else context["message"]
    _report(what, context.get("exception"))


@contextlib.contextmanager
def guarding_loop() -> Iterator[None]:
    """Inside another program, the loop's errors are that program's, unless they would show a Secret's value."""
    loop = asyncio.get_running_loop()

    def handle(_: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        error = context.get("exception")
        text = f"{context}\n{format_traceback(error) if error else ''}"
        if Redactor(ANYONE).clean(text) == text:
            loop.default_exception_handler(context)
        else:
            on_loop_error(loop, context)

    if loop.get_exception_handler() is None:
        loop.set_exception_handler(handle)
    try:
        yield
    finally:
        if loop.get_exception_handler() is handle:
            loop.set_exception_handler(None)


def _report(what: str, error: BaseException | None, level: str = "ERROR") -> None:
    # The garbage collector reports in whichever reconcile it interrupts, whose Secrets are not the error's.
    text = what if error is None else f"{what}: {describe_error(error)}"
    contextvars.Context().run(lambda: author_log.opt(exception=error).log(level, "{}", text))


def _on_thread_error(args: threading.ExceptHookArgs) -> None:
    if args.exc_type is not SystemExit:  # That is how a thread ends itself.
        _report("A thread failed", args.exc_value)


def _on_warning(
    message: Warning | str, category: type[Warning], filename: str, lineno: int, *_: Any, **__: Any
) -> None:
    _report(f"{category.__name__} at {filename}:{lineno}: {message}", None, "WARNING")


class _Forwarder(logging.Handler):
    """Takes what libraries write with `logging`, in a program that has not set that up."""

    def emit(self, record: logging.LogRecord) -> None:
        level = "ERROR" if record.levelno >= logging.ERROR else "WARNING"
        try:
            _report(f"{record.name}: {record.getMessage()}", record.exc_info[1] if record.exc_info else None, level)
        except (TypeError, ValueError):  # `handleError` would print the arguments.
            _report(f"{record.name}: the arguments do not fit {record.msg!r}", None, level)
