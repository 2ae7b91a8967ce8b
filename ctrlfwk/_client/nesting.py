"""Cuts JSON that is nested deeper than the parser goes, so that one such object cannot hide all others in its list."""

import re

# orjson reads 1,024 levels and writes 255; the API server stores 10,000. What is cut here is thus still too deep to
# be cached, and is never taken for the real object.
_DEEPEST = 512
_TOKEN = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"|[\[\]{}]')


def flatten(body: bytes) -> bytes:
    """The same text, with `null` for each value that lies too deep."""
    kept, start, depth = [], 0, 0
    for token in _TOKEN.finditer(body):
        if token[0] in b"[{":
            depth += 1
            if depth == _DEEPEST + 1:
                kept += [body[start : token.start()], b"null"]
        elif token[0] in b"]}":
            if depth == _DEEPEST + 1:
                start = token.end()
            depth -= 1
    return b"".join([*kept, body[start:]]) if depth == 0 else body
