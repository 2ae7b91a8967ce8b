"""What the steps, resources and features of one reconcile are given."""

import contextlib
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.context.context import Context, Event
from ctrlfwk._engine.outcome.blocker import Blocker, EarlyReturn, RequeueIn, from_error
from ctrlfwk._engine.outcome.results import Declared, DependencyResult, ResourceResult, StepResult
from ctrlfwk._engine.outcome.unknowns import Unknowns
from ctrlfwk._engine.primary.metadata_keys import ABANDON
from ctrlfwk._engine.primary.primary import Primary
from ctrlfwk._engine.profile import Profile
from ctrlfwk._engine.record.door import Door
from ctrlfwk._engine.record.keeper import Keeper
from ctrlfwk._engine.services import ExecutorServices
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._runtime import threads
from ctrlfwk._runtime.logs.log import log
from ctrlfwk._runtime.session import Session
from ctrlfwk._runtime.threads import AUTHOR_ERRORS

Hook = Callable[..., object]
_FeatureT = TypeVar("_FeatureT")


@dataclass(eq=False, repr=False)
class ReconcileState:
    profile: Profile
    services: ExecutorServices
    session: Session
    primary: Primary
    keeper: Keeper
    context: Context[Any, Any] | None
    """`None` for an object that fails validation, or that is only being released."""

    def __post_init__(self) -> None:
        self.record = self.keeper.record
        self.door = Door(self.keeper, self.session)
        self.events: list[Event] = self.context._events if self.context else []
        if self.context:
            self.context._record = self.record
        self.features: dict[type, Any] = {}
        self.results: list[StepResult] = []
        self.turns: dict[object, ResourceResult] = {}
        """Each resource that has had its turn."""
        self._declared: set[tuple[str, str, ObjectKey]] = set()
        self.unknowns = Unknowns()
        self.troubles: list[str] = []
        """What has failed and is retried, but does not block readiness."""
        self.due_at = math.inf
        """When to come back, by the session's clock."""

    @property
    def ctx(self) -> Context[Any, Any]:
        assert self.context
        return self.context

    @property
    def dependencies(self) -> list[DependencyResult]:
        return [each for result in self.results for each in result.dependencies]

    def feature(self, kind: type[_FeatureT]) -> _FeatureT:
        """It takes part in the reconcile from now on."""
        found: _FeatureT = self.features.get(kind) or self.features.setdefault(kind, kind())
        return found

    @property
    def is_abandoned(self) -> bool:
        """Whether its deletion is to give up what cannot finish."""
        return self.primary.is_deleted and self.primary.annotation(ABANDON) is not None

    def warn(self, reason: str, message: str) -> None:
        """In the log too: a namespace that is being deleted takes no event."""
        log.warning("{}", message)
        self.events.append(Event(reason, message, warning=True))

    def declare(self, gvk: GVK, key: ObjectKey) -> None:
        """A resource stands for this. What none does after a full pass is pruned."""
        if self.is_declared(gvk, key):
            raise UsageError("It is declared twice, and the two would undo each other. Declare it once.")
        self._declared.add((gvk.group, gvk.kind, key))

    def is_declared(self, gvk: GVK, key: ObjectKey) -> bool:
        return (gvk.group, gvk.kind, key) in self._declared

    @contextlib.contextmanager
    def running(self, result: StepResult) -> Iterator[None]:
        """Logs, metrics and a failure inside this block are the step's."""
        fields = self.session.scope.fields
        outer, fields["step"], result.is_reached = fields["step"], result.name, True
        self.unknowns.has_met_absence = False
        with self.services.observer.step(self.profile.name, result.name):
            try:
                yield
                result.is_complete = True
            except AUTHOR_ERRORS as error:
                result.blockers.append(self.explain(error).about(f"Step {result.name}"))
        fields["step"] = outer

    def explain(self, error: BaseException, kind: str = "", rbac_list: str = "extra_rules") -> Blocker:
        if isinstance(error, AttributeError) and self.context and error.obj is self.context.data is not None:
            rule = "An output is set once its own step has read it. Order resources with with_depends_on"
            error.args = (f"ctx.data.{error.name} is not set. {rule}",)
        if not kind and self.primary.ownership.is_foreign and _is_about(error, self.primary.endpoint):
            kind, rbac_list = self.primary.ownership.gvk.kind, "patches"
        blocker = from_error(error, self.session.redactor, self.profile.title, kind, rbac_list)
        lacks_data = self.unknowns.has_met_absence and not isinstance(error, OSError)  # A connection may come back.
        return blocker._replace(lacks_data=lacks_data)

    async def call_hook(self, hook: Hook | None, *args: object, effect: str = "") -> None:
        """`effect` names a hook that may have one, and so passes the door."""
        if hook:
            call = self.door.call(effect, hook, self.ctx, *args) if effect else threads.call(hook, self.ctx, *args)
            if isinstance(answer := await call, EarlyReturn | RequeueIn):
                cure = "Raise, or wait in a step or a cleanup."
                raise UsageError(f"A hook cannot answer with {type(answer).__name__}. {cure}")

    def set_output(self, declaration: Declared, value: object) -> None:
        if declaration._output:
            setattr(self.ctx.data, declaration._output, value)


def _is_about(error: BaseException, endpoint: Endpoint) -> bool:
    """Whether a patch of this kind, or of its status, failed."""
    attempt = error._attempt if isinstance(error, ApiError) else None
    return bool(attempt and attempt[0] == "patch" and re.split("[./]", attempt[1])[0] == endpoint.plural)
