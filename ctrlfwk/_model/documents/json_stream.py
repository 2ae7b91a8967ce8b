"""Parses JSON objects that follow one another, keeping the lines that the standard parser does not tell."""

import json
import math
import re

from ctrlfwk._model.documents.parse_tree import MAX_DEPTH, Fault, Tree, too_deep
from ctrlfwk._model.documents.yaml_scalars import json_number
from ctrlfwk._model.model import Json

_SPACE = re.compile(r"[ \t\r\n]*+")
_UP_TO_A_BRACKET = re.compile(r'(?:[^"{}\[\]]++|"(?:[^"\\]++|\\.)*+")*+([{}\[\]])')
_STRING_OR_NUMBER = re.compile(r'"(?:[^"\\]++|\\.)*+"|(?P<number>NaN|Infinity|\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)')
_ESCAPE = re.compile(r"\\(?:\\|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(?P<half>u[dD][89a-fA-F][0-9a-fA-F]{2}))")


def parse_json(text: str) -> list[Tree]:
    """Raises `json.JSONDecodeError` for what is not JSON, and may yet be YAML."""
    # Half of a surrogate pair cannot be sent as UTF-8, so kubectl replaces it.
    text = _ESCAPE.sub(lambda escape: r"\ufffd" if escape["half"] else escape[0], text)
    maps: list[Json] = []

    def remember(obj: Json) -> Json:
        maps.append(obj)
        return obj

    decoder = json.JSONDecoder(
        object_hook=remember,
        parse_int=lambda digits: json_number(int(digits) if len(digits) <= 20 else float(digits)),
        parse_float=lambda digits: json_number(float(digits)),
        parse_constant=lambda word: json_number(float(word)),
    )
    trees = []
    position, line = 0, 1
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        start = space.end()
        line += space[0].count("\n")
        if text[start] != "{":
            raise json.JSONDecodeError("Expecting an object", text, start)
        lines = _lines_of_maps(text, start, line)  # First, because the decoder recurses.
        maps.clear()
        try:
            value, position = decoder.raw_decode(text, start)
        except json.JSONDecodeError:
            raise
        except ValueError:
            numbers = (token for token in _STRING_OR_NUMBER.finditer(text, start) if token["number"])
            bad = next(token for token in numbers if not math.isfinite(float(token["number"])))
            line += text.count("\n", start, bad.start())
            raise Fault(line, "This is NaN or too large a number. Put quotes round it.") from None
        trees.append(Tree(value, line, {id(obj): (obj, at) for obj, at in zip(maps, lines, strict=True)}))
        line += text.count("\n", start, position)
    return trees


def _lines_of_maps(text: str, position: int, line: int) -> list[int]:
    """The line on which each map of one object opens, in the order in which they close."""
    opened: list[int] = []
    closed: list[int] = []
    while match := _UP_TO_A_BRACKET.match(text, position):
        line += text.count("\n", position, match.end())
        position = match.end()
        if match[1] in "{[":
            opened.append(line)
            if len(opened) > MAX_DEPTH:
                raise too_deep(line)
            continue
        start = opened.pop()
        if match[1] == "}":
            closed.append(start)
        if not opened:
            break
    return closed
