"""Takes the values of Secrets out of text that we did not write ourselves."""

import base64
import binascii
import json
import re
from collections.abc import Iterator
from urllib.parse import quote

from ctrlfwk._model.model import Json

MASK = "***"
# A shorter value is masked only where it stands as a word, or "a" would blot out every message.
_DISTINCTIVE = 6


class Redactor:
    """Remembers the Secrets that one reconcile has touched. It does no work until there is text to clean."""

    __slots__ = ("_encoded", "_pattern", "_plain")

    def __init__(self) -> None:
        self._encoded: set[str] = set()
        self._plain: set[str] = set()
        self._pattern: re.Pattern[str] | None = None

    def learn(self, wire: Json | None) -> None:
        if wire and wire.get("kind") == "Secret":
            for known, values in ((self._encoded, wire.get("data")), (self._plain, wire.get("stringData"))):
                if isinstance(values, dict):
                    known.update(value for value in values.values() if isinstance(value, str))
            self._pattern = None

    def clean(self, text: str) -> str:
        if not text or not (self._encoded or self._plain):
            return text
        if self._pattern is None:
            forms = {form for value in self._values() for form in _forms(value) if form.strip()}
            self._pattern = re.compile("|".join(map(_expression, sorted(forms, key=len, reverse=True))) or "(?!)")
        return self._pattern.sub(MASK, text)

    def _values(self) -> Iterator[bytes]:
        for plain in self._plain:
            yield plain.encode(errors="replace")
        for encoded in self._encoded:
            try:
                yield base64.b64decode(encoded)
            except (binascii.Error, ValueError):
                yield encoded.encode(errors="replace")


def _forms(value: bytes) -> Iterator[str]:
    """The ways in which a value commonly lands in a message."""
    text = value.decode(errors="replace")
    yield from (text, text.strip(), base64.b64encode(value).decode(), repr(value)[2:-1], repr(text)[1:-1])
    yield from (json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1], quote(value, safe=""))
    yield from (line.strip() for line in text.splitlines() if len(line.strip()) >= 16)


def _expression(form: str) -> str:
    return re.escape(form) if len(form) >= _DISTINCTIVE else rf"(?<!\w){re.escape(form)}(?!\w)"
