"""Counts of records, read from the tallies instead of the records."""

from ..db.filters import EVERY_CATEGORY, STATUS_TESTS, pool_moment
from ..db.transaction import Transaction
from ..db.vocabulary import STATUSES
from ..times import DAY


def by_status(tx: Transaction) -> dict[str, int]:
    standings = dict(tx.all("SELECT standing, sum(records) FROM fs_tallies GROUP BY standing"))
    moment = pool_moment(tx, tx.now)
    cutoff_day = max(moment["cutoff"], 0) // DAY
    expired, waiting = tx.one(
        f"""SELECT
            (SELECT coalesce(sum(records), 0) FROM fs_tallies WHERE day < :day AND standing = 'open')
            + (SELECT count(*) FROM fs_records AS r
               WHERE {STATUS_TESTS["expired"]} AND {EVERY_CATEGORY} AND time >= :day * {DAY}),
            (SELECT count(*) FROM fs_records AS r INDEXED BY fs_records_due WHERE due > :now AND time >= :cutoff)""",
        moment | {"day": cutoff_day},
    )
    timed = {"expired": expired, "waiting": waiting, "eligible": standings.get("open", 0) - expired - waiting}
    return {status: (standings | timed).get(status, 0) for status in STATUSES}


def out_of_pool_for_now(tx: Transaction, enough: int) -> int:
    """Waiting and capped records, counted no further than `enough`."""
    count: int = tx.value(
        """SELECT count(*) FROM (
            SELECT 1 FROM fs_records WHERE capped_at IS NOT NULL UNION ALL
            SELECT 1 FROM fs_records INDEXED BY fs_records_due WHERE due > :now AND time >= :cutoff LIMIT :enough
        )""",
        pool_moment(tx, tx.now) | {"enough": enough},
    )
    return count


def next_due(tx: Transaction) -> float | None:
    """When the first waiting record returns to the pool."""
    due: float | None = tx.value(
        "SELECT due FROM fs_records WHERE due > ? AND time >= due - ? ORDER BY due LIMIT 1",
        (tx.now, tx.state.max_age_s),
    )
    return due
