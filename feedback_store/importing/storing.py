"""Stores the entries of a file that are new, together with the exclusions that it states."""

from collections.abc import Iterator

from sqlalchemy import select
from sqlalchemy.sql import exists

from ..db import journal
from ..db.engine import Database
from ..db.journal import Action
from ..db.query import among, values
from ..db.schema import lines, marks, records
from ..db.spool import Spool, Spooled
from ..db.transaction import Transaction
from ..hashes import link_hash
from ..ingest import own_log
from ..pool import marks as marking
from ..progress import Progress
from . import revisions

_BYTES_PER_COMMIT = 2**22
_SUPERSEDED = "it was superseded in the store that it came from"

_Entries = dict[int | None, Spooled]
"""By the link of each one's line."""
_KNOWN = values(int, select(lines.c.link).distinct().where(among(lines.c.link, "links")))
# A mark is an operator's word, or our own from an earlier import. Either stays.
_UNMARKED = values(
    int,
    select(records.c.id)
    .select_from(lines.join(records, records.c.id == lines.c.id))
    .where(among(lines.c.link, "links"), ~exists().where(marks.c.item == records.c.item)),
)
_STANDING = values(int, select(records.c.id).where(among(records.c.id, "keys"), records.c.superseded_by.is_(None)))


def store(db: Database, spool: Spool, backwards: bool, total: int, progress: Progress | None) -> int:
    """Returns how many were new."""
    added = done = 0
    any_superseded = False
    for entries in _batches(spool, backwards):
        with db.write() as tx:
            known = set(tx.all(_KNOWN, links=entries))
            new = {link: entry for link, entry in entries.items() if link not in known}
            if new:
                revisions.reconcile(tx, own_log.append(tx, [entry.raw for entry in new.values()]))
            for reason in {entry.excluded for entry in new.values() if entry.excluded}:
                links = [link for link, entry in new.items() if entry.excluded == reason]
                _exclude(tx, tx.all(_UNMARKED, links=links), f"in the imported file it was {reason}")
        added, done = added + len(new), done + len(entries)
        any_superseded |= any(entry.superseded for entry in entries.values())
        if progress and done < total:
            progress(done, total)
    for entries in _batches(spool, backwards) if any_superseded else ():
        with db.write() as tx:  # what superseded it may have been erased, or left out of the export
            unmarked = tx.all(_UNMARKED, links=[link for link, entry in entries.items() if entry.superseded])
            _exclude(tx, tx.all(_STANDING, keys=unmarked), _SUPERSEDED)
    return added


def _batches(spool: Spool, backwards: bool) -> Iterator[_Entries]:
    entries: _Entries = {}
    size = 0
    for entry, repeats in spool.read(backwards):
        import_id = entry.import_id
        if import_id is None:  # up, down and up again are three votes, even with no times
            import_id = f"row:{entry.content:x}:{repeats}"
            entry = entry._replace(raw=entry.raw.removesuffix(b"}") + f',"import_id":"{import_id}"}}'.encode())
        entries[link_hash("import", import_id)] = entry
        if (size := size + len(entry.raw)) > _BYTES_PER_COMMIT:
            yield entries
            entries, size = {}, 0
    if entries:
        yield entries


def _exclude(tx: Transaction, keys: list[int], reason: str) -> None:
    marking.apply(tx, Action.EXCLUDE, marking.affected(tx, Action.EXCLUDE, keys), reason, journal.OURSELVES)
