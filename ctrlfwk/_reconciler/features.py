"""All that a reconciler can declare. The engine knows them only through this list.

Those that few operators use are not even imported until a declaration or a record has to do with them.
"""

import functools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from ctrlfwk._engine.feature import Feature
from ctrlfwk._engine.record.section import CONDITION, ORDERED, Section
from ctrlfwk._features.background.task import Tasks
from ctrlfwk._features.children.apply.owed import OwedHooks
from ctrlfwk._features.children.apply.replicas import Replicas
from ctrlfwk._features.children.children import Children
from ctrlfwk._features.children.fields import Fields
from ctrlfwk._features.children.hooks import FinalizeHooks
from ctrlfwk._features.children.jobs import Jobs
from ctrlfwk._features.dependencies.references import References
from ctrlfwk._features.finalizers.cleanups import Finalizers

FEATURES: Sequence[type[Feature]] = (Tasks, Finalizers, References, Children, Fields, Jobs, FinalizeHooks)
"""They take part in every reconcile."""
_ON_SIGHT = frozenset(
    ("timers", "schedules", "procedures", "replicas", "owed", "things", "hints", "connections", "credentials")
)


class Features:
    """Those of one reconciler."""

    def __init__(self, usual: Sequence[type[Feature]]) -> None:
        self._loaded = functools.cache(lambda keys: tuple(_load(usual, keys)))

    def for_sections(self, keys: Collection[str]) -> Sequence[type[Feature]]:
        """In the order in which they act."""
        return self._loaded(_ON_SIGHT.intersection(keys))

    def sections(self, keys: Collection[str] | None) -> list[Section[Any]]:
        """Enough to read a record with these keys, or with `None` any."""
        features = self.for_sections(_ON_SIGHT if keys is None else keys)
        return [*filter(None, (each.section for each in features)), CONDITION, ORDERED]

    def with_rights(self) -> Sequence[type[Feature]]:
        from ctrlfwk._features.bundles.rights import Bundles
        from ctrlfwk._features.procedures.rollout import Rollouts

        return (*self.for_sections(_ON_SIGHT), Bundles, Rollouts)


def _load(usual: Iterable[type[Feature]], keys: frozenset[str]) -> Iterator[type[Feature]]:
    if keys & {"timers", "schedules"}:
        from ctrlfwk._features.background.timers import Schedules, Timers

        yield from (Timers, Schedules)
    if "procedures" in keys:
        from ctrlfwk._features.procedures.procedure import Procedures

        yield Procedures
    yield from usual
    if keys & {"replicas", "owed"}:
        yield from (Replicas, OwedHooks)
    if keys & {"things", "hints", "connections"}:
        from ctrlfwk._features.outside.connections import Connections
        from ctrlfwk._features.outside.things import Hints, Things

        yield from (Things, Hints, Connections)
    if "credentials" in keys:
        from ctrlfwk._features.credentials.credentials import Credentials

        yield Credentials
