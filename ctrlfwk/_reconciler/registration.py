"""One reconciler as a Manager runs it: what is known of it at start, and which objects it has to do with."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ctrlfwk._engine.context.client import Client
from ctrlfwk._engine.feature import Feature
from ctrlfwk._engine.primary.metadata_keys import INVENTORY, is_paused
from ctrlfwk._engine.primary.ownership import client_manager, has_own_finalizer
from ctrlfwk._engine.primary.primary import Primary
from ctrlfwk._engine.primary.tags import fields_manager, owner_of, tags_of
from ctrlfwk._engine.profile import Profile
from ctrlfwk._engine.record.holder import Holder, Holders
from ctrlfwk._engine.record.keeper import Keeper
from ctrlfwk._engine.record.record import decode
from ctrlfwk._engine.record.section import CONDITION
from ctrlfwk._engine.record.status_copy import OldDefinitions, StatusCopy, status_texts
from ctrlfwk._engine.report.conditions import READY
from ctrlfwk._engine.services import ExecutorServices
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._engine.workflow import Workflow
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.selectors.selector import Selector
from ctrlfwk._model.wire import Json, annotations_of, key_of
from ctrlfwk._reconciler.features import FEATURES, Features
from ctrlfwk._reconciler.loader import Loader
from ctrlfwk._reconciler.members import profile_of
from ctrlfwk._reconciler.reconciler import Reconciler
from ctrlfwk._runtime import threads
from ctrlfwk._runtime.cache.cache import Cache
from ctrlfwk._runtime.session import Session


@dataclass(eq=False, repr=False)
class Registration:
    profile: Profile
    loader: Loader | None
    """With none, it can only release."""
    services: ExecutorServices
    holders: Holders
    selector: Selector
    features: Sequence[type[Feature]] = FEATURES

    def __post_init__(self) -> None:
        self.name = self.profile.name
        self.gvk = self.profile.gvk
        self.is_foreign = self.profile.is_foreign
        self.condition = "".join(map(str.capitalize, self.name.split("-"))) + READY if self.profile.is_named else READY
        self.dependent_kinds: Sequence[GVK] = list(dict.fromkeys([*self.profile.owns, *self.profile.patches]))
        self.owner_of = partial(owner_of, self.name)
        self._features = Features(self.features)

    async def load(self, wire: Json, session: Session) -> Workflow | None:
        """Gives `None` for an object that is left alone."""
        session.learn(wire)
        await self.holders.sync()
        metadata, is_selected = wire["metadata"], self.selector.matches(wire)
        is_served = is_selected
        if metadata.get("deletionTimestamp"):
            # A foreign object with nothing of ours on it is not held up by us. Its children go once it is gone.
            if not (is_served := self.is_marked(wire) or (is_selected and not self.is_foreign)):
                return None
        elif is_paused(wire) if is_selected else not (self.is_foreign or self.has_claimed(wire)):
            return None
        return self.workflow(await self.primary(wire, session), session, is_served=is_served)

    async def primary(self, wire: Json, session: Session) -> Primary:
        return Primary(wire, await session.discovery.find(self.gvk), self.name, session, is_foreign=self.is_foreign)

    async def load_gone(self, key: ObjectKey, session: Session) -> Workflow:
        """For a foreign object that the server has just said does not exist."""
        await self.holders.sync()
        primary = Primary.gone(key, await session.discovery.find(self.gvk), self.name, session)
        return self.workflow(primary, session, is_served=False)

    def is_marked(self, wire: Json) -> bool:
        """Whether the object itself carries our record, or a finalizer of ours."""
        metadata = wire["metadata"]
        if INVENTORY + self.name in (metadata.get("annotations") or ()) or has_own_finalizer(metadata, self.name):
            return True
        if not self.is_foreign:
            return self.name in status_texts(wire)
        return not self.finalizers_for(wire).isdisjoint(metadata.get("finalizers") or ())

    def finalizers_for(self, wire: Json) -> set[str]:
        """Those that its record calls for, whether or not it has them."""
        key = key_of(wire)
        second = self.holders.text_of(key) if self.is_foreign else status_texts(wire).get(self.name)
        copy = decode(second or annotations_of(wire).get(INVENTORY + self.name), key.namespace, self._features.sections)
        return copy.finalizers(self.name) if copy.owner in ("", str(key)) else set()

    def has_claimed(self, wire: Json) -> bool:
        key = key_of(wire)
        has_fields = fields_manager(self.name, key) in tags_of(wire["metadata"])
        return has_fields or self.holders.find(key) is not None or self.is_marked(wire)

    def workflow(self, primary: Primary, session: Session, *, is_served: bool) -> Workflow:
        context, invalid = self.loader.load(primary, session) if self.loader and is_served else (None, None)
        old = self.services.shared(OldDefinitions)
        second = Holder(self.holders, primary, session) if self.is_foreign else StatusCopy(primary, old)
        keeper = Keeper(primary, self._features.sections, second, dry_run=session.dry_run)
        if is_served and not (self.is_foreign or primary.is_deleted):
            keeper.record[CONDITION] = "" if self.condition == READY else self.condition
        state = ReconcileState(self.profile, self.services, session, primary, keeper, context)
        state.unknowns.unloaded = invalid
        return Workflow(state, self._features.for_sections, is_served=is_served)


async def register(
    reconciler: Reconciler[Any, Any], services: ExecutorServices, cache: Cache, session: Session, namespace: str = ""
) -> Registration:
    """Ask for the reconciler's selector, and read its bundles. `namespace` is the operator's own, if it is running."""
    profile = profile_of(reconciler)
    selector = Selector() & await reconciler.get_selector(Client(session, "", client_manager(profile.name)))
    # A large bundle takes seconds, which the loop cannot spare. A bad one is reported by each reconcile.
    with contextlib.suppress(UsageError):
        if profile.holdings:
            from ctrlfwk._features.bundles.rights import bundled_kinds

            bundled = await threads.call(partial(bundled_kinds, profile, is_scoped=bool(session.namespaces)))
            profile = replace(profile, owns=list(dict.fromkeys([*profile.owns, *bundled])))
    holders = Holders(profile, cache, namespace)
    made = Registration(profile, Loader(reconciler), services, holders, selector, reconciler._features)
    if not made.is_foreign:
        services.conditions_of(made.gvk)[made.condition] = selector
    return made
