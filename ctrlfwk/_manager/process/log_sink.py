"""The operator's own log output: readable on a terminal, and JSON elsewhere."""

import contextlib
import sys
from typing import TYPE_CHECKING, Any

import orjson
from loguru import logger

from ctrlfwk._runtime.logs.log import QUOTE, SCOPED, clean_and_add_scope, printable

if TYPE_CHECKING:
    from loguru import Message, Record

_COLOURS = {"DEBUG": "2", "TRACE": "2", "INFO": "32", "WARNING": "33", "ERROR": "31", "CRITICAL": "31"}


def install(level: str, style: str) -> None:
    """Take the place of loguru's stock sink. A program that has removed it keeps the sinks that it chose."""
    try:
        logger.remove(0)
    except ValueError:
        return
    is_terminal = sys.stderr.isatty()
    as_json = style == "json" or (style == "auto" and not is_terminal)

    def sink(message: "Message") -> None:
        line = to_json(message.record) if as_json else to_text(message.record, colour=is_terminal)
        with contextlib.suppress(OSError):  # A closed pipe must not stop the operator.
            sys.stderr.write(line + "\n")
            sys.stderr.flush()

    logger.add(sink, level=level.upper(), format=lambda _: "", backtrace=False, diagnose=False, colorize=False)


def to_json(record: "Record") -> str:
    head = {"time": record["time"].isoformat(timespec="milliseconds"), "level": record["level"].name.lower()}
    fields = _fields(record)
    head["message"] = record["message"]
    line = head | fields | head  # Ours come first, and no field of an author's replaces them.
    try:
        return orjson.dumps(line, default=str).decode()
    except orjson.JSONEncodeError:
        return orjson.dumps({name: ascii(value).strip("'") for name, value in line.items()}).decode()


def to_text(record: "Record", *, colour: bool = False) -> str:
    fields = _fields(record)
    trace = fields.pop("traceback", "")
    where = " ".join(str(part) for name in ("controller", "object", "step") if (part := fields.pop(name, "")))
    level = f"{record['level'].name:<7}"
    if colour:
        level = f"\x1b[{_COLOURS.get(record['level'].name, '0')}m{level}\x1b[0m"
    words = [f"[{where}]"] * bool(where) + [record["message"], *(f"{name}={value}" for name, value in fields.items())]
    lines = [f"{record['time']:%H:%M:%S.%f}"[:-3] + f" {level} {printable(' '.join(words))}"]
    return "\n".join(lines + [QUOTE + printable(line) for line in trace.splitlines()])


def _fields(record: "Record") -> dict[str, Any]:
    if SCOPED not in record["extra"]:  # An author used loguru's own logger, not ctx.log.
        clean_and_add_scope(record)
    fields = dict(record["extra"])
    del fields[SCOPED]
    return fields
