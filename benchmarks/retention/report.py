"""Tables and a plot of the results, with 95% t intervals over seeds."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev

from matplotlib.figure import Figure

from .arms import ARMS

Runs = dict[str, dict[str, float]]
"""Measures by seed."""
Results = dict[str, Runs]
"""Runs by arm."""

T_QUANTILES = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228)
"""Student's t at 97.5%, by degrees of freedom from 1. The last stands in for more, which errs on the wide side."""


@dataclass(frozen=True)
class Measure:
    title: str
    decimals: int = 2


MEASURES = {
    "recall": Measure("recall"),
    "older_half": Measure("older half"),
    "several_words": Measure("answers of several words"),
    "reworded": Measure("reworded"),
    "stale": Measure("stale answers"),
    "unrelated_loss": Measure("unrelated loss"),
    "replays": Measure("replays", 0),
    "scoring_passes": Measure("scoring passes", 0),
}


def mean_and_margin(values: list[float]) -> tuple[float, float]:
    if len(values) < 2:
        return fmean(values), math.nan
    quantile = T_QUANTILES[min(len(values) - 1, len(T_QUANTILES)) - 1]
    return fmean(values), quantile * stdev(values) / math.sqrt(len(values))


def table(results: Results) -> str:
    rows = [
        [label, str(len(runs)), *(_interval(_values(runs, name), name) for name in MEASURES)]
        for label, runs in _by_label(results).items()
    ]
    untrained = fmean(value for runs in results.values() for value in _values(runs, "unrelated_loss_before"))
    header = ["arm", "seeds", *(measure.title for measure in MEASURES.values())]
    return f"{_markdown(header, rows)}\n\nUnrelated loss before any training: {untrained:.2f}"


def comparisons(results: Results) -> str:
    """Each arm against `recency` and no replay. Arms share a seed's scenario, so differences are paired by seed."""
    recency, none = results.get("recency", {}), results.get("none", {})
    rows = []
    for label, runs in _by_label(results).items():
        paired = {seed: run for seed, run in runs.items() if seed in recency and seed in none}
        if not paired or runs is recency or runs is none:
            continue
        recency_recall = fmean(recency[seed]["recall"] for seed in paired)
        older_gains = _gains(paired, none, "older_half")
        rows.append(
            [
                label,
                f"{fmean(_values(paired, 'recall')) / recency_recall:.2f}" if recency_recall else "",
                _interval(_gains(paired, recency, "recall"), "recall"),
                f"{sum(gain <= 0 for gain in _gains(paired, recency, 'replays'))} of {len(paired)}",
                _interval(older_gains, "older_half"),
                f"{sum(gain >= 0 for gain in older_gains)} of {len(paired)}",
            ]
        )
    header = [
        "arm",
        "recall, times recency's",
        "recall, less recency's",
        "seeds with no more replays",
        "older half, less no replay's",
        "seeds with older half no worse",
    ]
    return _markdown(header, rows)


def plot(results: Results, path: Path) -> None:
    arms = _by_label(results)
    figure = Figure(figsize=(11, 6), layout="constrained")
    figure.suptitle("Mean and 95% interval, with a dot for each seed")
    panels = figure.subplots(2, len(MEASURES) // 2, sharey=True, squeeze=False).flatten()
    for panel, (name, measure) in zip(panels, MEASURES.items(), strict=True):
        for row, runs in enumerate(arms.values()):
            values = _values(runs, name)
            mean, margin = mean_and_margin(values)
            panel.barh(row, mean, xerr=margin, color="#a6c8e4", ecolor="#1f4e79", capsize=3)
            panel.plot(values, [row + 0.25] * len(values), ".", color="#333333", markersize=4)
        panel.set_title(measure.title)
        panel.set_xlim(left=0)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(arms)), list(arms))
    panels[0].invert_yaxis()
    figure.savefig(path, dpi=100)


def _by_label(results: Results) -> dict[str, Runs]:
    return {arm.label: results[name] for name, arm in ARMS.items() if name in results}


def _values(runs: Runs, name: str) -> list[float]:
    return [run[name] for run in runs.values()]


def _gains(runs: Runs, baseline: Runs, name: str) -> list[float]:
    return [run[name] - baseline[seed][name] for seed, run in runs.items()]


def _interval(values: list[float], name: str) -> str:
    mean, margin = mean_and_margin(values)
    decimals = MEASURES[name].decimals
    return f"{mean:.{decimals}f}" + (f" ± {margin:.{decimals}f}" if margin > 0 else "")


def _markdown(header: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
