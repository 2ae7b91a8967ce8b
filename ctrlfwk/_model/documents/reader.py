"""Reads a release's YAML or JSON into the objects that `kubectl apply` would send.

It is stricter than kubectl only where kubectl loses data in silence: it refuses bytes that are not text, and a
document that follows `...` without a `---`. No error quotes the file, which may hold Secrets.
"""

import codecs
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from ctrlfwk._model.documents.json_stream import parse_json
from ctrlfwk._model.documents.parse_tree import MAX_BYTES, Fault, Tree
from ctrlfwk._model.documents.yaml_stream import parse_yaml
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.model import Json


@dataclass(frozen=True)
class Document:
    """One object, and where it starts. It shares no list or map with any other."""

    object: Json = field(repr=False)
    source: str
    line: int


def read_documents(data: bytes, source: str) -> list[Document]:
    """The objects in a file, in order, with empty documents skipped and `List`s replaced by their items.

    Args:
        data: The file, in UTF-8, or in UTF-16 with a byte order mark.
        source: What errors call the file.

    Raises:
        UsageError: The file is malformed or past a limit, or an object lacks its apiVersion, kind or name.
    """
    try:
        return [
            Document(obj, source, line)
            for tree in _parse(_decode(data))
            if tree.value is not None
            for obj, line in _objects(tree.value, tree.line, tree)
        ]
    except Fault as fault:
        message = f"{source}:{fault.line}: {fault.message}"
    raise UsageError(message)  # Out here it has no context, whose errors hold pieces of the file.


def _decode(data: bytes) -> str:
    if len(data) > MAX_BYTES:
        raise Fault(1, f"The file is larger than the limit of {MAX_BYTES >> 20} MiB. Split it into several.")
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, errors="replace").count("\n") + 1
        raise Fault(line, f"This line is not valid {encoding.upper()}. Save the file as UTF-8.") from None


def _parse(text: str) -> list[Tree]:
    # JSON is not quite a part of YAML: several objects may follow each other, and emoji may be escaped in pairs.
    if not re.match(r"\s*\{", text):
        return parse_yaml(text)
    try:
        return parse_json(text)
    except json.JSONDecodeError as error:
        as_json = Fault(error.lineno, f"This is not valid JSON: {error.msg.removesuffix(' at')}. Correct the syntax.")
    try:
        return parse_yaml(text)
    except Fault as as_yaml:
        # The reading that got further is the one that the author meant.
        raise (as_json if as_json.line > as_yaml.line else as_yaml) from None


def _objects(value: object, line: int, tree: Tree) -> Iterator[tuple[Json, int]]:
    if not isinstance(value, dict):
        found = "a list" if isinstance(value, list) else "a single value"
        raise Fault(line, f"Found {found} in place of an object. Give each object an apiVersion, a kind and metadata.")
    api_version = _text(value.get("apiVersion"), "apiVersion", line)
    kind = _text(value.get("kind"), "kind", line)
    if not re.fullmatch(r"([^/\s]+/)?[^/\s]+", api_version):
        raise Fault(line, "The apiVersion of the object that starts here is malformed. Write it as v1 or apps/v1 is.")
    if not (kind.endswith("List") and "items" in value):
        _check_metadata(value.get("metadata"), line)
        yield value, line
        return
    if not isinstance(value["items"], list | None):
        raise Fault(line, "The items of the List that starts here are not a list. Start each with a dash.")
    for item in value["items"] or ():
        if isinstance(item, dict) and kind != "List" and not item.get("kind") and not item.get("apiVersion"):
            item.update(apiVersion=api_version, kind=kind.removesuffix("List"))  # The server leaves them out.
        yield from _objects(item, tree.line_of(item, line), tree)


def _check_metadata(metadata: object, line: int) -> None:
    """Catch what kubectl catches before it sends anything, so that a bad file is never half applied."""
    if not isinstance(metadata, dict):
        metadata = {}
    _text(metadata.get("name"), "metadata.name", line)
    if metadata.get("namespace") not in (None, ""):
        _text(metadata["namespace"], "metadata.namespace", line)
    for name in ("labels", "annotations"):
        entries = metadata.get(name)
        if entries is not None and not (
            isinstance(entries, dict) and all(isinstance(entry, str | None) for entry in entries.values())
        ):
            raise Fault(
                line,
                f"The metadata.{name} of the object that starts here must be a map of strings. "
                "Put quotes round values such as 1.0, true or no.",
            )


def _text(value: object, name: str, line: int) -> str:
    if value is None or value == "":
        raise Fault(line, f"The object that starts here has no {name}. Add it, or check its spelling and indentation.")
    if not isinstance(value, str):
        raise Fault(line, f"The {name} of the object that starts here is not a string. Put quotes round it.")
    return value
