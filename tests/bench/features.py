"""The scenarios that measure one feature each. A module gives them, and `ROWS`: title, figure, unit and limit."""

from tests.bench import any_kind, background, concurrency, repair, webhooks

FEATURES = {
    each.__name__: each
    for each in (
        any_kind.replicator,
        any_kind.lists,
        any_kind.pods,
        background.background,
        concurrency.concurrency,
        repair.repair,
        webhooks.webhooks,
    )
}
ROWS = (*any_kind.ROWS, *background.ROWS, *concurrency.ROWS, *repair.ROWS, *webhooks.ROWS)
