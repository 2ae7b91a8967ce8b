"""What a controller calls: one reconcile from end to end, and what the runtime cannot know of our marks."""

import contextlib
import math
import sys
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Self

from ctrlfwk._engine.outcome.blocker import WAIT_SECONDS, summarize, to_result
from ctrlfwk._engine.primary.metadata_keys import OWNER_LABEL, is_paused
from ctrlfwk._engine.primary.primary import Postponed, Superseded
from ctrlfwk._engine.primary.tags import owner_of, tags_naming, tags_of
from ctrlfwk._engine.record.holder import LEASE, is_holder
from ctrlfwk._engine.report.events import EventRecorder
from ctrlfwk._engine.report.report import Report, Reporter
from ctrlfwk._engine.services import ExecutorServices
from ctrlfwk._engine.workflow import Workflow
from ctrlfwk._features.background.task import end_outdated_tasks
from ctrlfwk._features.children.jobs import JOB, free_orphans
from ctrlfwk._features.dependencies.managed_by import referrers
from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._model.objects.status import timestamp
from ctrlfwk._model.patches.merge import merged
from ctrlfwk._model.wire import Json, finalizers_of, key_of
from ctrlfwk._reconciler.former import FormerName
from ctrlfwk._reconciler.members import former_name_of
from ctrlfwk._reconciler.reconciler import Reconciler, kind_of, reconciled_gvk
from ctrlfwk._reconciler.registration import Registration, register
from ctrlfwk._runtime.cache.cache import Cache
from ctrlfwk._runtime.logs.log import log
from ctrlfwk._runtime.queue.work_queue import Result
from ctrlfwk._runtime.session import Session
from ctrlfwk._runtime.tasks.pool import Owner


