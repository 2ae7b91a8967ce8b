"""Keeps Secret values out of a plan: those in Secrets, their copies elsewhere, and copies of values long gone."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import orjson

from ctrlfwk._deploy.plan.diff import LAST_APPLIED, Difference, Item, Path, compare
from ctrlfwk._deploy.plan.result import Change
from ctrlfwk._engine.primary.metadata_keys import DIGEST
from ctrlfwk._features.children.roll import ROLL
from ctrlfwk._model.identity import GVK
from ctrlfwk._model.objects.custom_resource import CustomResource
from ctrlfwk._model.secrets import secrets_in
from ctrlfwk._model.wire import Json
from ctrlfwk._runtime.logs.redaction import MASK, Redactor

_PAYLOAD = ("data", "stringData", "binaryData")
# Maps whose keys an author chooses, and so could take from a Secret.
_OPEN_MAPS = ("data", "binaryData", "labels", "annotations")
_FREE_TEXT = {"data", "annotations", "args", "command"}
# A Secret that holds "1" must not blot out every `replicas: 1`.
_TELLING_DIGITS = 4
_PLAIN_NAME = re.compile(r"[\w*-]+", re.ASCII)


class Masker:
    def __init__(
        self,
        seen: Iterable[Json],
        *,
        public: Iterable[Json] = (),
        had_secrets: bool = False,
        redactor: Redactor | None = None,
    ) -> None:
        """`seen` holds Secrets to mask, beside the `redactor`'s. No text in `public` is taken for an old copy."""
        self._redactor = redactor or Redactor()
        self._public: set[str] = set()
        self._has_secrets = had_secrets
        for wire in public:
            if wire.get("kind") != "Secret":
                self._public |= set(_texts(wire)) - self._learn_fields(wire)
        for wire in seen:
            if wire.get("kind") == "Secret":
                self._has_secrets = True
                learn(self._redactor, wire)
            self._learn_fields(wire)

    def _learn_fields(self, wire: Json) -> set[str]:
        """The values of its `SecretStr` fields, and those that kubectl last applied there."""
        texts = {text for model in _models_of(wire) for each in _versions(wire) for text in secrets_in(model, each)}
        self._redactor.learn({"kind": "Secret", "stringData": dict(enumerate(texts))})
        self._has_secrets |= bool(texts)
        return texts

    def clean(self, text: str) -> str:
        return self._redactor.clean(text)

    def name(self, name: str) -> str:
        """A child's name can be made from a Secret too."""
        return name if name in self._public else self.clean(name)

    def changes(
        self, gvk: GVK, before: Json | None, after: Json | None, *, with_status: bool = False, by_mutator: bool = False
    ) -> list[Change]:
        for wire in filter(None, (before, after)):
            self._learn_fields(wire)
        # While the digest stands, we want what we wanted last time, so an old value is someone else's edit.
        is_drift = by_mutator and digest_of(before) is not None and digest_of(before) == digest_of(after)
        suspects = self._has_secrets and not is_drift
        innocent = self._public.union(_texts(after)) if suspects else None
        return [self._change(gvk, each, innocent) for each in compare(before, after, with_status=with_status)]

    def _change(self, gvk: GVK, difference: Difference, innocent: set[str] | None) -> Change:
        path, before, after = difference
        old, new = self._mask(gvk, path, before), self._mask(gvk, path, after)
        if old is not None:
            # After a rotation no Secret holds the old value, so it is known only by where it stands.
            is_copy = new != after
            if is_copy or innocent is not None:
                is_gone = is_copy or (after in (None, "") and _is_custom(gvk))
                old = self._mask_old(path, old, after, set() if is_copy else innocent or set(), anywhere=is_gone)
        return Change(self._spell(gvk, path), old, new)

    def _mask(self, gvk: GVK, path: Path, value: Any) -> Any:
        if isinstance(value, dict):
            masked: Json = {}
            for name, inner in value.items():
                shown = self._key(gvk, path, name)
                masked[f"{shown}{len(masked)}" if shown in masked else shown] = self._mask(gvk, (*path, name), inner)
            return masked
        if isinstance(value, list):
            return [self._mask(gvk, (*path, Item(index)), inner) for index, inner in enumerate(value)]
        if value is None or isinstance(value, bool):
            return value
        if path[0] == "binaryData" or (gvk.kind == "Secret" and path[0] in _PAYLOAD):
            return MASK
        if isinstance(value, str):
            return self.clean(value)
        return MASK if len(text := str(value)) >= _TELLING_DIGITS and self.clean(text) != text else value

    def _mask_old(self, path: Path, old: Any, new: Any, innocent: set[str], *, anywhere: bool) -> Any:
        if isinstance(old, dict):
            return {
                name: self._mask_old((*path, name), inner, None, innocent, anywhere=anywhere)
                for name, inner in old.items()
            }
        if isinstance(old, list):
            return [self._mask_old((*path, Item(0)), inner, None, innocent, anywhere=anywhere) for inner in old]
        if not (anywhere or _is_free_text(path)) or old == "" or isinstance(old, bool) or str(old) in innocent:
            return old
        kept = set(self.clean(new).split("\n")) if isinstance(new, str) else set()
        lines = str(old).split("\n")
        return "\n".join(line if not line or (line in kept and len(lines) > 1) else MASK for line in lines)

    def _key(self, gvk: GVK, path: Path, name: str) -> str:
        return self.clean(name) if path and path[-1] in _OPEN_MAPS and gvk.kind != "Secret" else name

    def _spell(self, gvk: GVK, path: Path) -> str:
        text = ""
        for depth, step in enumerate(path):
            if isinstance(step, Item):
                text += f"[{self.clean(step.label) if isinstance(step.label, str) else step.label}]"
            else:
                name = self._key(gvk, path[:depth], step)
                text += f".{name}" if _PLAIN_NAME.fullmatch(name) else f"[{orjson.dumps(name).decode()}]"
        return text.removeprefix(".")


def learn(redactor: Redactor, secret: Json) -> None:
    """Its values, those that kubectl last applied, and those that a file has left unquoted."""
    for version in _versions(secret):
        parts = {part: values for part in _PAYLOAD if isinstance(values := version.get(part), dict)}
        texts = {
            part: {name: str(value) for name, value in values.items() if value is not None}
            for part, values in parts.items()
        }
        redactor.learn({"kind": "Secret", "metadata": secret.get("metadata"), **texts})


def _versions(wire: Json) -> Iterator[Json]:
    yield wire
    with suppress(ValueError, TypeError, KeyError):
        yield dict(orjson.loads(wire["metadata"]["annotations"][LAST_APPLIED]))


def _models_of(wire: Json, base: type[CustomResource[Any]] = CustomResource) -> Iterator[type[CustomResource[Any]]]:
    """Every class of its kind, since a plan also shows objects that no reconciler has read."""
    for model in base.__subclasses__():
        if model.__kind__ and model.__kind__.gvk.kind == wire.get("kind"):
            yield model
        yield from _models_of(wire, model)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)
    elif value is not None:
        yield str(value)


def digest_of(wire: Json | None) -> str | None:
    return ((wire or {}).get("metadata", {}).get("annotations") or {}).get(DIGEST)


def _is_custom(gvk: GVK) -> bool:
    return "." in gvk.group and not gvk.group.endswith(".k8s.io")


def _is_free_text(path: Path) -> bool:
    """Where operators put what they copy. The digest that rolls a workload is known to be none of that."""
    return path[-1] != ROLL and (path[-1] == "value" or not _FREE_TEXT.isdisjoint(path))
