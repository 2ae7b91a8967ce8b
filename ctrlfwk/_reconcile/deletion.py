"""Lets a deleted object go: the author's cleanups, then our children, then our references.

Our own part works from the inventory, so nothing in the spec or in the author's code can hold it up.
"""

from ctrlfwk._client.errors import ApiError
from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._model.kube_object import KubeObject
from ctrlfwk._model.model import Json
from ctrlfwk._reconcile.blocker import WAIT_SECONDS, Blocker, Severity, from_answer
from ctrlfwk._reconcile.declarations.builder import check_all_built
from ctrlfwk._reconcile.declarations.dependency import Dependency
from ctrlfwk._reconcile.declarations.resource import Resource
from ctrlfwk._reconcile.declarations.step import DependencyStep, FinalizerStep, ResourceStep, Step
from ctrlfwk._reconcile.dependencies.annotator import Annotator
from ctrlfwk._reconcile.dependencies.references import release_references
from ctrlfwk._reconcile.dependencies.resolver import resolve
from ctrlfwk._reconcile.inventory import DEPENDENCIES_FINALIZER, RESOURCES_FINALIZER, Inventory
from ctrlfwk._reconcile.outcome import RequeueIn
from ctrlfwk._reconcile.ownership import DELETE, Ownership, deletion_policy_of
from ctrlfwk._reconcile.resources.applier import Child
from ctrlfwk._reconcile.resources.lifecycle import declare
from ctrlfwk._reconcile.resources.pruner import list_children
from ctrlfwk._reconcile.resources.removal import remove
from ctrlfwk._reconcile.state import ReconcileState
from ctrlfwk._runtime import threads
from ctrlfwk._runtime.log import log
from ctrlfwk._runtime.store import key_of

# The kinds of children that are still going may be watched no more, so they are polled.
_POLL_SECONDS = 2.0


