"""Measures feedback-store beside its peers in one run, on Linux: python -m benchmarks.speed"""

import argparse
import re
import tempfile
from pathlib import Path

from .sections import Bench

FULL_SIZE = 1_000_000
SECTIONS = (
    "real_model",
    "importing",
    "posting",
    "ingest",
    "replay",
    "whole_store",
    "reading",
    "running",
    "teaching",
    "erasing",
)
"""Those after `ingest` use the stores that it makes."""
PAGE = Path(__file__).parents[2] / "docs" / "performance.md"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--largest", type=int, default=FULL_SIZE, help="records; only the default rewrites the docs")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS, help="the tables to measure")
    options = parser.parse_args()
    largest = options.largest
    if largest < 20_000:
        parser.error("--largest should be 20000 or more")
    if "ingest" not in options.only and not set(options.only) <= set(SECTIONS[: SECTIONS.index("ingest")]):
        parser.error("those tables need the stores that ingest makes: add it")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), largest)
        for section in (getattr(bench, name) for name in SECTIONS if name in options.only):
            lines = []
            for row in section():
                lines.append(f"| {' | '.join(row)} |\n" + ("" if lines else "|---" * len(row) + "|\n"))
                print(lines[-1], end="", flush=True)
            print()
            if largest == FULL_SIZE:
                marked = rf"(<!-- {section.__name__} -->\n)(\|.*\n)*"
                PAGE.write_text(re.sub(marked, rf"\g<1>{''.join(lines)}", PAGE.read_text()))


main()
