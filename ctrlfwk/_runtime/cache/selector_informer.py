"""The informer behind dependencies by selector. It keeps what selectors look at, and holds whole only what they find.

Objects and queries are indexed by the same tags: one for the namespace, and one for each label, annotation and field.
So a query looks only at objects that are likely to match, and an event only at the queries that it may concern.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import orjson

from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._model.selectors.field_term import read_field
from ctrlfwk._model.selectors.selector import Selector, without_fields
from ctrlfwk._model.wire import Json, version_of
from ctrlfwk._runtime.cache.informer import Change
from ctrlfwk._runtime.cache.multimap import MultiMap
from ctrlfwk._runtime.cache.related import UNNOTICED, Reader, RelatedInformer
from ctrlfwk._runtime.cache.store import Entry
from ctrlfwk._runtime.cache.watcher import Watcher

# `kubectl apply` leaves a whole copy of the object here, a Secret's values included.
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_ANY = 0
"""The tag that every object has."""


class Query(NamedTuple):
    namespace: str
    """`""` stands for all."""
    selector: Selector

    def tag_sets(self) -> list[tuple[int, ...]]:
        """An object that matches has all the tags of at least one of these."""
        terms = self.selector._terms
        required = [_tag("namespace", self.namespace) if self.namespace else _ANY]
        required += [_tag("field", term.path, term.value) for term in terms.fields if term.equal]
        choices: list[int] = []
        for part, part_terms in (("labels", terms.labels), ("annotations", terms.annotations)):
            for key, operator, values in part_terms:
                if operator == "in" and (len(values) == 1 or not choices):
                    (required if len(values) == 1 else choices).extend(_tag(part, key, value) for value in values)
                elif operator not in ("notin", "absent"):
                    required.append(_tag(part, key))
        return [(*required, choice) for choice in choices] or [tuple(required)]


def _tag(*parts: str) -> int:
    """A hash, so that a long annotation is not kept twice. A collision costs only one more match."""
    return hash(parts)


@dataclass(slots=True)
class _Summary(Entry):
    selectable: bytes = b""
    """The metadata, and the values of the informer's fields."""


class SelectorInformer(RelatedInformer):
    def __init__(self, watcher: Watcher, paths: tuple[str, ...]) -> None:
        """`paths` are those of the fields that its queries use."""
        super().__init__(watcher)
        self._paths = paths
        self._queries: dict[tuple[int, ...], MultiMap[Query, Reader]] = {}
        """By each of their tag sets."""
        self._filed: MultiMap[Hashable, tuple[int, ...]] = MultiMap()
        """Each of those sets, under whichever of its tags had the fewest."""

    def track(self, key: Hashable, reader: Reader) -> None:
        """Given a query, wake the reader when an object comes to match it. One that has matched is tracked by key."""
        if not isinstance(key, Query):
            return super().track(key, reader)
        for tags in key.tag_sets():
            if tags not in self._queries:
                self._filed.add(min(tags, key=lambda tag: len(self._filed.get(tag, ()))), tags)
            self._queries.setdefault(tags, MultiMap()).add(key, reader)
        return None

    def untrack(self, key: Hashable, reader: Reader) -> None:
        if not isinstance(key, Query):
            return super().untrack(key, reader)
        for tags in self._queries.keys() & key.tag_sets():
            self._queries[tags].discard(key, reader)
            if not self._queries[tags]:
                del self._queries[tags]
                for tag in tags:
                    self._filed.discard(tag, tags)
        return None

    def find(self, query: Query) -> list[ObjectKey]:
        rarest = (min(tags, key=lambda tag: len(self.store.tagged(tag))) for tags in query.tag_sets())
        candidates = {key for tag in rarest for key in self.store.tagged(tag)}
        return [key for key in candidates if _matches(query, self.store.get(key))]

    def summarize(self, wire: Json) -> Entry:
        metadata = {name: part for name, part in wire["metadata"].items() if name != "managedFields"}
        if _LAST_APPLIED in (annotations := metadata.get("annotations") or {}):
            metadata["annotations"] = {**annotations, _LAST_APPLIED: ""}
        fields = {path: read_field(wire, path) for path in self._paths}
        tags = [_ANY, _tag("namespace", metadata.get("namespace", ""))]
        tags += [_tag("field", *item) for item in fields.items()]
        for part in ("labels", "annotations"):
            for name, value in (metadata.get(part) or {}).items():
                tags += _tag(part, name), _tag(part, name, value)
        selectable = bytes(memoryview(orjson.dumps({"metadata": metadata, "fields": fields})))
        return _Summary(version_of(wire), metadata.get("uid", ""), tuple(tags), selectable=selectable)

    def announce(self, change: Change, author: object) -> None:
        # A write that moves an object into or out of its author's own list changes that author's input, too.
        is_same_to_selectors = change.old and change.new and change.old.tags == change.new.tags
        super().announce(change, author if is_same_to_selectors or self._is_own(change, author) else None)
        if change.new is None or not self.is_synced or author is UNNOTICED:
            return
        tracking = self._readers.get(change.key, ())
        cause = f"{self.watcher.gvk.kind} {change.key} {'changed' if change.old else 'created'}"
        tags = frozenset(change.new.tags)
        for wanted in filter(tags.issuperset, (each for tag in tags for each in self._filed.get(tag, ()))):
            for query, readers in self._queries[wanted].items():
                if (others := set(readers).difference(tracking)) and _may_match(query, change.new):
                    for controller, key in others:
                        controller.wake(key, cause)

    def _is_own(self, change: Change, author: object) -> bool:
        """Whether it is our bookkeeping, or an object's write to itself."""
        return author is UNNOTICED or (isinstance(author, tuple) and author[1] == change.key and change.old is not None)

    def _all_readers(self) -> set[Reader]:
        waiting = (readers for queries in self._queries.values() for readers in queries.values())
        return super()._all_readers().union(*waiting)


def _matches(query: Query, entry: Entry | None) -> bool:
    if not isinstance(entry, _Summary):
        return False
    summary = orjson.loads(entry.selectable)
    return (
        query.namespace in ("", summary["metadata"].get("namespace"))
        and all((summary["fields"][path] == value) is equal for path, equal, value in query.selector._terms.fields)
        and without_fields(query.selector).matches(summary)
    )


def _may_match(query: Query, entry: Entry) -> bool:
    """An author's function that raises must not end the watch. The reconcile meets the same error, and reports it."""
    try:
        return _matches(query, entry)
    except Exception:
        return True
