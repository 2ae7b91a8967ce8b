"""Sets each figure against its target, as Markdown that reads as well in a terminal as in the docs."""

import itertools
import re

from tests.bench.report.results import Results
from tests.bench.report.targets import COMPARISONS, show
from tests.bench.rig.contenders import CONTENDERS, FLOOR, OURS
from tests.bench.rig.failure import BenchError
from tests.bench.scenarios import outside, scale, tenfold
from tests.bench.scenarios.catalog import COMPARED, FEATURE_ROWS, TENFOLD

_GROWTH = 1.3
_LAYOUTS = {"separate": "A Secret each", "shared": "One Secret"}
_LONGEST_EDIT, _LONGEST_GAP, _MOST_RSS = 2, 3, 600

SECTIONS = {"floor": ((FLOOR, OURS), COMPARED), "tenfold": ((OURS,), TENFOLD)}
"""The parts of the docs' page, each with the contenders and scenarios that one run needs to rewrite it."""


class Report:
    def __init__(self, results: Results) -> None:
        self._results = results
        self._names = [name for name in CONTENDERS if results.samples.get(name)]
        self._judged = 0
        self.misses: list[str] = []
        self._sections = {
            "floor": [self._floor()],
            "tenfold": [self._tenfold()],
            "others": [
                *(self._servers(), self._requests(), self._peers(), self._growth(), self._limits(), self._shards()),
                _table("Single features", ["", OURS.name, "at most", ""], self._limit_rows(FEATURE_ROWS)),
                *(self._outside(), self._scale(), self._profile()),
            ],
        }

    def markdown(self) -> str:
        verdict = f"All {self._judged} targets are met." if self._judged else ""
        if self.misses:
            verdict = f"**Missed: {len(self.misses)} of {self._judged} targets.**\n\n"
            verdict += "\n".join(f"- {miss}" for miss in self.misses)
        return "\n\n".join(filter(None, [self._setting(), *itertools.chain(*self._sections.values()), verdict]))

    def whole_sections(self) -> dict[str, str]:
        """Those for which the run has measured everything."""
        return {
            name: "\n\n".join(filter(None, [*self._sections[name], self._setting() * (name == "floor")]))
            for name, (contenders, scenarios) in SECTIONS.items()
            if {each.name for each in contenders} <= {*self._results.contenders}
            and {*scenarios} <= {*self._results.scenarios}
        }

    def _setting(self) -> str:
        setting, repeats = self._results.setting, self._results.repeats
        runs = "One run" if repeats == 1 else f"Medians of {repeats} runs beside the floor"
        return (
            f"{runs}, on {setting['date']}, with Python {setting['python']} and Kubernetes {setting['kubernetes']}, "
            f"on {setting['hardware']}. The load average was {setting['load_at_start']} at the start."
        )

    def _floor(self) -> str:
        rows = []
        for each in COMPARISONS:
            if (ratio := each.floor_ratio(self._results, OURS.name)) is not None:
                values = (show(self._results.value(who.name, each.figure), each.unit) for who in (FLOOR, OURS))
                verdict = self._judge(f"{each.title}, over the floor", ratio, each.over_floor)
                rows.append([each.title, each.floor, *values, f"{ratio:.2f}", f"{each.over_floor:.2f}", verdict])
        header = [f"{self._results.sizes['widgets']:,} Widgets", "floor with", FLOOR.name, OURS.name]
        return _table("Beside the floor", [*header, "ratio", "at most", ""], rows)

    def _tenfold(self) -> str:
        rows = []
        for title, name, size in tenfold.ROWS:
            usual, large = self._ours(f"{name}_usual"), self._ours(f"{name}_tenfold")
            if usual is not None and large is not None:
                ratio = large / usual if usual > 0 else None
                cells = show(self._results.sizes[size]), show(usual, "ms"), show(large, "ms"), show(ratio)
                rows.append([title, *cells, show(_GROWTH), self._judge(f"{title}, tenfold", ratio, _GROWTH)])
        header = ["CPU for each", "size", "at that", "tenfold", "ratio", "at most", ""]
        return _table("At ten times the size", header, rows)

    def _servers(self) -> str:
        titles = {"separate": "Cold start", "shared": "One Secret, cold start"}
        rows = [[title, *cells] for name, title in titles.items() if (cells := self._values(f"{name}_server_cpu", "s"))]
        return _table("The CPU of the API server and etcd", ["", *self._names], rows)

    def _peers(self) -> str:
        rows = []
        for each in COMPARISONS if {*self._names} - {FLOOR.name, OURS.name} else ():
            if values := self._values(each.figure, each.unit):
                ratio = each.peer_ratio(self._results, OURS.name)
                verdict = self._judge(f"{each.title}, over the better peer", ratio, each.over_peer)
                rows.append([each.title, *values, show(ratio), show(each.over_peer), verdict])
        header = [f"{self._results.sizes['widgets']:,} Widgets", *self._names, "ratio", "at most", ""]
        return _table(f"Beside {self._results.setting['peers']}", header, rows)

    def _requests(self) -> str:
        rows = []
        for title, figure, limit in (
            ("Writes for each new Widget", "separate_writes", 4),
            ("Reads for each new Widget", "separate_reads", 1),
            ("List pages in the cold start", "separate_lists", None),
            ("Writes for each new Widget, on one Secret", "shared_writes", 4),
            ("Reads for each new Widget, on one Secret", "shared_reads", 1),
            ("Requests in a restart", "restart_requests", 100),
            ("Writes in a restart", "restart_writes", 0),
        ):
            if values := self._values(figure):
                rows.append([title, *values, show(limit), self._judge(title, self._ours(figure), limit)])
        return _table("Requests, counted by the server", ["", *self._names, "at most", ""], rows)

    def _growth(self) -> str:
        rows, costs = [], (("cpu", "CPU", "ms", 1000), ("rss", "peak RSS", "KiB", 1024))
        counts = [self._results.sizes[size] for size in ("widgets", "large")]
        for layout, (cost, noun, unit, factor), is_net in itertools.product(_LAYOUTS, costs, (False, True)):
            idle, *totals = (self._ours(f"{label}_{cost}") for label in ("idle", layout, f"{layout}_large"))
            if None not in (idle, *totals):
                small, large = (
                    factor * ((total - idle) / (count - 1) if is_net else total / count)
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

    def _outside(self) -> str:
        if not (rows := self._limit_rows(outside.ROWS)):
            return ""
        size = "{things:,} things of {owners:,} owners".format_map(self._results.sizes)
        return _table("Things outside the cluster", [size, OURS.name, "at most", ""], rows)

    def _shards(self) -> str:
        columns = (("widgets", ""), ("cpu", "s"), ("rss", "MiB"))
        rows = [
            [f"Replica {number}", *(show(self._ours(f"replica_{number}_{name}"), unit) for name, unit in columns)]
            for number in (1, 2)
            if self._ours(f"replica_{number}_cpu") is not None
        ]
        return _table("Two replicas with `--shards`", ["", "Widgets", "CPU", "peak RSS"], rows)

    def _scale(self) -> str:
        rows = []

        def add(title: str, figure: str, unit: str, limit: float | None = None) -> None:
            large, huge = (self._ours(f"scale_{size}_{figure}") for size in ("large", "huge"))
            if large is None or huge is None:
                return
            if figure.endswith("cpu"):
                limit = _GROWTH * large
            verdict = self._judge(f"Scale. {title}", huge, limit, unit)
            rows.append([title, show(large, unit), show(huge, unit), show(limit, unit), verdict])

        for phase, name in scale.PHASES.items():
            add(f"{name}: until all is done", f"{phase}_seconds", "s")
            add(f"{name}: CPU for each Widget", f"{phase}_cpu", "ms")
            add(f"{name}: peak RSS", f"{phase}_rss", "MiB", _MOST_RSS)
            add(f"{name}: an edit made before the operator could watch", f"{phase}_first_edit", "s")
            add(f"{name}: until the other edits begin", f"{phase}_edits_begin", "s")
            add(f"{name}: the slowest of those", f"{phase}_edit", "s", _LONGEST_EDIT)
            add(f"{name}: the longest gap between Lease renewals", f"{phase}_gap", "s", _LONGEST_GAP)
        add("Restart: GETs and list pages", "restart_reads", "")
        add("Quick compaction: lists that expired", "compaction_expired", "")
        add("Quick compaction: until the first reconcile ends", "compaction_seconds", "s")
        add("Quick compaction: peak RSS", "compaction_rss", "MiB")
        sizes = (f"at {self._results.sizes.get(size, 0):,}" for size in ("large", "huge"))
        return _table("Cold start, restart and outage", ["", *sizes, "at most", ""], rows)

    def _profile(self) -> str:
        phases = self._results.details.get(OURS.name, {}).get("profile", {})
        parts = dict.fromkeys(part for shares in phases.values() for part in shares)
        rows = [[part, *(f"{shares.get(part, 0):.0f}%" for shares in phases.values())] for part in parts]
        return _table("Share of the operator's CPU", ["", *(f"`{name}`" for name in phases)], rows)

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


def splice(page: str, section: str, figures: str) -> str:
    """The page with these figures between the section's markers."""
    begin, end = f"<!-- {section}:begin -->", f"<!-- {section}:end -->"
    pattern = re.compile(f"{begin}.*{end}", re.DOTALL)
    if not pattern.search(page):
        raise BenchError(f"The page has no place for the figures. Add the lines {begin} and {end}.")
    return pattern.sub(lambda _: f"{begin}\n{figures}\n{end}", page)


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
