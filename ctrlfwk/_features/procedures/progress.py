"""How far a procedure has come, and what comes next. All of it is pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from pydantic import TypeAdapter

from ctrlfwk._engine.record.section import Section, own_finalizer


@dataclass(frozen=True)
class Progress:
    id: str
    source: Any
    target: Any
    """At rest it is the source, or else that of a run which was aborted."""
    phase: Literal["resting", "running", "undoing", "returning"] = "resting"
    begun: tuple[str, ...] = ()
    ended: tuple[str, ...] = ()
    final: str = ""
    """The last final stage that has begun."""
    held: Mapping[str, Any] = field(default_factory=dict)
    """The stages that an earlier run has left at another value than the source."""
    is_aborted: bool = False
    memo: Mapping[str, Any] = field(default_factory=dict)
    since: float = 0
    """When it last moved."""

    def value_from(self, stage: str) -> Any:
        return self.target if stage in self.begun else self.held.get(stage, self.source)

    @property
    def undoable(self) -> tuple[str, ...]:
        return self.begun[self.begun.index(self.final) + 1 :] if self.final else self.begun


class Move(NamedTuple):
    """`after` is stored once the move has been made. The first four take no work."""

    kind: Literal["start", "enter", "turn", "finish", "run", "undo", "await"]
    stage: str
    after: Progress


def decide(progress: Progress, stages: Mapping[str, bool], wanted: Any, abort: str | None, new_id: str) -> Move | None:
    """`stages` are in order, each with whether it is final. `None` at rest."""
    is_aborted = progress.is_aborted or abort == progress.id
    is_back = wanted == progress.source or (is_aborted and wanted == progress.target)
    start = Move("start", "", Progress(new_id, progress.source, wanted, "running", held=progress.held))
    rest = Progress(progress.id, progress.source, wanted, is_aborted=wanted != progress.source)
    if progress.phase == "resting":
        return None if wanted == progress.target else Move("finish", "", rest) if is_back else start
    if progress.phase == "returning":
        return Move("await", "", rest) if is_back else start
    if progress.phase == "running" and not is_aborted and (progress.final or wanted == progress.target):
        return _forward(progress, stages)
    # Values that are held may be why a member is broken, so they go back before any `undo` can need that member.
    held = {} if is_back and not progress.final else progress.held
    if (turned := replace(progress, phase="undoing", is_aborted=is_aborted, held=held)) != progress:
        return Move("turn", "", turned)
    if progress.undoable:
        stage = progress.begun[-1]
        held = held if is_back or progress.final else {**held, stage: progress.target}
        return Move("undo", stage, replace(progress, begun=progress.begun[:-1], held=held))
    if progress.final:
        behind = {stage: progress.value_from(stage) for stage in stages if stage not in progress.begun}
        return Move("finish", "", Progress(progress.id, progress.target, progress.target, held=behind, is_aborted=True))
    return Move("turn", "", replace(progress, phase="returning", ended=())) if is_back else start


def _forward(progress: Progress, stages: Mapping[str, bool]) -> Move:
    stage = next((each for each in stages if each not in progress.ended), None)
    if stage is None:
        return Move("finish", "", Progress(progress.id, progress.target, progress.target))
    if stage in progress.begun:
        return Move("run", stage, replace(progress, ended=(*progress.ended, stage)))
    final = stage if stages[stage] else progress.final
    return Move("enter", stage, replace(progress, begun=(*progress.begun, stage), final=final))


def moves_left(progress: Progress, stages: Mapping[str, bool], wanted: Any, abort: str | None) -> Sequence[Move]:
    """If all goes well."""
    moves = []
    while move := decide(progress, stages, wanted, abort, "new"):
        moves.append(move)
        progress = move.after
    return moves


_ADAPTER: TypeAdapter[Mapping[str, Progress]] = TypeAdapter(Mapping[str, Progress])


def _decode(stored: object, _: str) -> Mapping[str, Progress]:
    procedures = _ADAPTER.validate_python(stored)
    if any(each.final not in ("", *each.begun) for each in procedures.values()):
        raise ValueError
    return procedures


PROCEDURES = Section[Mapping[str, Progress]](
    "procedures",
    {},
    _decode,
    lambda procedures, _: _ADAPTER.dump_python(dict(sorted(procedures.items())), mode="json", exclude_defaults=True),
    is_remembered=True,
    finalizers=lambda procedures, name: own_finalizer(any(each.undoable for each in procedures.values()), name),
)
