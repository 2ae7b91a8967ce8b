"""All that a reconciler can declare. The engine knows them only through this list."""

from collections.abc import Sequence

from ctrlfwk._engine.feature import Feature
from ctrlfwk._features.background.task import Tasks
from ctrlfwk._features.background.timers import Schedules, Timers
from ctrlfwk._features.bundles.rights import Bundles
from ctrlfwk._features.children.apply.owed import OwedHooks
from ctrlfwk._features.children.apply.replicas import Replicas
from ctrlfwk._features.children.children import Children
from ctrlfwk._features.children.fields import Fields
from ctrlfwk._features.children.hooks import FinalizeHooks
from ctrlfwk._features.children.jobs import Jobs
from ctrlfwk._features.credentials.credentials import Credentials
from ctrlfwk._features.dependencies.references import References
from ctrlfwk._features.finalizers.cleanups import Finalizers
from ctrlfwk._features.outside.connections import Connections
from ctrlfwk._features.outside.remote import Visits
from ctrlfwk._features.outside.things import Hints, Things
from ctrlfwk._features.procedures.procedures import Procedures
from ctrlfwk._features.procedures.rollout import Rollouts

FEATURES: Sequence[type[Feature]] = (
    *(Timers, Schedules, Tasks, Procedures, Finalizers, References),
    *(Children, Fields, Jobs, Replicas, OwedHooks, FinalizeHooks, Bundles),
    *(Things, Hints, Connections, Visits, Credentials, Rollouts),
)
