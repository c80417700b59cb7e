"""Takes the text out of lines, and out of all that was derived from them. `erase` and expiry both do it here."""

from collections.abc import Sequence

from sqlalchemy import case, delete, null, select, update

from ..db.query import among, parameter, values
from ..db.schema import lines, records, steps
from ..db.transaction import Transaction
from ..hashes import checksum
from ..ingest import revising, stored_lines
from ..lines import CHAT, ERASED, EVAL_POINT, OUTCOME_KINDS
from ..rules.kinds import KINDS

_KNOWN_KINDS = (CHAT, EVAL_POINT, *OUTCOME_KINDS, "feedback", *KINDS)
_KEPT = ("id", "seq", "kind", "time", "ahead", "link", "size", "checksum", "error", "erased", "raw")
_r, _s = records.c, steps.c
_DELETE = delete(lines).where(among(lines.c.id, "keys"))
_REWRITE = update(lines).where(lines.c.id == parameter("key"))
_RECORDS = values(int, select(_r.id).where(among(_r.id, "keys")))
_BORROWERS = values(int, select(_r.id).where(among(_r.chat, "keys")))
# A trainer's error may quote the sample.
_BLANK_STEPS = (
    update(steps)
    .where(_s.item.in_(select(_r.item).where(among(_r.id, "keys"))), among(_s.record, "keys"))
    .values(error=case((_s.error.is_(None), null()), else_=ERASED), answer=None)
)


def blank(tx: Transaction, keys: Sequence[int], seq: int) -> None:
    """`seq` is the erasure's place in the journal."""
    found = [line for line in stored_lines.at(tx, keys) if not line.erased]
    keys = [line.key for line in found]
    revising.blank(tx, tx.all(_RECORDS, keys=keys), seq)
    tx.run(_BLANK_STEPS, keys=keys)
    with revising.deriving_again(tx, tx.all(_BORROWERS, keys=keys), seq):
        # SQLite gives a page back when its rows are deleted, but not when they shrink.
        tx.run(_DELETE, keys=keys)
        stubs = [
            (
                key,
                arrival,
                p.kind if p.kind in _KNOWN_KINDS else None,
                p.time,
                p.ahead,
                p.link,
                p.size,
                p.checksum,
                p.error,
                seq,
                b"",
            )
            for key, arrival, _, p in found
        ]
        tx.insert_rows(lines, _KEPT, stubs)
    tx.state.unscrubbed = seq


def rewrite(tx: Transaction, raws: dict[int, bytes], seq: int) -> None:
    """For lines that lose only a part of their text."""
    still_there = {line.key: raws[line.key] for line in stored_lines.at(tx, raws) if not line.erased}
    with revising.deriving_again(tx, tx.all(_RECORDS, keys=still_there) + tx.all(_BORROWERS, keys=still_there), seq):
        tx.many(_REWRITE, [{"key": key, "raw": raw, "rewritten": checksum(raw)} for key, raw in still_there.items()])
    tx.state.unscrubbed = seq
