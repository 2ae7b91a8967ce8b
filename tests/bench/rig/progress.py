"""Shows that a long run is alive, without spending its CPU on that."""

import sys
import time


class Progress:
    def __init__(self) -> None:
        self._started = self._shown = time.monotonic()
        self.subject = ""

    def say(self, text: str) -> None:
        self._shown = time.monotonic()
        minutes, seconds = divmod(int(self._shown - self._started), 60)
        print(f"[{minutes}:{seconds:02}] {self.subject}: {text}", file=sys.stderr, flush=True)

    def count(self, done: int, of: int, what: str) -> None:
        if done and time.monotonic() - self._shown > 5:
            self.say(f"{done:,} of {of:,} {what}")
