"""Takes the values of Secrets out of text that we did not write ourselves."""

import base64
import binascii
import json
import os
import re
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus

from ctrlfwk._model.model import Json

MASK = "***"
# A shorter value is masked only where it stands as a word, or "a" would blot out every message.
_DISTINCTIVE = 6
# Many messages quote only the start of a long value. This much of it is enough to be masked.
_HEAD = 32
_WORD = re.compile(r"\w")
# pydantic quotes its input with the middle cut out.
_QUOTED_INPUT = re.compile(r"input_value=.*, input_type=")
# Cleaning takes time for each value, and holds up the loop meanwhile.
_RECENT_VALUES, _RECENT_BYTES = 1000, 2**21
_Value = tuple[str, bool]
"""A text, and whether it is in base64."""


class Redactor:
    """Remembers the Secrets that one reconcile has touched. It does no work until there is text to clean."""

    __slots__ = ("_known",)

    def __init__(self, known: Iterable[_Value] = ()) -> None:
        self._known = dict.fromkeys(known)  # An empty set is three times as large, and each task keeps one.

    def learn(self, wire: Json | None) -> None:
        if wire and wire.get("kind") == "Secret":
            for is_encoded, part in ((True, wire.get("data")), (False, wire.get("stringData"))):
                if isinstance(part, dict):
                    values = {(text, is_encoded): None for text in part.values() if isinstance(text, str)}
                    self._known |= values
                    recent_secrets.add(values)

    def update(self, other: "Redactor") -> None:
        self._known |= other._known

    def clean(self, text: str) -> str:
        if not text or not self._known:
            return text
        values = {each for value in self._values() for each in (value, value.strip())}
        forms = {form for value in values for form in _forms(value, len(text))}
        forms |= {text for text, is_encoded in self._known if is_encoded}
        # No regular expression: compiling one from a large Secret would stall the loop for seconds.
        spans = sorted(span for form in forms if form[:_HEAD] in text and form.strip() for span in _find(form, text))
        kept, done = [], 0
        for start, end in spans:
            if start >= done:
                kept += [text[done:start], MASK]
            done = max(done, end)
        return _QUOTED_INPUT.sub(f"input_value={MASK}, input_type=", "".join([*kept, text[done:]]))

    def _values(self) -> Iterator[bytes]:
        for text, is_encoded in self._known:
            try:
                yield base64.b64decode(text) if is_encoded else text.encode(errors="replace")
            except (binascii.Error, ValueError):
                yield text.encode(errors="replace")


class RecentSecrets:
    """The Secret values that this process met last, for errors that no reconcile can be found for."""

    def __init__(self) -> None:
        self.is_complete = True
        self._values: OrderedDict[_Value, None] = OrderedDict()
        self._size = 0
        self._lock = threading.RLock()  # A finalizer that reports an error can run in the middle of `add`.

    def add(self, values: Iterable[_Value]) -> None:
        with self._lock:
            for value in values:
                self._size += len(value[0]) * (value not in self._values)
                self._values[value] = None
                self._values.move_to_end(value)
            while len(self._values) > _RECENT_VALUES or self._size > _RECENT_BYTES:
                self._size -= len(self._values.popitem(last=False)[0][0])
                self.is_complete = False

    def redactor(self) -> Redactor:
        with self._lock:
            return Redactor(self._values)


recent_secrets = RecentSecrets()
"""One for the process, as are Python's hooks for uncaught errors."""


def _forms(whole: bytes, room: int) -> Iterator[str]:
    """The ways in which a value, or as much of it as fits, commonly lands in a message of this length."""
    value = whole[: 4 * (room + _HEAD)]
    text = value.decode(errors="replace")
    yield from (text, text.strip(), base64.b64encode(value).decode(), repr(value)[2:-1], repr(text)[1:-1])
    yield from (json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1])
    yield from (quote(value), quote(value, safe=""), quote_plus(value))
    yield from (line for line in map(str.strip, whole.decode(errors="replace").splitlines()) if len(line) >= 16)


def _find(form: str, text: str) -> Iterator[tuple[int, int]]:
    position = 0
    while (start := text.find(form[:_HEAD], position)) >= 0:
        end = start + len(os.path.commonprefix([form, text[start : start + len(form)]]))  # noqa: RUF071
        if len(form) >= _DISTINCTIVE or not (_WORD.match(text, end) or (start and _WORD.match(text, start - 1))):
            yield start, end
            position = end
        else:
            position = start + 1
