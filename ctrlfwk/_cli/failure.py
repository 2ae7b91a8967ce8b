"""How a command fails whose exit code 1 has a meaning."""

import contextlib
import json
import sys
from collections.abc import Iterator

import typer

from ctrlfwk._client.errors import ApiError
from ctrlfwk._model.errors import TerminalError, UsageError
from ctrlfwk._runtime.logs.log import QUOTE, current_redactor, cut, format_traceback, printable


@contextlib.contextmanager
def exit_2_on_failure(command: str, *, as_json: bool = False) -> Iterator[None]:
    """With `as_json`, stdout gets the error too."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, UsageError | TerminalError | ApiError):
            message = printable(cut(current_redactor().clean(str(error))))
        else:
            lines = cut(current_redactor().clean(format_traceback(error))).split("\n")
            message = "\n".join([f"the {command} failed.", *(QUOTE + printable(line) for line in lines)])
        print(f"Error: {message}", file=sys.stderr)
        if as_json:
            print(json.dumps({"error": message}))
        raise typer.Exit(2) from None
