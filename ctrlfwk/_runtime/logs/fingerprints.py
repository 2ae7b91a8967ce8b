"""Recognises texts in a message without keeping them, so that a process can remember every Secret that it has met.

A text costs a few bytes of hash, and a search takes time for the message's length, however many texts there are.
"""

import re
from array import array
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator

DISTINCTIVE = 6
"""A shorter text counts only where it stands as a word, or "a" would blot out every message."""
HEAD = 32
"""Many messages quote only the start of a long text. This much of it is enough."""

_BUCKETS, _SLOTS = 2**10, 2**15
# Room for over 200,000 passwords. When it is full, the generation before it is forgotten.
_GENERATION_BYTES = 2**23
_SHORT_WORDS = [rf"(?<!\w)(?=(\S{{{length}}})(?!\w))" for length in range(1, DISTINCTIVE)]
_REST_OF_TOKEN = re.compile(r"(?:\.?[\w%+/=~-])*+")


class Fingerprints:
    """It needs no lock: a bucket only grows, by whole records."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._new: defaultdict[int, bytearray] = defaultdict(bytearray)
        self._old: dict[int, bytearray] = {}
        self._size = 0
        self._lengths = array("I", [0]) * _SLOTS
        """By the hash of a text's start, a bit for each length up to `HEAD` that is worth looking up."""

    def __bool__(self) -> bool:
        return bool(self._new)

    def note(self, thing: Hashable, suffix: bytes = b"") -> bool:
        """False if it is in this generation already."""
        if self._size > _GENERATION_BYTES:
            self._old, self._new, self._size = self._new, defaultdict(bytearray), 0
        number, key = _fingerprint(thing)
        if is_new := (record := key + suffix) not in self._new[number]:
            self._new[number].extend(record)
            self._size += len(record)
        return is_new

    def add(self, text: str, owners: Collection[str]) -> None:
        """A short text is likely to be a common word too, so only its `owners` will find it."""
        self._lengths[hash(text[:DISTINCTIVE]) % _SLOTS] |= 1 << min(len(text), HEAD) - 1
        for thing in [(owner, text) for owner in owners] if len(text) < DISTINCTIVE else [text]:
            self.note(thing)
        if len(text) > HEAD:
            self.note(text[:HEAD], len(text).to_bytes(4))

    def find(self, message: str, owners: Collection[str]) -> Iterator[tuple[int, int]]:
        done, table = 0, self._lengths
        for bit, pattern in enumerate(_SHORT_WORDS):
            likely = (word for word in set(re.findall(pattern, message)) if table[hash(word) % _SLOTS] >> bit & 1)
            if known := {word for word in likely if any(self._suffixes((owner, word)) for owner in owners)}:
                yield from (word.span(1) for word in re.finditer(pattern, message) if word[1] in known)
        for start in range(len(message) - DISTINCTIVE + 1):
            lengths = table[hash(message[start : start + DISTINCTIVE]) % _SLOTS]
            # Nothing is looked for within a long match, or a text that repeats itself would take quadratic time.
            while lengths and (length := lengths.bit_length()) >= DISTINCTIVE and start + HEAD > done:
                if suffixes := self._suffixes(message[start : start + length]):
                    done = start + length if length < HEAD else self._end_of(message, start, suffixes)
                    yield start, done
                    break
                lengths ^= 1 << length - 1

    def _end_of(self, message: str, start: int, suffixes: list[bytearray]) -> int:
        """A long text that was cut ends with its token. How far it matched would let one guess it letter by letter."""
        ends = (start + int.from_bytes(suffix[:4]) for suffix in suffixes)
        end = max([start + HEAD, *(end for end in ends if end <= len(message) and self._suffixes(message[start:end]))])
        return rest.end() if (rest := _REST_OF_TOKEN.match(message, end)) else end

    def _suffixes(self, thing: Hashable) -> list[bytearray]:
        """What follows each of its records."""
        number, key = _fingerprint(thing)
        buckets = (self._new.get(number), self._old.get(number))
        return [rest for bucket in buckets if bucket and key in bucket for rest in bucket.split(key)[1:]]


def _fingerprint(thing: Hashable) -> tuple[int, bytes]:
    number = hash(thing)
    return number % _BUCKETS, (number >> 16).to_bytes(6, signed=True)
