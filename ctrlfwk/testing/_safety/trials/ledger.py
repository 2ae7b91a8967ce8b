"""What one trial's providers have made, and the faults that their calls meet."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ctrlfwk._engine.context.context import Context
from ctrlfwk._features.outside.declaration import split_secrets
from ctrlfwk._features.outside.identity import owner_in
from ctrlfwk._features.outside.provider import OutsideObject, Provider, name_of_provider
from ctrlfwk._features.outside.remote import Call
from ctrlfwk._model.errors import TerminalError
from ctrlfwk._model.wire import Json
from ctrlfwk.testing._harness.sandbox import Sandbox
from ctrlfwk.testing._safety.plan import CALL
from ctrlfwk.testing._safety.trials.fault_injector import FaultInjector

_STRANGERS_MARK = f"ctrlfwk.{'0' * 20}.{'0' * 8}"


class Ledger:
    def __init__(self, kube: Sandbox) -> None:
        self.made: list[Call] = []
        """Each `create`, with the ID that came of it."""
        self.trespass = ""
        """A call that would have changed a stranger's thing."""
        self.providers: dict[str, Provider[Any]] = {}
        """Those of the operator that now runs, since only its lifespan is open."""
        self._kube = kube
        self._hidden_until: dict[tuple[str, str], float] = {}

    async def intercept(self, injector: FaultInjector, call: Call) -> Any:
        name, clock = _name(call), self._kube._clock
        kind, label = f"{name[0]}.{call.verb}", f"`{name[0]}.{call.verb}` of {call.ref.name}"
        when = None if injector.is_dead else injector.schedule.visit(CALL + kind, label, is_write=call.verb != "read")
        if when == "stranger" and (call.provider.identity != "name" or not call.provider.has_marks):
            when = None  # No name can be taken, or nothing could tell.
        if injector.is_dead or when == "before":
            await injector.crash()
        if call.verb != "read" and any(is_strangers(each) and _name(each) == name for each in self.made):
            self.trespass = label
            raise TerminalError("The safety check has put a stranger's thing there")
        if when == "refused":
            raise ConnectionRefusedError("The safety check refuses this call")
        if when == "stranger":
            call = call._replace(ref=replace(call.ref, mark=_STRANGERS_MARK))
        send = partial(self._send, call)
        answer = await (send() if call.verb == "read" else injector.invariants.around(label, send))
        if when == "stranger":  # It came between our look and our call.
            raise TerminalError("Someone else has just made it")
        if when == "late":
            self._hidden_until[name] = clock.wall() + call.provider.visible_within / 2
        if when in ("lost", "late"):
            raise ConnectionResetError("The safety check has lost this reply")
        if when == "after":
            await injector.crash()
        return None if call.verb == "read" and clock.wall() < self._hidden_until.get(name, 0) else answer

    async def state(self) -> Json:
        """Each thing that exists, by provider and name. A duplicate shows as a second item."""
        found: Json = {}
        for each, live in await self.existing():
            provider, name = _name(each)
            is_marked = not each.provider.has_marks or live.mark == each.ref.mark
            found.setdefault(provider, {}).setdefault(name, []).append(split_secrets(live)[0] | {"isMarked": is_marked})
        return found

    async def existing(self) -> list[tuple[Call, OutsideObject]]:
        found = [(each, await self._call(each, "read")) for each in self.made]
        return [(each, live) for each, live in found if live and _is_as_made(each, live)]

    async def remove(self, chosen: Sequence[Call]) -> list[Call]:
        """Only what the trial has made, last first. The system may refuse one that another still needs."""
        removed = []
        for each, _ in reversed(await self.existing()):
            if any(each is one for one in chosen):
                with contextlib.suppress(Exception):
                    await self._call(each, "delete")
                    removed.append(each)
        return removed

    async def _send(self, call: Call) -> Any:
        if call.verb != "create":
            return await call.send()
        answer = None
        try:
            return (answer := await call.send())
        finally:  # One that raises may have made it all the same.
            ref = replace(call.ref, id=call.ref.id or getattr(answer, "id", None))
            if ref.id or call.provider.identity == "mark":
                others = [each for each in self.made if (_name(each), each.ref.id) != (_name(call), ref.id)]
                self.made = [*others, call._replace(ref=ref)]

    async def _call(self, made: Call, verb: str) -> Any:
        kube, old = self._kube, made.ctx
        ctx = Context(old.object, old.data, kube._client, kube._cluster.api.login, False, kube._clock)
        provider = self.providers.get(_name(made)[0], made.provider)
        return await Call(provider, verb, ctx, made.ref).send()


def is_strangers(made: Call) -> bool:
    return made.ref.mark == _STRANGERS_MARK


def _name(made: Call) -> tuple[str, str]:
    return name_of_provider(made.provider), made.ref.name


def _is_as_made(made: Call, live: OutsideObject) -> bool:
    """A `create` that failed may have met someone else's thing."""
    cannot_differ = is_strangers(made) or not made.provider.has_marks
    return cannot_differ or owner_in(live.mark) in (None, owner_in(made.ref.mark))
