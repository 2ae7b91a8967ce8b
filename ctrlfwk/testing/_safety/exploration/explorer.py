"""Tries changes of the spec with no fault, and holds each against a new object that has the changed spec."""

import contextlib
import itertools
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from pydantic import ValidationError

from ctrlfwk._model.objects.custom_resource import is_foreign
from ctrlfwk._model.objects.kube_object import KubeObject
from ctrlfwk._model.wire import Json
from ctrlfwk.testing._safety.exploration.edits import Change, Edits, Field, smaller
from ctrlfwk.testing._safety.exploration.oracles import Oracles, Outcome
from ctrlfwk.testing._safety.exploration.reproducer import write_test
from ctrlfwk.testing._safety.judge import Judge
from ctrlfwk.testing._safety.report import Finding, Report
from ctrlfwk.testing._safety.scenario import patched

_SHRINKS = 15
"""The most tries to make one finding smaller."""
_CONTEXTS = 20
"""The most other changes under which a field that shows nowhere is tried."""
_RANDOM_FOR_EACH = 5


class Explorer:
    def __init__(self, judge: Judge, report: Report, say: Callable[[str], object]) -> None:
        self._scenario = judge.scenario
        self._judge = judge
        self._oracles = Oracles(judge)
        self._report = report
        self._say = say
        self._tried: list[tuple[Change, Outcome]] = []
        self._blamed: list[tuple[str, set[str]]] = []

    def explore(self) -> Json | None:
        """Gives the sound change that is best for the trials with faults: one of many kinds of write, and few."""
        scenario, notes = self._scenario, self._report.notes
        if is_foreign(type(scenario.subject)):
            notes.append("No change was explored, since the kind and its fields are not the operator's own.")
            return None
        self._edits = edits = Edits(scenario.subject, self._references(), scenario.skip)
        if isinstance(scenario.explore, int):
            planned = list(self._admitted(edits.planned()))
            self._try_all(planned, scenario.explore)
            if len(planned) > len(self._tried):
                notes.append(f"Some fields were not tried at their bounds. That takes {len(planned)} changes.")
            random = edits.random(scenario.explore * _RANDOM_FOR_EACH, scenario.seed)
            self._try_all(self._admitted(random), scenario.explore)
        else:
            self._try_all(map(edits.of_patch, scenario.explore), len(scenario.explore))
        for change, outcome in self._tried:
            self._tell(change, outcome)
        for field in edits.fields:
            self._look_for(field)
        sound = [(outcome.richness, change) for change, outcome in self._tried if outcome.richness]
        return edits.patch(max(sound, key=lambda pair: pair[0])[1]) if sound else None

    def _references(self) -> set[str]:
        """The names of the given objects, and the keys of their data."""
        first, names = self._judge.clean[0].snapshots["the creation"], set[str]()
        for at in self._judge.clean[0].given:
            names |= {at.name, at.namespace, *first.get(at.resource, {}).get(at.name, {}).get("data", ())}
        return names - {""}

    def _changed(self, change: Change) -> KubeObject | None:
        """`None` if the model does not admit it."""
        with contextlib.suppress(ValidationError):
            return patched(self._scenario.subject, self._edits.patch(change))
        return None

    def _admitted(self, changes: Iterable[Change]) -> Iterator[Change]:
        """Each spec once, but for those that the model refuses."""
        tried = (self._changed(change) for change, _ in self._tried)
        seen = [each.to_wire() for each in (self._scenario.subject, *tried) if each]
        for change in changes:
            if (changed := self._changed(change)) and (wire := changed.to_wire()) not in seen:
                seen.append(wire)
                yield change

    def _try(self, change: Change) -> Outcome:
        return self._oracles.judge(changed) if (changed := self._changed(change)) else Outcome(is_admitted=False)

    def _try_all(self, changes: Iterable[Change], count: int) -> None:
        """One that the server does not admit does not count."""
        changes, done = iter(changes), self._report.changes
        while batch := list(itertools.islice(changes, count - len(done))):
            for change, outcome in zip(batch, self._judge.side_by_side(self._try, batch), strict=True):
                self._tried.append((change, outcome))
                if outcome.is_admitted:
                    done.append(self._describe(change))
                    self._say(f"explored {len(done)} of {count}: {done[-1]}")

    def _tell(self, change: Change, outcome: Outcome) -> None:
        names = {edit.field.name for edit in change}
        if not outcome.kind or any(kind == outcome.kind and fields <= names for kind, fields in self._blamed):
            return
        self._say(f"shrinking: {self._describe(change)}")
        candidates = smaller(change)
        for _ in range(_SHRINKS):
            if not (less := next(candidates, None)):
                break
            if (again := self._try(less)).kind == outcome.kind:
                change, outcome, candidates = less, again, smaller(less)
        self._blamed.append((outcome.kind, {edit.field.name for edit in change}))
        self._add(outcome.kind, f"With {self._describe(change)}, {outcome.story}", change)

    def _look_for(self, field: Field) -> None:
        """A field that showed nowhere gets all its values, and then a try beside each other change."""
        alone = ((change, outcome) for change, outcome in self._tried if len(change) == 1 and outcome.is_admitted)
        mine = [(change, outcome) for change, outcome in alone if change[0].field.path == field.path]
        unused = (name for kind, names in self._blamed if kind == "unused_field" for name in names)
        inside = (it.field.name for change, outcome in self._tried if outcome.shows for it in change)
        if not mine or any(f"{name}.".startswith(f"{field.name}.") for name in inside if name != field.name):
            return
        if any(outcome.shows for _, outcome in mine) or any(field.name.startswith(f"{it}.") for it in unused):
            return
        if self._acts_unseen(field):
            self._report.notes.append(f"{field.name} showed nowhere. It may act later, or outside the cluster.")
            return
        self._say(f"looking for {field.name}")
        change = mine[0][0]
        others = [[edit] for each in self._edits.fields if each != field for edit in self._edits.switches(each)]
        others.sort(key=lambda other: other[0].field.path[:-1] != field.path[:-1])
        pairs: list[tuple[Change, Change]] = [([], [edit]) for edit in self._edits.of(field)]
        pairs += [(other, [*other, *change]) for other in others[:_CONTEXTS]]
        specs = [(a, b) for pair in pairs if (a := self._changed(pair[0])) and (b := self._changed(pair[1]))]
        with contextlib.closing(self._judge.side_by_side(lambda it: self._oracles.differ(*it), specs)) as answers:
            if any(answers):
                return
        self._blamed.append(("unused_field", {field.name}))
        story = (
            f"{field.name} shows nowhere. With {self._describe(change)}, and with its other values, the operator "
            "does just what it does for the example, up to the end of the deletion. "
            f"Use the field, or skip {field.name} if it acts only later."
        )
        self._add("unused_field", story, change)

    def _acts_unseen(self, field: Field) -> bool:
        """Whether the operator does more than the check can see, and its code may read the field."""
        example, scenario = self._judge.clean[0], self._scenario
        is_hidden = example.has_own_effects and not scenario.outside
        if not (is_hidden or example.has_history or self._oracles.acts_later):
            return False
        name = "_?".join(map(re.escape, field.name.rpartition(".")[2]))
        reading = re.compile(rf"""[."']{name}\b|model_dump|to_wire|getattr""".encode(), re.IGNORECASE)
        return any(reading.search(file.read_bytes()) for part in scenario.parts() for file in _sources_of(part))

    def _describe(self, change: Change) -> str:
        texts = (f"{field.name}={value!r}" if value is not None else f"{field.name} unset" for field, value in change)
        cleaned = map(self._judge.redactor.clean, texts)
        return " and ".join(text if len(text) < 120 else f"{text[:100]}..." for text in cleaned)

    def _add(self, kind: str, message: str, change: Change) -> None:
        name = f"{kind} {change[0].field.name}"
        test = write_test(self._scenario, name, self._judge.redactor, explore=self._edits.patch(change))
        self._report.findings.append(Finding(kind, self._judge.redactor.clean(message), test))


def _sources_of(part: object) -> Iterator[Path]:
    """The loaded files of its top package or, if it has none, of its folder."""
    name = type(part).__module__
    if not (own := getattr(sys.modules.get(name), "__file__", None)):
        return
    top = Path(own).parents[max(name.count(".") - (Path(own).stem != "__init__"), 0)]
    for file in (Path(getattr(each, "__file__", None) or "") for each in list(sys.modules.values())):
        if file.is_relative_to(top) and "site-packages" not in file.relative_to(top).parts and file.is_file():
            yield file
