"""One reconcile from end to end: load, run the steps or the deletion, then report."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from ctrlfwk._client.errors import ApiError
from ctrlfwk._model.errors import UsageError, describe_invalid
from ctrlfwk._model.identity import GVK
from ctrlfwk._model.kube_object import gvk_of
from ctrlfwk._model.merge import without_nulls
from ctrlfwk._model.model import Json
from ctrlfwk._model.selector import Selector
from ctrlfwk._reconcile.blocker import WAIT_SECONDS, Blocker, Severity, shorten, to_result
from ctrlfwk._reconcile.client import Client, load
from ctrlfwk._reconcile.conditions import READY, condition_type
from ctrlfwk._reconcile.context import Context
from ctrlfwk._reconcile.declarations.bundle import Bundle
from ctrlfwk._reconcile.declarations.output import new_data
from ctrlfwk._reconcile.deletion import Deletion
from ctrlfwk._reconcile.dependencies.annotator import Annotator
from ctrlfwk._reconcile.dependencies.references import release_references, take_back_references, update_references
from ctrlfwk._reconcile.events import EventRecorder
from ctrlfwk._reconcile.inventory import INVENTORY, Inventory
from ctrlfwk._reconcile.ownership import field_manager
from ctrlfwk._reconcile.pause import is_paused
from ctrlfwk._reconcile.primary.primary import Primary, Superseded
from ctrlfwk._reconcile.primary.status import Report
from ctrlfwk._reconcile.reconciler import Reconciler, data_class_of, kind_of, name_of
from ctrlfwk._reconcile.resources.applier import Applier
from ctrlfwk._reconcile.state import ReconcileState
from ctrlfwk._reconcile.workflow import run_steps, warn_of_unused_declarations
from ctrlfwk._runtime import threads
from ctrlfwk._runtime.backoff import LONGEST_RETRY
from ctrlfwk._runtime.cache import Cache
from ctrlfwk._runtime.log import LogScope, log, log_scope
from ctrlfwk._runtime.observer import Observer
from ctrlfwk._runtime.queue import Result
from ctrlfwk._runtime.redaction import Redactor
from ctrlfwk._runtime.store import key_of
from ctrlfwk._runtime.tracker import Tracker


class ExecutorServices:
    """What the executors of one Manager share."""

    def __init__(self, cache: Cache, observer: Observer, *, timeout: float, dry_run: bool = False) -> None:
        self.cache = cache
        self.observer = observer
        self.timeout = timeout
        self.dry_run = dry_run
        self.annotator = Annotator(cache)
        self.applier = Applier()
        self.executors: list[Executor] = []

    async def add(self, reconciler: Reconciler[Any, Any]) -> "Executor":
        executor = Executor(reconciler, self)
        client = Client(Tracker(self.cache, None), "", executor.client_manager, Redactor())
        executor.selector = Selector() & await reconciler.get_selector(client)
        for bundle in (each for each in reconciler.owns if isinstance(each, Bundle)):
            # A large one takes seconds, which the loop cannot spare. A bad one is reported by each reconcile.
            with contextlib.suppress(UsageError):
                await threads.call(bundle._documents)
        self.executors.append(executor)
        return executor

    def is_served(self, gvk: GVK) -> bool:
        return any((each.gvk.group, each.gvk.kind) == (gvk.group, gvk.kind) for each in self.executors)


class Executor:
    def __init__(self, reconciler: Reconciler[Any, Any], services: ExecutorServices) -> None:
        self._reconciler = reconciler
        self._services = services
        self._model = kind_of(reconciler)
        self._data_class = data_class_of(reconciler)
        self.name = name_of(reconciler)
        self.gvk = gvk_of(self._model)
        self.namespaced = self._model.__kind__ is None or self._model.__kind__.namespaced
        self.selector = Selector()
        self.condition = condition_type(self.name) if reconciler.name else READY
        # Under the resources' own manager, a client's apply would remove the fields that a mutator has set.
        self.client_manager = f"{field_manager(self.name)}.client"
        self._has_checked_steps = False
        self._events = EventRecorder(services.cache.api, self.name)

    def has_claimed(self, metadata: Json) -> bool:
        return INVENTORY + self.name in (metadata.get("annotations") or ())

    async def reconcile(self, wire: Json, tracker: Tracker) -> Result:
        run = await self.execute(wire, tracker)
        self._services.observer.waiting(self.name, key_of(wire), frozenset(run.awaited_kinds if run else ()))
        if run is None:
            return Result()
        delay = run.context._requeue_after if run.context else None
        if run.warnings:
            delay = WAIT_SECONDS if delay is None else min(delay, WAIT_SECONDS)
        return to_result(run.blockers, delay)

    async def execute(self, wire: Json, tracker: Tracker) -> ReconcileState | None:
        """Gives `None` for an object that is left alone."""
        services, metadata = self._services, wire["metadata"]
        is_deleted = bool(metadata.get("deletionTimestamp"))
        is_selected = self.selector.matches(wire)
        if not (is_selected or self.has_claimed(metadata)) or (is_paused(wire) and is_selected and not is_deleted):
            return None
        endpoint = await services.cache.discovery.find(self.gvk)
        owner = Primary(wire, endpoint, self.name, tracker, dry_run=services.dry_run)
        scope = log_scope.get() or LogScope(step="")
        run = ReconcileState(self._reconciler, owner, tracker, scope, services.is_served, services.dry_run)
        report = Report(run, self.condition, self._siblings)
        try:
            if is_selected or is_deleted:
                await self._serve(run, report, is_deleted=is_deleted)
            else:
                await self._release(run, report)
        except Superseded:
            if owner.is_gone:
                await take_back_references(run, services.annotator)
            return None
        return run

    async def _serve(self, run: ReconcileState, report: Report, *, is_deleted: bool) -> None:
        invalid = self._load(run, report)
        if self.condition != READY and not is_deleted:
            run.owner.inventory.condition = self.condition
        try:
            try:
                async with asyncio.timeout(self._services.timeout) as deadline:
                    await self._work(run, invalid, is_deleted=is_deleted)
            except TimeoutError:
                if not deadline.expired():
                    raise
                message = f"Step {run.step} did not end within {self._services.timeout:g} s (--reconcile-timeout)"
                run.hold(Blocker(Severity.ERROR, "Timeout", message, LONGEST_RETRY))
            if not is_deleted:
                run.enter("")
                run.warnings += [trouble.message for trouble in await update_references(run, self._services.annotator)]
        except ApiError as error:
            run.hold(run.explain(error))
        except Superseded:
            await report.write(judged=False)
            raise
        if not run.dry_run:
            try:
                await report.write(judged=True)
            except (ApiError, UsageError) as error:
                run.hold(run.explain(error).about("the status"))
            await report.tell(self._events)

    async def _work(self, run: ReconcileState, invalid: Blocker | None, *, is_deleted: bool) -> None:
        if is_deleted:
            deletion = Deletion(run, self._services.annotator)
            await deletion.load(invalid)
            await deletion.finish()
        elif invalid:
            run.hold(invalid)
        else:
            await run_steps(run, self._services.applier, self._services.observer)
            if run.steps and not self._has_checked_steps:
                self._has_checked_steps = True
                warn_of_unused_declarations(run)

    def _load(self, run: ReconcileState, report: Report) -> Blocker | None:
        """Make the context, or say why there is none."""
        try:
            # A free-form part of the status would be shared with the stored form, and edits to it would go unseen.
            wire = run.owner.wire
            resource = load(self._model, wire | {"status": without_nulls(wire.get("status") or {})})
        except ValidationError as error:
            # Mending a status wakes nobody, so that is looked at again.
            in_status = any(problem["loc"][:1] == ("status",) for problem in error.errors(include_input=False))
            again_in = WAIT_SECONDS if in_status else None
            return Blocker(Severity.TERMINAL, "InvalidSpec", shorten(describe_invalid(error)), again_in)
        except Exception as error:
            return run.explain(error).about(f"a validator of {self.gvk.kind}")
        try:
            data = new_data(self._data_class)
        except Exception as error:
            return run.explain(error).about(f"{self._data_class.__name__}()")
        client = Client(run.tracker, run.owner.key.namespace, self.client_manager, run.scope.redactor)
        run.context = Context(resource, data, client, self._services.cache.api.login, run.dry_run)
        report.remember_status()
        try:
            run.scope.fields = {**self._reconciler.get_log_fields(resource), **run.scope.fields}
        except Exception as error:
            return run.explain(error).about("get_log_fields")
        return None

    async def _release(self, run: ReconcileState, report: Report) -> None:
        """An object that has left the selector loses our marks, and keeps its children and all outside state."""
        owner = run.owner
        for blocker in await release_references(run, self._services.annotator, list(owner.inventory.dependencies)):
            log.warning("Cannot release it yet: {}", blocker.message)
            run.hold(blocker)
        if not run.blockers:
            if owner.inventory.cleanups and not run.dry_run:
                log.warning(
                    "Outside the selector, so {} will not run. If another deployment serves it, name the two apart",
                    ", ".join(sorted(owner.inventory.cleanups)),
                )
            await report.withdraw()
            owner.inventory = Inventory()
            await owner.save_inventory()
        if not (run.blockers or run.dry_run):
            log.info("Released: it has left the selector")

    def _siblings(self, wire: Json) -> Iterator[str]:
        for other in self._services.executors:
            is_sibling = other is not self and (other.gvk.group, other.gvk.kind) == (self.gvk.group, self.gvk.kind)
            if is_sibling and other.selector.matches(wire):
                yield other.condition
