"""Keeps an owner's managed-by references equal to what it declares.

A reference is recorded in the owner's inventory before it is added, and removed before it is struck from there, so
that a crash at any point leaves none that cannot be found.
"""

from ctrlfwk._client.errors import ApiError, UnknownKind
from ctrlfwk._model.errors import TerminalError
from ctrlfwk._model.model import Json
from ctrlfwk._reconcile import inventory
from ctrlfwk._reconcile.blocker import Blocker
from ctrlfwk._reconcile.dependencies.annotator import Annotator
from ctrlfwk._reconcile.dependencies.managed_by import Referrer
from ctrlfwk._reconcile.inventory import DependencyRef
from ctrlfwk._reconcile.state import ReconcileState
from ctrlfwk._runtime.log import log


async def update_references(run: ReconcileState, annotator: Annotator) -> list[Blocker]:
    """Release what is declared no more, save the inventory, and annotate what is new."""
    owner = run.owner
    owner.inventory.dependencies.update(run.annotated)
    troubles: list[Blocker] = []
    if run.knows_dependencies:
        stale = [target for target in owner.inventory.dependencies if not _is_declared(run, target)]
        troubles += await release_references(run, annotator, stale)
    await owner.save_inventory()
    referrer = Referrer(owner.ownership.gvk, owner.key)
    for target, wire in run.annotated.items():
        if wire is not None and not run.dry_run and annotator.needs_adding(target, wire, referrer):
            try:
                await owner.confirm()
                endpoint = await run.tracker.cache.discovery.find(target.gvk)
                run.listed.append(target)
                await annotator.set(endpoint, target.key, wire, referrer, listed=True)
            except ApiError as error:
                troubles.append(_explain(run, target, error))
    return troubles


async def release_references(run: ReconcileState, annotator: Annotator, targets: list[DependencyRef]) -> list[Blocker]:
    """Take the owner out of these annotations, and these out of its inventory, which is left to be saved."""
    owner, troubles = run.owner, []
    shared: list[DependencyRef] = []

    async def release_if_last() -> None:
        # A reconciler in another process may have left the same entry to us, at the same time.
        for target in [target for target in shared if not _is_shared(run, target)]:
            shared.remove(target)
            await _release(run, annotator, target)

    for target in sorted(targets):
        try:
            if not run.dry_run:
                await owner.confirm()
                if _is_shared(run, target):
                    shared.append(target)
                    owner.after_reload = release_if_last
                else:
                    await _release(run, annotator, target)
            owner.inventory.dependencies.discard(target)
        except ApiError as error:
            troubles.append(_explain(run, target, error))
    return troubles


async def take_back_references(run: ReconcileState, annotator: Annotator) -> None:
    """For an owner that went during this pass. The server ignores a finalizer that is added while a delete runs."""
    for target in run.listed:
        try:
            await _release(run, annotator, target)
        except ApiError as error:
            log.warning("It is gone, but stays listed in {}", _explain(run, target, error).message)


async def _release(run: ReconcileState, annotator: Annotator, target: DependencyRef) -> None:
    cache = run.tracker.cache
    try:
        endpoint = await cache.discovery.find_any_version(target.gvk)
        # Read afresh: a cache that has not yet seen the entry would take it for removed.
        wire: Json | None = await run.tracker.read(endpoint, target.key, watch=False)
    except (UnknownKind, TerminalError):
        return  # The kind is gone, or the inventory was edited to name something that cannot exist.
    if wire is not None:
        await annotator.set(endpoint, target.key, wire, Referrer(run.owner.ownership.gvk, run.owner.key), listed=False)


def _is_declared(run: ReconcileState, target: DependencyRef) -> bool:
    if target in run.annotated:
        return True
    for declared in run.unread:
        if (declared._gvk.group, declared._gvk.kind) == (target.gvk.group, target.gvk.kind):
            if callable(declared._key):
                return True
            key = declared._resolve_key()
            if key.name == target.key.name and target.key.namespace in ("", key.namespace):
                return True
    return False


def _is_shared(run: ReconcileState, target: DependencyRef) -> bool:
    """Whether the same entry stands for another version of the kind, or for another reconciler of the owner."""
    theirs = inventory.others(run.owner.metadata, run.owner.ownership.reconciler).values()
    mine = (other for other in run.annotated if other != target and not run.owner.metadata.get("deletionTimestamp"))
    return any(
        (other.gvk.group, other.gvk.kind, other.key) == (target.gvk.group, target.gvk.kind, target.key)
        for other in (*mine, *(each for record in theirs for each in record.dependencies))
    )


def _explain(run: ReconcileState, target: DependencyRef, error: ApiError) -> Blocker:
    subject = f"the managed-by annotation of {target.gvk.kind} {target.key}"
    return run.explain(error, target.gvk.kind, "annotates").about(subject)
