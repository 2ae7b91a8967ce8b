"""The class keywords of a custom resource, whose names and types are checked where they are written."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import DNS_1035_LABEL
from ctrlfwk._model.markers import Column, Rule, Scale

_GROUP = r"(?=.{,253}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)+"
_LISTS = {"short_names": str, "categories": str, "selectable_fields": str, "columns": Column, "rules": Rule}


@dataclass(frozen=True, kw_only=True)
class Definition:
    """All that a CRD holds apart from its schema."""

    group: str
    version: str
    kind: str
    plural: str | None
    scope: str
    short_names: Sequence[str]
    categories: Sequence[str]
    columns: Sequence[Column]
    scale: Scale | None
    selectable_fields: Sequence[str]
    rules: Sequence[Rule]
    deprecated: bool | str
    external: bool | None

    def __post_init__(self) -> None:
        _match("group", self.group, _GROUP, 'Use a lower-case domain name with a dot, such as "example.com"')
        _match("version", self.version, DNS_1035_LABEL, 'Use a version such as "v1" or "v1alpha1"')
        _match("kind", self.kind, r"[A-Za-z][A-Za-z0-9]{0,58}", 'Set kind= to up to 59 letters and digits, as "Widget"')
        _match("scope", self.scope, "Namespaced|Cluster", 'Use "Namespaced" or "Cluster"')
        if self.plural is not None:
            cure = "Use up to 63 lower-case letters, digits and '-', from a letter on"
            _match("plural", self.plural, DNS_1035_LABEL, cure)
        if not isinstance(self.scale, Scale | None):
            raise UsageError(f"scale={self.scale!r} is not valid. Use scale=Scale().")
        for keyword, item in _LISTS.items():
            given = getattr(self, keyword)
            if isinstance(given, str) or not isinstance(given, Sequence) or not all(isinstance(x, item) for x in given):
                raise UsageError(f"{keyword}={given!r} is not valid. Use a list of {item.__name__}.")


def _match(keyword: str, value: object, pattern: str, cure: str) -> None:
    if not isinstance(value, str) or not re.fullmatch(pattern, value):
        raise UsageError(f"{value!r} is not valid for {keyword}=. {cure}.")
