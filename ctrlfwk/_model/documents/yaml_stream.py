"""Builds documents from a YAML parser's events, as kubectl does, and within the limits.

PyYAML's own loaders will not do: they recurse (in C, to a crash), expand merges without bound, refuse an anchor that
is defined again, and let a map's own keys win over a later `<<`.
"""

import re
from dataclasses import dataclass
from typing import Any

import orjson
import yaml

from ctrlfwk._model.documents.parse_tree import MAX_ALIAS_BYTES, MAX_DEPTH, Fault, Tree, too_deep
from ctrlfwk._model.documents.yaml_scalars import TAG, json_key, json_number, resolve, resolve_tagged

_VALUE_BYTES = 64
_NO_KEY = object()
_MERGE = object()
_CURES = {
    "tab character": "Indent with spaces.",
    "cannot start any token": "Indent with spaces, not tabs, and put quotes round a value that starts with @, ` or %.",
    "mapping values are not allowed": "Check the indentation, and put quotes round a value that holds a colon.",
    "escape": "In double quotes, write a backslash twice, and an emoji as itself.",
    "unexpected end of stream": "Close the quotes.",
    "unexpected document": "Close the quotes.",
    "document start": "Put a line of --- between documents.",
}
# Mistakes that the parser reports as something else, at their own line or just below it.
_DISGUISED = {
    r"^```": "Remove the Markdown fence.",
    r"^ *\u00a0|[:-]\u00a0": "Replace the no-break space, here or just above, with a plain one.",
    r"^\s*(//|/\*)": "Remove the // or /* comment, here or just above: JSON has none, and YAML's start with #.",
}


def parse_yaml(text: str) -> list[Tree]:
    text = _as_kubectl_splits(text)
    builder = _Builder()
    try:
        parser = (yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader)(text)
        builder.read(parser)
    except yaml.MarkedYAMLError as error:
        raise _syntax_fault(error, text) from None
    except yaml.reader.ReaderError:
        found = yaml.reader.Reader.NON_PRINTABLE.search(text)
        raise Fault(
            text.count("\n", 0, found.start() if found else 0) + 1,
            "This line holds a control character. Save the file as UTF-8, or escape the character in double quotes.",
        ) from None
    return builder.trees


def _as_kubectl_splits(text: str) -> str:
    """kubectl cuts a file into lines, and at each `---`, before it parses. Allow what that allows."""
    if "\ufeff" in text:  # Files that were joined keep their byte order marks.
        text = re.sub(r"(?m)^(---.*\n)\ufeff", r"\1", text.replace("\n\ufeff---", "\n---"))
    text = ("\n" + text).replace("\n---#", "\n--- #")
    # kubectl refuses these too. They would let a small file hold any number of huge tags.
    if (directive := text.find("\n%TAG")) >= 0:
        raise Fault(text.count("\n", 0, directive + 1), "Kubernetes does not read %TAG directives. Remove this one.")
    return text[1:] if text.endswith("\n") else text[1:] + "\n"


def _syntax_fault(error: yaml.MarkedYAMLError, text: str) -> Fault:
    problem = error.problem or "unreadable"
    cure = next((cure for sign, cure in _CURES.items() if sign in problem), "Check the indentation and the quotes.")
    if not yaml.__with_libyaml__:  # libyaml's messages are fixed, while PyYAML's own quote what they found.
        problem = re.split(r",? but | ['\"]", problem)[0]
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    start = error.context_mark.line + 1 if error.context_mark else line
    nearby = "\n".join(text.split("\n", line)[max(line - 3, 0) : line])
    cure = next((cure for sign, cure in _DISGUISED.items() if re.search(sign, nearby, re.MULTILINE)), cure)
    if "nesting depth" in problem:  # Newer libyaml has a limit too, and reads ahead to it.
        return too_deep(line)
    if start == line:
        return Fault(line, f"This is not valid YAML: {problem}. {cure}")
    # An open quote or a missing colon shows only further down.
    if "simple key" in (error.context or "") or "found unexpected" in problem:
        return Fault(start, f"This is not valid YAML: {problem} at line {line}. {cure}")
    return Fault(line, f"This is not valid YAML: {problem}, in what starts at line {start}. {cure}")


