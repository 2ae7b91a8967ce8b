"""A custom resource's status, and its conditions."""

from datetime import UTC, datetime
from typing import Literal

from pydantic import Field

from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.model import Model
from ctrlfwk._model.wire import Json

RECORD_FIELD = "ctrlfwk"
"""In the status, and in no model: each reconciler's record of the object."""


class Condition(Model):
    """One aspect of an object's state, in the form that `kubectl wait` reads."""

    type: str
    status: Literal["True", "False", "Unknown"]
    reason: str = ""
    message: str = ""
    observed_generation: int | None = None
    last_transition_time: datetime | None = None


class Status(Model):
    """The status of every custom resource. Subclass it to add fields, each with a default."""

    conditions: list[Condition] = Field(default_factory=list)

    def get_condition(self, type: str) -> Condition | None:
        """The condition of this type, if there is one."""
        return next((condition for condition in self.conditions if condition.type == type), None)

    def set_condition(
        self, type: str, status: bool | Literal["True", "False", "Unknown"], reason: str, message: str = ""
    ) -> None:
        """Add or replace a condition of your own. Its time and generation are filled in when it is written."""
        if not isinstance(status, str):
            status = "True" if status else "False"
        elif status not in ("True", "False", "Unknown"):
            raise UsageError(f'The condition {type} was given a text as its status. Use True, False or "Unknown".')
        new = Condition(type=type, status=status, reason=reason, message=message)
        self.remove_condition(type)
        self.conditions.append(new)

    def remove_condition(self, type: str) -> None:
        """Remove a condition of your own, if it is there."""
        self.conditions = [other for other in self.conditions if other.type != type]


def authors_status(wire: Json) -> Json:
    return {name: value for name, value in (wire.get("status") or {}).items() if name != RECORD_FIELD}


def timestamp() -> str:
    """The present, as Kubernetes writes it."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