class ReconcileHandler:
    def __init__(self, registration: Registration, cache: Cache, namespaced: bool) -> None:
        loader = registration.loader
        assert loader
        self.name = registration.name
        self.gvk = registration.gvk
        self.namespaced = namespaced
        self.selector = registration.selector
        self.is_foreign = registration.is_foreign
        self.dependent_kinds = registration.dependent_kinds
        self.has_claimed: Callable[[Json], bool] = registration.has_claimed
        self.owner_of: Callable[[Hashable], ObjectKey | None] = registration.owner_of
        self.watched_fields: Callable[[Json], object] | None = loader.watched_fields
        self.wait_for_records = registration.holders.sync
        self.reporter = Reporter(EventRecorder(cache.api, self.name))
        self._registration = registration
        self._services = registration.services
        self._cache = cache
        self._former = FormerName(registration, cache, loader) if registration.profile.former_name else None

    @classmethod
    async def start(
        cls, reconciler: Reconciler[Any, Any], services: ExecutorServices, cache: Cache, namespace: str
    ) -> Self:
        if former_name_of(reconciler) and not getattr(sys.modules.get(type(reconciler).__module__), "__package__", ""):
            text = "{} has no `name` and is in no package, so a class of its name in another project would pass for it"
            log.warning(text, type(reconciler).__name__)
        if info := kind_of(reconciler).__kind__:
            namespaced = info.namespaced
        else:  # Only a watch of some namespaces needs to know.
            namespaced = not cache.namespaces or (await cache.discovery.find(reconciled_gvk(reconciler))).namespaced
        registration = await register(reconciler, services, cache, Session(cache), namespace)
        return cls(registration, cache, namespaced)

    async def reconcile(self, wire: Json, session: Session) -> Result:
        if self.gvk == LEASE and is_holder(wire["metadata"]["name"]):
            return Result()  # Its record would be one more.
        workflow = await self._registration.load(wire, session)
        if workflow is None and self._former and "deletionTimestamp" in wire["metadata"]:
            workflow = await self._former.load_deleted(wire, session)
        is_served = bool(workflow and workflow.is_served)
        await end_outdated_tasks(self._services.tasks, self.name, self.gvk, wire, is_served=is_served)
        if workflow is None:
            self._services.observer.waiting(self.name, key_of(wire), frozenset())
            primary = await self._registration.primary(wire, session)
            try:
                await self._registration.workflow(primary, session, is_served=False).tend()
            except Superseded:
                return Result(0)
            return Result()
        return await self._execute(workflow)

    async def reconcile_unseen(self, key: ObjectKey, session: Session) -> Result:
        """Only the server's word, and never a cache's, makes an owner gone."""
        is_named = any(map(self._cache.tagged, tags_naming(self.name, key)))
        if not (is_named or self._registration.holders.find(key) or (self._former and self._former.has_marks(key))):
            return Result()
        endpoint = await session.discovery.find(self.gvk)
        if endpoint.namespaced != bool(key.namespace):
            return Result()
        if wire := await session.read(endpoint, key):
            return await self.reconcile(wire, session)
        return await self._execute(await self._registration.load_gone(key, session))

    def is_overtaken(self, last: Json) -> bool:
        """To pause an object and take its finalizers off is the way to delete it with no cleanup."""
        is_spared = "deletionTimestamp" in last["metadata"] or (is_paused(last) and not finalizers_of(last))
        return not is_spared and bool(self._registration.finalizers_for(last))

    async def finalize_overtaken(self, last: Json, session: Session) -> Result:
        finalizers = {*finalizers_of(last), *self._registration.finalizers_for(last)}
        wire = merged(last, {"metadata": {"deletionTimestamp": timestamp(), "finalizers": sorted(finalizers)}})
        primary = await self._registration.primary(wire, session)
        primary.is_gone = True
        session.learn(wire)
        return await self._execute(self._registration.workflow(primary, session, is_served=True))

    def forget(self, key: ObjectKey) -> None:
        self._services.observer.waiting(self.name, key, frozenset())
        self._services.observer.credentials(self.name, key, {})
        self._services.observer.procedures(self.name, key, {})
        self.reporter.events.forget(key)
        if tasks := self._services.tasks:
            tasks.cancel_all_of(Owner(self.name, self.gvk, key))

    async def sweep(self) -> None:
        if JOB in self._registration.profile.owns and not self.is_foreign:
            await free_orphans(self._registration.profile, Session(self._cache))

    def named_owners(self) -> set[ObjectKey]:
        names = (self.name, self._former.name) if self._former else (self.name,)
        tagged = (owner_of(name, tag) for tag in self._cache.tags() for name in names)
        return {*filter(None, tagged), *self._registration.holders.owners()}

    def users_of(self, metadata: Json) -> Iterator[ObjectKey]:
        """Only a guess, since anyone who can edit an object can write such marks."""
        yield from referrers(metadata.get("annotations") or {}, self.gvk)
        if OWNER_LABEL + self.name in (metadata.get("labels") or ()):
            for reference in metadata.get("ownerReferences") or ():
                if reference.get("kind") == self.gvk.kind:  # It does not say whether its owner has a namespace.
                    yield from {ObjectKey(reference["name"], where) for where in (metadata.get("namespace", ""), "")}
        yield from filter(None, map(self.owner_of, tags_of(metadata)))

    async def _execute(self, workflow: Workflow) -> Result:
        state, report = workflow.state, Report(workflow.state, self._registration.condition, self.reporter)
        try:
            result = await self._run(workflow, report)
        except Superseded as cause:  # The object or its record has changed. What the pass has done is still stored.
            with contextlib.suppress(Superseded):
                await report.save_edits()
            self._services.observer.waiting(state.profile.name, state.primary.key, frozenset())
            # A new generation always wakes an object of our own. Any other change may be one that nothing watches.
            is_woken = not self.is_foreign and (state.primary.is_gone or state.primary.is_edited)
            result = Result(cause.seconds) if isinstance(cause, Postponed) else Result(None if is_woken else 0)
        finally:
            state.features.clear()  # Their removals refer back to the state, and a cycle would wait for the collector.
        try:
            if self._former and (failures := (await self._former.finish(workflow)).blockers):
                log.warning("Cannot yet undo what it did as {}: {}", self._former.name, summarize(failures)[1])
                result = to_result(failures, result.requeue_after)
        except Superseded:
            return Result(0)
        return result

    async def _run(self, workflow: Workflow, report: Report) -> Result:
        """The workflow, its report, and what to ask of the queue."""
        state, outcome = workflow.state, await workflow.execute(report.status.withdraw)
        outcome = await report.publish(outcome, is_served=workflow.is_served)
        awaited = frozenset(each.gvk for each in state.dependencies if each.is_awaited)
        self._services.observer.waiting(state.profile.name, state.primary.key, awaited)
        asked = state.context._delays if state.context else ()
        due_in = max(state.due_at - state.session.clock.now(), 0) if state.due_at < math.inf else None
        return to_result(outcome.blockers, *asked, due_in, WAIT_SECONDS if outcome.warnings else None)
