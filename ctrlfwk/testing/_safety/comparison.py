"""Finds how a trial ended otherwise than the clean runs. What differs among those is taken as generated.

A generated value is not simply ignored. It is replaced by the place where it first appeared, so a password that is
made anew, or that no longer matches its copy, still shows. Generated names are numbered, so an extra one shows.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from ctrlfwk._engine.primary.metadata_keys import DELETION_POLICY_LABEL, RETAIN
from ctrlfwk._model.wire import Json
from ctrlfwk._runtime.logs.redaction import MASK, Redactor
from ctrlfwk.testing._safety.snapshot import CREATES, DELETES, OUTSIDE, THINGS

Path: TypeAlias = tuple[str, ...]
Run: TypeAlias = Mapping[str, Json]
"""The snapshot at the end of each stage, by the stage's name."""

# Shorter values can be equal by chance, which would make the verdict a matter of luck.
_DISTINCTIVE = 8
_SHOWN, _WIDTH = 20, 200


class Generated(NamedTuple):
    origin: str


class Difference(NamedTuple):
    path: Path
    expected: Any
    """`None` where there is nothing."""
    actual: Any


def compare(
    clean_runs: Sequence[Run], trial: Run, *, skips_states: bool = False, retained: Collection[Path] = ()
) -> Iterator[tuple[str, list[Difference]]]:
    """For each stage of the trial. With `skips_states`, it may have done less than a clean run, but no more.

    `retained` has the provider and the name of each thing that a clean run retains at some stage.
    """
    runs = [*clean_runs, trial]
    origins: list[dict[str, Generated]] = [{} for _ in runs]
    for stage in trial:
        trees = _align([run[stage] for run in runs])
        leaves = [dict(_flatten(tree, ())) for tree in trees]
        varying = {path for run in leaves[:-1] for path in run if _varies(path, leaves[:-1])}
        for run, seen in zip(leaves, origins, strict=True):
            for path in sorted(varying.intersection(run)):
                origin = Generated(f"the value first seen at {spell(path)} after {stage}")
                is_distinctive = isinstance(run[path], str) and len(run[path]) >= _DISTINCTIVE
                run[path] = seen.setdefault(run[path], origin) if is_distinctive else Generated("a generated value")
        expected, actual = leaves[0], leaves[-1]
        found = [each for each in _differences(expected, actual) if not _varies(each.path, leaves[:-1])]
        if skips_states:
            is_deleted = stage.endswith("deletion")
            found = [
                each
                for each in found
                if not _is_rightly_less(each, expected, trees[-1], is_deleted=is_deleted)
                and not _is_retained_thing(each.path, retained, trees[-1], is_deleted=is_deleted)
            ]
        yield stage, _whole_objects(found, trees[0], trees[-1])


def changes(before: Json, after: Json) -> list[Difference]:
    """Between two snapshots of one run, where nothing is excused as generated."""
    return _whole_objects(_differences(dict(_flatten(before, ())), dict(_flatten(after, ()))), before, after)


def harm(before: Json, after: Json) -> list[Difference]:
    """What was there and has changed, when another object has come or gone. That may add things, and count up."""

    def is_harm(path: Path, old: Any, new: Any) -> bool:
        if path[0] in (CREATES, DELETES):
            return path[2] in before.get(path[1], ())
        if path[0] == OUTSIDE:
            return old not in (None, "empty") and not (isinstance(old, int) and isinstance(new, int) and new > old)
        return old is not None

    return [each for each in changes(before, after) if is_harm(*each)]


def history_of(snapshots: Sequence[Json]) -> set[str]:
    """The parts of the outside state and of a status that a clean run changes on its way, such as a list of backups.

    A procedure that has taken another way rightly leaves others. What is the same at each rest must still be.
    """
    leaves = [dict(_flatten(snapshot, ())) for snapshot in snapshots]
    varying = {path for each in leaves for path in each if _varies(path, leaves)}
    depth = 2 if isinstance(snapshots[0].get(OUTSIDE), dict) else 1
    outside = {spell(path[:depth]) for path in varying if path[0] == OUTSIDE}
    return outside | {spell(path[:4]) for path in varying if path[2:3] == ("status",) and path[3] != "conditions"}


def without(differences: Iterable[Difference], ignore: Sequence[str]) -> list[Difference]:
    """A pattern covers all that lies below the path that it matches."""
    patterns = [re.compile(re.escape(pattern).replace(r"\*", ".*") + r"(\..*)?") for pattern in ignore]
    return [each for each in differences if not any(pattern.fullmatch(spell(each.path)) for pattern in patterns)]


def spell(path: Path) -> str:
    return ".".join(path)


