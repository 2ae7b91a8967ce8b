"""Moves what 1.1 stored under a foreign kind's default name, which all operators of that kind had in common.

A declared child is taken over by its own turn. The rest is undone under the former name, but only once something
that this reconciler declares has shown that the name was its own.
"""

from dataclasses import replace

from ctrlfwk._engine.outcome.results import Outcome
from ctrlfwk._engine.primary.metadata_keys import RESOURCES_FINALIZER
from ctrlfwk._engine.primary.primary import Primary
from ctrlfwk._engine.primary.tags import tags_naming, tags_of
from ctrlfwk._engine.record.holder import Holders
from ctrlfwk._engine.record.places import Place
from ctrlfwk._engine.record.record import NO_COPY
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._engine.workflow import Workflow
from ctrlfwk._features.children.child import ChildDeclaration
from ctrlfwk._features.children.hooks import observed
from ctrlfwk._features.children.jobs import JOBS
from ctrlfwk._features.dependencies.dependency import DEPENDENCIES
from ctrlfwk._features.finalizers.cleanups import CLEANUPS, Finalizers
from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._model.wire import Json
from ctrlfwk._reconciler.loader import Loader
from ctrlfwk._reconciler.registration import Registration
from ctrlfwk._runtime.cache.cache import Cache
from ctrlfwk._runtime.session import Session


class FormerName:
    def __init__(self, current: Registration, cache: Cache, loader: Loader) -> None:
        self.name = current.profile.former_name
        profile = replace(current.profile, name=self.name, former_name="", delete_children_on_release=False)
        holders = Holders(replace(profile, is_foreign=False), cache)  # 1.1 had none.
        self.registration = Registration(profile, loader, current.services, holders, current.selector)
        self._pruning = replace(self.registration, profile=replace(profile, delete_children_on_release=True))
        self._cache = cache
        self._was_ours = False

    def has_marks(self, key: ObjectKey, wire: Json | None = None) -> bool:
        tags = tags_naming(self.name, key)
        return any(map(self._cache.tagged, tags)) or bool(wire and self.registration.has_claimed(wire))

    async def load_deleted(self, wire: Json, session: Session) -> Workflow | None:
        """An owner whose deletion began before the move."""
        if not self._was_ours and (trial := await self.registration.load(wire, session)):
            state, recorded = trial.state, trial.state.record.values.get(DEPENDENCIES) or ()
            await trial.observe()
            is_held = RESOURCES_FINALIZER + self.name in state.primary.finalizers
            self._was_ours = (
                not state.feature(Finalizers).declared.keys().isdisjoint(state.primary.finalizers)
                or any(Place.of(each.gvk, each.key) in recorded for each in state.dependencies if each.key)
                or (is_held and any(turn.obj for turn, _ in observed(state)))
            )
        return await self.registration.load(wire, session) if self._was_ours else None

    async def finish(self, workflow: Workflow) -> Outcome:
        """After a pass under the present name."""
        state, primary = workflow.state, workflow.state.primary
        self._was_ours = self._was_ours or self._has_taken_over(state) or self._has_the_same_record(state)
        is_through = state.profile.former_name and state.results and not any(each.blockers for each in state.results)
        has_marks = state.session.dry_run or self.has_marks(primary.key, primary.wire)  # A plan has no cache to ask.
        if not (is_through and (self._was_ours or primary.is_gone) and has_marks):
            return Outcome()
        again = Primary(primary.wire, primary.endpoint, self.name, state.session, is_foreign=True)
        again.is_gone = primary.is_gone
        prunes = workflow.is_served or state.profile.delete_children_on_release
        release = (self._pruning if prunes else self.registration).workflow(again, state.session, is_served=False)
        for resource, turn in state.turns.items():
            # Declared fields are given up too, since the present name has them by now. In a plan it does not.
            stays = isinstance(resource, ChildDeclaration) and (state.session.dry_run or not resource._fields_only)
            if turn.key and stays:
                release.state.declare(turn.gvk, turn.key)
        return await release.execute()

    def _has_taken_over(self, state: ReconcileState) -> bool:
        tags = tags_naming(self.name, state.primary.key)
        return any(tags.intersection(tags_of(each.before["metadata"])) for each in state.turns.values() if each.before)

    def _has_the_same_record(self, state: ReconcileState) -> bool:
        sections = CLEANUPS, DEPENDENCIES, JOBS
        old, new = state.keeper.others().get(self.name, NO_COPY).values, dict(state.record.values)
        new[CLEANUPS] = {each.replace(state.profile.name, self.name, 1) for each in new.get(CLEANUPS) or ()}
        return any(set(new.get(each) or ()).intersection(old.get(each) or ()) for each in sections)
