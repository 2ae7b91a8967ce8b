"""What an author writes to keep things in an outside system."""

import functools
import inspect
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeAlias, TypeVar, cast

from ctrlfwk._engine.context.context import Context
from ctrlfwk._engine.outcome.blocker import check_delay
from ctrlfwk._engine.profile import Holding
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.model import Model
from ctrlfwk._model.type_arguments import type_arguments


class OutsideObject(Model):
    """What a thing holds. Subclass it, and give each field that may go undeclared the default `None`.

    A `SecretStr` that the system does not give back is sent whenever its value changes.
    """

    id: str | None = None
    """The system's own ID, unless that is the name. `read` and `create` fill it in."""
    mark: str | None = None
    """The `ref.mark` that the thing carries, if any. `read` fills it in."""


@dataclass(frozen=True)
class OutsideRef:
    """Which thing a provider's call is about. It is enough to delete one that the spec no longer names."""

    name: str
    id: str | None = None
    """The system's ID, once that is known. With `identity = "name"` it is the name."""
    mark: str = ""
    """Stands for the owner, the name and the cluster: 37 characters of `[a-z0-9.-]`, for a tag or a comment."""
    token: str = ""
    """The same for every attempt of one `create`: 32 hex digits, for an idempotency key."""
    connection: Any = field(default=None, repr=False)
    """The live object that `with_connection` named."""


class RetryAfter(Exception):
    """Raise this in a provider where the system asks for a pause. No call on that connection is made meanwhile."""

    def __init__(self, seconds: float) -> None:
        check_delay(seconds)
        super().__init__(f"it asks for a pause of {seconds:g} s")
        self.seconds = seconds


ThingT = TypeVar("ThingT", bound=OutsideObject)
_Found: TypeAlias = ThingT | Awaitable[ThingT | None] | None
_CALLS = {"read": 2, "create": 3, "update": 4, "delete": 2}


class Provider(Holding, Generic[ThingT]):
    """The four calls for one sort of thing: `class Roles(Provider[Role])`. List an instance in the reconciler's `owns`.

    Each may be `async def`, or a plain `def`, which runs in a thread. An error is retried, unless it is a
    `TerminalError`. From a first attempt of `create`, that one must mean that nothing was made.
    """

    holds_data: bool
    """Required. If true, a thing is never deleted unless it has `with_retain(False)`."""
    name: str = ""
    """Keys its things in the record, and its metrics. The default is its class's name."""
    identity: Literal["name", "token", "mark", "none"] = "name"
    """How a thing is found after a `create` whose outcome is not known: by its name, by repeating the `create` with the
    same `ref.token`, by a `read` that searches for `ref.mark` while `ref.id` is `None`, or only by a person."""
    has_marks: bool = True
    """False where the system has no tag or comment for `ref.mark`. The record alone then says whose a thing is."""
    marks_at_once: bool = False
    """True if `create` makes the thing and its mark in one step. One with no mark is then never taken for its work."""
    poll: float = 300
    """The most seconds between two reads of a thing."""
    rate: float = 20
    """The most calls a second on one connection."""
    timeout: float = 60
    """The seconds after which a call counts as failed."""
    visible_within: float = 30
    """The seconds that `read` may take to show a new thing."""
    token_lifetime: float | None = None
    """The seconds for which the system remembers a token, if it forgets them."""

    def read(self, ctx: Context[Any, Any], ref: OutsideRef, /) -> _Found[ThingT]:
        """The thing with its `mark`, or `None` if the system says that there is none. Change nothing here."""
        raise NotImplementedError

    def create(self, ctx: Context[Any, Any], ref: OutsideRef, desired: ThingT, /) -> _Found[ThingT]:
        """Make it, and give it `ref.mark`. Where the system makes the ID, return a thing that has that `id`."""
        raise NotImplementedError

    def update(
        self, ctx: Context[Any, Any], ref: OutsideRef, desired: ThingT, live: ThingT, /
    ) -> Awaitable[None] | None:
        """Give it the fields of `desired` that are not `None`, and `ref.mark` if it lacks that."""
        raise NotImplementedError

    def delete(self, ctx: Context[Any, Any], ref: OutsideRef, /) -> Awaitable[None] | None:
        """Delete it. This is called again for as long as `read` shows it."""
        raise NotImplementedError


def name_of_provider(provider: Provider[Any]) -> str:
    return provider.name or type(provider).__name__


@functools.lru_cache(maxsize=256)
def model_of_provider(cls: type) -> type[OutsideObject]:
    (model,) = type_arguments(cls, Provider)
    if not (isinstance(model, type) and issubclass(model, OutsideObject)):
        name = cls.__name__
        raise UsageError(f"{name} names no OutsideObject. Declare it as `class {name}(Provider[MyThing])`.")
    return model


def providers_in(holdings: Iterable[object]) -> dict[str, Provider[Any]]:
    return {name_of_provider(each): each for each in holdings if isinstance(each, Provider)}


def check_providers(providers: Sequence[Provider[Any]]) -> None:
    for provider in providers:
        model_of_provider(cast(type, type(provider)))
        for fault in _faults(provider):
            raise UsageError(f"{type(provider).__name__}.{fault}.")
        if providers_in(providers)[name := name_of_provider(provider)] is not provider:
            raise UsageError(
                f"Two providers are named {name}, and would delete each other's things. Give each a `name`."
            )


def _faults(provider: Provider[Any]) -> Iterator[str]:
    if not isinstance(getattr(provider, "holds_data", None), bool):
        yield "holds_data must be set: to True if deleting a thing loses users' data, or else to False"
    if provider.identity not in ("name", "token", "mark", "none"):
        yield f'identity is {provider.identity!r}. Use "name", "token", "mark" or "none"'
    if provider.identity == "mark" and not provider.has_marks:
        yield 'identity is "mark", which needs has_marks. Change one of them'
    for name in ("poll", "rate", "timeout", "visible_within", "token_lifetime"):
        value = getattr(provider, name)
        is_number = isinstance(value, int | float) and (value > 0 or (value == 0 and name == "visible_within"))
        if not (is_number or (value is None and name == "token_lifetime")):
            yield f"{name} is {value!r}. Make it a number above 0"
    for name, count in _CALLS.items():
        try:
            inspect.signature(method := getattr(provider, name)).bind(*range(count))
        except TypeError:
            method = None
        if method is None or getattr(method, "__func__", None) is getattr(Provider, name):
            parameters = ", ".join(("ctx", "ref", "desired", "live")[:count])
            yield f"{name} is missing, or takes other arguments. Write `async def {name}(self, {parameters})`"
