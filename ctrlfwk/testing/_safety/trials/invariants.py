"""What the author says must always hold, looked at after each of the operator's effects."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from ctrlfwk._runtime.logs.log import describe_error
from ctrlfwk.testing._harness.sandbox import Sandbox

_T = TypeVar("_T")
_LAST_EFFECTS = 20


class Invariants:
    """One that the trial's own act has broken is excused until it holds again, or until all is at rest."""

    def __init__(self, kube: Sandbox, functions: Sequence[Callable[[Any], object]]) -> None:
        self.breach = ""
        """The first, with the effects that led to it."""
        self._kube = kube
        self._functions = functions
        self._excused = set(functions)
        self._effects: list[str] = []
        self._turn = asyncio.Lock()

    async def around(self, label: str, effect: Callable[[], Awaitable[_T]]) -> _T:
        """No other write lands meanwhile, so that an invariant's reads all show one moment."""
        if not self._functions:
            return await effect()
        async with self._turn:
            try:
                return await effect()
            finally:
                self._effects.append(label)
                # The loop's own threads may all be in steps that wait for their turn.
                pool = ThreadPoolExecutor(1, "ctrlfwk-invariant")
                looking = asyncio.wrap_future(pool.submit(self._look, f"after {label}"))
                pool.shutdown(wait=False)
                await looking

    async def after(self, label: str) -> None:
        if self._functions:
            await self.around(label, lambda: asyncio.sleep(0))

    def mark(self, label: str) -> None:
        """An invariant's reads need the loop, so a mark on the loop waits for the next effect."""
        if asyncio._get_running_loop():
            self._effects.append(label)
        elif self._functions:
            contextvars.Context().run(self._kube._cluster.call, self.after(label))

    def act(self, label: str) -> None:
        self._effects.append(f"({label})")
        self._excused = {each for each in self._functions if self._fault_of(each)}

    def rest(self, stage: str) -> None:
        self._excused = set()
        self._look(f"at rest after {stage}")

    def _look(self, when: str) -> None:
        for function in () if self.breach else self._functions:
            if not (fault := self._fault_of(function)):
                self._excused.discard(function)
            elif function not in self._excused and not self.breach:
                name = getattr(function, "__name__", "<lambda>").replace("<lambda>", "")
                name = name or f"number {self._functions.index(function) + 1}"
                story = "".join(f"\n  {each}" for each in self._effects[-_LAST_EFFECTS:])
                self.breach = f"The invariant {name} does not hold {when}: {fault}\nWhat led to it:{story}"

    def _fault_of(self, function: Callable[[Any], object]) -> str:
        try:
            answer = function(self._kube)
        except Exception as error:
            return describe_error(error)
        return "" if answer is None or answer else f"it gave {answer!r}"
