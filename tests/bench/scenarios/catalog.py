"""Every scenario by its name. A module that measures one feature gives `ROWS` too: title, figure, unit and limit."""

from collections.abc import Callable

from tests.bench.scenarios import (
    any_kind,
    background,
    check,
    concurrency,
    outside,
    repair,
    scale,
    tenfold,
    webhooks,
    widgets,
)


def _by_name(*scenarios: Callable) -> dict[str, Callable]:
    return {each.__name__: each for each in scenarios}


COMPARED = _by_name(widgets.separate, widgets.crowded, widgets.shared)
"""Every contender runs these, and they are the ones that are repeated."""
TENFOLD = _by_name(tenfold.things, tenfold.credentials, tenfold.procedures)
_OTHERS = _by_name(
    *(widgets.fairness, widgets.growth, widgets.unrelated, widgets.startup, widgets.shards),
    *(any_kind.replicator, any_kind.lists, any_kind.pods, background.background, concurrency.concurrency),
    *(repair.repair, webhooks.webhooks, outside.outside, check.check),
)
SCENARIOS = COMPARED | TENFOLD | _OTHERS | _by_name(scale.scale)
GROUPS = {"table": COMPARED, "tenfold": TENFOLD, "all": COMPARED | TENFOLD | _OTHERS}
FEATURE_ROWS = (*any_kind.ROWS, *background.ROWS, *concurrency.ROWS, *repair.ROWS, *webhooks.ROWS, *check.ROWS)
