"""Reads a stored object that today's model refuses. It must still be possible to correct it, and to delete it."""

from typing import Any

from pydantic import ValidationError

from ctrlfwk._engine.context.client import Client
from ctrlfwk._model.objects.kube_object import gvk_of
from ctrlfwk._model.objects.tolerant_reader import read_unchecked


class UncheckedClient(Client):
    """A webhook that compares an object with the others must not fail for one of them, least of all for its mending."""

    async def list(self, kind: Any, **options: Any) -> Any:
        try:
            return await super().list(kind, **options)
        except ValidationError:
            return [read_unchecked(kind, each.to_wire()) for each in await super().list(gvk_of(kind), **options)]
