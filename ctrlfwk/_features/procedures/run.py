"""What a stage is given, and the plain data that it may hold."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple

import orjson
from typing_extensions import TypeVar

from ctrlfwk._engine.context.context import Context
from ctrlfwk._engine.steps.resource import Resource
from ctrlfwk._features.procedures.progress import Progress
from ctrlfwk._model.errors import UsageError
from ctrlfwk._runtime.logs.redaction import MASK

TargetT = TypeVar("TargetT", default=Any)
_MOST_BYTES = 4096
# A shorter value of a Secret, such as a user's name, may be part of any text by chance.
_DISTINCTIVE = 16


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
