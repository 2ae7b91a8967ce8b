"""Sets each figure against its target, as Markdown that reads as well in a terminal as in the docs."""

import itertools
import re

from tests.bench import features
from tests.bench.contenders import CONTENDERS, OURS, WATCHING
from tests.bench.failure import BenchError
from tests.bench.results import Results
from tests.bench.targets import COMPARISONS, show

BEGIN, END = "<!-- bench:begin -->", "<!-- bench:end -->"
_GROWTH = 1.3
_LAYOUTS = {"separate": "A Secret each", "shared": "One Secret"}


class Report:
    def __init__(self, results: Results) -> None:
        self._results = results
        self._names = [name for name in CONTENDERS if results.samples.get(name)]
        self._judged = 0
        self.misses: list[str] = []
        self._tables = [self._comparison(), self._requests(), self._growth(), self._limits(), self._shards()]
        self._tables.append(_table("Single features", ["", OURS.name, "at most", ""], self._limit_rows(features.ROWS)))

    def markdown(self, picture: str = "") -> str:
        setting, sizes, repeats = self._results.setting, self._results.sizes, self._results.repeats
        repeated = f"{repeats} runs of `separate` and `shared`, as medians, and one of the rest"
        runs = "one run" if repeats == 1 else repeated
        opening = (
            f"Measured on {setting['date']} with Python {setting['python']} and Kubernetes {setting['kubernetes']}, "
            f"on {setting['hardware']}: {sizes['widgets']:,} Widgets, {sizes['unrelated']:,} unrelated Secrets "
            f"where named, {runs}. The peers are {setting['peers']}."
        )
        verdict = f"All {self._judged} targets are met." if self._judged else ""
        if self.misses:
            verdict = f"**Missed: {len(self.misses)} of {self._judged} targets.**\n\n"
            verdict += "\n".join(f"- {miss}" for miss in self.misses)
        return "\n\n".join(filter(None, [opening, picture, *self._tables, verdict]))

    def _comparison(self) -> str:
        rows = []
        for each in COMPARISONS:
            ratio, watching = each.ratio(self._results, OURS.name), each.ratio(self._results, WATCHING.name)
            if values := self._values(each.figure, each.unit):
                verdict = self._judge(f"{each.title}, over the better peer", ratio, each.target)
                rows.append([each.title, *values, show(ratio), f"{each.target:.2f}", verdict, show(watching)])
        header = ["", *self._names, "ratio", "at most", "", "ratio, watch"]
        return _table("Beside the peers", header, rows)

    def _requests(self) -> str:
        rows = []
        for title, figure, limit in (
            ("Writes for each new Widget", "separate_writes", 4),
            ("Reads for each new Widget", "separate_reads", 1),
            ("List pages in the cold start", "separate_lists", None),
            ("Writes for each new Widget, on one Secret", "shared_writes", 4),
            ("Reads for each new Widget, on one Secret", "shared_reads", 1),
            ("Writes in a restart", "restart_writes", 0),
        ):
            if values := self._values(figure):
                rows.append([title, *values, show(limit), self._judge(title, self._ours(figure), limit)])
        return _table("Requests, counted by the server", ["", *self._names, "at most", ""], rows)

    def _growth(self) -> str:
        rows, costs = [], (("cpu", "CPU", "ms", 1000), ("rss", "peak RSS", "KiB", 1024))
        counts = [self._results.sizes[size] for size in ("widgets", "large")]
        for layout, (cost, noun, unit, scale), is_net in itertools.product(_LAYOUTS, costs, (False, True)):
            idle, *totals = (self._ours(f"{label}_{cost}") for label in ("idle", layout, f"{layout}_large"))
            if None not in (idle, *totals):
                small, large = (
                    scale * ((total - idle) / (count - 1) if is_net else total / count)
                    for total, count in zip(totals, counts, strict=True)
                )
                title = f"{_LAYOUTS[layout]}: {noun}{', less the baseline' if is_net else ''}"
                ratio = large / small if small > 0 else None  # In a tiny run, noise can outweigh the work.
                verdict = self._judge(f"Growth. {title}", ratio, _GROWTH)
                rows.append([title, show(small, unit), show(large, unit), show(ratio), show(_GROWTH), verdict])
        sizes = (f"at {count:,}" for count in counts)
        return _table("Growth", ["For each Widget", *sizes, "ratio", "at most", ""], rows)

    def _limits(self) -> str:
        large, count = self._results.sizes["large"], self._results.sizes["unrelated"]
        limits = (
            ("Baseline, with one Widget: CPU", "idle_cpu", "s", None),
            ("Baseline, with one Widget: peak RSS", "idle_rss", "MiB", None),
            (f"Cold start of {large:,}: all Ready", "separate_large_ready", "s", None),
            (f"Cold start of {large:,}: the slowest edit", "edit_delay", "s", 1),
            (f"Cold start of {large:,}: the longest gap between Lease renewals", "lease_gap", "s", 3),
            (f"RSS for each of the first {count:,} unrelated Secrets", "unrelated_first_kib", "KiB", 1),
            (f"RSS for each of the next {count:,}", "unrelated_further_kib", "KiB", 1),
            (f"Peak RSS added by all {2 * count:,}", "unrelated_peak", "MiB", None),
            ("`ctrlfwk --help`", "help", "s", 0.3),
        )
        rows = self._limit_rows(limits)
        text = _table("Fairness, unrelated objects and start-up", ["", OURS.name, "at most", ""], rows)
        if modules := self._results.details.get(OURS.name, {}).get("kinds_modules"):
            text += f"\n\nOf `ctrlfwk.kinds`, the running operator has imported {', '.join(f'`{m}`' for m in modules)}."
        return text

    def _limit_rows(self, limits) -> list[list[str]]:
        return [
            [title, show(value, unit), show(limit, unit), self._judge(title, value, limit, unit)]
            for title, figure, unit, limit in limits
            if (value := self._ours(figure)) is not None
        ]

    def _shards(self) -> str:
        columns = (("widgets", ""), ("cpu", "s"), ("rss", "MiB"))
        rows = [
            [f"Replica {number}", *(show(self._ours(f"replica_{number}_{name}"), unit) for name, unit in columns)]
            for number in (1, 2)
            if self._ours(f"replica_{number}_cpu") is not None
        ]
        return _table("Two replicas with `--shards`", ["", "Widgets", "CPU", "peak RSS"], rows)

    def _ours(self, figure: str) -> float | None:
        return self._results.value(OURS.name, figure)

    def _values(self, figure: str, unit: str = "") -> list[str]:
        values = [self._results.value(name, figure) for name in self._names]
        return [show(value, unit) for value in values] if any(value is not None for value in values) else []

    def _judge(self, title: str, value: float | None, limit: float | None, unit: str = "") -> str:
        if value is None or limit is None:
            return ""
        self._judged += 1
        if value <= limit:
            return "met"
        self.misses.append(
            f"{title}: {value:.4g} {unit}".strip() + f", against at most {limit:g} {unit}".rstrip() + "."
        )
        return "**missed**"


def splice(page: str, figures: str) -> str:
    """The page with these figures between its markers."""
    pattern = re.compile(f"{BEGIN}.*{END}", re.DOTALL)
    if not pattern.search(page):
        raise BenchError(f"The page has no place for the figures. Add the lines {BEGIN} and {END}.")
    return pattern.sub(lambda _: f"{BEGIN}\n{figures}\n{END}", page)


def _table(title: str, header: list[str], rows: list[list[str]]) -> str:
    if not rows:
        return ""
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * widths[0], *(f"{'-' * (width - 1)}:" for width in widths[1:])]
    lines = (
        [row[0].ljust(widths[0]), *(cell.rjust(width) for cell, width in zip(row[1:], widths[1:], strict=True))]
        for row in (header, rule, *rows)
    )
    return f"### {title}\n\n" + "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
