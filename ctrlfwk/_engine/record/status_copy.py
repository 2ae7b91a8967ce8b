"""The copy of the record in the owner's status, which a replace leaves alone and a user cannot edit."""

import asyncio
from collections.abc import Mapping

from ctrlfwk._engine.primary.primary import Primary
from ctrlfwk._model.identity import GVK
from ctrlfwk._model.objects.status import RECORD_FIELD
from ctrlfwk._model.wire import Json
from ctrlfwk._runtime.logs.log import log

_LOOK_AGAIN_SECONDS = 300


class OldDefinitions(dict[GVK, float]):
    """The kinds whose CRDs drop the copy, and until when each is taken to."""


def status_texts(wire: Json) -> Mapping[str, str]:
    """By reconciler."""
    status = wire.get("status")
    texts = status.get(RECORD_FIELD) if isinstance(status, dict) else None
    return {name: text for name, text in texts.items() if isinstance(text, str)} if isinstance(texts, dict) else {}


class StatusCopy:
    def __init__(self, primary: Primary, old: OldDefinitions) -> None:
        self._primary = primary
        self._old = old

    @property
    def text(self) -> str | None:
        return status_texts(self._primary.wire).get(self._primary.ownership.reconciler)

    def needs_write(self, text: str | None) -> bool:
        if self.text is None and text:
            return self._old.get(self._primary.ownership.gvk, 0) <= asyncio.get_running_loop().time()
        return text != self.text

    def changes(self, text: str | None) -> Json:
        name = self._primary.ownership.reconciler
        is_last = text is None and len(status_texts(self._primary.wire)) == 1
        return {RECORD_FIELD: None if is_last else {name: text}}

    async def confirm(self) -> None:
        """It is confirmed with its owner."""

    async def try_write(self, text: str | None) -> None:
        if await self._primary.try_patch({"status": self.changes(text)}, "/status") and text and self.text is None:
            if (gvk := self._primary.ownership.gvk) not in self._old:
                log.warning("The CRD of {} drops status.{}. Apply `ctrlfwk crds` again", gvk.kind, RECORD_FIELD)
            self._old[gvk] = asyncio.get_running_loop().time() + _LOOK_AGAIN_SECONDS
