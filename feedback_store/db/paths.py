"""The paths that logs were read from, and how far each was read."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import case, select, update
from sqlalchemy.dialects.sqlite import insert

from .query import parameter, rows, select_fields, values
from .schema import files
from .transaction import Transaction


class Followed(NamedTuple):
    """db/schema.py explains the fields."""

    position: int
    time: float
    log: int | None
    size: int


_f, _at_path = files.c, files.c.path == parameter("at")
_FOLLOWED = rows(Followed, select_fields(Followed, files).where(_at_path))
_new = insert(files)
_NOTE = _new.on_conflict_do_update(
    set_={
        "position": _new.excluded.position,
        "time": case((_f.log.is_(None), _f.time), else_=_new.excluded.time),
        "size": case((_f.log == _new.excluded.log, _new.excluded.size), else_=_f.size),
    }
)
_MOVE_ON = update(files).where(_at_path, _f.log.is_not_distinct_from(parameter("old"))).values(size=0)
_LATEST_FIRST = values(str, select(_f.path).order_by(_f.time.desc()))


def followed(tx: Transaction, path: str) -> Followed | None:
    """None if no log has ever been read there."""
    return tx.first(_FOLLOWED, at=path)


def note(tx: Transaction, path: str, reached: int, log: int | None, size: int) -> None:
    """The first log at a path stays that path's until `move_on`, so that its rest is still looked for."""
    tx.run(_NOTE, path=path, position=reached, time=tx.now, log=log, size=size)


def move_on(tx: Transaction, path: str, old: int | None, new: int) -> bool:
    return bool(tx.run(_MOVE_ON, at=path, old=old, log=new))


def current(tx: Transaction) -> str | None:
    """The file that `run` last followed or, failing that, `ingest` last read."""
    return tx.state.followed or tx.first(_LATEST_FIRST)


def every(tx: Transaction) -> list[str]:
    return tx.all(_LATEST_FIRST)


def unmirrored_bytes(tx: Transaction, path: str) -> int:
    size, known = 0, followed(tx, path)
    with suppress(OSError):
        size = Path(path).stat().st_size
    return size - known.position if known and size >= known.position else size
