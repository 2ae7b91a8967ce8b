"""What a parsed document must hold to be applied. It is checked first, so that a bad file is never half applied."""

import re
from collections.abc import Iterator, Mapping

from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.model import Json


def objects_in(value: object, source: str, line: int, starts: Mapping[int, int]) -> Iterator[tuple[Json, int]]:
    """The object itself, or a `List`'s items, each with its line. `starts` has the line of each map, by its `id`."""
    if not isinstance(value, dict):
        found = "a list" if isinstance(value, list) else "a single value"
        raise UsageError(f"{source}:{line}: Found {found} in place of an object with apiVersion, kind and metadata.")
    if problem := next(_problems(value), None):
        raise UsageError(f"{source}:{line}: The object that starts here has {problem}.")
    if not _is_list(value):
        yield value, line
        return
    for item in value["items"] or ():
        if isinstance(item, dict) and value["kind"] != "List" and not item.get("kind") and not item.get("apiVersion"):
            item.update(apiVersion=value["apiVersion"], kind=value["kind"][:-4])  # The server leaves them out.
        yield from objects_in(item, source, starts.get(id(item), line), starts)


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
