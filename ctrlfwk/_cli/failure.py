"""How a command fails whose exit code 1 has a meaning."""

import contextlib
import sys
from collections.abc import Iterator

import typer

from ctrlfwk._client.errors import ApiError
from ctrlfwk._deploy.plan.forms.printable import printable
from ctrlfwk._model.errors import TerminalError, UsageError
from ctrlfwk._runtime.logs.log import QUOTE, current_redactor, cut, format_traceback


@contextlib.contextmanager
def exit_2_on_failure(command: str) -> Iterator[None]:
    try:
        yield
    except (UsageError, TerminalError, ApiError) as error:
        print(f"Error: {printable(cut(current_redactor().clean(str(error))))}", file=sys.stderr)
        raise typer.Exit(2) from None
    except (Exception, SystemExit) as error:
        lines = cut(current_redactor().clean(format_traceback(error))).split("\n")
        print(f"Error: the {command} failed.", *(QUOTE + printable(line) for line in lines), sep="\n", file=sys.stderr)
        raise typer.Exit(2) from None
