"""Logs each of the server's `Warning` headers once: a deprecated API, an unknown field, a policy that only warns."""

import re
from typing import TYPE_CHECKING

from cachetools import LRUCache

if TYPE_CHECKING:
    from loguru import Logger

# RFC 7234: a code, an agent and a quoted text. A proxy may join several headers with commas.
_WARNING = re.compile(r'(?:^|,)\s*299 \S+ "((?:[^"\\]|\\.)*+)"')
_REMEMBERED = 1024


class ServerWarnings:
    def __init__(self, log: "Logger") -> None:
        self._log = log
        self._seen: LRUCache[int, bool] = LRUCache(_REMEMBERED)

    def log(self, header: bytes) -> None:
        for quoted in _WARNING.findall(header.decode(errors="replace")):
            if not self._seen.get(hash(quoted)):
                self._seen[hash(quoted)] = True
                self._log.warning("The API server warns: {}", re.sub(r"\\(.)", r"\1", quoted))
