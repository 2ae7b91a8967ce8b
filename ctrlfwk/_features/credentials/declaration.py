"""What an author has said of one credential, and what that makes of a version."""

import base64
import contextlib
import secrets
import string
from collections.abc import Callable, Mapping

from pydantic import SecretStr

from ctrlfwk._engine.steps.builder import check_all_built
from ctrlfwk._engine.steps.resource import Resource
from ctrlfwk._features.children.builder import ChildResource
from ctrlfwk._features.credentials.versions import CredentialVersion
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.secrets import ASTERISKS
from ctrlfwk._model.wire import Json
from ctrlfwk._runtime import threads

_ALPHABET = string.ascii_letters + string.digits  # Safe in a URL, a shell and a command's arguments.


class CredentialDeclaration(ChildResource):
    _installer: Callable[[CredentialVersion], object] | None = None
    _data: Callable[[CredentialVersion], object] | None = None
    _generator: Callable[[], object] | None = None
    _period: object = None
    _timezone: object = None
    _overlap: float = 3600
    _is_irreplaceable: bool = False

    @property
    def _can_rotate(self) -> bool:
        return bool(self._installer or self._period is not None) and not self._is_irreplaceable

    async def _draw(self) -> str:
        if self._generator is None:
            return "".join(secrets.choice(_ALPHABET) for _ in range(32))
        drawn = await threads.call(self._generator)
        if (
            not isinstance(value := drawn.get_secret_value() if isinstance(drawn, SecretStr) else drawn, str)
            or not value
        ):
            raise UsageError("The function of with_generator must return a str or a SecretStr that is not empty.")
        return value

    def _installing(self, version: CredentialVersion) -> list[Resource]:
        given = self._installer(version) if self._installer else []
        return check_all_built(
            [given] if isinstance(given, Resource) or hasattr(given, "build") else given, Resource, "with_installer"
        )

    def _content(self, version: CredentialVersion) -> tuple[dict[str, str], list[str]]:
        """The Secret's texts, and the keys of those that are no secret."""
        given = self._data(version) if self._data else {"password": version.value}
        if not (isinstance(given, Mapping) and all(isinstance(each, str | SecretStr) for each in given.values())):
            raise UsageError("The function of with_data must return a dict whose values are each a str or a SecretStr.")
        texts = {key: each if isinstance(each, str) else each.get_secret_value() for key, each in given.items()}
        if any(ASTERISKS in text for text in texts.values()):
            raise UsageError(
                "with_data has put a SecretStr into a text, which gives asterisks. Use its get_secret_value()."
            )
        value = version.value.get_secret_value()
        return texts, sorted(key for key, each in given.items() if isinstance(each, str) and value not in each)

    def _value_in(self, secret: Json, number: int) -> str | None:
        """The value that gives what a Secret holds, alone or within a text such as a URL."""
        for key, encoded in (secret.get("data") or {}).items():
            with contextlib.suppress(Exception):  # The author's function may parse what it is given.
                text = base64.b64decode(encoded).decode()
                texts, plain = self._content(CredentialVersion(number, SecretStr(text)))
                before, found, after = texts[key].partition(text)
                value = text[len(before) : len(text) - len(after)]
                if (
                    found
                    and key not in plain
                    and self._content(CredentialVersion(number, SecretStr(value)))[0][key] == text
                ):
                    # A key that does not vary with the value, such as a user's name, matches itself too.
                    other = self._content(CredentialVersion(number, SecretStr(value + "\n")))[0]
                    if other[key] != text and value:
                        return value
        return None
