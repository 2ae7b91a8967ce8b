"""The children that one reconcile has declared so far. What is not among them after a full pass is pruned."""

from ctrlfwk._engine.primary.metadata_keys import DELETE, RETAIN
from ctrlfwk._engine.primary.primary import Primary
from ctrlfwk._engine.primary.tags import owner_of
from ctrlfwk._engine.record.record import ChildScope, DependencyRef
from ctrlfwk._engine.teardown import Deletion
from ctrlfwk._features.children.child import Child
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK, ObjectKey


class DeclaredChildren:
    def __init__(self, primary: Primary) -> None:
        self.scopes: dict[ChildScope, bool] = {}
        """As in the inventory."""
        self.has_finalize_hooks = False
        self.fields: set[DependencyRef] = set()
        """As in the inventory."""
        self.is_ordered = False
        """Whether any has an edge."""
        self.skipped: list[Deletion] = []
        """Those that are to be deleted once their dependents are."""
        self.jobs: set[str] = set()
        """The digests of those that run once."""
        self._primary = primary
        self._identities: set[tuple[str, str, ObjectKey]] = set()

    def add(self, child: Child, *, skipped: bool = False) -> None:
        """Note the child here and in the inventory, which is saved before anything is written to the child."""
        gvk = child.endpoint.gvk
        if self.has(gvk, child.key):
            raise UsageError("It is declared twice, and the two would undo each other. Declare it once.")
        self._identities.add((gvk.group, gvk.kind, child.key))
        if child.resource._runs_once:
            self.jobs.add(child.resource._runs_once)
        if child.resource._after_finalize:
            self.has_finalize_hooks = self._primary.inventory.has_finalize_hooks = True
        self._record(child, {} if skipped else self.scopes, self.fields, skipped=skipped)

    def keep(self, child: Child) -> None:
        """A skipped child stays after all, so pruning must not strike its scope."""
        self._record(child, self.scopes, self.fields, skipped=False)

    def foresee(self, child: Child, *, skipped: bool) -> None:
        """Note a child in the inventory alone, before its turn."""
        self._record(child, {}, set(), skipped=skipped)

    def note_edges(self) -> None:
        self.is_ordered = True
        self._primary.inventory.is_ordered = not self._primary.ownership.is_foreign

    def _record(
        self, child: Child, scopes: dict[ChildScope, bool], fields: set[DependencyRef], *, skipped: bool
    ) -> None:
        gvk, inventory, ownership = child.endpoint.gvk, self._primary.inventory, self._primary.ownership
        if child.resource._fields_only:
            # The reconciled object takes its own fields with it, and a foreign one is found by its manager's name.
            is_found = ownership.is_foreign and owner_of(ownership.reconciler, ownership.fields_manager) is not None
            if not (is_found or self._primary.is_same(gvk, child.key) or (skipped and child.live is None)):
                inventory.fields.add(ref := DependencyRef(gvk, child.key))
                fields.update(() if skipped else [ref])
        elif ownership.is_foreign and child.deletion_policy != DELETE:
            pass  # It is found by its labels, so that its owner need not be written to.
        elif child.deletion_policy != RETAIN and not (skipped and child.live is None):
            scope = ChildScope(gvk, child.key.namespace)
            we_delete = child.deletion_policy == DELETE or not ownership.can_reference(scope.namespace)
            for each in (scopes, inventory.children):
                each[scope] = each.get(scope, False) or we_delete

    def has(self, gvk: GVK, key: ObjectKey) -> bool:
        return (gvk.group, gvk.kind, key) in self._identities
