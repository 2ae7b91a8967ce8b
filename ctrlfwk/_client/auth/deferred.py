"""Imports a library without those of its own imports that we never reach. They load when they are first used."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> Any:
        self.withdraw()
        return getattr(import_module(self.__name__), name)

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]


@contextmanager
def deferring(*names: str) -> Iterator[None]:
    """What imports these modules inside the block gets a stand-in. Afterwards, an import gives the real one."""
    stand_ins = [sys.modules.setdefault(name, _StandIn(name)) for name in names if name not in sys.modules]
    try:
        yield
    finally:
        for each in stand_ins:
            if isinstance(each, _StandIn):
                each.withdraw()
