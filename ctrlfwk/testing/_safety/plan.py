"""Which trials to play, worked out from what a clean run did."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

CALL = "provider "
"""Begins the kind of a point that is a provider's call."""
ExtraFault = Literal["gateway_404", "restore"]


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
    probe: Literal["reconcile", "restart"] | None = None
    """What must change nothing after each stage."""
    gateway: str = ""
    """The resource for which a gateway answers 404, as it does for discovery, during each stage and after it."""
    vanishes: int | None = None
    """After this stage, each outside thing in turn is deleted behind the operator's back."""
    reverts: bool = False
    """Whether, after the crash, the object is put back as it was before that stage."""
    restores: int | None = None
    """After this stage, the object and its children are restored from a backup."""

    @property
    def skips_states(self) -> bool:
        """Whether the operator may never meet a state that a clean run serves, and so rightly do less."""
        return self.reverts or len(self.unseen) > 1 or bool(self.unseen and self.fault)


def plan_trials(
    stages: Sequence[str], deletion: int, visits: Sequence[Visit], *, has_finalizers: bool, has_given: bool
) -> Iterator[Plan]:
    """The plainest faults come first, so that a failure has the shortest story."""
    yield Plan("a restart after each stage", deletion, probe="restart")
    for stage in range(1, deletion):
        title = f"creating it as it is after {stages[stage]}, in place of changing it"
        yield Plan(title, deletion, unseen=range(stage + 1))
    yield from _missed_events(stages, deletion, has_finalizers=has_finalizers, has_given=has_given)
    yield from _stale_caches(stages, deletion)
    for stage in sorted(
        {each.point.stage for each in visits if each.point.kind.endswith(".create") and each.point.stage < deletion}
    ):
        yield Plan(f"each outside thing deleted by someone else after {stages[stage]}", deletion, vanishes=stage)
    for point, label, is_write in (visit for visit in visits if visit.point.stage <= deletion):
        where = f"{label} in {stages[point.stage]}"
        if point.kind.startswith(CALL):
            yield Plan(f"a refusal of {where}", deletion, Fault(point, "refused"))
        if point.kind.startswith(CALL) and point.kind.endswith(".create"):
            yield Plan(f"a lost reply to {where}, and a thing that shows late", deletion, Fault(point, "late"))
            yield Plan(f"a stranger's thing in the place of {where}", deletion, Fault(point, "stranger"))
        crash = f"a crash {'before' if is_write else 'at'} {where}"
        yield Plan(crash, deletion, Fault(point, "before"))
        if is_write:
            yield Plan(f"a crash after {where}", deletion, Fault(point, "after"))
            yield Plan(f"a lost reply to {where}", deletion, Fault(point, "lost"))
        if point.stage < deletion:
            # A restart mends most things by doing the same again. Here it gets no such chance.
            unseen = range(point.stage + 1, deletion + 1)
            yield Plan(f"{crash}, and no restart until it is deleted", deletion, Fault(point, "before"), unseen)


def plan_reverts(stages: Sequence[str], revertible: Collection[int], visits: Sequence[Visit]) -> Iterator[Plan]:
    """A procedure stores each move, so these meet it in each of its stages."""
    for point, label, _ in (visit for visit in visits if visit.point.stage in revertible):
        title = f"a crash at {label} in {stages[point.stage]}, which is then taken back"
        yield Plan(title, point.stage, Fault(point, "before"), reverts=True)


def plan_extra_trials(
    stages: Sequence[str], deletion: int, faults: Collection[ExtraFault], resources: Collection[str]
) -> Iterator[Plan]:
    """`resources` are those that the operator asked for in a clean run."""
    for resource in sorted(resources) if "gateway_404" in faults else ():
        yield Plan(f"a gateway's 404 for {resource}", deletion, gateway=resource)
    for stage in range(deletion) if "restore" in faults else ():
        yield Plan(f"a restore from backup after {stages[stage]}", deletion, restores=stage)


def _missed_events(stages: Sequence[str], deletion: int, *, has_finalizers: bool, has_given: bool) -> Iterator[Plan]:
    for loses_events, how in ((False, "the operator was down"), (True, "its watches lost their events")):
        for stage in range(1, deletion + 1):
            yield Plan(
                f"{stages[stage]} while {how}", deletion, unseen=range(stage, stage + 1), loses_events=loses_events
            )
        # A finalizer keeps the name taken until the operator has seen the deletion.
        for stage in range(1, deletion if has_finalizers else deletion + 1):
            last = deletion if stage < deletion else len(stages) - 1
            title = f"{stages[stage]} and {stages[stage + 1]} while {how}"
            yield Plan(title, last, unseen=range(stage, stage + 2), loses_events=loses_events)
        if has_given:
            title = f"the given objects deleted and made again while {how}"
            yield Plan(title, deletion, unseen=range(deletion - 1, deletion), loses_events=loses_events, remakes=True)


def _stale_caches(stages: Sequence[str], deletion: int) -> Iterator[Plan]:
    again = deletion + 1
    pairs = [(stage, Past(stage, False)) for stage in range(again)]
    pairs += [(stage, Past(stage - 1, True)) for stage in range(1, again)]
    pairs += [(again, Past(deletion - 1, True)), (again, Past(deletion, False))]
    for stage, past in sorted(pairs):
        moment = f"the {'end' if past.is_answered else 'start'} of {stages[past.stage]}"
        title = f"a restart after {stages[stage]}, with a cache as stale as {moment}"
        yield Plan(title, deletion if stage < again else len(stages) - 1, stale=(stage, past))
