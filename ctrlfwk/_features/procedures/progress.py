"""How far a procedure has come, what comes next, and the plain data that a stage is given. All of it is pure."""

import copy
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Literal, NamedTuple

import orjson
from pydantic import TypeAdapter
from typing_extensions import TypeVar

from ctrlfwk._engine.context.context import Context
from ctrlfwk._engine.record.section import Section, own_finalizer
from ctrlfwk._engine.steps.resource import Resource
from ctrlfwk._model.errors import UsageError
from ctrlfwk._runtime.logs.redaction import MASK

TargetT = TypeVar("TargetT", default=Any)
_MOST_BYTES = 4096
# A shorter value of a Secret, such as a user's name, may be part of any text by chance.
_DISTINCTIVE = 16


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


@functools.cache
def _adapter() -> TypeAdapter[Mapping[str, Progress]]:
    return TypeAdapter(Mapping[str, Progress])


def _decode(stored: object, _: str) -> Mapping[str, Progress]:
    procedures = _adapter().validate_python(stored)
    if any(each.final not in ("", *each.begun) for each in procedures.values()):
        raise ValueError
    return procedures


PROCEDURES = Section[Mapping[str, Progress]](
    "procedures",
    {},
    _decode,
    lambda procedures, _: _adapter().dump_python(dict(sorted(procedures.items())), mode="json", exclude_defaults=True),
    is_remembered=True,
    finalizers=lambda procedures, name: own_finalizer(any(each.undoable for each in procedures.values()), name),
)


@dataclass(frozen=True)
class ProcedureRun(Generic[TargetT]):
    """One way of a procedure from a source to a target. At rest the two are the same."""

    source: TargetT
    target: TargetT
    id: str
    """It stays the same through a crash or a restore, so it serves as an idempotency key, or in a Job's name."""
    memo: dict[str, Any]
    """Up to 4 KiB of plain data, which is saved after each call of a stage or an `undo`."""


class ProcedureStage(NamedTuple):
    work: Resource | Callable[..., object]
    undo: Callable[..., object] | None
    is_final: bool


def run_of(progress: Progress) -> ProcedureRun[Any]:
    target = progress.source if progress.phase == "resting" else progress.target
    source, target, memo = copy.deepcopy((progress.source, target, dict(progress.memo)))
    return ProcedureRun(source, target, progress.id, memo)


def plain(value: object, subject: str) -> Any:
    """The value as the record will give it back."""
    try:
        text = orjson.dumps(value, option=orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME)
    except TypeError as error:
        cure = "Use text, numbers, lists and dicts with text keys: for a model, its model_dump(mode='json')"
        raise UsageError(f"{subject} is not plain data ({error}). {cure}.") from None
    if len(text) > _MOST_BYTES:
        raise UsageError(f"{subject} has {len(text)} bytes, and may have {_MOST_BYTES}. Keep a name or a digest there.")
    return orjson.loads(text)


def check_public(value: object, subject: str, ctx: Context[Any, Any]) -> None:
    """The record is an annotation, so it takes no Secret's value that the owner does not show already."""
    for text in _texts(value):
        cleaned = ctx.client._session.redactor.clean(text)
        is_secret = cleaned != text and (cleaned == MASK or len(text) - len(cleaned) + len(MASK) >= _DISTINCTIVE)
        if is_secret and text not in _texts(ctx.object.to_wire().get("spec")):
            raise UsageError(f"{subject} holds a Secret's value, and all can read it. Keep the Secret's name there.")


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts(each)
