"""The table of results."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

# Samples are in seconds or bytes, or are counts.
UNITS = {"s": 1, "ms": 1e-3, "/s": 1, "%": 0.01, "x": 1, "": 1}
UNITS |= {"B": 1, "KiB": 2**10, "MB": 1e6, "MiB": 2**20}


@dataclass(frozen=True)
class Measure:
    name: str
    unit: str
    peer: str | None = None
    limit: float | None = None
    """The target: the most that upkeep may take, as a share of the peer or, with none, outright."""
    is_floor: bool = False
    """The limit is the least instead."""
    percentile: int | None = None
    """Shown and judged in place of the median. It is still held against the peer's median."""

    def summary(self, samples: Sequence[float]) -> float:
        if self.percentile is None:
            return median(samples)
        return sorted(samples)[math.ceil(len(samples) * self.percentile / 100) - 1]


Samples = dict[Measure, list[float]]
Results = dict[Measure, dict[str, list[float]]]


def table(results: Results, systems: Sequence[str]) -> str:
    rows = [["median (min to max, samples)", *systems, "ratio", "target"]]
    for measure, samples in results.items():
        figures = [_figure(measure, samples.get(system)) for system in systems]
        rows.append([measure.name, *figures, *_verdict(measure, samples)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _figure(measure: Measure, samples: Sequence[float] | None) -> str:
    def number(value: float) -> str:
        value /= UNITS[measure.unit]
        decimals = 0 if value >= 100 or not measure.unit else 1 if value >= 2 else 2
        return f"{value:.{decimals}f}"

    if not samples:
        return "-"
    spread = f" ({number(min(samples))} to {number(max(samples))}, {len(samples)})"
    figure = f"{number(measure.summary(samples))} {measure.unit}".rstrip()
    return f"{figure}{spread if len(samples) > 1 else ''}"


def _verdict(measure: Measure, samples: Mapping[str, Sequence[float]]) -> tuple[str, str]:
    if not samples.get("upkeep") or (measure.peer and measure.peer not in samples):
        return "-", "-"
    score = measure.summary(samples["upkeep"])
    ratio, unit = "-", measure.unit
    if measure.peer:
        score /= median(samples[measure.peer])
        ratio, unit = f"{score:.3f} of {measure.peer}", ""
        ratio += "'s median" if measure.percentile else ""
    else:
        score /= UNITS[unit]
    if measure.limit is None:
        return ratio, "-"
    is_met = score >= measure.limit if measure.is_floor else score <= measure.limit
    bound = "at least" if measure.is_floor else "at most"
    return ratio, f"{'met' if is_met else 'MISSED'}: {bound} {measure.limit:g} {unit}"
