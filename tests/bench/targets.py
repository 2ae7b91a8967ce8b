"""The figures that are compared, and the most that ours may be of the floor's and of the better peer's."""

from typing import NamedTuple

from tests.bench.contenders import FLOOR, PEERS
from tests.bench.results import Results


class Comparison(NamedTuple):
    figure: str
    title: str
    unit: str
    over_floor: float
    over_peer: float | None

    def floor_ratio(self, results: Results, contender: str) -> float | None:
        ours, floor = (results.value(name, self.figure) for name in (contender, FLOOR.name))
        return None if ours is None or not floor else ours / floor

    def peer_ratio(self, results: Results, contender: str) -> float | None:
        """`None` unless both peers were measured: the missing one might be the better."""
        ours, *peers = (results.value(name, self.figure) for name in (contender, *(peer.name for peer in PEERS)))
        return None if ours is None or not all(peers) else ours / min(peers)


COMPARISONS = (
    Comparison("separate_cpu", "Cold start: CPU", "s", 2.0, 0.40),
    Comparison("separate_ready", "Cold start: all Ready", "s", 2.0, 0.70),
    Comparison("restart_cpu", "Restart when converged: CPU", "s", 3.0, 0.70),
    Comparison("change_ms", "Secret change to ConfigMap, median", "ms", 1.15, 1.25),
    Comparison("separate_rss", "Peak RSS", "MiB", 1.5, None),
    Comparison("crowded_rss", "Peak RSS beside unrelated Secrets", "MiB", 1.15, 0.45),
    Comparison("shared_ready", "All on one Secret: all Ready", "s", 1.7, 0.70),
    Comparison("rotation_cpu", "All on one Secret: CPU for one rotation", "s", 1.7, 0.60),
)


def show(value: float | None, unit: str = "") -> str:
    if value is None:
        return "-"
    digits = 0 if abs(value) >= 100 or (not unit and value == int(value)) else 1 if abs(value) >= 10 else 2
    return f"{value:,.{digits}f} {unit}".strip()
