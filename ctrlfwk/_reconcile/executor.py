"""One reconcile from end to end: load the object, walk the steps, prune, and report."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Self

from cachetools import LRUCache

from ctrlfwk._client.errors import ApiError
from ctrlfwk._model.custom_resource import is_foreign
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.model import Json
from ctrlfwk._model.selector import Selector
from ctrlfwk._reconcile.background.task import version_of
from ctrlfwk._reconcile.blocker import WAIT_SECONDS, Blocker, to_result
from ctrlfwk._reconcile.client import Client
from ctrlfwk._reconcile.conditions import READY, RECONCILED, Verdict, condition_type
from ctrlfwk._reconcile.declarations.bundle import Bundle
from ctrlfwk._reconcile.dependencies.references import References
from ctrlfwk._reconcile.events import EventRecorder
from ctrlfwk._reconcile.metadata_keys import INVENTORY
from ctrlfwk._reconcile.ownership import client_manager
from ctrlfwk._reconcile.pause import is_paused
from ctrlfwk._reconcile.primary.inventory_writer import InventoryWriter
from ctrlfwk._reconcile.primary.loader import Loader
from ctrlfwk._reconcile.primary.primary import Primary, Superseded
from ctrlfwk._reconcile.primary.status_writer import StatusWriter
from ctrlfwk._reconcile.reconciler import Reconciler, kind_of, kinds_in, name_of, narrows_watch, reconciled_gvk
from ctrlfwk._reconcile.report import Report
from ctrlfwk._reconcile.results import Outcome
from ctrlfwk._reconcile.services import ExecutorServices, ReadyCondition
from ctrlfwk._reconcile.state import ReconcileState
from ctrlfwk._reconcile.tags import child_tag, fields_manager, owner_of, tags_of
from ctrlfwk._reconcile.users import users_of
from ctrlfwk._reconcile.workflow import Workflow
from ctrlfwk._runtime import threads
from ctrlfwk._runtime.log import log
from ctrlfwk._runtime.queue import Result
from ctrlfwk._runtime.session import Session
from ctrlfwk._runtime.store import key_of
from ctrlfwk._runtime.tasks import Owner

_VERDICTS_REMEMBERED = 10_000
_READY = {"status": "True", "reason": RECONCILED.reason, "message": RECONCILED.message}


class Executor:
    def __init__(
        self, reconciler: Reconciler[Any, Any], services: ExecutorServices, selector: Selector, events: EventRecorder
    ) -> None:
        self.name = name_of(reconciler)
        self.gvk = reconciled_gvk(reconciler)
        self.is_foreign = is_foreign(kind_of(reconciler))
        self.namespaced = True
        self.selector = selector
        self.condition = condition_type(self.name) if reconciler.name else READY
        self._verdicts: LRUCache[str, Json] = LRUCache(_VERDICTS_REMEMBERED)
        """By UID, what was last said of each foreign object that is not just Ready. Its status must not say so."""
        self._reconciler = reconciler
        self._services = services
        self._events = events
        self._loader = Loader(reconciler)
        self._kinds = kinds_in(reconciler, "owns"), kinds_in(reconciler, "patches")
        self.dependent_kinds: Sequence[GVK] = list(dict.fromkeys([*self._kinds[0], *self._kinds[1]]))
        self.watched_fields: Callable[[Json], object] | None = (
            self._loader.watched_fields if narrows_watch(reconciler) else None
        )
        self._has_checked_steps = False
        if not self.is_foreign:
            services.conditions.append(ReadyCondition(self.gvk, selector, self.condition))

    async def reconcile(self, wire: Json, session: Session) -> Result:
        workflow = await self.load(wire, session)
        await self._end_outdated_tasks(wire, is_served=bool(workflow and workflow.is_served))
        if workflow is None:
            return self._to_result(key_of(wire), None, Outcome(()))
        state = workflow.state
        report = self._report(state)
        try:
            outcome = await self.execute(workflow)
            if workflow.is_served:
                outcome = await self._publish(workflow, report, outcome)
            self._remember(state.primary.ownership.uid, report.verdict(outcome))
        except Superseded:
            return await self._abandon(workflow, report)
        return self._to_result(state.primary.key, workflow, outcome)

    async def execute(self, workflow: Workflow) -> Outcome:
        """All of a reconcile but its report."""
        state, references = workflow.state, References(workflow.state, self._services.annotator)
        troubles: list[Blocker] = []
        try:
            async with workflow.deadline(self._services.timeout):
                if not workflow.is_served:
                    await workflow.release(references, self._status_writer(state))
                elif state.primary.is_deleted:
                    await workflow.finalize(references)
                else:
                    await workflow.reconcile()
                    await workflow.prune()
            if workflow.is_served and not state.primary.is_deleted:
                troubles = await references.update(*workflow.declared_dependencies())
        except ApiError as error:
            return Outcome([*workflow.blockers, state.explain(error)])
        return Outcome(workflow.blockers, [*workflow.warnings, *(trouble.message for trouble in troubles)])

    async def load(self, wire: Json, session: Session) -> Workflow | None:
        """Gives `None` for an object that is left alone."""
        session.learn(wire)
        metadata, is_selected = wire["metadata"], self.selector.matches(wire)
        is_served = is_selected
        if metadata.get("deletionTimestamp"):
            # A foreign object with nothing of ours on it is not held up by us. Its children go once it is gone.
            if not (is_served := self._has_inventory(metadata) or (is_selected and not self.is_foreign)):
                return None
        elif is_paused(wire) if is_selected else not (self.is_foreign or self.has_claimed(metadata)):
            return None
        primary = Primary(wire, await session.discovery.find(self.gvk), self.name, session, is_foreign=self.is_foreign)
        return self._workflow(primary, session, is_served=is_served)

    async def reconcile_unseen(self, key: ObjectKey, session: Session) -> Result:
        """Only the server's word, and never a cache's, makes an owner gone."""
        endpoint = await session.discovery.find(self.gvk)
        if endpoint.namespaced != bool(key.namespace):
            return Result()
        if wire := await session.read(endpoint, key):
            return await self.reconcile(wire, session)
        workflow = await self.load_gone(key, session)
        return self._to_result(key, workflow, await self.execute(workflow))

    async def load_gone(self, key: ObjectKey, session: Session) -> Workflow:
        primary = Primary.gone(key, await session.discovery.find(self.gvk), self.name, session)
        return self._workflow(primary, session, is_served=False)

    @classmethod
    async def start(cls, reconciler: Reconciler[Any, Any], services: ExecutorServices, session: Session) -> Self:
        """Ask for the reconciler's selector, and read its bundles."""
        name = name_of(reconciler)
        selector = Selector() & await reconciler.get_selector(Client(session, "", client_manager(name)))
        for bundle in (each for each in reconciler.owns if isinstance(each, Bundle)):
            # A large bundle takes seconds, which the loop cannot spare. A bad one is reported by each reconcile.
            with contextlib.suppress(UsageError):
                await threads.call(bundle._documents)
        executor = cls(reconciler, services, selector, EventRecorder(session.api, name))
        if info := kind_of(reconciler).__kind__:
            executor.namespaced = info.namespaced
        elif session.namespaces:  # Only a watch of some namespaces needs to know.
            executor.namespaced = (await session.discovery.find(executor.gvk)).namespaced
        if executor.is_foreign and executor.dependent_kinds and not reconciler.name:
            log.warning(
                "{} has no name, so it would take another operator's {!r} reconciler for itself. Give it a `name`",
                type(reconciler).__name__,
                name,
            )
        return executor

    def ready_of(self, wire: Json) -> Json:
        """A foreign object's Ready condition, as it would be if we could set one."""
        return self._verdicts.get(wire["metadata"]["uid"], _READY)

    def forget(self, key: ObjectKey) -> None:
        self._services.observer.waiting(self.name, key, frozenset())
        self._events.forget(key)
        self._services.last_runs.pop((self.name, key), None)
        if tasks := self._services.tasks:
            tasks.cancel_all_of(Owner(self.name, self.gvk, key))

    def has_claimed(self, metadata: Json) -> bool:
        key = key_of({"metadata": metadata})
        return self._has_inventory(metadata) or fields_manager(self.name, key) in tags_of(metadata)

    def owner_of(self, tag: Hashable) -> ObjectKey | None:
        return owner_of(self.name, tag)

    def tags_of_owner(self, key: ObjectKey) -> Sequence[str]:
        return child_tag(self.name, key), fields_manager(self.name, key)

    def users_of(self, metadata: Json) -> Iterable[ObjectKey]:
        return users_of(self.name, self.gvk, metadata)

    def _has_inventory(self, metadata: Json) -> bool:
        return INVENTORY + self.name in (metadata.get("annotations") or ())

    def _workflow(self, primary: Primary, session: Session, *, is_served: bool) -> Workflow:
        writer = InventoryWriter(primary)
        context, invalid = self._loader.load(primary, session) if is_served else (None, None)
        if self.condition != READY and is_served and not (primary.is_deleted or self.is_foreign):
            primary.inventory.condition = self.condition
        has_condition = self._services.gets_ready_condition
        state = ReconcileState(self._reconciler, session, primary, writer, context, has_condition, *self._kinds)
        return Workflow(state, self._services, invalid, is_served=is_served)

    def _status_writer(self, state: ReconcileState) -> StatusWriter | None:
        siblings = functools.partial(self._services.conditions_on, self.gvk)
        return (
            None if self.is_foreign else StatusWriter(state.primary, self.condition, siblings, state.session.redactor)
        )

    def _report(self, state: ReconcileState) -> Report:
        status = self._status_writer(state)
        before = status.before if status else self.ready_of(state.primary.wire)
        return Report(state, status, self._events, before)

    async def _end_outdated_tasks(self, wire: Json, *, is_served: bool) -> None:
        if tasks := self._services.tasks:
            is_wanted = is_served and not wire["metadata"].get("deletionTimestamp")
            await tasks.keep_only(Owner(self.name, self.gvk, key_of(wire)), version_of(wire) if is_wanted else None)

    async def _publish(self, workflow: Workflow, report: Report, outcome: Outcome) -> Outcome:
        """A timer's edits to the status are part of its run, which so counts only if they were stored."""
        published = await report.publish(outcome)
        return await workflow.timers.record(outcome) if published == outcome else published

    def _remember(self, uid: str, verdict: Verdict) -> None:
        if self.is_foreign and verdict != RECONCILED:
            self._verdicts[uid] = {
                "status": str(verdict.is_ready),
                "reason": verdict.reason,
                "message": verdict.message,
            }
        else:
            self._verdicts.pop(uid, None)

    async def _abandon(self, workflow: Workflow, report: Report) -> Result:
        """The object changed under the reconcile."""
        primary = workflow.state.primary
        with contextlib.suppress(Superseded):
            await report.save_edits()
            workflow.timers.remember()
        if primary.is_gone:
            await References(workflow.state, self._services.annotator).take_back(workflow.dependencies)
        self._to_result(primary.key, None, Outcome(()))
        # A new generation always wakes an object of our own. A foreign one may have changed where nothing watches.
        return Result(requeue_after=0 if self.is_foreign else None)

    def _to_result(self, key: ObjectKey, workflow: Workflow | None, outcome: Outcome) -> Result:
        awaited = (each.dependency._gvk for each in workflow.dependencies if each.is_awaited) if workflow else ()
        self._services.observer.waiting(self.name, key, frozenset(awaited))
        if workflow and workflow.steps and not (self._has_checked_steps or workflow.state.primary.is_deleted):
            self._has_checked_steps = True
            workflow.warn_of_unused_declarations()
        delay = workflow.state.context._requeue_after if workflow and workflow.state.context else None
        delays = delay, workflow.timers.next_in if workflow else None, WAIT_SECONDS if outcome.warnings else None
        return to_result(outcome.blockers, min((each for each in delays if each is not None), default=None))
