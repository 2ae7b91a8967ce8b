"""Takes objects through their reconcilers as dry runs, each on an overlay of its own."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ctrlfwk._deploy.plan.forecast import forecast
from ctrlfwk._deploy.plan.masking import Masker, learn
from ctrlfwk._deploy.plan.overlay import Identity, OverlayCache, identify, identity_of
from ctrlfwk._deploy.plan.result import ObjectPlan
from ctrlfwk._engine.outcome.results import Outcome
from ctrlfwk._engine.primary.metadata_keys import PAUSE
from ctrlfwk._engine.record.places import Place
from ctrlfwk._engine.services import ExecutorServices
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._engine.workflow import Workflow
from ctrlfwk._features.dependencies.dependency import DEPENDENCIES
from ctrlfwk._model.identity import parse_gvk
from ctrlfwk._model.objects.status import Status
from ctrlfwk._model.selectors.selector import describe
from ctrlfwk._model.wire import Json, key_of
from ctrlfwk._reconciler.former import FormerName
from ctrlfwk._reconciler.loader import Loader
from ctrlfwk._reconciler.reconciler import Reconciler
from ctrlfwk._reconciler.registration import Registration, register
from ctrlfwk._runtime.logs.log import LogScope, format_traceback, log, log_scope
from ctrlfwk._runtime.observer import Observer
from ctrlfwk._runtime.session import DryRunSession

_TIMEOUT_SECONDS = 300.0
_AT_ONCE = 8


@dataclass
class DryRun:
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


class DryRunner:
    def __init__(self, overlay: OverlayCache) -> None:
        self._overlay = overlay
        self._services = ExecutorServices(Observer(), _TIMEOUT_SECONDS)
        self.registrations: list[Registration] = []
        self.secrets: list[Json] = []
        """These are masked in every later dry run, whether or not it reads them."""
        self._formers: dict[str, FormerName] = {}

    async def add(self, reconcilers: Sequence[Reconciler[Any, Any]]) -> None:
        """This asks for their selectors, which may read what has been staged."""
        for reconciler in reconcilers:
            session = DryRunSession(self._overlay)
            self.registrations.append(made := await register(reconciler, self._services, self._overlay, session))
            if made.profile.former_name:
                self._formers[made.name] = FormerName(made, self._overlay, Loader(reconciler))

    async def run_all(self, wires: Sequence[Json]) -> list[DryRun]:
        slots = asyncio.Semaphore(_AT_ONCE)

        async def in_slot(wire: Json) -> DryRun:
            async with slots:
                return await self._run(wire)

        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(in_slot(wire)) for wire in wires]
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return [task.result() for task in tasks]

    async def _run(self, wire: Json) -> DryRun:
        """Objects do not see each other's writes, so the result does not depend on which came first."""
        dry_run = DryRun(wire)
        overlay = OverlayCache(self._overlay.api, self._overlay)
        for registration in self.registrations:
            if registration.gvk == parse_gvk(wire["apiVersion"], wire["kind"]):
                plan, workflow = await self._execute(registration, wire, overlay)
                dry_run.plans.append(plan)
                if workflow and workflow.state.context and not registration.is_foreign:
                    dry_run.statuses[registration.condition] = workflow.state.ctx.object.status
        dry_run.reads = set(overlay.reads)
        dry_run.secrets = [each for each in overlay.seen if each.get("kind") == "Secret"]
        return dry_run

    async def _execute(
        self, registration: Registration, wire: Json, overlay: OverlayCache
    ) -> tuple[ObjectPlan, Workflow | None]:
        key, exists = key_of(wire), "uid" in wire["metadata"]
        is_selected = exists and registration.selector.matches(wire)
        scope = LogScope(controller=registration.name, object=str(key), step="")
        for secret in self.secrets:
            learn(scope.redactor, secret)
        log_scope.set(scope)
        overlay.client_writes = []
        session = DryRunSession(overlay)
        workflow = await registration.load(wire, session) if exists else await registration.load_gone(key, session)
        if workflow is None and wire["metadata"].get("deletionTimestamp") and registration.is_foreign:
            message = "Its children are deleted once it is gone."
            return ObjectPlan(registration.gvk, key, registration.name, "deleting", "Deleting", [message]), None
        if workflow is None and is_selected:
            message = f"It has the label {PAUSE}. To see what would follow, plan a file without it."
            return ObjectPlan(registration.gvk, key, registration.name, "paused", messages=[message]), None
        # A deletion strikes it.
        recorded = list(workflow.state.record.values.get(DEPENDENCIES) or ()) if workflow else []
        outcome = await workflow.execute() if workflow else Outcome()
        if workflow and (former := self._formers.get(registration.name)):
            outcome = outcome._replace(steps=[*outcome.steps, *(await former.finish(workflow)).steps])
        has_work = outcome.blockers or any(result.resources for result in outcome.steps)
        if workflow is None or not (workflow.is_served or has_work or registration.has_claimed(wire)):
            message = f"The reconciler serves only {describe(registration.selector)}."
            return ObjectPlan(registration.gvk, key, registration.name, "unselected", messages=[message]), None
        masker = self._masker(workflow.state, recorded, overlay)
        for blocker in outcome.blockers:
            if blocker.error:
                trace = masker.clean(format_traceback(blocker.error))
                log.bind(traceback=trace, step=blocker.step).error("{}", masker.clean(blocker.message))
        return forecast(workflow, outcome, overlay, masker), workflow

    def _masker(self, state: ReconcileState, recorded: Sequence[Place], overlay: OverlayCache) -> Masker:
        owner = state.primary
        staged = overlay.staged.get(identify(owner.ownership.gvk, owner.key))
        inputs = {identify(each.gvk, each.key) for each in state.dependencies if each.key}
        public = [owner.wire, *filter(None, staged or ())]
        public += [wire for identity in inputs for wire in overlay.reads.get(identity, ())]
        public += [wire for each in state.dependencies if each.is_list for wire in each.found]
        # A Secret that is missing now, or that the last version read, may have been copied all the same.
        kinds = {each.kind for each in overlay.reads} | {each.gvk.kind for each in state.dependencies}
        kinds.update(each.gvk.kind for each in recorded)
        return Masker(
            [*self.secrets, *overlay.seen, owner.wire],
            public=public,
            had_secrets="Secret" in kinds,
            redactor=state.session.redactor,
        )
