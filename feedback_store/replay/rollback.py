"""Takes the model back to a restore point, at an operator's word."""

from collections.abc import Callable

from ..db import holds
from ..db.engine import Database
from ..errors import HeldError
from ..history import restore_points
from ..history.restore_points import RestorePoint
from . import pausing
from .access import Access
from .pausing import Notify
from .requests import Look, Restore

ConfirmRollback = Callable[[RestorePoint], object]


def roll_back(
    db: Database, access: Access, number: int | None, confirm: ConfirmRollback | None, notify: Notify | None
) -> RestorePoint:
    access(Look())
    with db.read() as tx:
        if holds.first_alive(tx, db.locks):
            raise HeldError("a hold keeps us off the model: run `rollback` again when it has ended")
        point = restore_points.chosen(tx, number)
    if confirm:
        confirm(point)
    pausing.pause(db, f"for a rollback to restore point {point.id}", notify)
    access(Restore(point.id, point.others_steps if confirm else None))
    return point
