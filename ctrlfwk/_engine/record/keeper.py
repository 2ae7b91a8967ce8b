"""Stores the record, and the finalizers that it calls for.

The annotation survives a restore, and the second copy a replace. The second wins, so it is written first.
"""

import asyncio
from typing import Any

from ctrlfwk._engine.primary.metadata_keys import INVENTORY, RESOURCES_FINALIZER
from ctrlfwk._engine.primary.primary import Primary, Superseded
from ctrlfwk._engine.record.holder import Holder
from ctrlfwk._engine.record.record import NO_COPY, Copy, Record, Sections, decode
from ctrlfwk._engine.record.section import Section
from ctrlfwk._engine.record.status_copy import StatusCopy, status_texts
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.wire import Json


class Keeper:
    def __init__(self, primary: Primary, sections: Sections, second: StatusCopy | Holder, *, dry_run: bool) -> None:
        self._primary = primary
        self._name = name = primary.ownership.reconciler
        self._sections = sections
        self._second = second
        self._dry_run = dry_run
        texts = self._annotation, second.text
        first, trusted = map(self._decode, texts)
        self.finalizers = first.finalizers(name) | trusted.finalizers(name)
        """Those that are ours to remove once the record needs them no more. A copied YAML brings some along."""
        first, trusted = [each if each.owner in ("", str(primary.key)) else NO_COPY for each in (first, trusted)]
        self.is_absent = first is NO_COPY and trusted is NO_COPY
        restored = {section: value for section, value in first.values.items() if section.is_backed_up}
        self.record = Record(restored if trusted is NO_COPY else trusted.values, name)
        for section in (each for each, value in trusted.values.items() if value is None):
            if section in restored:
                self.record.values[section] = restored[section]
            elif first is not NO_COPY and not primary.ownership.is_foreign:  # Someone has asked to start afresh.
                del self.record.values[section]
        self._unknown = first.unknown | trusted.unknown, trusted.unknown
        if trusted is not NO_COPY and not self._unknown[0] and None not in trusted.values.values():
            # A crash may fall between the second copy's last reason for it and its removal.
            self.finalizers.add(RESOURCES_FINALIZER + name)
        self._known = {hash(text) for text in texts if text or not any(texts)}
        """Of each text that this reconcile has read or sent. Any other is newer than what it works from."""
        self._others: dict[str, Copy] | None = None
        self._lock = asyncio.Lock()
        self._saved: tuple[Json, dict[Section[Any], Any], set[str]] | None = None
        """A version of the object, and the values and finalizers that it is known to need no write for."""
        self._encoded: tuple[Copy, str | None] = NO_COPY, None

    def others(self, *, must_hold: bool = False) -> dict[str, Copy]:
        """The records of the owner's other reconcilers. With `must_hold`, nothing is stored once they have changed."""
        texts = annotated_texts(self._primary.metadata) | dict(status_texts(self._primary.wire))
        others = {name: self._decode(text) for name, text in texts.items() if name != self._name}
        if must_hold and self._others is None:
            self._others = others
        return others

    @property
    def has_second_copy(self) -> bool:
        """False after a save where an old CRD drops it."""
        return self._dry_run or self._primary.is_gone or self._second.text is not None

    def forget(self) -> None:
        """The owner is no longer ours, and keeps nothing."""
        self.record.values.clear()
        self._unknown, self._saved = ({}, {}), None

    async def confirm(self) -> None:
        """Make sure that neither the object nor its record is the past, as a lagging cache may show them."""
        await self._primary.confirm()
        if self.record.was_consulted:
            await self._second.confirm()
        self._check_newest()

    async def save(self, *, whatever_the_spec: bool = False) -> None:
        async with self._lock:  # Resources that are applied side by side would conflict with each other.
            while not self._dry_run and self._saved != (self._primary.wire, self.record.values, self.finalizers):
                await self._write_one(whatever_the_spec)

    def status_changes(self) -> Json:
        """What a write of the status can take along, so that the two are stored as one."""
        if not isinstance(self._second, StatusCopy) or not self._second.needs_write(text := self._second_text()):
            return {}
        self._check_newest()
        self._known.add(hash(text))
        return self._second.changes(text)

    def metadata_changes(self) -> Json:
        """What must change for the object to carry the record."""
        primary, changes, text = self._primary, Json(), self._annotation
        wanted, stored = self._first_copy(), self._decode(text)
        # An annotation from before there were two copies names no owner. That alone is not worth a write.
        if wanted != (stored.values, stored.unknown, stored.owner or wanted.owner) or (text and stored == NO_COPY):
            changes["annotations"] = {INVENTORY + self._name: wanted.encode(primary.key.namespace)}
        present, needed = primary.finalizers, Copy(self.record.values, {}).finalizers(self._name)
        self.finalizers |= needed
        if spare := self.finalizers.intersection(present) - needed:
            for name, other in self.others().items():  # One that several reconcilers need is removed by the last.
                spare -= other.finalizers(name)
        # The server allows no new finalizer once a deletion has begun.
        missing = [] if primary.metadata.get("deletionTimestamp") else sorted(needed.difference(present))
        if spare or missing:
            changes["finalizers"] = [*(name for name in present if name not in spare), *missing]
        return changes

    async def _write_one(self, whatever_the_spec: bool) -> None:
        primary, second, text = self._primary, self._second, self._second_text()
        changes = {} if primary.is_gone else self.metadata_changes()
        ends_owner = primary.is_gone or (primary.is_deleted and changes.get("finalizers") == [])
        is_second_due = second.needs_write(text) and not (ends_owner and isinstance(second, StatusCopy))
        if not (is_second_due or changes):
            self._saved = primary.wire, dict(self.record.values), set(self.finalizers)
            return
        if not whatever_the_spec:
            primary.check_unchanged()
        self._check_newest()
        if is_second_due:
            self._known.add(hash(text))
            await second.try_write(text)
        else:
            self._known.update(map(hash, changes.get("annotations", {}).values()))
            version = primary.metadata["resourceVersion"]
            is_accepted = await primary.try_patch({"metadata": changes})
            if is_accepted and not primary.is_gone and primary.metadata["resourceVersion"] == version:
                cure = "Have the webhook or policy that removes them leave them alone"
                raise UsageError(f"The server does not keep its finalizers, or {INVENTORY}{self._name}. {cure}.")

    def _check_newest(self) -> None:
        is_known = hash(self._second.text or self._annotation) in self._known
        if not is_known or (self._others is not None and self._others != self.others()):
            raise Superseded

    def _first_copy(self) -> Copy:
        values = {section: value for section, value in self.record.values.items() if section.is_backed_up}
        if self._primary.ownership.is_foreign:  # It carries only what explains its finalizers.
            if not Copy(self.record.values, {}).finalizers(self._name):
                return NO_COPY
            values = {s: v for s, v in values.items() if not s.is_remembered or (v and s.finalizers(v, self._name))}
        copy = Copy(values, self._unknown[0])
        return copy._replace(owner=str(self._primary.key)) if copy.remembers else copy

    def _second_text(self) -> str | None:
        """Each write is followed by a look at whether it is still current, and a large record is slow to encode."""
        copy = Copy(dict(self.record.values), self._unknown[1], str(self._primary.key))
        if not (copy.remembers or copy.unknown):
            return None
        if copy != self._encoded[0]:
            self._encoded = copy, copy.encode(self._primary.key.namespace)
        return self._encoded[1]

    @property
    def _annotation(self) -> str | None:
        return self._primary.annotation(INVENTORY + self._name)

    def _decode(self, text: str | None) -> Copy:
        return decode(text, self._primary.key.namespace, self._sections)


def annotated_texts(metadata: Json) -> dict[str, str]:
    """By reconciler."""
    annotations = (metadata.get("annotations") or {}).items()
    return {name.removeprefix(INVENTORY): text for name, text in annotations if name.startswith(INVENTORY)}
