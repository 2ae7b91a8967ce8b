"""A declared object: what the author said of it, and where it is in the cluster."""

import dis
import functools
import marshal
from collections.abc import Callable
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

import orjson

from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._engine.context.client import load
from ctrlfwk._engine.context.desired import to_applicable
from ctrlfwk._engine.outcome.results import UNORDERED, Action, Order
from ctrlfwk._engine.primary.metadata_keys import DELETE, DEPENDS_ON, RETAIN, is_paused
from ctrlfwk._engine.state import Hook
from ctrlfwk._engine.steps.resource import Resource
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._model.objects.kube_object import KubeObject
from ctrlfwk._model.wire import Json, annotations_of

_REACH_ANY_VARIABLE = frozenset(("locals", "vars", "eval", "exec", "breakpoint", "_getframe", "currentframe"))


class ChildDeclaration(Resource):
    _mutator: Callable[[Any], Any] | None = None
    _check: Callable[[Json], None] | None = None
    """Raises for a result of the mutator that another resource cannot work with."""
    _delete_on_finalize: Callable[[Any], object] | bool = False
    _can_be_paused: bool = False
    _create_only: bool = False
    _retain: bool | None = None
    """What the author said. `_is_retained` is that, or else the default for the kind."""
    _adopt: bool = False
    _uses_existing: bool = False
    """Whether one that is not ours serves as it is, as a bundle's Namespace does."""
    _runs_once: str = ""
    """For a bundle's Job: what stands for it in the record once it has run."""
    _fields_only: bool = False
    _recreate: bool = False
    _orphan: bool = False
    _after_create: Hook | None = None
    _after_update: Hook | None = None
    _after_delete: Hook | None = None
    _after_finalize: Hook | None = None

    @property
    def _is_read_in_deletion(self) -> bool:
        """Its label may be older than a `with_retain`, which counts more."""
        uses = (self._output, self._after_finalize, self._after_delete, self._delete_on_finalize)
        return bool(self._retain or any(uses))

    def _is_paused(self, live: Json | None) -> bool:
        return self._can_be_paused and live is not None and is_paused(live)


@dataclass(slots=True)
class Child:
    resource: ChildDeclaration
    endpoint: Endpoint
    key: ObjectKey
    live: Json | None = None
    order: Order = UNORDERED
    body: Json | None = None
    """What was last to be applied."""
    action: Action = "unchanged"
    warning: str = ""
    hold: str = ""
    """A finalizer of ours that it is to be created with."""

    def __str__(self) -> str:
        return self.resource._describe(self.key)

    @property
    def deletion_policy(self) -> str | None:
        if self.resource._is_retained:
            return RETAIN
        return DELETE if self.resource._delete_on_finalize or self.order.is_ours_to_delete else None

    def wanted(self, stored: Json | None) -> Json:
        """What the mutator makes of this live object."""
        resource, model = self.resource, self.resource._model
        live = None if stored is None else live_argument(resource._mutator, model, stored)
        wanted = resource._mutator(live) if resource._mutator else model.model_construct()
        if not isinstance(wanted, model):
            raise UsageError(f"The mutator returned a {type(wanted).__name__}. Return a new {model.__name__}.")
        if wanted is live or wanted.metadata.uid or wanted.metadata.resource_version:
            raise UsageError(
                "The mutator returned the live object, or a copy of one, which would make every field ours. "
                f"Return a new {model.__name__} with just the fields that the operator should own."
            )
        body = to_applicable(wanted, self.endpoint.gvk, self.key)
        if resource._check:
            resource._check(body)
        return body


def live_argument(mutator: Callable[..., object] | None, model: type[KubeObject], live: Json) -> KubeObject | None:
    """Most mutators never look, and a large model is costly to build."""
    if not model.__module__.startswith("ctrlfwk.kinds"):
        # An author's model may refuse the object, which must be reported. And it shares its free-form parts with the
        # wire form, so a mutator that edited one would hide the drift.
        return load(model, marshal.loads(marshal.dumps(live)))
    return load(model, live) if looks(mutator) else None


def looks(mutator: Callable[..., object] | None) -> bool:
    return mutator is not None and not (isinstance(mutator, FunctionType) and ignores_its_argument(mutator.__code__))


@functools.lru_cache(maxsize=1024)
def ignores_its_argument(code: CodeType) -> bool:
    """False wherever there is any doubt."""
    if not code.co_argcount or not _REACH_ANY_VARIABLE.isdisjoint(code.co_names):
        return False
    # One instruction can name two variables.
    named = (each.argval if isinstance(each.argval, tuple) else (each.argval,) for each in dis.get_instructions(code))
    return code.co_varnames[0] not in code.co_cellvars and not any(code.co_varnames[0] in names for names in named)


def empty_body(live: Json, *parts: str) -> Json:
    """For an apply that sets no field. It has the name, and these parts of the metadata."""
    metadata = {name: value for name, value in live["metadata"].items() if name in ("name", *parts)}
    return {"apiVersion": live["apiVersion"], "kind": live["kind"], "metadata": metadata}


def encode_edges(edges: frozenset[str]) -> str | None:
    """Those of `with_depends_on` are stored on the child, since a pruned one has no declaration to tell them."""
    return orjson.dumps(sorted(edges)).decode() if edges else None


def edges_of(wire: Json) -> frozenset[str]:
    """Anyone who can edit the child can edit these, so garbage reads as none."""
    text = annotations_of(wire).get(DEPENDS_ON)
    try:
        return frozenset(orjson.loads(text) if text else ())
    except (ValueError, TypeError):
        return frozenset()
