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
GUARD_MEASURES = {
    "paused": ("Share of runs paused", 2),
    "spells": ("Spells", 0),
    "replays": ("Replays", 0),
    "worst_loss": ("Worst loss", 2),
    "knowledge": ("Knowledge at the end", 2),
    "check_share": ("Checks' share of the time", 2),
}
_WITH_RANGE = ("recall", "reworded", "knowledge", "spells", "worst_loss")


def tables(results: Results) -> str:
    """What each arm teaches if it runs to the end, and what the guard did in those that have it."""
    runs = {arm.label: list(results[name].values()) for name, arm in ARMS.items() if results.get(name)}
    whole = {label: own for label, own in runs.items() if not all(run.get("paused") for run in own)}
    guarded = {label: own for label, own in runs.items() if "paused" in own[0]}
    return f"{_table(whole, MEASURES)}\n\n{_table(guarded, GUARD_MEASURES)}"


def _table(runs: dict[str, list[dict[str, float]]], measures: dict[str, tuple[str, int]]) -> str:
    """Means over seeds. The main measures also have their lowest and highest value."""
    rows = [["Arm", "Seeds", *(title for title, _ in measures.values())], ["---"] * (len(measures) + 2)]
    for label, own in runs.items():
        cells = (_cell([run[name] for run in own], name, digits) for name, (_, digits) in measures.items())
        rows.append([label, str(len(own)), *cells])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cell(values: list[float], measure: str, digits: int) -> str:
    mean, low, high = (f"{figure(values):,.{digits}f}" for figure in (fmean, min, max))
    return f"{mean} ({low} to {high})" if measure in _WITH_RANGE and low != high else mean