def render(differences: Sequence[Difference], sides: tuple[str, str], redactor: Redactor) -> str:
    lines, width = [], max(map(len, sides)) + 1
    for path, *values in differences[:_SHOWN]:
        lines.append(f"  {redactor.clean(spell(path))}")
        for side, value in zip(sides, values, strict=True):
            lines.append(f"    {side + ':':<{width}} {_show(path, value, redactor)}")
    if len(differences) > _SHOWN:
        lines.append(f"  and {len(differences) - _SHOWN} more")
    return "\n".join(lines)


def _show(path: Path, value: Any, redactor: Redactor) -> str:
    if value is None:
        return "0" if path[0] in (CREATES, DELETES) else "absent"
    if isinstance(value, Generated):
        return redactor.clean(value.origin)
    if path[0] == "secrets" and path[2:3] == ("data",):
        return MASK
    if len(path) == 2 and path[0] != OUTSIDE:
        return "exists"
    text = repr(redactor.clean(value)) if isinstance(value, str) else redactor.clean(repr(value))
    return text if len(text) <= _WIDTH else text[: _WIDTH - 3] + "..."


def _align(nodes: list[Any]) -> list[Any]:
    """Give generated keys the same names in all runs. The last node is the trial's."""
    maps = [_as_map(node) for node in nodes]
    clean = [each for each in maps[:-1] if each is not None]
    if not clean:
        return nodes
    stable = set(clean[0]).intersection(*clean)
    has_generated_keys = any(len(each) != len(stable) for each in clean)
    for index, each in enumerate(maps):
        if each is not None and has_generated_keys:
            names = {key: f"<generated {n}>" for n, key in enumerate((k for k in each if k not in stable), 1)}
            maps[index] = {names.get(key, key): value for key, value in each.items()}
    aligned = [None if each is None else dict(each) for each in maps]
    for key in {key for each in maps if each for key in each}:
        children = _align([each.get(key) if each else None for each in maps])
        for parent, child in zip(aligned, children, strict=True):
            if parent and key in parent:
                parent[key] = child
    return [node if each is None else each for node, each in zip(nodes, aligned, strict=True)]


def _as_map(node: Any) -> Json | None:
    if isinstance(node, list):
        return {str(index): item for index, item in enumerate(node)}
    return node if isinstance(node, dict) else None


def _flatten(node: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    children = _as_map(node)
    if children is None:
        if node is not None:
            yield path, node
        return
    if len(path) == 2 and path[0] not in (CREATES, DELETES, OUTSIDE, THINGS):
        yield path, True  # An object may have no content at all.
    elif not children and len(path) > 1 and path[0] == OUTSIDE:
        yield path, "empty"
    for key, child in children.items():
        yield from _flatten(child, (*path, key))


def _differences(old: Mapping[Path, Any], new: Mapping[Path, Any]) -> list[Difference]:
    return [Difference(at, old.get(at), new.get(at)) for at in {**old, **new} if old.get(at) != new.get(at)]


def _varies(path: Path, runs: Sequence[Mapping[Path, Any]]) -> bool:
    return any(run.get(path) != runs[0].get(path) for run in runs[1:])


def _is_rightly_less(difference: Difference, clean: Mapping[Path, Any], trial: Json, *, is_deleted: bool) -> bool:
    path, expected, actual = difference
    if path[0] in (CREATES, DELETES):
        return isinstance(expected, int) and isinstance(actual or 0, int) and (actual or 0) < expected
    # A retained object exists only if the operator met a spec that asks for it, and ends as the last such left it.
    is_retained = clean.get((*path[:2], "metadata", "labels", DELETION_POLICY_LABEL)) == RETAIN
    own = trial.get(path[0], {}).get(path[1], {}) if path[0] not in (OUTSIDE, THINGS) else {}
    is_kept = is_deleted and own.get("metadata", {}).get("labels", {}).get(DELETION_POLICY_LABEL) == RETAIN
    return is_kept or (is_retained and (is_deleted or not own))


def _is_retained_thing(path: Path, retained: Collection[Path], trial: Json, *, is_deleted: bool) -> bool:
    """The same rule as for an object. A second item is a duplicate."""
    if path[0] != THINGS or path[1:3] not in retained or path[3:4] != ("0",):
        return False
    return is_deleted or path[2] not in trial.get(THINGS, {}).get(path[1], ())


def _whole_objects(differences: list[Difference], expected: Json, actual: Json) -> list[Difference]:
    """An object that only one side has is one difference, and not one for each field."""

    def is_detail(path: Path) -> bool:
        is_field = len(path) > 2 and path[0] not in (CREATES, DELETES, OUTSIDE, THINGS)
        return is_field and any(path[1] not in side.get(path[0], ()) for side in (expected, actual))

    shown = (each for each in differences if not is_detail(each.path))
    return sorted(shown, key=lambda each: (each.path[0] in (CREATES, DELETES), each.path))
