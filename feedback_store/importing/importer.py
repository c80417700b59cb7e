"""Reads a whole file, and only then stores what is new in it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..db.engine import Database
from ..db.spool import Spool, Spooled
from ..errors import InputError
from ..hashes import checksum
from ..lines import MAX_LINE_BYTES, encode_line
from ..progress import Progress
from ..rules.fields import UnroutableError
from ..rules.kinds import feedback_kind, route
from . import columns, readers, storing, table
from .reading import BadRowError, Entry, Options, Reader
from .source import Source

_EXAMPLES = 3
_MAX_REASONS = 20
_ROOM_FOR_ID = 100


@dataclass
class Imported:
    format: str
    columns: Mapping[str, str]
    """For a table: the column that each field was read from."""
    ratings: int = 0
    """The pieces of feedback in the file, of any kind."""
    added: int = 0
    """Those that the store did not have. It is 0 in a dry run."""
    usable: int = 0
    """Those that can be trained on."""
    with_earlier_turns: int = 0
    """Those of the usable ones that Trainfer cannot take."""
    unusable: dict[str, int] = field(default_factory=dict)
    """The others, by reason. They are stored too."""
    without_conversation: int = 0
    skipped: dict[str, int] = field(default_factory=dict)
    """The rows that hold no feedback, by what they hold."""
    examples: list[dict[str, Any]] = field(default_factory=list)
    """In a dry run: the first few, as they would be stored."""


def import_file(
    db: Database, path: Path, options: Options, encoding: str | None, dry_run: bool, progress: Progress | None
) -> Imported:
    given = set(columns.named(options).values()) - {""}
    known = given.union(*(one.COLUMNS for one in readers.every()))
    source = Source(path, encoding, lambda column: column in known or columns.is_usual(column))
    name, reader = _choose_reader(source, options, _part(progress, 0))
    result = Imported(name, dict(reader.columns))
    with closing(Spool()) as spool:
        spool.fill(_checked(source, reader, result, dry_run, _part(progress, 1)))
        if not dry_run:
            db.open(create=True)
            result.added = storing.store(db, spool, reader.newest_first, result.ratings, _part(progress, 2))
    if progress:
        progress(1, 1)
    return result


def _choose_reader(source: Source, options: Options, progress: Progress | None) -> tuple[str, Reader]:
    first = next(source.rows(), None)
    if first is None:
        return "an empty file", Reader(lambda _: ())
    if not options.columns:
        for one in readers.every():
            if one.recognises(first.cells):
                return one.NAME, one.reader(source, options)
        if first.cells.keys() >= {"kind", "ts"}:
            raise InputError(f"{source.path} is a trajectory log: use `ingest`")
    return table.NAME, table.reader(source, options, progress)


def _checked(
    source: Source, reader: Reader, result: Imported, dry_run: bool, progress: Progress | None
) -> Iterator[Spooled]:
    unusable, skipped = Counter[str](), Counter[str]()
    for place, cells in source.rows(progress):
        try:
            found = list(reader.read(cells))
        except BadRowError as error:
            raise source.error(place, str(error)) from None
        skipped.update(entry for entry in found if isinstance(entry, str))
        for entry in (entry for entry in found if isinstance(entry, Entry)):
            raw = encode_line(entry.line)
            if len(raw) > MAX_LINE_BYTES - _ROOM_FOR_ID:
                raise source.error(place, "its conversation is longer than 16 MiB: remove it")
            _count(entry.line, result, unusable)
            if dry_run and len(result.examples) < _EXAMPLES:
                result.examples.append(entry.line)
            yield Spooled(
                raw,
                checksum(raw),
                entry.line.get("import_id") and _storable(entry.line["import_id"]),
                entry.excluded and _storable(entry.excluded),
                entry.superseded,
            )
    result.unusable, result.skipped = dict(unusable.most_common()), dict(skipped.most_common())


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _count(line: Any, result: Imported, unusable: Counter[str]) -> None:
    result.ratings += 1
    result.without_conversation += "prompt" not in line
    try:
        route(feedback_kind(line), line)
    except UnroutableError as error:
        unusable[str(error) if str(error) in unusable or len(unusable) < _MAX_REASONS else "another reason"] += 1
    else:
        result.usable += 1
        result.with_earlier_turns += "history" in line


def _part(progress: Progress | None, third: int) -> Progress | None:
    """Surveying, checking and storing share one bar."""
    if progress is None:
        return None
    return lambda done, total: progress(1000 * third + 999 * done // total, 3000)
