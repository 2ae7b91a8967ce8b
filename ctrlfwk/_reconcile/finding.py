"""What a dry run saw and would do, one entry for each thing that it met."""

from dataclasses import dataclass
from typing import Literal

from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.model import Json

Role = Literal["dependency", "resource"]
State = Literal["ready", "absent", "waiting", "failed", "create", "update", "recreate", "unchanged", "delete", "prune"]


@dataclass(frozen=True)
class Finding:
    step: str
    role: Role
    gvk: GVK
    key: ObjectKey
    state: State
    before: Json | None = None
    after: Json | None = None
