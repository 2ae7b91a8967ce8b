"""What a run measured, and where: plain data that is saved as JSON, and from which all reports are made."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from tests.bench.rig.failure import BenchError


@dataclass
class Results:
    setting: dict[str, str]
    sizes: dict[str, int]
    repeats: int
    contenders: list[str] = field(default_factory=list)
    scenarios: list[str] = field(default_factory=list)
    """These went through those in this one run, with no failure and no profiler."""
    samples: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    """By contender and figure, one for each repeat."""
    details: dict[str, dict[str, object]] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    def value(self, contender: str, figure: str) -> float | None:
        if not (samples := self.samples.get(contender, {}).get(figure)):
            return None
        # A median would hide a write that only some restarts make.
        return max(samples) if figure == "restart_writes" else statistics.median(samples)

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls(**json.loads(path.read_text()))
        except (OSError, ValueError, TypeError) as error:
            raise BenchError(f"Cannot read results from {path}: {error}. Name a file that a run wrote.") from None
