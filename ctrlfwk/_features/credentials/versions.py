"""A credential's versions, and how they follow each other. It is all plain data, kept in a Secret of its own."""

import base64
from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict, Field, SecretStr

from ctrlfwk._model.wire import Json

STORE_KEY = "versions"
MOST_RETIRING = 3


@dataclass(frozen=True)
class CredentialVersion:
    """One value of a credential."""

    number: int
    """From 1."""
    value: SecretStr


class Versions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow", hide_input_in_errors=True, defer_build=True)

    values: dict[int, str] = Field(repr=False)
    published: int = 0
    """The one for the Secret to hold. A later one has been drawn, and is yet to be installed."""
    since: float = 0
    """When the newest was drawn or, if it has been, published."""
    published_at: float = 0
    retiring: dict[int, float | None] = {}
    """When each earlier one left the Secret. `None` while it may still be there."""
    asked: str = ""
    """A digest of the last request to rotate that has been answered."""

    @classmethod
    def of(cls, store: Json | None) -> "Versions | None":
        """`None` for a store that is gone, or has been spoilt."""
        try:
            versions = cls.model_validate_json(base64.b64decode(store["data"][STORE_KEY])) if store else None
        except (KeyError, ValueError):
            return None
        return versions if versions and versions.values and versions.published in (0, *versions.values) else None

    @property
    def newest(self) -> int:
        return max(self.values)

    @property
    def is_pending(self) -> bool:
        return self.newest != self.published

    def version(self, number: int) -> CredentialVersion:
        return CredentialVersion(number, SecretStr(self.values[number]))

    def encode(self) -> str:
        return base64.b64encode(self.model_dump_json().encode()).decode()

    def drawn(self, value: str, now: float, asked: str) -> "Versions":
        """It takes the place of one that is yet to be installed."""
        kept = {number: each for number, each in self.values.items() if number <= self.published}
        return self.model_copy(update={"values": {**kept, self.newest + 1: value}, "since": now, "asked": asked})

    def installed(self, now: float) -> "Versions":
        retiring = {**self.retiring, self.published: None} if self.published else self.retiring
        changes = {"published": self.newest, "since": now, "published_at": now, "retiring": retiring}
        return self.model_copy(update=changes)

    def shown(self, now: float) -> "Versions":
        """The overlap counts from when the Secret is known to hold the new one."""
        return self.model_copy(update={"retiring": {number: left or now for number, left in self.retiring.items()}})

    def without_retired(self, now: float, overlap: float) -> "Versions":
        retiring = {number: left for number, left in self.retiring.items() if left is None or now < left + overlap}
        kept = dict(sorted(retiring.items())[-MOST_RETIRING:])
        values = {number: value for number, value in self.values.items() if number in kept or number >= self.published}
        return self.model_copy(update={"values": values, "retiring": kept})
