"""Carries a workload's size over to its successor, where someone else, such as an autoscaler, has set it."""

from functools import partial

from ctrlfwk._engine.feature import Feature, Why
from ctrlfwk._engine.outcome.results import edge_to
from ctrlfwk._engine.record.section import map_section
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._features.children.child import Child, empty_body
from ctrlfwk._model.identity import short_digest
from ctrlfwk._model.patches import field_set
from ctrlfwk._model.wire import Json, entries_of

REPLICAS = map_section("replicas", int, is_remembered=True)
_MANAGER = "ctrlfwk-replicas"


class Replicas(Feature):
    section = REPLICAS

    def undone(self, state: ReconcileState, why: Why) -> None:
        if why == "prune" and REPLICAS in state.record.values:  # Each that is still declared has been made again.
            state.record[REPLICAS] = {}


def keep_replicas(state: ReconcileState, child: Child, live: Json) -> None:
    """Before its deletion."""
    replicas, is_declared = live.get("spec", {}).get("replicas"), "replicas" in (child.body or {}).get("spec", ())
    # One replica is the default of most kinds, and not worth the writes.
    if isinstance(replicas, int) and not is_declared and (replicas != 1 or _others_set_it(state, live)):
        state.record[REPLICAS] = {**state.record[REPLICAS], _name(child): replicas}


def with_kept_replicas(state: ReconcileState, child: Child, body: Json) -> Json:
    """The body to create it with. Made with one replica and then scaled, it would have stopped the other pods."""
    replicas = _kept(state, child)
    return body if replicas is None else {**body, "spec": {"replicas": replicas, **body.get("spec", {})}}


async def hand_over_replicas(state: ReconcileState, child: Child, live: Json) -> None:
    """Give the field another manager, or our next apply, which leaves it out, would remove it."""
    if _kept(state, child) is None or live["metadata"].get("deletionTimestamp") or state.session.dry_run:
        return
    if not _others_set_it(state, live) and state.primary.ownership.is_ours(live["metadata"]):
        body = empty_body(live, "uid", "resourceVersion") | {"spec": {"replicas": live["spec"].get("replicas")}}
        child.live = await state.door.write(partial(state.session.apply, child.endpoint, live, body, _MANAGER))
    state.record.keep_only(REPLICAS, state.record[REPLICAS].keys() - {_name(child)})


def _kept(state: ReconcileState, child: Child) -> int | None:
    is_needed = child.resource._recreate and REPLICAS in state.record.values
    return state.record[REPLICAS].get(_name(child)) if is_needed else None


def _others_set_it(state: ReconcileState, live: Json) -> bool:
    entries = (each for each in entries_of(live) if each.get("manager") != state.primary.ownership.manager)
    return field_set.holds(field_set.owned(entries), ("f:spec", "f:replicas"))


def _name(child: Child) -> str:
    return short_digest(edge_to(child.endpoint.gvk, child.key))
