"""A line's key: one integer that sorts by log and then by byte offset. Its id spells that as LOG:OFFSET."""

import re

from ..errors import UsageError

_OFFSET_BITS = 40
MAX_OFFSET = (1 << _OFFSET_BITS) - 1
MAX_LOG = 2 ** (63 - _OFFSET_BITS) - 1
_ID = re.compile(r"(?:([0-9]{1,7}):)?([0-9]{1,13})")


def line_key(log: int, offset: int) -> int:
    return log << _OFFSET_BITS | offset


def log_of(key: int) -> int:
    return key >> _OFFSET_BITS


def offset_of(key: int) -> int:
    return key & MAX_OFFSET


def id_of(key: int) -> str:
    return f"{key >> _OFFSET_BITS}:{key & MAX_OFFSET}"


def parse_id(given: str | int) -> tuple[int | None, int]:
    """The log, which a bare offset lacks, and the offset."""
    parts = _ID.fullmatch(str(given).strip())
    if not parts or int(parts[1] or 0) > MAX_LOG or int(parts[2]) > MAX_OFFSET:
        raise UsageError(f"{given!r} is not a record's id, which looks like 1:48213", "id")
    return int(parts[1]) if parts[1] else None, int(parts[2])


def keys_in(names: str) -> list[int]:
    """Of the ids among these words."""
    return [line_key(int(log), int(offset)) for log, offset in re.findall(r"\b(\d+):(\d+)", names)]


def sql_log_of(key: str) -> str:
    return f"{key} >> {_OFFSET_BITS}"


def sql_offset_of(key: str) -> str:
    return f"{key} & {MAX_OFFSET}"


def sql_id_of(key: str) -> str:
    return f"({sql_log_of(key)}) || ':' || ({sql_offset_of(key)})"
