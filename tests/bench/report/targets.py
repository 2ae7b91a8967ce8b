"""The figures that are compared, and the most that ours may be of the floor's and of the better peer's."""

import operator
import statistics
from typing import NamedTuple

from tests.bench.report.results import Results
from tests.bench.rig.contenders import FLOOR, PEERS


class Comparison(NamedTuple):
    figure: str
    title: str
    unit: str
    floor: str
    """Which writes the floor makes in this figure's scenario."""
    over_floor: float
    over_peer: float | None

    def floor_ratio(self, results: Results, contender: str) -> float | None:
        """The median of each repeat's own ratio, since the two sides of one ran in the same spell of the machine."""
        ours, floor = (results.samples.get(name, {}).get(self.figure) for name in (contender, FLOOR.name))
        if not (ours and floor and all(floor)):
            return None
        if len(ours) != len(floor):
            return statistics.median(ours) / statistics.median(floor)
        return statistics.median(map(operator.truediv, ours, floor))

    def peer_ratio(self, results: Results, contender: str) -> float | None:
        """`None` unless both peers were measured: the missing one might be the better."""
        ours, *peers = (results.value(name, self.figure) for name in (contender, *(peer.name for peer in PEERS)))
        return None if ours is None or not all(peers) else ours / min(peers)


SAME, TWO = "same writes", "two writes"
COMPARISONS = (
    Comparison("separate_cpu", "Cold start, CPU", "s", SAME, 1.3, 0.40),
    Comparison("separate_ready", "Cold start, all Ready", "s", SAME, 1.1, 0.70),
    Comparison("restart_cpu", "Restart, CPU", "s", SAME, 2.5, 0.70),
    Comparison("change_ms", "Secret change to ConfigMap, median", "ms", SAME, 1.15, 1.25),
    Comparison("separate_rss", "Peak RSS", "MiB", SAME, 1.4, None),
    Comparison("crowded_rss", "Peak RSS beside unrelated Secrets", "MiB", TWO, 1.1, 0.45),
    Comparison("shared_ready", "One Secret, all Ready", "s", TWO, 1.8, 0.70),
    Comparison("rotation_cpu", "One Secret, rotation CPU", "s", TWO, 2.0, 0.60),
)


def show(value: float | None, unit: str = "") -> str:
    if value is None:
        return "-"
    digits = 0 if abs(value) >= 100 or (not unit and value == int(value)) else 1 if abs(value) >= 10 else 2
    return f"{value:,.{digits}f} {unit}".strip()
