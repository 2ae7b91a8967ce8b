"""The time by which timers come due. Tests move it, so that they need not wait."""

import time
from dataclasses import dataclass


@dataclass
class Clock:
    offset: float = 0
    stopped_at: float | None = None
    """Where the safety check holds it, so that each timer runs once in every trial, however long that takes."""

    skipped: float = 0
    """The waits for outside systems that the safety check has cut short."""

    def wall(self) -> float:
        """For how long something has taken, which never stands still."""
        return time.time() + self.offset + self.skipped

    def now(self) -> float:
        return (self.stopped_at or time.time()) + self.offset
