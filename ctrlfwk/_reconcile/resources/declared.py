"""The children that one reconcile has declared so far. What is not among them after a full pass is pruned."""

from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._reconcile.inventory import ChildScope
from ctrlfwk._reconcile.metadata_keys import DELETE, RETAIN
from ctrlfwk._reconcile.primary.primary import Primary
from ctrlfwk._reconcile.resources.child import Child


class DeclaredChildren:
    def __init__(self, primary: Primary) -> None:
        self.scopes: dict[ChildScope, bool] = {}
        """As in the inventory."""
        self.has_finalize_hooks = False
        self._primary = primary
        self._identities: set[tuple[str, str, ObjectKey]] = set()

    def add(self, child: Child, *, skipped: bool = False) -> None:
        """Note the child here and in the inventory, which is saved before anything is written to the child."""
        gvk, inventory = child.endpoint.gvk, self._primary.inventory
        if self.has(gvk, child.key):
            raise UsageError("It is declared twice, and the two would undo each other. Declare it once.")
        self._identities.add((gvk.group, gvk.kind, child.key))
        if child.resource._after_finalize:
            self.has_finalize_hooks = inventory.has_finalize_hooks = True
        if child.deletion_policy != RETAIN and not (skipped and child.live is None):
            scope = ChildScope(gvk, child.key.namespace)
            we_delete = child.deletion_policy == DELETE or not self._primary.ownership.can_reference(scope.namespace)
            for scopes in (self.scopes, inventory.children):
                scopes[scope] = scopes.get(scope, False) or we_delete

    def has(self, gvk: GVK, key: ObjectKey) -> bool:
        return (gvk.group, gvk.kind, key) in self._identities