@dataclass(slots=True, repr=False)
class _Node:
    """A value, with what the limits need to know when an alias repeats it."""

    value: Any
    line: int
    size: int = _VALUE_BYTES
    height: int = 1
    is_open: bool = True
    key: object = _NO_KEY


class _Builder:
    def __init__(self) -> None:
        self.trees: list[Tree] = []
        self._open: list[_Node] = []
        self._anchors: dict[str, _Node] = {}
        self._part_lines: dict[int, tuple[object, int]] = {}
        self._alias_bytes = 0

    def read(self, parser: Any) -> None:
        line = 1
        try:
            while event := parser.get_event():
                kind = type(event)
                line = event.start_mark.line + 1
                if kind is yaml.ScalarEvent:
                    self._scalar(event, line)
                elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
                    self._start(_Node({} if kind is yaml.MappingStartEvent else [], line), event.anchor)
                elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                    node = self._open.pop()
                    node.is_open = False
                    line = node.line
                    self._add(node.value, line, node.size, node.height)
                elif kind is yaml.AliasEvent:
                    self._alias(event.anchor, line)
        except (UnicodeError, OverflowError):
            raise Fault(line, "An escape here stands for no character. Write the character itself.") from None
        except ValueError as error:
            raise Fault(line, str(error)) from None

    def _scalar(self, event: Any, line: int) -> None:
        text = event.value
        if event.tag is not None:
            value = resolve_tagged(text, event.tag)
        elif event.style:
            text.encode()  # Without libyaml, half of a surrogate pair gets this far.
            value = text
        else:
            value = resolve(text)
        size = _VALUE_BYTES + len(text)
        if event.anchor:
            self._anchors[event.anchor] = _Node(value, line, size, height=0, is_open=False)
        if text == "<<" and (event.implicit[0] or event.tag == f"{TAG}merge") and self._open:
            parent = self._open[-1]
            if type(parent.value) is dict and parent.key is _NO_KEY:
                parent.key = _MERGE
                return
        self._add(value, line, size, 0)

    def _start(self, node: _Node, anchor: str | None) -> None:
        if len(self._open) >= MAX_DEPTH:
            raise too_deep(node.line)
        if anchor:
            self._anchors[anchor] = node
        self._open.append(node)

    def _alias(self, anchor: str, line: int) -> None:
        node = self._anchors.get(anchor)
        if node is None:
            raise Fault(
                line,
                "This alias has no anchor before it in its own document. "
                "Add the anchor, or put quotes round a value that starts with *.",
            )
        if node.is_open:
            raise Fault(line, "This alias is inside its own anchor, so it would never end. Remove it.")
        if len(self._open) + node.height > MAX_DEPTH:
            raise too_deep(line)
        self._alias_bytes += node.size
        if self._alias_bytes > MAX_ALIAS_BYTES:
            raise Fault(line, f"Aliases expand past the limit of {MAX_ALIAS_BYTES >> 20} MiB here. Use fewer of them.")
        # A copy, so that whoever edits one object does not edit another.
        value = orjson.loads(orjson.dumps(node.value)) if node.height else node.value
        self._add(value, line, node.size, node.height)

    def _add(self, value: Any, line: int, size: int, height: int) -> None:
        if not self._open:
            self.trees.append(Tree(value, line, self._part_lines))
            self._anchors, self._part_lines = {}, {}
            return
        parent = self._open[-1]
        parent.size += size
        if height >= parent.height:
            parent.height = height + 1
        is_map = type(parent.value) is dict
        if is_map and parent.key is _NO_KEY:
            parent.key = json_key(value)
            return
        if type(value) is int or type(value) is float:
            value = json_number(value)
        if not is_map:
            parent.value.append(value)
            if height and len(self._open) > 1 and self._open[-2].key == "items":
                self._part_lines[id(value)] = (value, line)
            return
        if parent.key is _MERGE:
            _merge(parent.value, value)
        else:
            parent.value[parent.key] = value
        parent.key = _NO_KEY


def _merge(target: dict[str, Any], value: object) -> None:
    """A merge overwrites the keys above it, and in a list of maps the first wins."""
    for source in reversed(value) if isinstance(value, list) else [value]:
        if not isinstance(source, dict):
            raise ValueError("Only a map, or a list of maps, can be merged with <<. Point it at one.")
        target.update(source)
