"""Which trials to play, worked out from what a clean run did."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

CALL = "provider "
"""Begins the kind of a point that is a provider's call."""
Kind = Literal[
    "restart",
    "history",
    "missed_events",
    "stale_cache",
    "restore",
    "replace",
    "copy",
    "gateway_404",
    "namespace_deletion",
    "drift",
    "refusal",
    "stranger",
    "crash",
    "lost_reply",
    "revert",
]
"""What `skip` calls the trials."""


class Point(NamedTuple):
    """A write or a marked place. It is known by its kind and its number, since a name may differ from run to run."""

    stage: int
    kind: str
    number: int


class Visit(NamedTuple):
    """A point as a clean run passed it."""

    point: Point
    label: str
    is_write: bool


class Fault(NamedTuple):
    point: Point
    when: Literal["before", "after", "lost", "refused", "late", "stranger"]


class Past(NamedTuple):
    """The moment after a stage's action, or that after the operator's answer to it."""

    stage: int
    is_answered: bool


@dataclass(frozen=True)
class Plan:
    kind: Kind | None
    """`None` for a clean run."""
    title: str
    last: int
    """The last stage to play."""
    fault: Fault | None = None
    unseen: range = range(0)
    """The stages that happen behind the operator's back. Only the end of the last of them is compared."""
    loses_events: bool = False
    """Whether it runs on meanwhile, and its watches miss the events. Otherwise it is down."""
    remakes: bool = False
    """Whether the given objects are deleted and made again, in place of the unseen stage's own action."""
    stale: tuple[int, Past] | None = None
    """After this stage it restarts, with a cache that shows that moment."""
    gateway: str = ""
    """The resource for which a gateway answers 404, as it does for discovery, during each stage and after it."""
    upset: int | None = None
    """After this stage comes the restore, the replace, the copy or the drift that `kind` names."""
    patience: int | None = None
    """For a made-up spec, which may be refused: after this many quiet rounds, a wait is how a stage ends."""
    hangs: int | None = None
    """The pods that this stage rolls out never become ready."""

    @property
    def skips_states(self) -> bool:
        """Whether the operator may never meet a state that a clean run serves, and so rightly do less."""
        return self.kind == "revert" or len(self.unseen) > 1 or bool(self.unseen and self.fault)


class Course(NamedTuple):
    """What the trials need to know of a clean run."""

    visits: Sequence[Visit]
    resources: Collection[str]
    """Those that the operator asked for."""
    has_finalizers: bool
    has_given: bool
    is_namespaced: bool
    revertible: Collection[int]
    """The stages in which a procedure can be taken back."""


def plan_trials(stages: Sequence[str], deletion: int, course: Course) -> Iterator[Plan]:
    """The plainest faults come first, so that a failure has the shortest story."""
    yield Plan("restart", "a restart after each stage", deletion)
    for stage in range(1, deletion):
        title = f"creating it as it is after {stages[stage]}, in place of changing it"
        yield Plan("history", title, deletion, unseen=range(stage + 1))
    yield from _missed_events(stages, deletion, course)
    yield from _stale_caches(stages, deletion)
    for stage in sorted({each.point.stage for each in course.visits if each.point.kind.endswith(".create")}):
        if stage < deletion:
            title = f"each outside thing deleted by someone else after {stages[stage]}"
            yield Plan("drift", title, deletion, upset=stage)
    yield from _faults(stages, deletion, course)
    for stage, name in enumerate(stages[:deletion]):
        yield Plan("restore", f"a restore from backup after {name}", deletion, upset=stage)
        yield Plan("replace", f"a `kubectl replace` after {name}", deletion, upset=stage)
        yield Plan("copy", f"a copy under another name after {name}", deletion, upset=stage)
    for resource in sorted(course.resources):
        yield Plan("gateway_404", f"a gateway's 404 for {resource}", deletion, gateway=resource)
    if course.is_namespaced:
        yield Plan("namespace_deletion", "the deletion of its namespace", deletion)


def _faults(stages: Sequence[str], deletion: int, course: Course) -> Iterator[Plan]:
    for point, label, is_write in (visit for visit in course.visits if visit.point.stage <= deletion):
        where, before = f"{label} in {stages[point.stage]}", Fault(point, "before")
        if point.kind.startswith(CALL):
            yield Plan("refusal", f"a refusal of {where}", deletion, Fault(point, "refused"))
        if point.kind.startswith(CALL) and point.kind.endswith(".create"):
            title = f"a lost reply to {where}, and a thing that shows late"
            yield Plan("lost_reply", title, deletion, Fault(point, "late"))
            yield Plan("stranger", f"a stranger's thing in the place of {where}", deletion, Fault(point, "stranger"))
        crash = f"a crash {'before' if is_write else 'at'} {where}"
        yield Plan("crash", crash, deletion, before)
        if is_write:
            yield Plan("crash", f"a crash after {where}", deletion, Fault(point, "after"))
            yield Plan("lost_reply", f"a lost reply to {where}", deletion, Fault(point, "lost"))
        if point.stage < deletion:
            # A restart mends most things by doing the same again. Here it gets no such chance.
            unseen = range(point.stage + 1, deletion + 1)
            yield Plan("crash", f"{crash}, and no restart until it is deleted", deletion, before, unseen)
        if point.stage in course.revertible:  # A procedure stores each move, so these meet it in each of its stages.
            yield Plan("revert", f"a crash at {where}, which is then taken back", point.stage, before)


def _missed_events(stages: Sequence[str], deletion: int, course: Course) -> Iterator[Plan]:
    for loses_events, how in ((False, "the operator was down"), (True, "its watches lost their events")):
        missed = partial(Plan, "missed_events", loses_events=loses_events)
        for stage in range(1, deletion + 1):
            yield missed(f"{stages[stage]} while {how}", deletion, unseen=range(stage, stage + 1))
        # A finalizer keeps the name taken until the operator has seen the deletion.
        for stage in range(1, deletion if course.has_finalizers else deletion + 1):
            last = deletion if stage < deletion else len(stages) - 1
            yield missed(f"{stages[stage]} and {stages[stage + 1]} while {how}", last, unseen=range(stage, stage + 2))
        if course.has_given:
            title = f"the given objects deleted and made again while {how}"
            yield missed(title, deletion, unseen=range(deletion - 1, deletion), remakes=True)


def _stale_caches(stages: Sequence[str], deletion: int) -> Iterator[Plan]:
    again = deletion + 1
    pairs = [(stage, Past(stage, False)) for stage in range(again)]
    pairs += [(stage, Past(stage - 1, True)) for stage in range(1, again)]
    pairs += [(again, Past(deletion - 1, True)), (again, Past(deletion, False))]
    for stage, past in sorted(pairs):
        moment = f"the {'end' if past.is_answered else 'start'} of {stages[past.stage]}"
        title = f"a restart after {stages[stage]}, with a cache as stale as {moment}"
        yield Plan("stale_cache", title, deletion if stage < again else len(stages) - 1, stale=(stage, past))
