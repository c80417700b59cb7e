"""The table of results."""

from statistics import fmean

from .arms import ARMS

Results = dict[str, dict[str, dict[str, float]]]
"""Measures by arm and seed."""

MEASURES = {
    "recall": ("Recall", 2),
    "older_half": ("Older half", 2),
    "reworded": ("Reworded", 2),
    "knowledge": ("Knowledge", 2),
    "words": ("Words", 0),
    "unrelated_loss": ("Unrelated loss", 2),
    "retracted": ("Retracted", 1),
    "hindsight": ("Hindsight", 1),
    "replays": ("Replays", 0),
    "tests": ("Tests", 0),
}
_WITH_RANGE = ("recall", "reworded", "knowledge")


def table(results: Results) -> str:
    """Means over seeds. The main measures also have their lowest and highest value."""
    rows = [["Arm", "Seeds", *(title for title, _ in MEASURES.values())], ["---"] * (len(MEASURES) + 2)]
    for name, arm in ARMS.items():
        if runs := list(results.get(name, {}).values()):
            rows.append(
                [arm.label, str(len(runs)), *(_cell([run[measure] for run in runs], measure) for measure in MEASURES)]
            )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cell(values: list[float], measure: str) -> str:
    mean, low, high = (f"{figure(values):,.{MEASURES[measure][1]}f}" for figure in (fmean, min, max))
    return f"{mean} ({low} to {high})" if measure in _WITH_RANGE and low != high else mean
