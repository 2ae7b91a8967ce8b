"""A section that says where to look: for objects of a kind in a namespace, or for one by its name."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

from ctrlfwk._engine.record.section import Section, expect
from ctrlfwk._model.identity import GVK, ObjectKey, parse_gvk
from ctrlfwk._model.wire import Json

ANYWHERE = "*"
"""In place of a namespace: each that the operator serves."""
# Each new entry costs a write to the owner, and takes room there. Past this many of one kind, one stands for all.
_MOST_OF_A_KIND = 4


class Place(NamedTuple):
    gvk: GVK
    namespace: str
    name: str = ""

    @classmethod
    def of(cls, gvk: GVK, key: ObjectKey) -> "Place":
        return cls(gvk, key.namespace, key.name)

    @property
    def key(self) -> ObjectKey:
        return ObjectKey(self.name, self.namespace)

    def holds(self, gvk: GVK, key: ObjectKey) -> bool:
        is_inside = self.namespace in (ANYWHERE, key.namespace) and self.name in ("", key.name)
        return is_inside and (gvk.group, gvk.kind) == (self.gvk.group, self.gvk.kind)


Places = Mapping[Place, bool]
"""True where the operator has work to do when the owner is deleted, beyond what the garbage collector does."""


def places_section(key: str, finalizers: Callable[[Places, str], Iterable[str]], **options: Any) -> Section[Places]:
    return Section(key, {}, _decode, _encode, finalizers=finalizers, **options)


def with_place(places: Places, place: Place, flag: bool, served: Collection[str]) -> Places:
    """`served` are the operator's namespaces, or none for all. Only those can be searched without being named."""

    def is_served(each: Place) -> bool:
        return each.gvk == place.gvk and (not served or each.namespace in ("", ANYWHERE, *served))

    if place not in places and is_served(place):
        alike, wide = list(filter(is_served, places)), Place(place.gvk, ANYWHERE)
        if wide in places:
            place = wide
        elif len(alike) >= _MOST_OF_A_KIND:
            rest = {each: value for each, value in places.items() if not is_served(each)}
            return rest | {wide: flag or any(places[each] for each in alike)}
    return places if places.get(place) in (True, flag) else {**places, place: flag}


def _encode(places: Places, home: str) -> list[Json]:
    return [
        {"apiVersion": gvk.api_version, "kind": gvk.kind}
        | ({} if namespace == home else {"namespace": namespace})
        | ({"name": name} if name else {})
        | ({"delete": True} if flag else {})
        for (gvk, namespace, name), flag in sorted(places.items())
    ]


def _decode(entries: object, home: str) -> Places:
    places = {}
    for each in expect(list, entries):
        texts = each["apiVersion"], each["kind"], each.get("namespace", home), each.get("name", "")
        api_version, kind, namespace, name = (expect(str, text) for text in texts)
        places[Place(parse_gvk(api_version, kind), namespace, name)] = each.get("delete") is True
    return places
