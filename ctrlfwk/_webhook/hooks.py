"""The webhooks and conversions of one operator, checked together, and the paths at which they are served."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK
from ctrlfwk._model.objects.kube_object import KindInfo, KubeObject, gvk_of
from ctrlfwk._model.schema.plural import plural_of
from ctrlfwk._model.type_arguments import type_arguments
from ctrlfwk._webhook.admission.webhook import Declaration, Webhook
from ctrlfwk._webhook.conversion.conversion import Conversion, versions_of
from ctrlfwk._webhook.conversion.converter import Converter
from ctrlfwk.kinds._index import KINDS

Hook: TypeAlias = Webhook[Any] | Conversion[Any, Any]


class Hooks:
    def __init__(self, given: Iterable[object]) -> None:
        """Raises `UsageError` for a mistake in any of them."""
        self.webhooks: list[Declaration] = []
        self.classes: list[str] = []
        """The full name of each one's class, by which `ctrlfwk release` knows their configurations."""
        conversions: dict[tuple[str, str], list[Conversion[Any, Any]]] = {}
        for each in given:
            if isinstance(each, Webhook):
                self._add(each)
            elif isinstance(each, Conversion):
                gvk = gvk_of(versions_of(each)[0])
                conversions.setdefault((gvk.group, gvk.kind), []).append(each)
            else:
                raise UsageError(
                    f"{each!r} is no Reconciler instance, nor one of a Webhook or a Conversion. "
                    "Pass one, as in Manager(WidgetReconciler())."
                )
            self.classes.append(_full_name(type(each)))
        self.converters = [Converter(conversions[kind]) for kind in sorted(conversions)]

    @property
    def models(self) -> list[type[KubeObject]]:
        """The kinds that they are for, in every version."""
        versions = (model for converter in self.converters for model in converter.versions.values())
        return list(dict.fromkeys([*(each.model for each in self.webhooks), *versions]))

    @property
    def default_name(self) -> str:
        """For an operator that has no reconciler to be named after."""
        return min([each.name for each in self.webhooks] + [name_of_kind(each.gvk) for each in self.converters])

    def _add(self, webhook: Webhook[Any]) -> None:
        try:
            declaration = Declaration(webhook)
        except UsageError as error:
            raise UsageError(f"{type(webhook).__name__}: {error}") from None
        if twin := next((each for each in self.webhooks if each.name == declaration.name), None):
            pair = f"{type(twin.webhook).__name__} and {type(webhook).__name__}"
            raise UsageError(f'{pair} are both named {twin.name!r}. Give each a name of its own: name = "...".')
        self.webhooks.append(declaration)


def hooks_among(members: Sequence[object]) -> Iterator[Hook | type[Hook]]:
    """Those of a module. A class that is there only to be subclassed is not among them."""
    bases = Webhook, Conversion
    classes = [each for each in members if isinstance(each, type) and issubclass(each, bases) and each not in bases]
    for each in classes:
        is_base = any(other is not each and issubclass(other, each) for other in classes)
        if not vars(each).get("__parameters__") and (not is_base or vars(each).get("name")):
            yield each
    yield from (each for each in members if isinstance(each, bases))


def models_of(hook: Hook | type[Hook]) -> tuple[type[KubeObject], ...]:
    cls = hook if isinstance(hook, type) else type(hook)
    if issubclass(cls, Conversion):
        return versions_of(cls)
    (model,) = type_arguments(cls, Webhook)
    return (model,) if isinstance(model, type) and issubclass(model, KubeObject) else ()


def _full_name(cls: type) -> str:
    spec = getattr(sys.modules.get(cls.__module__), "__spec__", None)  # Under `python -m`, it has the real name.
    return f"{spec.name if spec else cls.__module__}.{cls.__name__}"


def name_of_kind(gvk: GVK) -> str:
    return f"{gvk.kind.lower()}.{gvk.group}"


def resource_of(kind: type[KubeObject] | GVK) -> tuple[str, bool]:
    """A kind's plural and whether it is namespaced, with no cluster to ask."""
    gvk = gvk_of(kind)
    if built_in := KINDS.get((gvk.group, gvk.kind)):
        return built_in.plural, built_in.namespaced
    info = getattr(kind, "__kind__", None) or KindInfo(gvk)
    return info.plural or plural_of(gvk.kind), info.namespaced


def crd_name(kind: type[KubeObject] | GVK) -> str:
    return f"{resource_of(kind)[0]}.{gvk_of(kind).group}"
