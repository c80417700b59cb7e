"""The public views. They only display: what they know of the rules is written into them from `rules`."""

from functools import cache

from sqlalchemy import column, literal_column, table
from sqlalchemy.dialects import sqlite

from ..hashes import hash_of
from ..lines import TEXT_FIELDS
from ..rules.fields import Verdict
from ..rules.kinds import KINDS
from ..rules.reasons import WORDING, Reason
from ..rules.statuses import RecordStatus
from ..rules.steps import StepKind
from ..times import DAY, HOUR, UNIX_EPOCH_AS_JULIAN_DAY
from .keys import sql_id_of, sql_log_of, sql_offset_of
from .query import quoted
from .rows import CheckRow, FeedbackRow, ReplayRow, TestRow
from .statuses import conditions

feedback = table("feedback", *map(column, (*FeedbackRow.__annotations__, "key")))
replays = table("replays", *map(column, ReplayRow.__annotations__))
tests = table("tests", *map(column, TestRow.__annotations__))
checks = table("checks", *map(column, CheckRow.__annotations__))

# As subqueries, so that all rows of a statement see the same moment.
_NOW = f"(SELECT (julianday('now') - {UNIX_EPOCH_AS_JULIAN_DAY}) * {DAY}.0)"
_MAX_AGE = "(SELECT max_age_s FROM fs_state)"
_FIRST_VIEWS = ("events", "feedback", "replays", "tests", "decisions")
NAMES = (*_FIRST_VIEWS, "anchors", "checks")
_DETAILS = {
    Reason.SUPERSEDED: sql_id_of("superseded_by"),
    Reason.EXCLUDED: "(SELECT actor || coalesce(': ' || j.reason, '') FROM fs_journal AS j WHERE seq = exclusion)",
    Reason.USED_UP: "replays",
    Reason.STILL_FAILS: "replays",
    Reason.EXPIRED: f"printf('%g', {_MAX_AGE} / {HOUR})",
    Reason.WAITING: "coalesce(datetime(due, 'unixepoch') || ' UTC', 'never')",
}


def _case(subject: str, results: dict[str, str]) -> str:
    branches = "".join(f"\n        WHEN {quoted(word)} THEN {result}" for word, result in results.items())
    return f"CASE {subject}{branches}\n    END"


def _read(field: str, line: str) -> str:
    return f"(SELECT nullif(json_extract(CAST(raw AS TEXT), '$.{field}'), '') FROM fs_lines WHERE id = {line})"


def _text(field: str) -> str:
    found = _read(field, "fs_records.id")
    if field in ("prompt", "response"):
        found = f"coalesce({found}, {_read(field, 'chat')})"
    return f"CASE WHEN fs_texts.id IS NOT NULL THEN fs_texts.{field} ELSE {found} END AS {field}"


def _feedback() -> str:
    has_status = conditions(literal_column(_NOW), literal_column(f"{_NOW} - {_MAX_AGE}"))
    *tested, otherwise = RecordStatus
    dialect = sqlite.dialect()
    branches = "".join(f"\n        WHEN {has_status[name].compile(dialect=dialect)} THEN '{name}'" for name in tested)
    status = f"CASE{branches}\n        ELSE '{otherwise}'\n    END"
    wording = {
        str(code): f"printf({quoted(words)}, {_DETAILS.get(code, 'detail')})" if "%s" in words else quoted(words)
        for code, words in WORDING.items()
    }
    objectives = {name: quoted(kind.objective) for name, kind in KINDS.items()}
    prompt, response, better_response, critique = map(_text, TEXT_FIELDS)
    return f"""SELECT
    name AS id,
    {sql_log_of("fs_records.id")} AS log,
    {sql_offset_of("fs_records.id")} AS byte_offset,
    time,
    ({_NOW} - time) / {HOUR}.0 AS age_hours,
    kind,
    response_id,
    {prompt},
    {response},
    CASE WHEN category IN ({", ".join(map(quoted, Verdict))}) THEN category END AS value,
    {better_response},
    {critique},
    {_case("iif(problem IS NULL, kind, NULL)", objectives)} AS objective,
    {status} AS status,
    {_case(f"coalesce(reason, {status})", wording)} AS reason,
    coalesce(replays, 0) AS replays,
    weight,
    fs_records.id AS key,
    model,
    user,
    rating_reason
FROM fs_records
LEFT JOIN fs_texts ON fs_texts.id = fs_records.id
LEFT JOIN fs_items ON fs_items.item = fs_records.item"""


def _steps(kind: StepKind, columns: str) -> str:
    # The plus keeps SQLite off an index that would make it sort every step.
    return f"SELECT\n    uuid AS id, number AS seq, {columns}\nFROM fs_draws WHERE +kind = '{kind}' ORDER BY number"


@cache
def definitions() -> dict[str, str]:
    """Each view's SELECT, by name."""
    return {
        "events": f"""SELECT
    {sql_log_of("id")} AS log,
    {sql_offset_of("id")} AS byte_offset,
    kind,
    time,
    CASE WHEN error LIKE 'not UTF-8%' THEN raw ELSE CAST(raw AS TEXT) END AS raw,
    error,
    erased IS NOT NULL AS erased,
    id AS key
FROM fs_lines""",
        "feedback": _feedback(),
        "replays": _steps(
            StepKind.REPLAY,
            """record_name AS feedback_id,
    time, trainer, objective, state, batch_id, loss, error, draw, probability, pool_size, ended, digest,
    (SELECT detail FROM fs_journal WHERE fs_journal.seq = policy) AS policy,
    record AS feedback_key""",
        ),
        "tests": _steps(
            StepKind.TEST,
            """record_name AS feedback_id,
    time, trainer, state, score, error, draw, probability, pool_size, ended, record AS feedback_key, answer""",
        ),
        "anchors": _steps(
            StepKind.ANCHOR,
            """follows AS replay_seq,
    time, trainer, state, batch_id, loss, error, chats, draw, pool_size, ended, digest""",
        ),
        "checks": """SELECT
    round AS seq, fs_answers.time, (SELECT trainer FROM fs_rounds WHERE number = round) AS trainer,
    check_id AS id, added IS NULL AS built_in, prompt, expect, answer, passed
FROM fs_answers CROSS JOIN fs_checks ON fs_checks.id = check_id ORDER BY fs_answers.id""",
        "decisions": f"""SELECT seq, first_time, last_time, ticks, outcome, detail, NULL AS replay_id FROM fs_skips
UNION ALL SELECT
    seq, time, time, 1,
    {_case("kind", {kind: quoted(kind.outcome) for kind in StepKind})},
    coalesce(record_name || ' ', '') || state,
    CASE kind WHEN '{StepKind.REPLAY}' THEN uuid END
FROM fs_draws AS step
WHERE kind != '{StepKind.TEST}'
    OR NOT EXISTS (SELECT 1 FROM fs_draws WHERE number = step.number + 1 AND follows = step.number)
ORDER BY seq""",
    }


def is_ours(name: str, sql: str) -> bool:
    """A user may have had a view of their own under a name that we took later. Theirs stays."""
    return name in NAMES and (name in _FIRST_VIEWS or "FROM fs_draws WHERE +kind" in sql or "FROM fs_answers" in sql)


def version() -> int:
    return hash_of(*definitions().values())
