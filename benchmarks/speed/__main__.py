"""Measures feedback-store beside its peers in one run, on Linux: python -m benchmarks.speed"""

import argparse
import re
import tempfile
from pathlib import Path

from .sections import Bench

FULL_SIZE = 1_000_000
PAGE = Path(__file__).parents[2] / "docs" / "performance.md"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--largest", type=int, default=FULL_SIZE, help="records; only the default rewrites the docs")
    largest = parser.parse_args().largest
    if largest < 20_000:
        parser.error("--largest should be 20000 or more")
    page = PAGE.read_text()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), largest)
        sections = bench.ingest, bench.replay, bench.whole_store, bench.reading, bench.running
        for section in (*sections, bench.teaching, bench.erasing):
            lines = []
            for row in section():
                lines.append(f"| {' | '.join(row)} |\n" + ("" if lines else "|---" * len(row) + "|\n"))
                print(lines[-1], end="", flush=True)
            print()
            page = re.sub(rf"(<!-- {section.__name__} -->\n)(\|.*\n)*", rf"\g<1>{''.join(lines)}", page)
    if largest == FULL_SIZE:
        PAGE.write_text(page)


main()
