"""Takes objects through their reconcilers as dry runs, each on a stage of its own."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ctrlfwk._model.identity import parse_gvk
from ctrlfwk._model.model import Json
from ctrlfwk._model.status import Status
from ctrlfwk._plan.forecast import forecast
from ctrlfwk._plan.masking import Masker, learn
from ctrlfwk._plan.result import ObjectPlan
from ctrlfwk._plan.stage import Identity, Stage, identify, identity_of
from ctrlfwk._reconcile.executor import Executor, ExecutorServices
from ctrlfwk._reconcile.inventory import INVENTORY, decode
from ctrlfwk._reconcile.pause import PAUSE
from ctrlfwk._reconcile.reconciler import Reconciler
from ctrlfwk._reconcile.state import ReconcileState
from ctrlfwk._runtime.log import LogScope, format_traceback, log, log_scope
from ctrlfwk._runtime.observer import Observer
from ctrlfwk._runtime.store import key_of
from ctrlfwk._runtime.tracker import Tracker

_TIMEOUT_SECONDS = 300.0
_AT_ONCE = 8


@dataclass
class Rehearsal:
    """What one object's reconcilers came to."""

    wire: Json = field(repr=False)
    plans: list[ObjectPlan] = field(default_factory=list)
    reads: set[Identity] = field(default_factory=set)
    secrets: list[Json] = field(default_factory=list, repr=False)
    statuses: dict[str, Status] = field(default_factory=dict, repr=False)
    """The status as each reconciler left it, by the type of that reconciler's condition."""

    @property
    def identity(self) -> Identity:
        return identity_of(self.wire)


class Rehearser:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._services = ExecutorServices(stage, Observer(), timeout=_TIMEOUT_SECONDS, dry_run=True)
        self._secrets: list[Json] = []

    async def add(self, reconcilers: Sequence[Reconciler[Any, Any]]) -> None:
        """This asks for their selectors, which may read what has been staged."""
        for reconciler in reconcilers:
            await self._services.add(reconciler)

    def mask(self, secrets: Sequence[Json]) -> None:
        """Mask these in every later rehearsal, whether or not it reads them."""
        self._secrets += secrets

    async def rehearse_all(self, wires: Sequence[Json]) -> list[Rehearsal]:
        turns = asyncio.Semaphore(_AT_ONCE)

        async def in_turn(wire: Json) -> Rehearsal:
            async with turns:
                return await self._rehearse(wire)

        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(in_turn(wire)) for wire in wires]
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return [task.result() for task in tasks]

    async def _rehearse(self, wire: Json) -> Rehearsal:
        """Objects do not see each other's writes, so the result does not depend on which came first."""
        rehearsal = Rehearsal(wire)
        stage = Stage(self._stage.api, self._stage)
        for executor in self._services.executors:
            if executor.gvk == parse_gvk(wire["apiVersion"], wire["kind"]):
                plan, run = await self._execute(executor, wire, stage)
                rehearsal.plans.append(plan)
                if run and run.context:
                    rehearsal.statuses[executor.condition] = run.ctx.custom_resource.status
        rehearsal.reads = set(stage.reads)
        rehearsal.secrets = [each for each in stage.seen if each.get("kind") == "Secret"]
        return rehearsal

    async def _execute(self, executor: Executor, wire: Json, stage: Stage) -> tuple[ObjectPlan, ReconcileState | None]:
        key, is_selected = key_of(wire), executor.selector.matches(wire)
        scope = LogScope(controller=executor.name, object=str(key), step="")
        for secret in self._secrets:
            learn(scope.redactor, secret)
        log_scope.set(scope)
        stage.client_writes = []
        run = await executor.execute(wire, Tracker(stage, None))
        if run is None and is_selected:
            message = f"It has the label {PAUSE}. To see what would follow, plan a file without it."
            return ObjectPlan(executor.gvk, key, executor.name, "paused", messages=[message]), None
        if run is None:
            terms = ",".join(filter(None, (executor.selector.labels, executor.selector.fields)))
            message = f"The reconciler serves only {terms}."
            return ObjectPlan(executor.gvk, key, executor.name, "unselected", messages=[message]), None
        masker = self._masker(run, stage)
        for blocker in run.blockers:
            if blocker.error:
                trace = masker.clean(format_traceback(blocker.error))
                log.bind(traceback=trace, step=blocker.step).error("{}", masker.clean(blocker.message))
        return forecast(run, executor.gvk, stage, masker, is_selected=is_selected), run

    def _masker(self, run: ReconcileState, stage: Stage) -> Masker:
        owner = run.owner
        staged = stage.staged.get(identify(owner.ownership.gvk, owner.key))
        inputs = {identify(each.gvk, each.key) for each in run.findings if each.role == "dependency"}
        public = [owner.wire, *filter(None, staged or ())]
        public += [wire for identity in inputs for wire in stage.reads.get(identity, ())]
        # A Secret that is missing now, or that the last version read, may have been copied all the same.
        recorded = decode((owner.metadata.get("annotations") or {}).get(INVENTORY + owner.ownership.reconciler), "")
        kinds = {each.kind for each in stage.reads} | {each.gvk.kind for each in recorded.dependencies}
        return Masker(
            [*self._secrets, *stage.seen],
            public=public,
            had_secrets="Secret" in kinds,
            redactor=run.scope.redactor,
        )
