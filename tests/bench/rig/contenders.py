"""The operators that are compared, and how each is started."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from tests.bench.rig.environment import OPERATORS, Environment


@dataclass(frozen=True)
class Contender:
    name: str
    target: str
    """A module for `ctrlfwk run`, or else a script."""
    is_ours: bool = False
    annotates: bool = False
    status_fields: dict[str, str] = field(default_factory=dict)
    """What it keeps in the status besides conditions, by type. Were these pruned, it would write them for ever."""
    flags: tuple[str, ...] = ()

    def with_same_writes(self) -> "Contender":
        """The floor then writes the sample's finalizer and annotation too."""
        return replace(self, annotates=True, flags=("--same-writes",)) if self is FLOOR else self

    def command(self, environment: Environment, profile: Path | None = None) -> list[str | Path]:
        if not self.is_ours:
            return [environment.peers / "python", OPERATORS / self.target, *self.flags]
        if profile:
            return [environment.ours / "python", OPERATORS / "sampled.py", profile, "run", self.target]
        return [environment.ours / "ctrlfwk", "run", self.target]


OURS = Contender("ctrlfwk", "samples.widget", is_ours=True, annotates=True)
WATCHING = Contender("ctrlfwk-watch", "tests.bench.operators.widget_watch", is_ours=True)
FLOOR = Contender("floor", "widget_floor.py")
PEERS = (
    Contender("kopf", "widget_kopf.py"),
    Contender("cloudcoil", "widget_cloudcoil.py", status_fields={"child": "string", "observedGeneration": "integer"}),
)
CONTENDERS = {each.name: each for each in (FLOOR, *PEERS, OURS, WATCHING)}
