"""Asks the server what is in a place of the record, which anyone who can edit the owner may have written."""

from collections.abc import Mapping

from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import UnknownKind
from ctrlfwk._engine.record.places import ANYWHERE, Place
from ctrlfwk._model.errors import TerminalError
from ctrlfwk._model.wire import Json, key_of
from ctrlfwk._runtime.session import Session

Found = list[tuple[Endpoint, Json]]


async def search(session: Session, place: Place, selector: Mapping[str, str]) -> Found:
    """The object that it names, or else the metadata of all that the selector finds there."""
    try:
        endpoint = await session.discovery.find_any_version(place.gvk)
    except (UnknownKind, TerminalError):
        return []  # The kind is gone, or cannot exist.
    try:  # An UnknownKind from here is about one version only. The retry looks in another.
        if place.name:
            return [(endpoint, wire)] if (wire := await session.read(endpoint, place.key)) else []
        places = session.namespaces_of(endpoint) if place.namespace == ANYWHERE else [place.namespace]
        found = [wire for each in places for wire in await session.search(endpoint, each, selector, whole=False)]
    except TerminalError:  # Nothing can have such a name.
        return []
    return [(endpoint, wire) for wire in found if place.holds(place.gvk, key_of(wire))]
