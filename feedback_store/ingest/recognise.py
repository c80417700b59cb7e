"""Refuses a file that is no trajectory log, and says what it is instead."""

import codecs
import re
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

from ..errors import InputError
from ..lines import EXPORT_COLUMNS, BadLineError, name_of, parse_line
from .logfile import BLANK, LogFile

_LINES_TO_TRY = 100
_SAMPLE_BYTES = 2**16
_ARRAY = re.compile(rb"\[\s*([{\]]|$)")


class IsExportError(InputError):
    """Mirrored as a log, it would lose its times and its exclusions."""


def check_path(path: Path) -> None:
    with closing(LogFile(path)) as file:
        require_log(file)


def require_log(file: LogFile) -> None:
    """Passes a file that is empty, or whose first line is still being written."""
    start = file.read(0, _SAMPLE_BYTES).removeprefix(codecs.BOM_UTF8).lstrip(BLANK)
    if _ARRAY.match(start):
        raise InputError(
            f"{file.path} is a JSON array, not JSON Lines: use `import` for a file of feedback, "
            "or convert a log with `jq -c '.[]'`"
        )
    lines = (raw for block in file.blocks(0, _SAMPLE_BYTES) for _, raw in block.lines)
    complete = 0
    for raw in islice(lines, _LINES_TO_TRY):
        complete += 1
        with suppress(BadLineError):
            line = parse_line(raw)
            if line.keys() >= set(EXPORT_COLUMNS):
                raise IsExportError(f"{file.path} is an export and no trajectory log: use `import`")
            if name_of(line.get("kind")):
                return
    unfinished = start[:1] in b"{" and not re.search(rb"\}\r+\{|\0", start)
    if complete or not unfinished:
        raise InputError(f"{file.path} is not a trajectory log: {_what_instead(start)}")


def _what_instead(start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or start[:2] in (b"{\0", b"\0{"):
        return "it is UTF-16, not UTF-8; save it as UTF-8"
    if b"\0" in start:
        return "it is a binary file, not JSON Lines; unpack it unless it is gzip"
    if b"\r" in start and b"\n" not in start.rstrip():
        return "its lines end in CR alone; save it with LF or CRLF line ends"
    if re.match(rb"\{\s*\n", start):
        return "its JSON is spread over several lines; put each object on one, with `jq -c .`"
    if not start.startswith(b"{") and re.search(rb"[,;\t]", start.partition(b"\n")[0]):
        return "it looks like CSV, not JSON Lines; use `import` for a table of feedback"
    return (
        f"none of its first {_LINES_TO_TRY} lines is a UTF-8 JSON object with a `kind`; "
        "give the trajectory.jsonl, or use `import`"
    )
