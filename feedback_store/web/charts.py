"""Charts as inline SVG, drawn by pygal and coloured by our style sheet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from math import ceil
from typing import Any
from xml.etree.ElementTree import tostring

import pygal  # type: ignore[import-untyped]
from markupsafe import Markup
from pygal.style import Style  # type: ignore[import-untyped]

from ..history.status import DAYS_SHOWN
from ..rules.kinds import KIND_FILTERS
from ..times import DAY, HOUR

Days = Sequence[Mapping[str, Any]]
_Point = tuple[Any, str]  # a value, and what hovering over it says
_Series = tuple[str, tuple[_Point, ...]]

_FEWEST_DAYS = 7
_X_LABELS = 4
_TIME_LABELS = 6
_LABEL_STEPS_S = (1, 10, 60, 120, 300, 600, 1800, HOUR, 2 * HOUR, 4 * HOUR, 12 * HOUR, DAY, 2 * DAY, 7 * DAY)
_LOOK = {
    "width": 360,
    "height": 210,
    "margin": 4,
    "margin_right": 16,
    "spacing": 6,
    "style": Style(label_font_size=11, major_label_font_size=11),
    "show_legend": False,
    "truncate_label": -1,
    "min_scale": 3,
    "max_scale": 6,
    "dots_size": 2.2,
    "css": (),
    "js": (),
}


@dataclass(frozen=True)
class Chart:
    svg: Markup
    series: tuple[str, ...]


def feedback_per_day(by_day: Days) -> Chart | None:
    days = _calendar(by_day)
    series = []
    for kind in KIND_FILTERS:
        counts = {label: day.get("kinds", {}).get(kind, 0) for label, day in days.items()}
        if any(counts.values()):
            series.append((kind, tuple((count, f"{label}: {count:,} {kind}") for label, count in counts.items())))
    return _draw(pygal.StackedBar, tuple(series), tuple(days), order_min=0) if series else None


def thumbs_up_share(by_day: Days) -> Chart | None:
    days = _calendar(by_day)
    points: list[_Point] = []
    for label, day in days.items():
        up, votes = day.get("up", 0), day.get("up", 0) + day.get("down", 0)
        points.append((100 * up / votes, f"{label}: {up / votes:.0%}, {up:,} of {votes:,}") if votes else (None, ""))
    if all(share is None for share, _ in points):
        return None
    return _draw(
        pygal.Line,
        (("up", tuple(points)),),
        tuple(days),
        "%",
        range=(0, 100),
        allow_interruptions=True,
        y_labels=(0, 25, 50, 75, 100),
    )


def loss_by_objective(losses: dict[str, list[tuple[int, float]]]) -> Chart | None:
    if not losses:
        return None
    series = tuple(
        (objective, tuple(((seq, loss), f"{objective}: {loss:.4g} at replay {seq:,}") for seq, loss in points))
        for objective, points in losses.items()
    )
    seqs, values = zip(*(point for points in losses.values() for point in points), strict=True)
    first, last = min(seqs), max(max(seqs), min(seqs) + 1)
    return _draw(
        pygal.XY,
        series,
        xrange=(first, last),
        x_labels=tuple(sorted({first + (last - first) * step // (_X_LABELS - 1) for step in range(_X_LABELS)})),
        range=(min(0, *values), max(1e-3, *values)),
    )


def time_labels(since: float, until: float, zone: tzinfo | None = None) -> list[tuple[float, str]]:
    """A few round times in a window, each with its label."""
    least = (until - since) / _TIME_LABELS
    step = next((step for step in _LABEL_STEPS_S if least <= step), ceil(least / DAY) * DAY)
    offset = datetime.fromtimestamp(until, UTC).astimezone(zone).utcoffset() or timedelta()
    first = since + -(since + offset.total_seconds()) % step
    form = "%T" if step < 60 else "%H:%M" if step < 12 * HOUR else "%a %H:%M" if step < DAY else "%-d %b"
    return [
        (at, datetime.fromtimestamp(at, timezone(offset)).strftime(form))
        for at in range(round(first), ceil(until), step)
    ]


def _calendar(by_day: Days) -> dict[str, Mapping[str, Any]]:
    """By label, every day up to the last one with feedback: a quiet day has to show as a gap."""
    if not by_day:
        return {}
    known = {date.fromisoformat(day["day"]): day for day in by_day}
    last = max(known)
    length = min(max((last - min(known)).days + 1, _FEWEST_DAYS), DAYS_SHOWN)
    days = [last - timedelta(back) for back in reversed(range(length))]
    return {f"{day.day} {day:%b}": known.get(day, {}) for day in days}


def _short(number: float) -> str:
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if abs(number) >= size:
            return f"{number / size:.4g}{suffix}"
    return f"{number:.4g}"


@lru_cache(maxsize=12)  # drawing costs more than all the queries, and most refreshes change nothing
def _draw(kind: Any, series: Sequence[_Series], days: Sequence[str] = (), unit: str = "", **options: Any) -> Chart:
    if days:
        labelled = days[:: -ceil(len(days) / _X_LABELS)]
        options |= {"x_labels": days, "x_labels_major": labelled, "show_minor_x_labels": False}
    chart = kind(
        value_formatter=lambda value: _short(value) + unit, x_value_formatter="{:,.0f}".format, **_LOOK, **options
    )
    for name, points in series:
        chart.add(name, [{"value": value, "tooltip": hint} for value, hint in points])
    names = tuple(name for name, _ in series)
    return Chart(_for_page(chart.render_tree(), names), names)


def _for_page(svg: Any, names: Sequence[str]) -> Markup:
    """Drops pygal's inline styles and scripts, which our policy forbids, and names each series for the style sheet."""
    svg[:] = [child for child in svg if child.tag == "g"]
    svg.attrib.pop("id")
    for guide in svg.iterfind(".//g[@class='guides'][title]"):
        guide.remove(guide.find("title"))  # it only repeats the axis label
    for group in list(svg.iter("g")):
        classes = group.get("class", "").split()
        if "series" in classes:
            group.set("class", f"series of-{names[int(classes[1].removeprefix('serie-'))]}")
        for child in list(group):
            if child.tag == "desc" or "tooltip-overlay" in child.get("class", ""):
                group.remove(child)
    return Markup(tostring(svg, encoding="unicode"))
