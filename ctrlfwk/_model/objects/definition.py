"""The class keywords of a custom resource, checked where they are written rather than by a cluster much later."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.markers import Column, Rule, Scale

_LABEL = r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?"
_LABEL_CURE = "Use up to 63 lower-case letters, digits and '-', starting with a letter"
_GROUP = r"(?=.{,253}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)+"
_MOST_SELECTABLE_FIELDS = 8
_LONGEST_WARNING = 256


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
        _match("version", self.version, _LABEL, 'Use a version such as "v1" or "v1alpha1"')
        _match("kind", self.kind, r"[A-Za-z][A-Za-z0-9]{0,58}", 'Set kind= to up to 59 letters and digits, as "Widget"')
        _match("scope", self.scope, "Namespaced|Cluster", 'Use "Namespaced" or "Cluster"')
        if self.plural is not None:
            _match("plural", self.plural, _LABEL, _LABEL_CURE)
        if not isinstance(self.external, bool | None):
            raise UsageError(f"external={self.external!r} is not valid. Use True or False.")
        if self.scale is not None and not isinstance(self.scale, Scale):
            raise UsageError(f"scale={self.scale!r} is not valid. Use scale=Scale().")
        for name in self._list("short_names", str):
            _match("short_names", name, _LABEL, _LABEL_CURE)
        for name in self._list("categories", str):
            _match("categories", name, _LABEL, _LABEL_CURE)
        for path in self._list("selectable_fields", str):
            _match(
                "selectable_fields",
                path,
                r"(?!\.?metadata\b)\.?[\w-]+(\.[\w-]+)*",
                'Use a path such as "spec.color", outside lists and metadata (whose name is always selectable)',
            )
        if len({path.lstrip(".") for path in self.selectable_fields}) > _MOST_SELECTABLE_FIELDS:
            raise UsageError(f"Kubernetes allows {_MOST_SELECTABLE_FIELDS} selectable_fields. Use labels for the rest.")
        if not isinstance(warning := self.deprecated, bool) and not (
            isinstance(warning, str) and warning.isprintable() and 0 < len(warning.encode()) <= _LONGEST_WARNING
        ):
            raise UsageError(
                f"deprecated={warning!r} is not valid. Use True, or a line of up to {_LONGEST_WARNING} bytes."
            )
        self._list("columns", Column)
        self._list("rules", Rule)

    def _list(self, keyword: str, item: type) -> tuple[Any, ...]:
        given = getattr(self, keyword)
        if isinstance(given, str) or not isinstance(given, Sequence) or not all(isinstance(x, item) for x in given):
            raise UsageError(f"{keyword}={given!r} is not valid. Use a list of {item.__name__}.")
        distinct = tuple(dict.fromkeys(given))
        object.__setattr__(self, keyword, distinct)
        return distinct


def _match(keyword: str, value: object, pattern: str, cure: str) -> None:
    if not isinstance(value, str) or not re.fullmatch(pattern, value):
        raise UsageError(f"{value!r} is not valid for {keyword}=. {cure}.")
