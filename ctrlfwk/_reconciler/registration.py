"""One reconciler as a Manager runs it: what is known of it at start, and which objects it has to do with."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self

from ctrlfwk._engine.context.client import Client
from ctrlfwk._engine.primary.metadata_keys import INVENTORY
from ctrlfwk._engine.primary.ownership import client_manager
from ctrlfwk._engine.primary.pause import is_paused
from ctrlfwk._engine.primary.primary import Primary
from ctrlfwk._engine.primary.tags import fields_manager, owner_of, tags_of
from ctrlfwk._engine.record.keeper import InventoryWriter
from ctrlfwk._engine.report.conditions import READY, condition_type
from ctrlfwk._engine.report.events import EventRecorder
from ctrlfwk._engine.report.report import Reporter
from ctrlfwk._engine.report.status_writer import StatusWriter
from ctrlfwk._engine.services import ExecutorServices, ReadyCondition
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._engine.steps.resource_step import DependencyStep, ResourceStep
from ctrlfwk._engine.steps.step import Step
from ctrlfwk._engine.workflow import Workflow
from ctrlfwk._features.bundles.bundle import Bundle
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.model import Json
from ctrlfwk._model.objects.custom_resource import is_foreign
from ctrlfwk._model.selectors.selector import Selector
from ctrlfwk._reconciler.loader import Loader
from ctrlfwk._reconciler.reconciler import Reconciler, kind_of, kinds_in, name_of, narrows_watch, reconciled_gvk
from ctrlfwk._runtime import threads
from ctrlfwk._runtime.cache.store import key_of
from ctrlfwk._runtime.logs.log import log
from ctrlfwk._runtime.session import Session


class Registration:
    def __init__(
        self, reconciler: Reconciler[Any, Any], services: ExecutorServices, selector: Selector, session: Session
    ) -> None:
        self.name = name_of(reconciler)
        self.gvk = reconciled_gvk(reconciler)
        self.is_foreign = is_foreign(kind_of(reconciler))
        self.namespaced = True
        self.selector = selector
        self.condition = condition_type(self.name) if reconciler.name else READY
        self.services = services
        self.reporter = Reporter(EventRecorder(session.api, self.name))
        self._reconciler = reconciler
        self._loader = Loader(reconciler)
        # With --watch-namespace, the rights for a bundle's object that names its namespace end at that namespace.
        self._owned = kinds_in(reconciler, "owns", with_named_namespace=not session.namespaces)
        self._patched = kinds_in(reconciler, "patches")
        self.dependent_kinds: Sequence[GVK] = list(dict.fromkeys([*self._owned, *self._patched]))
        self.watched_fields: Callable[[Json], object] | None = (
            self._loader.watched_fields if narrows_watch(reconciler) else None
        )
        self._has_checked_steps = False
        if not self.is_foreign:
            services.conditions.append(ReadyCondition(self.gvk, selector, self.condition))

    @classmethod
    async def start(cls, reconciler: Reconciler[Any, Any], services: ExecutorServices, session: Session) -> Self:
        """Ask for the reconciler's selector, and read its bundles."""
        name = name_of(reconciler)
        selector = Selector() & await reconciler.get_selector(Client(session, "", client_manager(name)))
        for bundle in (each for each in reconciler.owns if isinstance(each, Bundle)):
            # A large bundle takes seconds, which the loop cannot spare. A bad one is reported by each reconcile.
            with contextlib.suppress(UsageError):
                await threads.call(bundle._documents)
        made = cls(reconciler, services, selector, session)
        if info := kind_of(reconciler).__kind__:
            made.namespaced = info.namespaced
        elif session.namespaces:  # Only a watch of some namespaces needs to know.
            made.namespaced = (await session.discovery.find(made.gvk)).namespaced
        if made.is_foreign and made.dependent_kinds and not reconciler.name:
            log.warning(
                "{} has no name, so it would take another operator's {!r} reconciler for itself. Give it a `name`",
                type(reconciler).__name__,
                name,
            )
        return made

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

    async def load_gone(self, key: ObjectKey, session: Session) -> Workflow:
        """For a foreign object that the server has just said does not exist."""
        primary = Primary.gone(key, await session.discovery.find(self.gvk), self.name, session)
        return self._workflow(primary, session, is_served=False)

    def has_claimed(self, metadata: Json) -> bool:
        key = key_of({"metadata": metadata})
        return self._has_inventory(metadata) or fields_manager(self.name, key) in tags_of(metadata)

    def owner_of(self, tag: Hashable) -> ObjectKey | None:
        return owner_of(self.name, tag)

    def warn_of_unused_declarations(self, steps: Sequence[Step]) -> None:
        """Overriding `get_steps` to add one step is an easy way to lose the default two."""
        if self._has_checked_steps or not steps:
            return
        self._has_checked_steps = True
        for method, kind, step in (
            ("get_dependencies", DependencyStep, "resolve_dynamic_dependencies"),
            ("get_resources", ResourceStep, "reconcile_resources"),
        ):
            is_overridden = getattr(type(self._reconciler), method) is not getattr(Reconciler, method)
            if is_overridden and not any(isinstance(each, kind) for each in steps):
                log.warning("{} is never called, since get_steps lacks steps.{}()", method, step)

    def _has_inventory(self, metadata: Json) -> bool:
        return INVENTORY + self.name in (metadata.get("annotations") or ())

    def _workflow(self, primary: Primary, session: Session, *, is_served: bool) -> Workflow:
        services, inventory_writer, status_writer = self.services, InventoryWriter(primary), None
        context, invalid = self._loader.load(primary, session) if is_served else (None, None)
        if not self.is_foreign:
            siblings = functools.partial(services.conditions_on, self.gvk)
            status_writer = StatusWriter(primary, self.condition, siblings, session.redactor)
            if self.condition != READY and is_served and not primary.is_deleted:
                primary.inventory.condition = self.condition
        state = ReconcileState(
            self._reconciler,
            session,
            primary,
            inventory_writer,
            context,
            services.gets_ready_condition,
            self._owned,
            self._patched,
        )
        return Workflow(state, services, status_writer, invalid, is_served=is_served)
