"""Remembers that an owner has had a credential, so that the loss of all its copies is not taken for a beginning."""

from ctrlfwk._engine.feature import Feature, Why
from ctrlfwk._engine.record.section import map_section
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._model.identity import ObjectKey

CREDENTIALS = map_section("credentials", str, is_remembered=True)
"""By a digest of the Secret's name: the newest version's number, a space, and the owner's UID."""


class Credentials(Feature):
    section = CREDENTIALS

    def __init__(self) -> None:
        self.declared: set[str] = set()
        self.ages: dict[ObjectKey, tuple[float, float]] = {}

    async def conclude(self, state: ReconcileState) -> None:
        if self.ages:
            state.services.observer.credentials(state.profile.name, state.primary.key, self.ages)

    def undone(self, state: ReconcileState, why: Why) -> None:
        if CREDENTIALS in state.record.values:
            state.services.observer.credentials(state.profile.name, state.primary.key, self.ages)
            if why == "prune":
                state.record.keep_only(CREDENTIALS, self.declared)