class Deletion:
    def __init__(self, run: ReconcileState, annotator: Annotator) -> None:
        self._run = run
        self._annotator = annotator
        self._children: list[tuple[Resource, ObjectKey, KubeObject | None]] = []
        self._unloaded: Blocker | None = None
        """Why the author's declarations are not all known."""
        self._resources_unloaded: Blocker | None = None
        self._unread: Blocker | None = None
        """A request that failed. The author's code must not take what it was about for missing."""

    async def load(self, invalid: Blocker | None) -> None:
        """Resolve the dependencies without waiting, and read the children. No failure here stops the deletion."""
        run = self._run
        self._unloaded = self._resources_unloaded = invalid
        if invalid:
            return
        try:
            run.steps = check_all_built(run.reconciler.get_steps(run.ctx), Step, "get_steps")
        except Exception as error:
            self._unloaded = self._resources_unloaded = run.explain(error).about("get_steps")
        for step in run.steps:
            run.enter(step.name)
            try:
                await self._load_step(step)
            except Exception as error:
                log.debug("While finalizing: {}", run.explain(error).message)
                self._note_unread(run.explain(error))
                if isinstance(step, ResourceStep):
                    self._resources_unloaded = self._explain(error).about(step.name)

    async def finish(self) -> None:
        run, owner = self._run, self._run.owner
        owner.inventory.dependencies.update(run.annotated)
        owner.finalizers.add(RESOURCES_FINALIZER + owner.ownership.reconciler)
        if run.annotated or not run.reconciler.name:  # Go ctrlfwk may have put it there.
            owner.finalizers.add(DEPENDENCIES_FINALIZER)
        for stage in (self._run_cleanups, self._delete_children, self._run_hooks, self._release):
            await stage()
            if run.blockers:
                break
        else:
            owner.inventory = Inventory()
        await owner.save_inventory()

    async def _load_step(self, step: Step) -> None:
        run, reconciler = self._run, self._run.reconciler
        if isinstance(step, DependencyStep):
            given = [step._dependency] if step._dependency else reconciler.get_dependencies(run.ctx)
            for dependency in check_all_built(given, Dependency, "get_dependencies"):
                for blocker in await resolve(run, dependency):
                    self._note_unread(blocker)
        elif isinstance(step, ResourceStep):
            declared = reconciler.get_resources(run.ctx) if step._resources is None else step._resources
            for resource in check_all_built(declared, Resource, "get_resources"):
                run.output(resource, None)
                # The mark on a child may be older than the declaration, which has the last word on keeping it.
                uses = (
                    resource._output,
                    resource._after_finalize,
                    resource._after_delete,
                    resource._delete_on_finalize,
                )
                if resource._retain or any(uses):
                    await self._load_child(resource)

    def _explain(self, error: Exception) -> Blocker:
        """The author's code failed. An output that is `None` in spite of its type is the usual cause."""
        blocker = self._run.explain(error)._replace(reason="CleanupFailed")
        notes = [f" ({subject} is gone, so ctx.data.{field} is None)" for field, subject in self._run.absent.items()]
        return blocker._replace(message=blocker.message + "".join(notes))

    def _note_unread(self, blocker: Blocker) -> None:
        if blocker.reason in ("RequestFailed", "Forbidden"):
            self._unread = blocker

    async def _load_child(self, resource: Resource) -> None:
        run, key = self._run, resource._resolve_key()
        try:
            endpoint, key = await run.tracker.locate(resource._gvk, key)
            child = Child(resource, endpoint, key, await run.tracker.read(endpoint, key, watch=False))
        except ApiError as error:
            if error.code != 404:
                raise
            self._children.append((resource, key, None))  # Its kind is gone, but its hook is still owed.
            return
        run.scope.redactor.learn(child.live)
        if child.live and not run.owner.ownership.is_ours(child.live["metadata"], retained=resource._is_retained):
            child.live = None
        if child.live:
            declare(run, child, skipped=False)
        self._children.append((resource, key, obj := child.typed()))
        run.output(resource, obj)

    async def _run_cleanups(self) -> None:
        run, owner = self._run, self._run.owner
        declared = {
            step._qualified(owner.ownership.gvk.group): step for step in run.steps if isinstance(step, FinalizerStep)
        }
        owner.finalizers.update(declared)
        pending = owner.inventory.cleanups = owner.inventory.cleanups.union(declared).intersection(
            owner.metadata.get("finalizers") or ()
        )
        for name, step in reversed(declared.items()):
            if name in pending:
                run.enter(step.name)
                if blocker := self._unread or await self._clean_up(step):
                    run.hold(blocker.about(f"Cleanup {name}"))
                    return
                pending.remove(name)
        for name in sorted(pending):
            cause = self._unloaded or Blocker(
                Severity.FAILURE,
                "CleanupMissing",
                "get_steps no longer declares it. Declare it again, or remove the finalizer",
            )
            run.hold(cause.about(f"Cleanup {name} cannot be loaded"))

    async def _clean_up(self, step: FinalizerStep) -> Blocker | None:
        run = self._run
        if run.dry_run and not step._dry_run_safe:
            return None
        await run.owner.confirm()
        try:
            answer = await threads.call(step._fn, run.ctx)
            if isinstance(answer, bool):
                answer = None if answer else RequeueIn(WAIT_SECONDS)
            blocker = from_answer(answer, "it is not done yet", run.scope.redactor)
        except Exception as error:
            return self._explain(error)
        # An outside system sends no event, so even a cleanup that names no time is tried again.
        return blocker and blocker._replace(reason="CleanupPending", again_in=blocker.again_in or WAIT_SECONDS)

    async def _delete_children(self) -> None:
        run, owner = self._run, self._run.owner
        run.enter("finalize")
        if "orphan" in (owner.metadata.get("finalizers") or ()):
            return
        declared = {(resource._gvk.kind, key): (resource, obj) for resource, key, obj in self._children}
        for place in sorted(place for place, ours_to_delete in owner.inventory.children.items() if ours_to_delete):
            try:
                endpoint, found = await list_children(run, place)
                doomed = set()
                for wire in found:
                    metadata, key = wire["metadata"], key_of(wire)
                    resource, obj = declared.get((place.gvk.kind, key), (None, None))
                    if endpoint and _is_ours_to_delete(owner.ownership, metadata, resource, obj):
                        doomed.add(metadata["uid"])
                        if await remove(run, endpoint, wire):
                            run.find("resource", place.gvk, key, "delete", wire)
                            if resource and obj and not run.dry_run:
                                await run.call(resource._after_delete, obj)
                for wire in (await list_children(run, place))[1] if doomed and not run.dry_run else ():
                    if wire["metadata"]["uid"] in doomed:
                        message = f"Waiting for {place.gvk.kind} {key_of(wire)}: it is being deleted"
                        run.hold(Blocker(Severity.WAIT, "CleanupPending", message, _POLL_SECONDS))
            except Exception as error:
                run.hold(run.explain(error, place.gvk.kind, "owns").about(f"deleting {place.gvk.kind}"))

    async def _run_hooks(self) -> None:
        run, owner = self._run, self._run.owner
        if RESOURCES_FINALIZER + owner.ownership.reconciler not in (owner.metadata.get("finalizers") or ()):
            return
        if owner.inventory.has_finalize_hooks and (cause := self._resources_unloaded or self._unread):
            run.hold(cause.about("The after_finalize hooks cannot be loaded"))
        for resource, key, obj in self._children if not run.blockers and not run.dry_run else ():
            try:
                if resource._after_finalize:
                    await owner.confirm()
                    await run.call(resource._after_finalize, obj)
            except Exception as error:
                subject = f"The after_finalize hook of {resource._describe(key)}"
                run.hold(self._explain(error).about(subject))

    async def _release(self) -> None:
        run = self._run
        record = run.owner.inventory
        record.children, record.has_finalize_hooks = {}, False
        for blocker in await release_references(run, self._annotator, list(record.dependencies)):
            run.hold(blocker)


def _is_ours_to_delete(ownership: Ownership, metadata: Json, resource: Resource | None, obj: KubeObject | None) -> bool:
    if not ownership.may_remove(metadata) or (resource and resource._is_retained):
        return False
    if not ownership.can_reference(metadata.get("namespace", "")):
        return True
    if resource is None or obj is None:
        return deletion_policy_of(metadata) == DELETE
    required = resource._delete_on_finalize
    return bool(required(obj) if callable(required) else required)
