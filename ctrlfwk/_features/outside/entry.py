"""What the record holds for each thing.

An entry leads to a deletion, so it is only in the copy that users cannot write. A restore brings back just a hint.
"""

import functools
from collections import ChainMap, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import orjson
from pydantic import TypeAdapter

from ctrlfwk._engine.record.places import Place
from ctrlfwk._engine.record.record import Record
from ctrlfwk._engine.record.section import Section, expect, own_finalizer
from ctrlfwk._model.identity import GVK, ObjectKey, parse_gvk, short_digest
from ctrlfwk._model.wire import Json

_OWN = ("id", "token", "since", "is_unsure", "fields", "secrets")


class Address(NamedTuple):
    provider: str
    name: str
    connection: str = ""
    """As `reference_to` gives it."""

    @property
    def edge(self) -> str:
        return f"outside/{short_digest(repr(tuple(self)))}"


@dataclass(frozen=True)
class Entry:
    provider: str
    name: str
    connection: str = ""
    id: str | None = None
    retained: bool = False
    took_over: str | None = None
    """The value of the annotation that has moved it here, and so cannot move it again from a copy."""
    cluster: str = ""
    """Where it was recorded. Empty in a hint."""
    token: str = ""
    """Set from before a `create` until the thing has been seen with its mark."""
    since: float = 0
    """When that `create` ended, as far as is known, until the thing has been seen."""
    is_unsure: bool = False
    """Whether its outcome is not known."""
    fields: Json | None = None
    """What it was sent with, but for secrets, if it may have to be repeated."""
    secrets: str = ""
    """A keyed digest of those that were last sent."""
    edges: tuple[str, ...] = ()
    inside: str = ""

    @property
    def address(self) -> Address:
        return Address(self.provider, self.name, self.connection)

    @functools.cached_property
    def texts(self) -> tuple[str, str]:
        """What it shares with its like, and the rest. Kept, since each `create` stores all of an owner's again."""
        shared = _ADAPTER.dump_python([self], mode="json", exclude_defaults=True)[0]
        own = {shared.pop("name"): {name: shared.pop(name) for name in _OWN if name in shared}}
        return orjson.dumps(shared).decode()[1:-1], orjson.dumps(own).decode()[1:-1]

    def as_hint(self) -> "Entry":
        return Entry(*self.address, self.id, self.retained, self.took_over, edges=self.edges)


Entries = Mapping[Address, Entry]
_ADAPTER = TypeAdapter(list[Entry])


def reference_to(gvk: GVK, key: ObjectKey) -> str:
    return f"{gvk.api_version}/{gvk.kind}/{key.namespace}/{key.name}"


def place_of(reference: str) -> Place:
    api_version, kind, namespace, name = reference.rsplit("/", 3)
    return Place(parse_gvk(api_version, kind), namespace, name)


def _decode(stored: object, _: str) -> Entries:
    flat = [{**group, **own, "name": name} for group in expect(list, stored) for name, own in group["names"].items()]
    entries = _ADAPTER.validate_python(flat)
    for reference in filter(None, (text for each in entries for text in (each.connection, each.inside))):
        place_of(reference)
    return {each.address: each for each in entries}


def _decode_hints(stored: object, home: str) -> Entries:
    return {address: each.as_hint() for address, each in _decode(stored, home).items()}


def _encode(entries: Entries, _: str) -> object:
    groups = defaultdict(list)
    for entry in entries.values():
        shared, own = entry.texts
        groups[shared].append(own)
    texts = (f'{{{shared},"names":{{{",".join(sorted(names))}}}}}' for shared, names in sorted(groups.items()))
    return orjson.Fragment(f"[{','.join(texts)}]")


def _finalizers(entries: Entries, reconciler: str) -> list[str]:
    """Until a retained thing has its mark, only the record says whose it is."""
    return own_finalizer(any(each.token or not each.retained for each in entries.values()), reconciler)


THINGS = Section[Entries](
    "things", {}, _decode, _encode, is_remembered=True, is_backed_up=False, lists_resources=True, finalizers=_finalizers
)
HINTS = Section[Entries]("hints", {}, _decode_hints, _encode, is_remembered=True, finalizers=_finalizers)


def entries_in(record: Record) -> Entries:
    """A hint counts where there is no entry."""
    things, hints = record[THINGS], record[HINTS]
    return ChainMap(things, hints)  # type: ignore[arg-type]


def put_entry(record: Record, entry: Entry) -> None:
    if record[THINGS].get(entry.address) != entry:
        record[THINGS] = {**record[THINGS], entry.address: entry}


def strike_entry(record: Record, address: Address) -> None:
    for section in (THINGS, HINTS):
        if address in record[section]:
            rest = dict(record[section])
            del rest[address]
            record[section] = rest
