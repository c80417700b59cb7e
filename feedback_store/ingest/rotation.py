"""Finds the rest of a log in the rotated files beside it."""

import os
import re
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..db.transaction import Transaction
from ..errors import InputError
from ..lines import BadLineError, parse_line, time_of
from . import identity
from .logfile import Block, LogFile

_SAMPLE_BYTES = 2**16
_DATE_DIGITS = 6  # a shorter number counts rotations, and so is higher for an older file
_OUT_OF_ORDER_S = 0.25  # threads of one writer may log their lines in another order than they timed them


class Rotated(NamedTuple):
    """They sort from the oldest to the newest."""

    rank: int
    scheme: str  # its name less the digits and the `.gz`
    path: Path
    appended: bool  # to the whole of the log's name, which no other log's own name is likely to be


@dataclass
class Rest:
    files: list[LogFile] = field(default_factory=list)
    """Open, and oldest first."""
    missing: list[str] = field(default_factory=list)
    """In words, what should be there and is not."""


def beside(path: Path) -> list[Rotated]:
    """Such as `log.jsonl.2.gz`, `log.jsonl-20270101` and `log.1.jsonl`."""
    stamp, found = r"[._-]\d[\d._:T-]*", {}
    pattern = re.compile(
        rf"(?:{re.escape(path.name)}({stamp}?)|{re.escape(path.stem)}({stamp}?){re.escape(path.suffix)})(?:\.gz)?"
    )
    with suppress(OSError):
        for name in sorted(os.listdir(path.parent), reverse=True):  # noqa: PTH208  # a plain file beats its unfinished gzip
            if match := pattern.fullmatch(name):
                digits = re.sub(r"\D", "", match[1] or match[2])
                rank, scheme = int(digits), re.sub(r"\d+", "#", name.removesuffix(".gz"))
                dated = len(digits) >= _DATE_DIGITS
                found[scheme, digits] = Rotated(
                    rank if dated else -rank, f"{scheme} {dated}", path.parent / name, bool(match[1])
                )
    return sorted(found.values())


def rest_of(tx: Transaction, log: int | None, since: float, rotated: list[Rotated], current: LogFile | None) -> Rest:
    """The file that `log` is in now, and those after it. Any other file is judged by its name and by its times.

    `since` is the time of the log's last line, or of the moment at which the path was found empty.
    """
    with ExitStack() as unused:
        files, head = _open_all(unused, rotated), identity.head(tx, log) if log else None
        home = next((one for one, file in reversed(files.items()) if head and file.has(head)), None)
        later = [one for one in files if (one.scheme == home.scheme and one > home if home else one.appended)]
        rest, until = Rest([files[home]] if home else []), current and _first_time(current)
        since = (home and _last_time(files[home])) or since
        for one in later:
            first = _first_time(files[one])
            if (current and _begin_alike(files[one], current)) or not (
                home or (first and first >= since - _OUT_OF_ORDER_S)
            ):
                continue  # a copy of the current file that is being made, or a file from before the log
            last = _last_time(files[one])
            if (first and first < since - _OUT_OF_ORDER_S) or (last and until and last > until + _OUT_OF_ORDER_S):
                if home:
                    rest.missing.append(f"{one.path} was left out, because its times overlap those of the log")
                continue
            rest.files.append(files[one])
            since = last or since
        rest.missing += _holes(home, later, rotated, files) if home else []
        if log and not home and rest.files:
            rest.missing.append(
                f"no rotated file holds log {log} any more, so its end and the files after it may be lost"
            )
        unused.pop_all()
    for file in set(files.values()) - set(rest.files):
        file.close()
    return rest


def _open_all(stack: ExitStack, rotated: list[Rotated]) -> dict[Rotated, LogFile]:
    """All at once, as the next rotation renames them."""
    files = {}
    for one in rotated:
        with suppress(InputError):
            file = LogFile(one.path)
            try:
                file.read(0, _SAMPLE_BYTES)
            except InputError:
                file.close()
                raise
            stack.callback(file.close)
            files[one] = file
    return files


def _holes(home: Rotated, later: list[Rotated], rotated: list[Rotated], opened: dict[Rotated, LogFile]) -> list[str]:
    family = [one for one in rotated if one.scheme == home.scheme and one > home]
    holes = [f"{one.path} cannot be read" for one in family if one not in opened]
    absent = (
        set(range(home.rank + 1, max((one.rank for one in later), default=0))) - {one.rank for one in family}
        if home.rank < 0
        else ()
    )
    return holes + [f"the rotated file number {-rank} is not there" for rank in sorted(absent)]


def _begin_alike(one: LogFile, other: LogFile) -> bool:
    start = one.read(0, _SAMPLE_BYTES)
    return bool(start.strip(b"\0")) and other.read(0, len(start)) == start


def _first_time(file: LogFile) -> float | None:
    return next(iter(_times(next(file.blocks(0, _SAMPLE_BYTES)))), None)


def _last_time(file: LogFile) -> float | None:
    last = Block()
    with suppress(InputError):  # mirroring reports a damaged file
        for block in file.blocks(file.near_end(_SAMPLE_BYTES)):
            last = block or last
    return next(reversed(_times(Block(last.lines[-20:]))), None)


def _times(block: Block) -> list[float]:
    """By preference the daemon's own, since a client may post any time with its feedback."""
    found: dict[bool, list[float]] = {False: [], True: []}
    for _, raw in block.lines[:20]:
        with suppress(BadLineError):
            line = parse_line(raw)
            if time := time_of(line.get("ts")):
                found["feedback_kind" in line].append(time)
    return found[False] or found[True]
