"""Measures processes and calls."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

BIN = Path(sys.executable).parent
# A child inherits its parent's peak memory, so a small process stands between.
_LAUNCHER = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(json.dumps([time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6]))
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def process(*arguments: object) -> Cost:
    done = subprocess.run([sys.executable, "-c", _LAUNCHER, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return Cost(*json.loads(done.stdout))


def command(store: Path, *arguments: object) -> Cost:
    return process(BIN / "feedback-store", *arguments, "--db", store)


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    result = call()
    return result.seconds if isinstance(result, Cost) else time.perf_counter() - start


def medians(rounds: int, *calls: Callable[[], object]) -> list[float]:
    """The calls take turns, so that a noisy moment hits them alike."""
    times = [[seconds(call) for call in calls] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def show(time_s: float) -> str:
    return f"{time_s:.3g} s" if time_s >= 1 else f"{time_s * 1000:.3g} ms"
