"""What a webhook's methods are given, and how they refuse."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Generic, Literal, TypeVar

from ctrlfwk._engine.context.client import Client
from ctrlfwk._model.objects.kube_object import KubeObject

if TYPE_CHECKING:
    from ctrlfwk.kinds import UserInfo

_KindT = TypeVar("_KindT", bound=KubeObject)


class Deny(Exception):
    """Raise this in `mutate` or `validate` to refuse the request. The user is shown its text."""


@dataclass(kw_only=True, slots=True)
class AdmissionRequest(Generic[_KindT]):
    """One write that the API server asks about."""

    object: _KindT
    """What would be stored. On a delete, it is what would be deleted."""
    old_object: _KindT | None
    """What is stored now, or `None` on a create.

    If today's model would refuse it, it is given unchecked, with `None` for a missing field, so it can be corrected.
    """
    operation: Literal["CREATE", "UPDATE", "DELETE"]
    """A patch or an apply is one of the first two."""
    subresource: str
    """Such as `status`, or `""` for the object itself. With `scale`, `mutate` can change only the replicas."""
    user: "UserInfo"
    """Who asks: their `username`, `groups`, `uid` and `extra`."""
    dry_run: bool
    """Nothing will be stored, so change nothing outside the cluster either."""
    client: Client = field(repr=False)
    """It defaults to the object's namespace, and refuses to write unless the webhook declares `writes`.

    Its `list` gives an object that the model would refuse unchecked, as `old_object` does.
    """
    _warnings: list[str] = field(default_factory=list, repr=False)

    def warn(self, text: str) -> None:
        """Show the user a line, whether the request is admitted or not."""
        self._warnings.append(text)
