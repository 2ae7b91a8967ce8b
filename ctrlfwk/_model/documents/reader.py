"""Turns a file into the objects that `kubectl apply` would send. No error quotes the file, which may hold Secrets."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import BinaryIO

import yaml

from ctrlfwk._model.documents.parser import MAX_DEPTH, Parser
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.wire import Json

MAX_BYTES = 64 * 2**20
# By what the parser says, or what stands at or just above the line that it blames.
_CURES = {
    "^```": "Remove the Markdown fence.",
    "(^ *|[:-])\u00a0": "Replace the no-break space, here or just above, with a plain one.",
    r"^\s*/[/*]": "Remove the // or /* comment, here or just above: JSON has none, and YAML's start with #.",
    "tab character|start any token": "Indent with spaces, and put quotes round a value that starts with @, ` or %.",
    "mapping values": "Check the indentation, and put quotes round a value that holds a colon.",
    "escape": "In double quotes, write a backslash twice, and an emoji as itself.",
    "unexpected (end|document)": "Close the quotes.",
    "document start": "Put a line of --- between documents.",
    "nesting depth": f"Stay within the limit of {MAX_DEPTH} levels.",
    "": "Check the indentation and the quotes.",
}
Prepare = Callable[[Json], Json | None]
"""Gives what to take in place of an object that has not been checked yet, or `None` to leave it out."""


@dataclass(frozen=True)
class Document:
    object: Json = field(repr=False)
    source: str
    line: int


def read_documents(file: bytes | BinaryIO, source: str, prepare: Prepare | None = None) -> list[Document]:
    """The objects in a UTF-8 or UTF-16 file, with `List`s replaced by their items. Errors call the file `source`."""
    if len(data := file if isinstance(file, bytes) else file.read(MAX_BYTES + 1)) > MAX_BYTES:
        raise UsageError(f"{source}:1: The file is larger than the limit of {MAX_BYTES >> 20} MiB. Split it up.")
    faults = []
    for read in (Parser.read_json, Parser.read_yaml):  # YAML has no objects that follow one another, as JSON may.
        parser, text = Parser(), ""
        try:
            values = list(read(parser, text := data.decode(json.detect_encoding(data)).removeprefix("\ufeff")))
        except json.JSONDecodeError as error:
            faults.append((error.lineno, f"This is not valid JSON: {error.msg.removesuffix(' at')}. Correct it."))
        except (ValueError, OverflowError, yaml.YAMLError) as error:
            faults.append(_explain(error, text, parser.line))
            break
        else:
            given = ((value, line) for value, line in values if value is not None)
            return [each for value, line in given for each in _unpack(value, source, line, parser.starts, prepare)]
    line, message = max(reversed(faults), key=lambda fault: fault[0])  # The reading that got further was meant.
    raise UsageError(f"{source}:{line}: {message}")


def _explain(error: Exception, text: str, line: int) -> tuple[int, str]:
    if isinstance(error, yaml.MarkedYAMLError) and error.problem and error.problem_mark:
        # PyYAML's own parser quotes what it found. An open quote or a missing colon shows only further down.
        problem, line = re.split(r",? but | ['\"](?!.')", error.problem)[0], error.problem_mark.line + 1
        nearby = "\n".join([error.problem, *text.split("\n", line)[max(line - 3, 0) : line]])
        cure = next(cure for sign, cure in _CURES.items() if re.search(sign, nearby, re.MULTILINE))
        if error.context_mark and re.search("simple key|found unexpected", f"{error.context} {problem}"):
            line = error.context_mark.line + 1
        return line, f"This is not valid YAML: {problem}. {cure}"
    if isinstance(error, UnicodeDecodeError) and not text:
        line += error.object[: error.start].decode(error.encoding, "replace").count("\n")
        return line, f"This line is not valid {error.encoding.upper()}. Save the file as UTF-8."
    if isinstance(error, yaml.YAMLError) and (found := yaml.reader.Reader.NON_PRINTABLE.search(text)):
        return text.count("\n", 0, found.start()) + 1, "This line holds a control character. Save the file as UTF-8."
    return line, str(error) if type(error) is ValueError else "A bad escape or !!binary value. Write the text itself."


def _unpack(
    value: object, source: str, line: int, starts: Mapping[int, int], prepare: Prepare | None
) -> Iterator[Document]:
    """An object, or a `List`'s items. All are checked first, so that a bad file is never half applied."""
    if not isinstance(value, dict):
        found = "a list" if isinstance(value, list) else "a single value"
        raise UsageError(f"{source}:{line}: Found {found} in place of an object. Give it a kind and metadata.")
    if (obj := prepare(value) if prepare else value) is None:
        return
    if problem := next(_problems(obj), None):
        raise UsageError(f"{source}:{line}: The object that starts here has {problem}.")
    if not _is_list(obj):
        yield Document(obj, source, line)
        return
    for item in obj["items"] or ():
        if isinstance(item, dict) and obj["kind"] != "List" and not item.get("kind") and not item.get("apiVersion"):
            item.update(apiVersion=obj["apiVersion"], kind=obj["kind"][:-4])  # The server leaves them out.
        yield from _unpack(item, source, starts.get(id(item), line), starts, prepare)


def _is_list(obj: Json) -> bool:
    return str(obj.get("kind")).endswith("List") and "items" in obj


def _problems(obj: Json) -> Iterator[str]:
    metadata = obj["metadata"] if isinstance(obj.get("metadata"), dict) and not _is_list(obj) else {}
    required = {"apiVersion": obj.get("apiVersion"), "kind": obj.get("kind")}
    if not _is_list(obj):
        required["metadata.name"] = metadata.get("name")
    elif not isinstance(obj["items"], list | None):
        yield "items that are not a list. Start each with a dash"
    for name, text in (required | {"metadata.namespace": metadata.get("namespace")}).items():
        if name in required and text in (None, ""):
            yield f"no {name}. Add it, or check its spelling and indentation"
        elif not isinstance(text, str | None):
            yield f"a value for {name} that is not a string. Put quotes round it"
    if not re.fullmatch(r"([^/\s]+/)?[^/\s]+", obj["apiVersion"]):
        yield "a malformed apiVersion. Write it as v1 or apps/v1 is"
    for name in ("labels", "annotations"):
        entries = {} if metadata.get(name) is None else metadata[name]
        if not (isinstance(entries, dict) and all(isinstance(entry, str | None) for entry in entries.values())):
            yield f"metadata.{name} that are not a map of strings. Put quotes round values such as 1.0, true or no"
