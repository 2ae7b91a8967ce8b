"""The errors that any layer may raise, and that are shown without a traceback."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `ctrlfwk --help` imports this module, and must be quick.
    from pydantic import ValidationError


class TerminalError(Exception):
    """Raise this where retrying cannot help. The object turns not Ready, and waits until something changes."""


class UsageError(Exception):
    """A mistake in the operator's code, files or settings. The message names the cause and the cure."""


def describe_invalid(error: "ValidationError") -> str:
    """Name each bad field, and never its value, which may have come from a Secret."""
    problems = error.errors(include_url=False, include_input=False, include_context=False)
    return "; ".join(f"{_path(problem['loc']) or error.title}: {problem['msg']}" for problem in problems)


def _path(location: tuple[int | str, ...]) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location).lstrip(".")
