"""What a dry run saw and would do, one entry for each thing that it met."""

from dataclasses import dataclass, field
from typing import Literal

from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.model import Json

Role = Literal["dependency", "resource", "client"]
State = Literal["ready", "absent", "waiting", "failed", "create", "update", "recreate", "unchanged", "delete", "prune"]


@dataclass
class PlanEntry:
    step: str
    role: Role
    gvk: GVK
    key: ObjectKey
    state: State
    before: Json | None = field(default=None, repr=False)
    after: Json | None = field(default=None, repr=False)
    position: int = field(default=0, kw_only=True)
    """How many steps had begun, since several may have one name."""
    wait: str = field(default="", kw_only=True)
    """What the operator would wait for after this write. A dry run goes on, or it could never show a later prune."""
