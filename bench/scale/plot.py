"""Line charts as SVG, in mid tones on no background, so that they suit a light or a dark page."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape

WIDTH, HEIGHT = 380, 260
LEFT, RIGHT, TOP, BOTTOM = 45, 345, 35, 215
INK = "#7a828c"
COLOURS = "#2f81f7", "#d1670f"


@dataclass(frozen=True)
class Panel:
    title: str
    series: Mapping[str, Sequence[float]]


def plot(x_title: str, xs: Sequence[float], panels: Sequence[Panel]) -> str:
    """The panels side by side, with linear axes from zero."""
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH * len(panels)}" height="{HEIGHT}"'
        f' font-family="sans-serif" font-size="12" fill="{INK}">',
        f"<title>{escape('; '.join(panel.title for panel in panels))}</title>",
    ]
    for number, panel in enumerate(panels):
        lines += [
            f'<g transform="translate({number * WIDTH})">',
            *_draw(x_title, xs, panel),
            "</g>",
        ]
    return "\n".join([*lines, "</svg>\n"])


def _draw(x_title: str, xs: Sequence[float], panel: Panel) -> Iterator[str]:
    x_ticks, y_ticks = _ticks(max(xs)), _ticks(max(map(max, panel.series.values())))

    def across(x: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * x / x_ticks[-1], 1)

    def down(y: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * y / y_ticks[-1], 1)

    yield _text(LEFT, TOP - 16, panel.title, 'font-weight="bold"')
    yield _text((LEFT + RIGHT) / 2, BOTTOM + 36, x_title, 'text-anchor="middle"')
    for tick in x_ticks:
        yield _text(
            across(tick), BOTTOM + 18, f"{tick:,.0f}", 'text-anchor="middle" font-size="11"'
        )
    for tick in y_ticks:
        yield f'<path d="M{LEFT} {down(tick)}H{RIGHT}" stroke="{INK}" stroke-opacity="0.3"/>'
        yield _text(LEFT - 8, down(tick) + 4, f"{tick:g}", 'text-anchor="end"')
    for number, (name, ys) in enumerate(panel.series.items()):
        colour, points = COLOURS[number], list(zip(map(across, xs), map(down, ys), strict=True))
        path = " ".join(f"{x},{y}" for x, y in points)
        yield f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>'
        yield from (f'<circle cx="{x}" cy="{y}" r="3" fill="{colour}"/>' for x, y in points)
        yield _text(LEFT + 8, TOP + 16 * (number + 1), name, f'fill="{colour}"')


def _ticks(highest: float) -> list[float]:
    """From zero, in at most five round steps."""
    power = 10.0 ** math.floor(math.log10(highest / 5))
    step = next(power * n for n in (1, 2, 5, 10) if 5 * power * n >= highest)
    return [step * n for n in range(math.ceil(highest / step) + 1)]


def _text(x: float, y: float, words: str, attributes: str) -> str:
    return f'<text x="{x}" y="{y}" {attributes}>{escape(words)}</text>'
