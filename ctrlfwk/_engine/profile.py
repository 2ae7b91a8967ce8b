"""All that the engine and the features know of a reconciler: its members, once they have been checked."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from ctrlfwk._model.identity import GVK
from ctrlfwk._model.objects.kube_object import KubeObject


class Author(Protocol):
    """What these give is checked where it is used."""

    def get_dependencies(self, ctx: Any) -> object: ...

    def get_resources(self, ctx: Any) -> object: ...

    def get_steps(self, ctx: Any) -> object: ...


class Holding:
    """What `owns` may list besides kinds."""


@dataclass(frozen=True, kw_only=True)
class Profile:
    author: Author
    name: str
    former_name: str = ""
    """One that it may have stored marks under, and that another operator may have too."""
    is_named: bool
    gvk: GVK
    is_foreign: bool
    reads: Sequence[GVK] = ()
    annotates: Sequence[GVK] = ()
    owns: Sequence[GVK] = ()
    patches: Sequence[GVK] = ()
    holdings: Sequence[Holding] = ()
    """Each feature picks its own."""
    models: Mapping[GVK, type[KubeObject]] = field(default_factory=dict)
    """For those of these kinds that were listed as classes."""
    former_field_managers: Collection[str] = ()
    delete_children_on_release: bool = False
    watch_dependencies: bool = True
    is_retired: bool = False
    """For `ctrlfwk release`, which deletes nothing."""

    @property
    def title(self) -> str:
        """What a message calls it."""
        return type(self.author).__name__
