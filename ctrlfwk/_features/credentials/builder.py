"""How an author declares a credential."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import timedelta, tzinfo
from typing import Self

from pydantic import SecretStr

from ctrlfwk._engine.outcome.blocker import check_delay
from ctrlfwk._engine.steps.builder import ContextT, ObjectBuilder, quick
from ctrlfwk._engine.steps.resource import Resource, ResourceOptions
from ctrlfwk._features.credentials.rotation import Credential
from ctrlfwk._features.credentials.versions import CredentialVersion
from ctrlfwk._model.errors import UsageError
from ctrlfwk.kinds import Secret


class CredentialBuilder(ObjectBuilder[Secret, ContextT], ResourceOptions[Secret, ContextT]):
    """Declares a Secret whose value is drawn: `CredentialBuilder(ctx).with_name("login").build()`.

    With only a name it has the key `password`, which is drawn once. List `Secret` in the reconciler's `owns`.
    """

    def __init__(self, ctx: ContextT) -> None:
        super().__init__(ctx, Secret)

    def with_data(self, fn: Callable[[CredentialVersion], Mapping[str, str | SecretStr]]) -> Self:
        """What the Secret holds for a version. A plain `str` without the value in it is not masked in messages."""
        return self._set("_data", quick(fn, "with_data"))

    def with_installer(self, fn: Callable[[CredentialVersion], Resource | Sequence[Resource]]) -> Self:
        """The resources that make a version work. It is published once they are ready, and they go when it retires."""
        return self._set("_installer", quick(fn, "with_installer"))

    def with_generator(self, fn: Callable[[], str | SecretStr | Awaitable[str | SecretStr]]) -> Self:
        """Draw each value with `fn()`, in place of 32 letters and digits. A plain `def` runs in a thread."""
        return self._set("_generator", fn)

    def with_rotation(
        self,
        period: float | timedelta | str | None,
        *,
        overlap: float | timedelta = 3600,
        timezone: str | tzinfo | None = None,
    ) -> Self:
        """Draw a new version when the period has passed since the last was published.

        Args:
            period: As for `steps.every`. With `None`, only the annotation `ctrlfwk.com/rotate` rotates it.
            overlap: How long the version before stays installed, in seconds or as a `timedelta`.
            timezone: For a cron expression. The default is UTC.
        """
        check_delay(seconds := overlap.total_seconds() if isinstance(overlap, timedelta) else overlap)
        return self._set("_period", period)._set("_overlap", seconds)._set("_timezone", timezone)

    def with_irreplaceable(self, irreplaceable: bool = True) -> Self:
        """Never draw a second value, as for an encryption key. It is then retained, unless `with_retain(False)`."""
        return self._switch("_is_irreplaceable", irreplaceable, "with_irreplaceable")

    def with_retain(self, retain: bool = True) -> Self:
        """Keep its Secrets when the owner goes. A new owner of the same name takes them back."""
        return self._switch("_retain", retain, "with_retain")

    def with_adopt(self, adopt: bool = True) -> Self:
        """Take over a Secret of that name that has no other owner. Its value becomes the first version."""
        return self._switch("_adopt", adopt, "with_adopt")

    def build(self) -> Resource:
        """Check the declaration, and freeze it."""
        fields = self._fields
        self._check()
        if fields.get("_is_irreplaceable") and fields.get("_period") is not None:
            raise UsageError("with_rotation replaces what with_irreplaceable keeps. Drop one.")
        fields["_is_retained"] = fields.setdefault("_retain", fields.get("_is_irreplaceable", False))
        return Credential(**fields)
