"""Draws the comparison as SVG: a panel of bars for each figure, on a card that suits light and dark pages alike."""

from collections.abc import Iterator
from xml.sax.saxutils import escape

from tests.bench.report.results import Results
from tests.bench.report.targets import COMPARISONS, Comparison, show
from tests.bench.rig.contenders import CONTENDERS, OURS, WATCHING

_MARGIN, _TOP, _PANEL, _LABEL, _BAR, _ROW = 24, 76, 420, 96, 236, 21
_INK, _FAINT, _MISSED = "#1f2328", "#59636e", "#b42318"
_COLORS = {OURS.name: "#0b62d6", WATCHING.name: "#7fb2f5", "floor": "#d0d7de"}
_PEER_COLOR = "#8c959f"


def draw(results: Results) -> str:
    names = [name for name in CONTENDERS if results.samples.get(name)]
    shown = [each for each in COMPARISONS if any(results.value(name, each.figure) is not None for name in names)]
    step = 58 + _ROW * len(names)
    width, height = 2 * (_MARGIN + _PANEL), _TOP + step * ((len(shown) + 1) // 2)
    title = f"One operator, {results.sizes['widgets']:,} Widgets: shorter is better"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        'role="img" font-family="Helvetica, Arial, DejaVu Sans, sans-serif" font-size="12">',
        f"<title>{title}</title>",
        # An image cannot know the page's theme, so it brings its own background.
        f'<rect x="0.5" y="0.5" width="{width - 1}" height="{height - 1}" rx="8" fill="#fff" stroke="#d0d7de"/>',
        _text(_MARGIN, 34, title, _INK, 'font-size="17" font-weight="bold"'),
        _text(_MARGIN, 54, f"Python {results.setting['python']}, {results.setting['hardware']}", _FAINT),
    ]
    for number, each in enumerate(shown):
        row, column = divmod(number, 2)
        parts.append(f'<g transform="translate({_MARGIN + column * _PANEL} {_TOP + row * step})">')
        parts += [*_panel(results, each, names), "</g>"]
    return "\n".join([*parts, "</svg>\n"])


def _panel(results: Results, comparison: Comparison, names: list[str]) -> Iterator[str]:
    yield _text(0, 12, comparison.title, _INK, 'font-size="13" font-weight="bold"')
    if (ratio := comparison.floor_ratio(results, OURS.name)) is not None:
        is_met = ratio <= comparison.over_floor
        note = f"{ratio:.2f} times the floor; target {comparison.over_floor:.2f}, {'met' if is_met else 'missed'}"
        yield _text(0, 29, note, _FAINT if is_met else _MISSED)
    values = [results.value(name, comparison.figure) for name in names]
    longest = max(value or 0 for value in values) or 1
    for row, (name, value) in enumerate(zip(names, values, strict=True)):
        top, length = 38 + row * _ROW, (value or 0) / longest * _BAR
        weight = 'font-weight="bold"' if name == OURS.name else ""
        yield _text(_LABEL - 8, top + 12, name, _INK, f'text-anchor="end" {weight}')
        color = _COLORS.get(name, _PEER_COLOR)
        yield f'<rect x="{_LABEL}" y="{top}" width="{length:.1f}" height="15" rx="2" fill="{color}"/>'
        yield _text(_LABEL + length + 6, top + 12, show(value, comparison.unit), _INK, weight)


def _text(x: float, y: float, text: str, color: str, more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}" fill="{color}" {more}>{escape(text)}</text>'
