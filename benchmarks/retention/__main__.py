"""Measures what a model learns and what it forgets under each replay policy. See docs/retention.md."""

import argparse
import json
import sys
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing import get_context
from pathlib import Path

from .arms import ARMS
from .report import Results, tables
from .scenario import make_scenario
from .simulation import run

HELD_OUT_SEEDS = (101, 102, 103)
"""Tuning is done on seeds below 10."""


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.retention", description=__doc__)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--seeds", nargs="+", type=int, default=HELD_OUT_SEEDS)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--questions", type=Path, help="JSON Lines in QAEdit's form, to use instead of invented facts")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parser.add_argument(
        "--results",
        type=Path,
        default=Path(__file__).with_name("results.json"),
        help="runs already in this file are not repeated, and the table covers all of them",
    )
    options = parser.parse_args()

    results: Results = json.loads(options.results.read_text()) if options.results.exists() else {}
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        running = {
            pool.submit(run, ARMS[arm], make_scenario(seed, options.questions), seed, options.model): (arm, str(seed))
            for arm in reversed(options.arms)  # the longest first
            for seed in options.seeds
            if str(seed) not in results.setdefault(arm, {})
        }
        for done in as_completed(running):
            arm, seed = running[done]
            results[arm][seed] = {name: round(value, 4) for name, value in done.result().items()}
            _save(results, options.results)
            print(arm, seed, results[arm][seed], file=sys.stderr)
    print(tables(results))


def _save(results: Results, path: Path) -> None:
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(results, indent=1, sort_keys=True) + "\n")
    partial.replace(path)


if __name__ == "__main__":
    main()
