"""Takes the values of Secrets out of text that we did not write ourselves."""

import base64
import json
import os
import re
import threading
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, quote_plus

from ctrlfwk._model.wire import Json
from ctrlfwk._runtime.logs.fingerprints import DISTINCTIVE, HEAD, Fingerprints

MASK = "***"
ANYONE = "*"
PLAIN_KEYS = "ctrlfwk.com/plain-keys"
"""An annotation of a Secret: the keys, with commas, whose values are no secret, such as a user's name."""
_NEEDS_NO_QUOTING = re.compile(rb"[\w.-]*")
_WORD = re.compile(r"\w")
# pydantic quotes its input with the middle cut out.
_QUOTED_INPUT = re.compile(r"input_value=.*, input_type=")
_Value = tuple[str, bool]
"""A text, and whether it is in base64."""


seen_secrets = Fingerprints()
"""One for the process, as are an author's connections and Python's hooks for uncaught errors."""
_indexing = threading.RLock()  # An author's threads log too.


class Redactor:
    """Holds the Secrets that one piece of work has touched.

    Given an `owner`, it also masks what all other such redactors have learnt: a connection outlives the reconcile that
    read its password. That is the object, `""` for work on behalf of all, or `ANYONE` where it cannot be told.
    """

    __slots__ = ("_by_head", "_indexed", "_known", "_owner")

    def __init__(self, owner: str | None = None) -> None:
        self._known: dict[_Value, None] = {}  # An empty set is three times as large, and each task keeps one.
        self._by_head: dict[str, tuple[_Value, ...]] = {}
        """The first `_indexed` of them, by the start of each form."""
        self._indexed = 0
        self._owner = owner

    def learn(self, wire: Json | None) -> None:
        if wire and wire.get("kind") == "Secret":
            annotations: Any = (wire.get("metadata") or {}).get("annotations")
            has_plain = isinstance(annotations, dict) and PLAIN_KEYS in annotations
            plain = str(annotations[PLAIN_KEYS]).split(",") if has_plain else ()
            for is_encoded, part in ((True, wire.get("data")), (False, wire.get("stringData"))):
                for name, text in part.items() if isinstance(part, dict) else ():
                    if isinstance(text, str) and name not in plain and (value := (text, is_encoded)) not in self._known:
                        self._known[value] = None
                        if self._owner is not None:
                            _remember(value, self._owner)

    def clean(self, text: str) -> str:
        if not text or not (self._known or (self._owner is not None and seen_secrets)):
            return text
        forms = {form for value in self._suspects(text) for form in _forms(value, 4 * (len(text) + HEAD))}
        # No regular expression: compiling one from a large Secret would stall the loop for seconds.
        spans = [span for form in forms if form[:HEAD] in text for span in _find(form, text)]
        if self._owner is not None:
            spans += seen_secrets.find(text, (self._owner, "") if self._owner else (ANYONE,))
        kept, done = [], 0
        for start, end in sorted(spans):
            if start >= done:
                kept += [text[done:start], MASK]
            done = max(done, end)
        return _QUOTED_INPUT.sub(f"input_value={MASK}, input_type=", "".join([*kept, text[done:]]))

    def _suspects(self, text: str) -> set[_Value]:
        """The values of which a form may start in the text. The work grows with the text, however many are known."""
        by_head = self._by_head
        if self._indexed < len(self._known):
            with _indexing:
                for value in list(self._known)[self._indexed :]:
                    for head in {form[:HEAD] for form in _forms(value, None, most_in_url=4 * HEAD)}:
                        by_head[head] = (*by_head.get(head, ()), value)
                    self._indexed += 1
        if len(by_head) <= len(text):
            heads = {head for head in list(by_head) if head in text}
        else:
            heads = {text[start : start + length] for start in range(len(text)) for length in range(1, HEAD + 1)}
        return {value for head in heads for value in by_head.get(head, ())}


def _remember(value: _Value, owner: str) -> None:
    if seen_secrets.note((value, owner) if len(value[0]) <= 2 * DISTINCTIVE else value):
        # URL quoting is slow, and what it gives is one token, which is masked to its end.
        for form in _forms(value, None, most_in_url=4 * HEAD):
            seen_secrets.add(form, (owner, ANYONE))


def _forms(value: _Value, most: int | None, most_in_url: int | None = None) -> set[str]:
    """The ways in which a value, or at `most` so many bytes of it, commonly lands in a message."""
    given, is_encoded = value
    try:
        raw = base64.b64decode(given) if is_encoded else given.encode(errors="replace")
    except ValueError:
        raw = given.encode(errors="replace")
    forms = {given} if is_encoded else set()
    for part in {raw[:most], raw.strip()[:most]}:
        text, in_url = part.decode(errors="replace"), part[:most_in_url]
        forms |= {text, base64.b64encode(part).decode()}
        if not _NEEDS_NO_QUOTING.fullmatch(part):
            forms |= {text.strip(), repr(part)[2:-1], repr(text)[1:-1]}
            forms |= {json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]}
            forms |= {quote(in_url), quote(in_url, safe=""), quote_plus(in_url)}
    forms.update(line for line in map(str.strip, raw.decode(errors="replace").splitlines()) if len(line) >= 16)
    return set(filter(str.strip, forms))


def _find(form: str, text: str) -> Iterator[tuple[int, int]]:
    position = 0
    while (start := text.find(form[:HEAD], position)) >= 0:
        end = start + len(os.path.commonprefix([form, text[start : start + len(form)]]))  # noqa: RUF071
        if len(form) >= DISTINCTIVE or not (_WORD.match(text, end) or (start and _WORD.match(text, start - 1))):
            yield start, end
            position = end
        else:
            position = start + 1
