"""The live object as a mutator is given it. Most mutators never look, and a large model is costly to build."""

import dis
import functools
import marshal
from collections.abc import Callable
from types import CodeType, FunctionType

from ctrlfwk._engine.context.client import load
from ctrlfwk._model.objects.kube_object import KubeObject
from ctrlfwk._model.wire import Json

_REACH_ANY_VARIABLE = frozenset(("locals", "vars", "eval", "exec", "breakpoint", "_getframe", "currentframe"))


def live_argument(mutator: Callable[..., object] | None, model: type[KubeObject], live: Json) -> KubeObject | None:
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
