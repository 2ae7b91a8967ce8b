"""Replaces the outdated pods of a StatefulSet, one at a time. It keeps no state, and acts on no cached view."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.context.client import load
from ctrlfwk._engine.feature import Feature
from ctrlfwk._engine.outcome.blocker import Blocked, Blocker, EarlyReturn, RequeueIn, from_answer, not_ready
from ctrlfwk._engine.outcome.results import Order, ResourceResult
from ctrlfwk._engine.profile import Profile
from ctrlfwk._engine.rights import Catalog, Right
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._engine.steps.graph import declared_as
from ctrlfwk._engine.steps.resource import Resource
from ctrlfwk._features.children.child import ChildDeclaration
from ctrlfwk._features.procedures.members import Members, name_of
from ctrlfwk._features.readiness.judge import POD, is_made_by
from ctrlfwk._features.readiness.pod_trouble import is_ready
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.selectors.selector import to_selector
from ctrlfwk._model.wire import Json, key_of
from ctrlfwk._runtime import threads

STATEFUL_SET = GVK("apps", "v1", "StatefulSet")
# No event tells that a gate has opened, or that a budget has room.
_POLL_SECONDS = 2


class Rollouts(Feature):
    @classmethod
    def rights(cls, profile: Profile, catalog: Catalog) -> Iterator[Right]:
        if STATEFUL_SET in profile.owns:  # Whoever may edit a StatefulSet can have its pods replaced anyway.
            yield from catalog.rights(POD, ["create"], part="/eviction")


def check_on_delete(stateful_set: Json) -> None:
    if (stateful_set.get("spec", {}).get("updateStrategy") or {}).get("type") != "OnDelete":
        cure = 'Give it update_strategy=StatefulSetUpdateStrategy(type="OnDelete")'
        raise UsageError(f"The StatefulSet has a rollout, but Kubernetes would replace its pods too. {cure}.")


def is_left_alone(turn: ResourceResult) -> bool:
    """Whether it is that of a child which is paused."""
    return isinstance(turn.resource, ChildDeclaration) and turn.resource._is_paused(turn.after)


class Rollout(Resource):
    _gates: Mapping[str, Callable[..., object]]
    _order: Callable[[Any], Any] | None = None
    _before_replace: Callable[..., object] | None = None
    _is_given_up: bool = False

    def _order_behind(self, state: ReconcileState, result: ResourceResult) -> Order:
        (members,) = self._follows
        return members._order_behind(state, self._turn_of_members(state))

    async def _reconcile(self, state: ReconcileState, key: ObjectKey, result: ResourceResult) -> Blocker | None:
        turn = self._turn_of_members(state)
        state.declare(self._gvk, key)
        if turn.action == "absent" or (turn.action == "create" and state.session.dry_run):
            result.action = "absent" if turn.action == "absent" else "unchanged"
            return None
        result.action = "waiting"
        # One that has failed may be someone else's, or may not have taken the new template.
        if turn.after is None or turn.action in ("failed", "waiting"):
            return not_ready(f"{self._describe(key)} waits for its StatefulSet", None, is_consequence=True)
        check_on_delete(turn.after)
        if state.session.dry_run and turn.before and turn.before["spec"]["template"] != turn.after["spec"]["template"]:
            result.action, result.note = "update", "It would replace each pod."
            return None
        if _is_rolled_out(turn.after):
            result.action = "unchanged"
            return None
        try:
            detail = "it is paused" if is_left_alone(turn) else await self._replace_next(state, turn.after, result)
        except Blocked as blocked:
            return blocked.blocker.about(self._describe(key))
        return not_ready(f"Waiting for {self._describe(key)}: {detail}", _POLL_SECONDS)

    def _turn_of_members(self, state: ReconcileState) -> ResourceResult:
        if (members := declared_as(self._follows[0], state.turns)) is None:
            raise UsageError("Neither this step nor an earlier one declares its StatefulSet. Add that to the list.")
        return state.turns[members]

    async def _replace_next(self, state: ReconcileState, applied: Json, result: ResourceResult) -> str:
        members = await _look(state, applied)
        pod = members.choose(lambda wire: self._order(_to_pod(wire)) if self._order else 0)
        if state.session.dry_run and members.outdated:
            result.action, result.note = "update", f"It would replace {', '.join(map(name_of, members.outdated))}."
        if isinstance(pod, str) or state.session.dry_run:
            return pod if isinstance(pod, str) else f"pod {name_of(pod)} is next"
        preconditions = {"uid": pod["metadata"]["uid"]}
        if not is_ready(pod):  # It has passed no gate, so it must not have recovered meanwhile.
            preconditions["resourceVersion"] = pod["metadata"]["resourceVersion"]
        elif self._is_given_up:
            return "its stage is being undone"
        elif obstacle := await self._prepare(state, applied, pod):
            return obstacle
        endpoint, key = await state.session.locate(POD, key_of(pod))
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": key.name}}
        body["deleteOptions"] = {"preconditions": preconditions}
        try:
            await state.door.write(partial(state.session.post, endpoint, key, body, "ctrlfwk", "/eviction"))
        except ApiError as error:
            if error._is_over_budget:
                return f"a disruption budget holds pod {key.name}"
            if error.code not in (404, 409):
                raise
        else:
            state.session.log_change("Evicted", POD, key)
            state.ctx.event("PodReplaced", f"Evicted pod {key.name}, which was outdated")
        return f"pod {key.name} is being replaced"

    async def _prepare(self, state: ReconcileState, applied: Json, pod: Json) -> str | None:
        """What a ready pod is held by. The author's code may be slow, so the members are looked at again after it."""
        subject = ""
        try:
            for name, gate in self._gates.items():
                subject = f"the gate {name}"
                is_open = await threads.call(gate, state.ctx, _to_pod(pod))
                if isinstance(is_open, EarlyReturn | RequeueIn):  # It means "wait", and would count as true.
                    raise UsageError(f"It returned a {type(is_open).__name__}. Return True or False.")
                if not is_open:
                    return f"the gate {name} holds pod {name_of(pod)}"
            if self._before_replace:
                subject = "with_before_replace"
                answer = await state.door.call(f"the hook {subject}", self._before_replace, state.ctx, _to_pod(pod))
                if blocker := from_answer(answer, "it is not done yet", state.session.redactor):
                    raise Blocked(blocker._replace(again_in=blocker.again_in or _POLL_SECONDS))
        except Exception as error:
            raise Blocked(state.explain(error).about(f"{subject}, for pod {name_of(pod)}")) from None
        if not subject:
            return None
        uid = pod["metadata"]["uid"]
        again = (await _look(state, applied)).choose(lambda wire: wire["metadata"]["uid"] != uid)
        return again if isinstance(again, str) else None if again["metadata"]["uid"] == uid else "its pods have changed"


def _is_rolled_out(stateful_set: Json) -> bool:
    status, replicas = stateful_set.get("status") or {}, stateful_set["spec"].get("replicas", 1)
    counts = (status.get(count, 0) for count in ("replicas", "updatedReplicas", "readyReplicas"))
    return status.get("observedGeneration") == stateful_set["metadata"]["generation"] and set(counts) == {replicas}


async def _look(state: ReconcileState, applied: Json) -> Members:
    """The pods are read last, so that nothing is newer than what says who is up."""
    session = state.session
    live = await session.read(*await session.locate(STATEFUL_SET, key_of(applied)))
    if not live or any(live["metadata"][each] != applied["metadata"][each] for each in ("uid", "generation")):
        raise Blocked(not_ready("its StatefulSet has just changed", _POLL_SECONDS))
    selector = {"labelSelector": to_selector(live["spec"]["selector"]).labels}
    pods = await session.search(await session.discovery.find(POD), key_of(live).namespace, selector, whole=True)
    return Members(live, [pod for pod in pods if is_made_by(pod, STATEFUL_SET.kind, live)])


def _to_pod(wire: Json) -> object:
    from ctrlfwk.kinds import Pod  # Its models are many, and few operators need them.

    return load(Pod, wire)
