"""What a parsed document must hold to be applied. It is checked first, so that a bad file is never half applied."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping

from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.model import Json

Prepare = Callable[[Json], Json | None]
"""Gives what to take in place of an object that has not been checked yet, or `None` to leave it out."""


def objects_in(
    values: Iterable[tuple[object, int]], source: str, starts: Mapping[int, int], prepare: Prepare | None
) -> Iterator[tuple[Json, int]]:
    """Each object, or a `List`'s items, with its line. `starts` has the line of each map, by its `id`."""

    def unpack(value: object, line: int) -> Iterator[tuple[Json, int]]:
        if not isinstance(value, dict):
            found = "a list" if isinstance(value, list) else "a single value"
            raise UsageError(f"{source}:{line}: Found {found} in place of an object. Give it a kind and metadata.")
        if (obj := prepare(value) if prepare else value) is None:
            return
        if problem := next(_problems(obj), None):
            raise UsageError(f"{source}:{line}: The object that starts here has {problem}.")
        if not _is_list(obj):
            yield obj, line
            return
        for item in obj["items"] or ():
            if isinstance(item, dict) and obj["kind"] != "List" and not item.get("kind") and not item.get("apiVersion"):
                item.update(apiVersion=obj["apiVersion"], kind=obj["kind"][:-4])  # The server leaves them out.
            yield from unpack(item, starts.get(id(item), line))

    return (found for value, line in values if value is not None for found in unpack(value, line))


def _is_list(obj: Json) -> bool:
    return str(obj.get("kind")).endswith("List") and "items" in obj


def _problems(obj: Json) -> Iterator[str]:
    metadata = obj["metadata"] if isinstance(obj.get("metadata"), dict) and not _is_list(obj) else {}
    required = {"apiVersion": obj.get("apiVersion"), "kind": obj.get("kind")}
    if not _is_list(obj):
        required["metadata.name"] = metadata.get("name")
    elif not isinstance(obj["items"], list | None):
        yield "items that are not a list. Start each with a dash"
    for name, text in (required | {"metadata.namespace": metadata.get("namespace")}).items():
        if name in required and text in (None, ""):
            yield f"no {name}. Add it, or check its spelling and indentation"
        elif not isinstance(text, str | None):
            yield f"a value for {name} that is not a string. Put quotes round it"
    if not re.fullmatch(r"([^/\s]+/)?[^/\s]+", obj["apiVersion"]):
        yield "a malformed apiVersion. Write it as v1 or apps/v1 is"
    for name in ("labels", "annotations"):
        entries = {} if metadata.get(name) is None else metadata[name]
        if not (isinstance(entries, dict) and all(isinstance(entry, str | None) for entry in entries.values())):
            yield f"metadata.{name} that are not a map of strings. Put quotes round values such as 1.0, true or no"
