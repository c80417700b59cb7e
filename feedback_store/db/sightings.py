"""What each trainer last reported. The store remembers, so that a restart of ours hides no restart of theirs."""

from typing import NamedTuple

from sqlalchemy import insert

from .query import parameter, rows, select_fields
from .schema import sightings
from .transaction import Transaction


class Sighting(NamedTuple):
    steps: int | None = None
    weights: str | None = None
    time: float | None = None
    """When it was first seen with that many steps."""
    down: bool = False
    steps_fell: bool = False
    """Since then, its log has shown a step with a number that it had already used."""
    doubted_at: float | None = None
    """Its last restart, if it cannot tell whether that lost the weights."""
    owed: int = 0
    """The steps of ours that it has taken on, and that `steps` does not show yet."""


_LAST = rows(Sighting, select_fields(Sighting, sightings).where(sightings.c.trainer == parameter("trainer")))
_SAVE = insert(sightings).prefix_with("OR REPLACE")


def last(tx: Transaction) -> Sighting:
    """Of the trainer that the policy names."""
    return tx.first(_LAST, trainer=tx.policy.counted_as) or Sighting()


def save(tx: Transaction, sighting: Sighting) -> None:
    tx.run(_SAVE, trainer=tx.policy.counted_as, **sighting._asdict())
