"""The checks that a store has: the owner's, and the built-in ones."""

from sqlalchemy import Integer, cast, func, insert, select, update

from ..db import journal
from ..db.journal import Action
from ..db.query import parameter, rows, select_fields, values
from ..db.schema import checks
from ..db.transaction import Transaction
from ..errors import NotFoundError, UsageError
from ..lines import ERASED
from ..rules.checks import Check, built_in

MAX_CHECKS = 200
MAX_CHARACTERS = 2000

_c = checks.c
_in_use = _c.added.is_not(None), _c.removed.is_(None), _c.prompt != ERASED, _c.expect != ERASED
_OWNERS = rows(Check, select_fields(Check, checks).where(*_in_use).order_by(_c.added))
_LAST_NUMBER = values(int, select(func.coalesce(func.max(cast(_c.id, Integer)), 0)))
_ADD = insert(checks).prefix_with("OR IGNORE")
_REMOVE = update(checks).where(_c.id == parameter("check"))


def owners(tx: Transaction) -> list[Check]:
    return tx.all(_OWNERS)


def every(tx: Transaction) -> list[Check]:
    return [*owners(tx), *built_in()]


def add(tx: Transaction, prompt: str, expect: str) -> Check:
    """The same check again adds nothing."""
    prompt, expect = _usable("prompt", prompt), _usable("expected text", expect)
    existing = owners(tx)
    if same := [check for check in existing if (check.prompt, check.expect.casefold()) == (prompt, expect.casefold())]:
        return same[0]
    if len(existing) >= MAX_CHECKS:
        raise UsageError(f"there are {MAX_CHECKS} checks already, which is the limit: remove one first")
    check = Check(str(tx.one(_LAST_NUMBER) + 1), prompt, expect)
    seq = journal.write(tx, Action.CHECK_ADDED, f"check {check.id}", actor=journal.operator())
    tx.run(_ADD, **check._asdict(), added=seq)
    return check


def remove(tx: Transaction, name: str) -> None:
    if name not in (check.id for check in owners(tx)):
        raise NotFoundError(f"none of your checks has the id {name}: `check list` shows the ids")
    seq = journal.write(tx, Action.CHECK_REMOVED, f"check {name}", actor=journal.operator())
    tx.run(_REMOVE, check=name, removed=seq)


def keep_built_in(tx: Transaction) -> None:
    """So that the view can show them beside their answers."""
    tx.many(_ADD, [check._asdict() for check in built_in()])


def _usable(what: str, text: str) -> str:
    if not 0 < len(text := text.strip()) <= MAX_CHARACTERS:
        raise UsageError(f"a check's {what} should be from 1 to {MAX_CHARACTERS:,} characters long")
    if text == ERASED:
        raise UsageError(f"a check's {what} cannot be just {ERASED!r}, which marks erased text: write it in capitals")
    return text
