"""Latencies side by side, and over time."""

import math
from collections.abc import Callable, Iterator, Sequence
from xml.etree.ElementTree import Element

from depute.choose.reporting import wording
from depute.choose.reporting.markup import Palette
from depute.choose.results import Latency, Measurement, Moment
from depute.html import svg, tag, tooltip

_WIDTH, _LABELS, _ROW, _AXIS = 1120, 210, 28, 26
_LEFT, _RIGHT, _TOP = 70, 30, 18
# Values further apart than this go on a logarithmic scale.
_WIDE = 30
_DASHES = "", "dashed", "dotted"


class _Scale:
    """An axis: maps a range with round ends, which spans the values, onto two coordinates."""

    def __init__(self, values: Sequence[float], start: float, end: float, may_bend: bool) -> None:
        low, high = min(values), max(values) or 1
        self.is_log = may_bend and high > _WIDE * low > 0
        if self.is_log:
            powers = range(math.floor(math.log10(low / 1.5)), math.ceil(math.log10(high)) + 1)
            self.ticks = [10.0**power for power in powers]
        else:
            unit = 10 ** math.floor(math.log10(high / 5))
            step = next(unit * size for size in (1, 2, 5, 10) if high <= 7 * unit * size)
            self.ticks = [step * n for n in range(math.ceil(high / step) + 1)]
        self._start, self._end = start, end

    def __call__(self, value: float) -> float:
        bend = math.log10 if self.is_log else float
        low, high = bend(self.ticks[0]), bend(self.ticks[-1])
        return self._start + (bend(value) - low) / (high - low) * (self._end - self._start)


def side_by_side(
    measurements: Sequence[Measurement], budget_ms: float | None, palette: Palette
) -> Element | None:
    if not (rows := [row for each in measurements for row in _rows(each)]):
        return None
    values = [ms for *_, found in rows for ms in (found.median.ms, found.p99.ms)]
    x = _Scale([*values, *_near(budget_ms, values)], _LABELS, _WIDTH - 90, may_bend=True)
    bottom = _TOP + _ROW * len(rows)
    parts = [*_grid(x, _tick, _TOP, bottom, upright=True)]
    for number, (label, name, found) in enumerate(rows):
        y, colour = _TOP + _ROW * (number + 0.5), palette(name)
        median, p90, p99 = (x(each.ms) for each in (found.median, found.p90, found.p99))
        figures = zip(("median", "p90", "p99"), (found.median, found.p90, found.p99), strict=True)
        parts.append(
            tag(
                "g",
                tooltip(label, *(f"{what} {wording.estimate(each)}" for what, each in figures)),
                tag("text", label, x=_LABELS - 10, y=y + 4, kind="end"),
                tag("rect", x=_LABELS, y=y - 9, width=median - _LABELS, height=18, kind=colour),
                tag("path", d=f"M{median:.1f} {y}H{p99:.1f}M{p90:.1f} {y - 6}v12", kind="whisker"),
                tag("text", wording.time(found.median.ms), x=p99 + 8, y=y + 4),
            )
        )
    for ms in _near(budget_ms, values):
        parts.append(tag("path", d=f"M{x(ms):.1f} {_TOP - 2}V{bottom}", kind="budget"))
        parts.append(tag("text", f"budget {wording.time(ms)}", x=x(ms), y=11, kind="middle limit"))
    note = "A bar ends at the median, the tick is the p90, and the line ends at the p99."
    caption = tag("figcaption", note, " The scale is logarithmic." if x.is_log else None)
    return tag("figure", svg(_WIDTH, bottom + _AXIS, "Latencies", *parts), caption)


def _rows(each: Measurement) -> Iterator[tuple[str, str, Latency]]:
    label = wording.candidate(each)
    if each.sustained:
        yield f"{label}, cold", each.delegate, each.sustained.cold
        yield f"{label}, hot", each.delegate, each.sustained.hot
    elif each.latency:
        yield label, each.delegate, each.latency


def over_time(
    measurements: Sequence[Measurement], budget_ms: float | None, palette: Palette
) -> Element | None:
    """Charts latency and sensor readings over time, for the sustained runs if there are any."""
    lines = [(each, each.sustained.timeline) for each in measurements if each.sustained]
    note = "The median of each round, in one unbroken run for each."
    if not lines:
        lines = [(each, each.timeline) for each in measurements if each.timeline]
        note = "The median of each round. The candidates took turns; --sustain runs each alone."
    if not lines:
        return None
    names = [each.delegate for each, _ in lines]
    dashes = [_DASHES[names[:i].count(name) % len(_DASHES)] for i, name in enumerate(names)]
    styled = [(f"{palette(n)} {d}", m) for n, d, (_, m) in zip(names, dashes, lines, strict=True)]
    keys = (
        palette.key(each.delegate, wording.candidate(each), f"line {dash}")
        for (each, _), dash in zip(lines, dashes, strict=True)
    )
    return tag(
        "figure",
        tag("p", *keys, kind="keys"),
        _lines("Latency over time", styled, lambda m: m.median_ms, _tick, 250, budget_ms),
        _lines("Temperature", styled, lambda m: m.celsius, "{:g} °C".format, 130),
        _lines("Clock speed", styled, lambda m: m.megahertz, "{:g} MHz".format, 130),
        tag("figcaption", note),
    )


def _lines(
    title: str,
    lines: Sequence[tuple[str, Sequence[Moment]]],
    reading: Callable[[Moment], float | None],
    written: Callable[[float], str],
    height: int,
    budget: float | None = None,
) -> Element | None:
    series = [(kind, [(m.seconds, v) for m in line if (v := reading(m))]) for kind, line in lines]
    if not (points := [point for _, line in series for point in line]):
        return None
    seconds, values = zip(*points, strict=True)
    x = _Scale(seconds, _LEFT, _WIDTH - _RIGHT, may_bend=False)
    y = _Scale([*values, *_near(budget, values)], height - _AXIS, _TOP, may_bend=True)
    parts = [*_grid(y, written, _LEFT, _WIDTH - _RIGHT, upright=False)]
    parts += _grid(x, "{:g} s".format, height - _AXIS - 4, height - _AXIS, upright=True)
    for limit in _near(budget, values):
        parts.append(tag("path", d=f"M{_LEFT} {y(limit):.1f}H{_WIDTH - _RIGHT}", kind="budget"))
        parts.append(tag("text", "budget", x=_WIDTH - _RIGHT, y=y(limit) - 5, kind="end limit"))
    for kind, line in series:
        path = [f"{x(at):.1f},{y(value):.1f}" for at, value in (*line[:1], *line)]
        parts.append(tag("polyline", points=" ".join(path), kind=kind))
    return svg(_WIDTH, height, title, *parts)


def _grid(
    scale: _Scale, written: Callable[[float], str], start: float, end: float, upright: bool
) -> Iterator[Element]:
    for tick in scale.ticks:
        at = scale(tick)
        if upright:
            yield tag("path", d=f"M{at:.1f} {start}V{end}", kind="grid")
            yield tag("text", written(tick), x=at, y=end + 17, kind="middle axis")
        else:
            yield tag("path", d=f"M{start} {at:.1f}H{end}", kind="grid")
            yield tag("text", written(tick), x=start - 8, y=at + 4, kind="end axis")


def _tick(ms: float) -> str:
    return wording.time(ms) if ms else "0"


def _near(budget: float | None, values: Sequence[float]) -> list[float]:
    """Returns the budget only if it is near the values, since a far one would squeeze them."""
    return [budget] if budget and min(values) / 10 < budget < max(values) * 10 else []
