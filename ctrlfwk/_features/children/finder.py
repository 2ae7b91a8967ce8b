"""Finds what an owner has made or patched, with no declaration to go by."""

import contextlib
from collections.abc import Iterable, Mapping

from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError, UnknownKind
from ctrlfwk._engine.outcome.results import StepResult, edge_to
from ctrlfwk._engine.record.places import Place, places_section, with_place
from ctrlfwk._engine.record.search import Found, search
from ctrlfwk._engine.record.section import own_finalizer
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.wire import Json, key_of

CHILDREN = places_section(
    "children", lambda places, name: own_finalizer(any(places.values()), name), lists_resources=True
)
# A kind whose CRD is missing is asked after this often at most, however many objects own it.
_DISCOVERY_AGE = 30.0


def expect_child(state: ReconcileState, place: Place, is_ours_to_end: bool) -> None:
    """Before anything is written there, so that any later version can find it."""
    state.record[CHILDREN] = with_place(state.record[CHILDREN], place, is_ours_to_end, state.session.namespaces)


async def list_children(state: ReconcileState, place: Place) -> Found:
    """The metadata of all that carry our label, from the server. This needs no right but `list`."""
    return await search(state.session, place._replace(name=""), {"labelSelector": state.primary.ownership.tag})


async def find_children(state: ReconcileState, kinds: Iterable[GVK]) -> list[tuple[GVK, ObjectKey]]:
    """All that carry our label: in these kinds, and in any other that is watched."""
    tag = state.primary.ownership.tag
    return await find_tagged(state, kinds, tag, {"labelSelector": tag})


async def find_tagged(
    state: ReconcileState, kinds: Iterable[GVK], tag: str, label: Mapping[str, str]
) -> list[tuple[GVK, ObjectKey]]:
    session, found = state.session, list[tuple[GVK, ObjectKey]]()
    for gvk in kinds:
        with contextlib.suppress(UnknownKind):
            endpoint = await session.discovery.find(gvk, max_age=_DISCOVERY_AGE)
            found += [(gvk, key) for key in await session.find_tagged(endpoint, tag, label)]
    # One object may be watched in two versions.
    return sorted({(gvk.group, gvk.kind, key): (gvk, key) for gvk, key in (*session.tagged(tag), *found)}.values())


async def read_all(state: ReconcileState, keys: Iterable[tuple[GVK, ObjectKey]]) -> Found:
    session, found = state.session, []
    for gvk, key in keys:
        endpoint = await session.discovery.find(gvk)
        if wire := await session.read(endpoint, key, watch=True):
            found.append((endpoint, wire))
    return found


async def list_all(state: ReconcileState, places: Iterable[Place], result: StepResult) -> Found:
    found = Found()
    for place in sorted(places):
        try:
            found += await list_children(state, place)
        except ApiError as error:
            result.blockers.append(state.explain(error, place.gvk.kind, "owns").about(f"deleting {place.gvk.kind}"))
    return list({name_of_child(*each): each for each in found}.values())


async def find_undeclared(state: ReconcileState, result: StepResult) -> Found:
    try:
        found = await find_children(state, state.profile.owns)
        return await read_all(state, [each for each in found if not state.is_declared(*each)])
    except ApiError as error:
        result.blockers.append(state.explain(error, "", "owns").about("looking for its children"))
        return []


def name_of_child(endpoint: Endpoint, wire: Json) -> str:
    return edge_to(endpoint.gvk, key_of(wire))
