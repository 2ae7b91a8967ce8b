"""One reconcile from end to end: load the object, walk the steps, prune, and report."""

import contextlib
import functools
from typing import Any, Self

from ctrlfwk._client.errors import ApiError
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.kube_object import gvk_of
from ctrlfwk._model.model import Json
from ctrlfwk._model.selector import Selector
from ctrlfwk._reconcile.blocker import WAIT_SECONDS, to_result
from ctrlfwk._reconcile.client import Client
from ctrlfwk._reconcile.conditions import READY, condition_type
from ctrlfwk._reconcile.declarations.bundle import Bundle
from ctrlfwk._reconcile.dependencies.references import References
from ctrlfwk._reconcile.events import EventRecorder
from ctrlfwk._reconcile.inventory import Inventory
from ctrlfwk._reconcile.metadata_keys import INVENTORY
from ctrlfwk._reconcile.ownership import client_manager
from ctrlfwk._reconcile.pause import is_paused
from ctrlfwk._reconcile.primary.inventory_writer import InventoryWriter
from ctrlfwk._reconcile.primary.loader import Loader
from ctrlfwk._reconcile.primary.primary import Primary, Superseded
from ctrlfwk._reconcile.primary.status_writer import StatusWriter
from ctrlfwk._reconcile.reconciler import Reconciler, kind_of, name_of
from ctrlfwk._reconcile.report import Report
from ctrlfwk._reconcile.results import Outcome
from ctrlfwk._reconcile.services import ExecutorServices, ReadyCondition
from ctrlfwk._reconcile.state import ReconcileState
from ctrlfwk._reconcile.workflow import Workflow
from ctrlfwk._runtime import threads
from ctrlfwk._runtime.log import log
from ctrlfwk._runtime.queue import Result
from ctrlfwk._runtime.session import Session
from ctrlfwk._runtime.store import key_of


class Executor:
    def __init__(
        self, reconciler: Reconciler[Any, Any], services: ExecutorServices, selector: Selector, events: EventRecorder
    ) -> None:
        model = kind_of(reconciler)
        self.name = name_of(reconciler)
        self.gvk = gvk_of(model)
        self.namespaced = model.__kind__ is None or model.__kind__.namespaced
        self.selector = selector
        self.condition = condition_type(self.name) if reconciler.name else READY
        self._reconciler = reconciler
        self._services = services
        self._events = events
        self._loader = Loader(reconciler)
        self._has_checked_steps = False
        services.conditions.append(ReadyCondition(self.gvk, selector, self.condition))

    async def reconcile(self, wire: Json, session: Session) -> Result:
        workflow = await self.load(wire, session)
        if workflow is None:
            return self._to_result(wire, None, Outcome(()))
        state = workflow.state
        report = Report(state, self._status_writer(state), self._events)
        try:
            outcome = await self.execute(workflow)
            if workflow.is_selected or state.primary.is_deleted:
                outcome = await report.publish(outcome)
        except Superseded:
            with contextlib.suppress(Superseded):
                await report.save_edits()
            if state.primary.is_gone:
                await References(state, self._services.annotator).take_back(workflow.dependencies)
            return self._to_result(wire, None, Outcome(()))
        return self._to_result(wire, workflow, outcome)

    async def execute(self, workflow: Workflow) -> Outcome:
        """All of a reconcile but its report."""
        state, references = workflow.state, References(workflow.state, self._services.annotator)
        if not (workflow.is_selected or state.primary.is_deleted):
            return await self._release(state, references)
        try:
            async with workflow.deadline(self._services.timeout):
                if state.primary.is_deleted:
                    await workflow.finalize(references)
                elif await workflow.reconcile():
                    await workflow.prune()
            troubles = [] if state.primary.is_deleted else await references.update(*workflow.declared_dependencies())
        except ApiError as error:
            return Outcome([*workflow.blockers, state.explain(error)])
        return Outcome(workflow.blockers, [trouble.message for trouble in troubles])

    async def load(self, wire: Json, session: Session) -> Workflow | None:
        """Gives `None` for an object that is left alone."""
        metadata, is_selected = wire["metadata"], self.selector.matches(wire)
        is_deleted = bool(metadata.get("deletionTimestamp"))
        if not (is_selected or self.has_claimed(metadata)) or (is_paused(wire) and is_selected and not is_deleted):
            return None
        primary = Primary(wire, await session.discovery.find(self.gvk), self.name, session)
        writer = InventoryWriter(primary)
        context, invalid = self._loader.load(primary, session) if is_selected or is_deleted else (None, None)
        if self.condition != READY and is_selected and not is_deleted:
            primary.inventory.condition = self.condition
        services = self._services
        state = ReconcileState(self._reconciler, session, primary, writer, context, services.gets_ready_condition)
        return Workflow(state, services, invalid, is_selected=is_selected)

    @classmethod
    async def start(cls, reconciler: Reconciler[Any, Any], services: ExecutorServices, session: Session) -> Self:
        """Ask for the reconciler's selector, and read its bundles."""
        name = name_of(reconciler)
        selector = Selector() & await reconciler.get_selector(Client(session, "", client_manager(name)))
        for bundle in (each for each in reconciler.owns if isinstance(each, Bundle)):
            # A large bundle takes seconds, which the loop cannot spare. A bad one is reported by each reconcile.
            with contextlib.suppress(UsageError):
                await threads.call(bundle._documents)
        return cls(reconciler, services, selector, EventRecorder(session.api, name))

    def has_claimed(self, metadata: Json) -> bool:
        return INVENTORY + self.name in (metadata.get("annotations") or ())

    async def _release(self, state: ReconcileState, references: References) -> Outcome:
        """An object that has left the selector loses our bookkeeping, and keeps its children and all outside state."""
        primary = state.primary
        cleanups, troubles = primary.inventory.cleanups, await references.release(primary.inventory.dependencies)
        for trouble in troubles:
            log.warning("Cannot release it yet: {}", trouble.message)
        if not troubles:
            await self._status_writer(state).withdraw()
            primary.inventory = Inventory()
            await references.save_inventory()
            await state.session.call(_log_release, cleanups, has_effects=True)
        return Outcome(troubles)

    def _status_writer(self, state: ReconcileState) -> StatusWriter:
        siblings = functools.partial(self._services.conditions_on, self.gvk)
        return StatusWriter(state.primary, self.condition, siblings, state.session.redactor)

    def _to_result(self, wire: Json, workflow: Workflow | None, outcome: Outcome) -> Result:
        awaited = (each.dependency._gvk for each in workflow.dependencies if each.is_awaited) if workflow else ()
        self._services.observer.waiting(self.name, key_of(wire), frozenset(awaited))
        if workflow and workflow.steps and not (self._has_checked_steps or workflow.state.primary.is_deleted):
            self._has_checked_steps = True
            workflow.warn_of_unused_declarations()
        delay = workflow.state.context._requeue_after if workflow and workflow.state.context else None
        if outcome.warnings:
            delay = WAIT_SECONDS if delay is None else min(delay, WAIT_SECONDS)
        return to_result(outcome.blockers, delay)


async def _log_release(cleanups: set[str]) -> None:
    if cleanups:
        log.warning(
            "Outside the selector, so {} will not run. If another deployment serves it, name the two apart",
            ", ".join(sorted(cleanups)),
        )
    log.info("Released: it has left the selector")
