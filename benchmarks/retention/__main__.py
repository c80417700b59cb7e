"""Measures how much a model remembers under each replay policy. See docs/retention.md."""

import argparse
import json
import sys
from pathlib import Path

import torch

from .arms import ARMS
from .report import Results, comparisons, plot, table
from .simulation import run

HELD_OUT_SEEDS = (101, 102, 103, 104, 105)
"""The strategies were tuned on seeds 0 and 1."""


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.retention", description=__doc__)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--seeds", nargs="+", type=int, default=HELD_OUT_SEEDS)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument(
        "--results",
        type=Path,
        default=Path(__file__).with_name("results.json"),
        help="runs already in this file are not repeated, and the report covers all of them",
    )
    parser.add_argument("--plot", type=Path, help="where to write the plot")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)

    results: Results = json.loads(options.results.read_text()) if options.results.exists() else {}
    for seed in options.seeds:
        for arm in options.arms:
            if str(seed) not in results.setdefault(arm, {}):
                measures = {name: round(value, 4) for name, value in run(ARMS[arm], seed).items()}
                results[arm][str(seed)] = measures
                _save(results, options.results)
                print(arm, seed, measures, file=sys.stderr)

    print(table(results), comparisons(results), sep="\n\n")
    if options.plot:
        plot(results, options.plot)


def _save(results: Results, path: Path) -> None:
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(results, indent=1) + "\n")
    partial.replace(path)


if __name__ == "__main__":
    main()
