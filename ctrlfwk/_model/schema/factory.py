"""Which default factories are constant, and so may be written into a CRD, and which would differ at each read.

Calling one twice cannot tell: `date.today` and `socket.gethostname` would pass.
"""

import builtins
import inspect
import time
from collections import OrderedDict, deque
from datetime import timedelta
from decimal import Decimal
from enum import EnumType
from types import CodeType, ModuleType
from typing import Any

from pydantic import BaseModel

_PLAIN = (list, dict, set, frozenset, tuple, str, int, float, bool, bytes, deque, OrderedDict, timedelta, Decimal)
_SOURCES = ("now", "utcnow", "today", "uuid4", "token_hex", "choice", "randint", "randrange", "gethostname")


def is_constant(factory: object) -> bool:
    """True for a container or model class, and for a function that uses nothing but those, enums and literals."""
    if not inspect.isfunction(factory):
        return _is_plain(factory)
    code = factory.__code__
    if code.co_argcount or code.co_kwonlyargcount or any(isinstance(value, CodeType) for value in code.co_consts):
        return False
    scope = vars(builtins) | factory.__globals__
    used = [scope[name] for name in code.co_names if name in scope]
    used += [cell.cell_contents for cell in factory.__closure__ or ()]
    members = {name for value in used if isinstance(value, EnumType) for name in dir(value) if name.isupper()}
    return all(map(_is_plain, used)) and all(name in scope or name in members for name in code.co_names)


def _is_plain(value: object) -> bool:
    return isinstance(value, EnumType) or (
        isinstance(value, type) and (value in _PLAIN or issubclass(value, BaseModel))
    )


def varies(factory: Any) -> bool:
    """True for one that makes a new value by itself, as `uuid4` does. One that reads the environment does not."""
    used = [factory]
    if inspect.isfunction(factory):
        names = factory.__code__.co_names
        used += [factory.__globals__.get(name) for name in names]
        for holder in (ModuleType, type):
            used += [getattr(each, name, None) for each in used if isinstance(each, holder) for name in names]
    if any(each is time.time or (inspect.isroutine(each) and each.__name__ in _SOURCES) for each in used):
        return True
    try:
        return not is_constant(factory) and bool(factory() != factory())
    except Exception:  # It takes the other fields, or needs what only the pod has.
        return False
