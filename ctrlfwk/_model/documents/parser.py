"""Parses YAML and JSON within our limits. PyYAML's loaders keep none, and treat anchors and `<<` unlike kubectl."""

import json
import re
from collections.abc import Iterator
from itertools import count
from typing import Any

import yaml

from ctrlfwk._model.documents.scalars import TAG, json_key, json_value, resolve, resolve_tagged

MAX_DEPTH = 128  # With aliases expanded. The server's answer must fit pydantic's 255, too.
MAX_VALUES = 1_000_000  # In one file, keys included. Real CRDs have that many in some 60 MB.
MAX_ALIAS_BYTES = 32 * 2**20  # What a file's aliases may add to it. A key or value counts as its text plus 64 bytes.
_JSON_MARK = re.compile(r'(?:[^"{}\[\],]++|"(?:[^"\\]++|\\.)*+")*+([{}\[\],])')
_SURROGATES = re.compile(r"\\u[dD](?:([89abAB]\w\w\\u[dD][c-fC-F]\w\w)|[89a-fA-F][0-9a-fA-F]{2})")  # Go mends a half.


class Parser:
    """Gives the documents of one text, each with its line. A `ValueError` is about `line`."""

    def __init__(self) -> None:
        self.line, self._size, self._alias_bytes, self._count = 1, 0, 0, count(1)
        self.starts: dict[int, int] = {}  # The line of each YAML map, by its `id`.

    def read_json(self, text: str) -> Iterator[tuple[object, int]]:
        decoder = json.JSONDecoder(parse_int=_number, parse_float=_number, parse_constant=_number)
        text = _SURROGATES.sub(lambda pair: pair[0] if pair[1] else r"\ufffd", text.replace(r"\\", r"\u005c"))
        start = end = 0
        while found := re.compile(r"[^ \t\r\n]").search(text, end):
            if found[0] != "{":
                raise json.JSONDecodeError("Expecting an object", text, found.start())
            self.line += text.count("\n", start, found.start())
            self._admit_json(text, start := found.start())
            value, end = decoder.raw_decode(text, start)
            yield value, self.line

    def _admit_json(self, text: str, position: int) -> None:
        """Measure the object that starts here, since the decoder keeps no limit."""
        depth = 0
        while mark := _JSON_MARK.match(text, position):
            position = mark.end()
            depth += (mark[1] in "{[") - (mark[1] in "}]")
            self._admit(depth)
            if not depth:
                return

    def read_yaml(self, text: str) -> Iterator[tuple[object, int]]:
        # kubectl cuts a file at each `---` before it parses, which allows `---#`, and a byte order mark on either side.
        text = re.sub("(\n---.*\n)\ufeff", r"\1", "\n" + text.replace("\n\ufeff---", "\n---"))
        if (directive := text.find("\n%TAG")) >= 0:  # With these, a small file could hold any number of huge tags.
            self.line = text.count("\n", 0, directive + 1)
            raise ValueError("Kubernetes does not read %TAG directives. Remove this one.")
        text = text.replace("\n---#", "\n--- #")[1:].removesuffix("\n") + "\n"
        self._events: Any = yaml.parse(text, yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader)
        for root in (event for event in self._events if isinstance(event, yaml.NodeEvent)):
            self._anchors: dict[str, tuple[object, int]] = {}  # Each one's value and size.
            yield self._build(root, 0), root.start_mark.line + 1  # type: ignore[union-attr]

    def _build(self, event: Any, depth: int) -> Any:
        self.line, size_before = event.start_mark.line + 1, self._size
        self._admit(depth + isinstance(event, yaml.CollectionStartEvent))
        if type(event) is yaml.AliasEvent:
            if event.anchor not in self._anchors:
                raise ValueError("This alias has no anchor that ends before it. Add one, or put quotes round it.")
            value, size = self._anchors[event.anchor]
            self._size, self._alias_bytes = self._size + size, self._alias_bytes + size
            if self._alias_bytes > MAX_ALIAS_BYTES:
                raise ValueError(f"Aliases expand past the limit of {MAX_ALIAS_BYTES >> 20} MiB here. Use fewer.")
            return self._copy(value, depth)
        self._anchors.pop(event.anchor, None)
        self._size += 64 + len(getattr(event, "value", ""))
        if type(event) is yaml.ScalarEvent:
            value = resolve_tagged(event.value, event.tag or "") if event.tag or event.style else resolve(event.value)
        else:
            value = self._build_collection({} if type(event) is yaml.MappingStartEvent else [], depth)
        if event.anchor:
            self._anchors.setdefault(event.anchor, (value, self._size - size_before))
        return value

    def _build_collection(self, into: Any, depth: int) -> object:
        self.starts[id(into)] = self.line
        while isinstance(event := next(self._events), yaml.NodeEvent):
            item = self._build(event, depth + 1)
            if type(into) is list:
                into.append(json_value(item))
            elif item == "<<" and type(event) is yaml.ScalarEvent and (event.implicit[0] or event.tag == f"{TAG}merge"):
                maps = self._build(next(self._events), depth + 1)
                for each in reversed(maps) if type(maps) is list else [maps]:  # Each wins over the keys above it.
                    if type(each) is not dict:
                        raise ValueError("Only a map, or a list of maps, can be merged with <<. Point it at one.")
                    into.update(each)
            else:
                into.update([(json_key(item), json_value(self._build(next(self._events), depth + 1)))])
        return into

    def _copy(self, value: Any, depth: int) -> object:
        self._admit(depth + isinstance(value, dict | list))
        if isinstance(value, dict):
            return {key: self._copy(item, depth + 1) for key, item in value.items()}
        return [self._copy(item, depth + 1) for item in value] if isinstance(value, list) else value

    def _admit(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise ValueError(f"Maps and lists nest deeper here than the limit of {MAX_DEPTH} levels. Flatten them.")
        if next(self._count) > MAX_VALUES:
            raise ValueError(f"The file has more than the limit of {MAX_VALUES:,} keys and values. Split it up.")


def _number(word: str) -> object:
    return json_value(int(word) if re.fullmatch(r"-?\d{1,20}", word) else float(word))
