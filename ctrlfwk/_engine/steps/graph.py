"""Puts a step's resources in order, by the edges of `with_depends_on`."""

import functools
import graphlib
import heapq
from collections.abc import Collection, Hashable, Sequence
from typing import Any

from ctrlfwk._engine.steps.resource import Resource
from ctrlfwk._model.errors import UsageError

Graph = dict[Resource, list[Resource]]
"""Each resource with its prerequisites: those that it depends on."""


def to_graph(resources: Sequence[Resource], earlier: Collection[Any]) -> Graph:
    """In the list's order, except that each comes after its prerequisites. `earlier` are those of earlier steps."""
    by_name = functools.cache(lambda: {_name(each): each for each in (*earlier, *resources)})
    places = {resource: place for place, resource in enumerate(resources)}
    graph: Graph = {resource: [] for resource in resources}
    for resource in resources:
        for wanted in resource._depends_on:
            found = wanted if wanted in places or wanted in earlier else by_name().get(_name(wanted))
            if found is None:
                raise UsageError(
                    f"{resource._subject} depends on {wanted._subject}, which neither this step nor an earlier one "
                    "declares. Add it to the list. To do without it, use with_skip_and_delete_on_condition."
                )
            graph[resource].append(found)
    sorter = graphlib.TopologicalSorter({each: filter(places.__contains__, graph[each]) for each in resources})
    for resource in resources:
        sorter.add(resource, *filter(None, (declared_as(each, places) for each in resource._follows)))
    try:
        sorter.prepare()
    except graphlib.CycleError as error:  # An edge can lead to a second declaration of an object, and so back.
        cycle = " -> ".join(each._subject for each in error.args[1])
        raise UsageError(f"These depend on each other: {cycle}. Drop one of the edges.") from None
    free: list[int] = []
    ordered: Graph = {}
    while sorter.is_active():
        for resource in sorter.get_ready():
            heapq.heappush(free, places[resource])
        sorter.done(resource := resources[heapq.heappop(free)])
        ordered[resource] = graph[resource]
    return ordered


def declared_as(wanted: Resource, resources: Collection[Any]) -> Resource | None:
    return wanted if wanted in resources else next((each for each in resources if _name(each) == _name(wanted)), None)


def _name(resource: Resource) -> Hashable:
    """What two declarations of one object have in common, as when `get_steps` and `get_resources` each build it."""
    return resource if callable(resource._key) else (resource._gvk, resource._resolve_key())
