"""The ids and words that the tables use."""

from collections.abc import Iterable

from ..records import FEEDBACK_KINDS

# A line's key is one integer that sorts by log and then by byte offset.
OFFSET_BITS = 40
MAX_OFFSET = (1 << OFFSET_BITS) - 1
MAX_LOG = 2 ** (63 - OFFSET_BITS) - 1

STATUSES = ("unreplayable", "superseded", "excluded", "capped", "expired", "waiting", "eligible")
# What is stored. An `open` record is expired, waiting or eligible, depending on the time.
STANDINGS = ("unreplayable", "superseded", "excluded", "capped", "open")
# Kind and verdict in one word from a closed set, so that one index and one tally serve every filter.
VERDICTS = ("up", "down")
CATEGORIES = (*VERDICTS, *FEEDBACK_KINDS, "other")
VERDICT_SLOT = 0
CORRECTION_SLOT = 1

REPLAY_STATES = ("reserved", "enqueued", "trained", "failed", "refused", "unknown")
TEST_STATES = ("reserved", "remembered", "forgotten", "failed", "refused", "unknown")
SKIPS = (
    "disabled",
    "held",
    "catching_up",
    "unreachable",
    "conflict",
    "in_flight",
    "backing_off",
    "too_few",
    "nothing_eligible",
    "busy",
    "error",
)


def line_key(log: int, offset: int) -> int:
    return log << OFFSET_BITS | offset


def log_of(key: int) -> int:
    return key >> OFFSET_BITS


def offset_of(key: int) -> int:
    return key & MAX_OFFSET


def record_id(key: int) -> str:
    return f"{log_of(key)}:{offset_of(key)}"


def sql_record_id(key: str) -> str:
    return f"({key} >> {OFFSET_BITS}) || ':' || ({key} & {MAX_OFFSET})"


def kind_of(category: str) -> str:
    return "binary" if category in VERDICTS else category


def sql_words(words: Iterable[str]) -> str:
    """A list for IN. Only for the words above, never for users' text."""
    return "(" + ", ".join(f"'{word}'" for word in words) + ")"
