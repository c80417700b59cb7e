"""Takes the model back to a restore point, at an operator's word."""

from collections.abc import Callable

from ..db.engine import Database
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
        pausing.refuse_rollback_if_held(db, tx)
        point = restore_points.chosen(tx, number)
    if confirm:
        confirm(point)
    pausing.pause(db, f"for a rollback to restore point {point.id}", notify)
    access(Restore(point.id, point.others_steps if confirm else None))
    return point
