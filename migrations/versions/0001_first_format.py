"""The first store format. feedback_store/db/schema.py says what each column means."""

from alembic import op

revision = "0001"
down_revision = None

TABLES = """
PRAGMA application_id = 1178751828;

CREATE TABLE fs_logs (
    id INTEGER NOT NULL PRIMARY KEY,
    path TEXT,
    parent INTEGER,
    start INTEGER NOT NULL,
    head INTEGER,
    tail INTEGER,
    searchable INTEGER
) STRICT;

CREATE TABLE fs_files (
    path TEXT NOT NULL PRIMARY KEY,
    position INTEGER NOT NULL,
    time REAL NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE fs_lines (
    id INTEGER NOT NULL PRIMARY KEY,
    seq INTEGER NOT NULL,
    kind TEXT,
    time REAL NOT NULL,
    link INTEGER,
    size INTEGER NOT NULL,
    checksum INTEGER NOT NULL,
    error TEXT,
    erased INTEGER,
    raw BLOB NOT NULL
) STRICT;
CREATE INDEX fs_lines_link ON fs_lines (link) WHERE link IS NOT NULL;
CREATE INDEX fs_lines_bad ON fs_lines (id) WHERE error IS NOT NULL;

CREATE TABLE fs_tombstones (
    key INTEGER NOT NULL PRIMARY KEY,
    seq INTEGER NOT NULL,
    time REAL NOT NULL
) STRICT;

CREATE TABLE fs_journal (
    seq INTEGER NOT NULL PRIMARY KEY,
    time REAL NOT NULL,
    action TEXT NOT NULL,
    actor TEXT,
    reason TEXT,
    detail TEXT
) STRICT;
CREATE INDEX fs_journal_time ON fs_journal (time);
CREATE INDEX fs_journal_action ON fs_journal (action);

CREATE TABLE fs_marks (
    item INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    record INTEGER NOT NULL,
    trainer TEXT,
    PRIMARY KEY (item, seq)
) STRICT, WITHOUT ROWID;

CREATE TABLE fs_draws (
    number INTEGER NOT NULL PRIMARY KEY,
    seq INTEGER NOT NULL,
    uuid TEXT NOT NULL,
    kind TEXT NOT NULL,
    record INTEGER NOT NULL,
    item INTEGER NOT NULL,
    trainer TEXT NOT NULL,
    policy INTEGER NOT NULL,
    time REAL NOT NULL,
    draw REAL NOT NULL,
    probability REAL NOT NULL,
    pool_size INTEGER NOT NULL,
    objective TEXT NOT NULL,
    digest TEXT NOT NULL,
    test INTEGER,
    state TEXT NOT NULL,
    answered INTEGER,
    ended REAL,
    batch_id TEXT,
    loss REAL,
    score REAL,
    error TEXT,
    record_name TEXT NOT NULL
) STRICT;
CREATE INDEX fs_draws_item ON fs_draws (item);
CREATE INDEX fs_draws_time ON fs_draws (time);
CREATE INDEX fs_draws_state ON fs_draws (kind, state, time);
CREATE INDEX fs_draws_ended ON fs_draws (ended);
CREATE INDEX fs_draws_awaited ON fs_draws (number) WHERE batch_id IS NOT NULL AND state IN ('enqueued', 'unknown');

CREATE TABLE fs_skips (
    seq INTEGER NOT NULL PRIMARY KEY,
    first_time REAL NOT NULL,
    last_time REAL NOT NULL,
    ticks INTEGER NOT NULL,
    outcome TEXT NOT NULL,
    detail TEXT NOT NULL
) STRICT;
CREATE INDEX fs_skips_time ON fs_skips (first_time);
CREATE INDEX fs_skips_outcome ON fs_skips (outcome, first_time);

CREATE TABLE fs_records (
    id INTEGER NOT NULL PRIMARY KEY,
    time REAL NOT NULL,
    category TEXT NOT NULL,
    chat INTEGER,
    slot INTEGER,
    item INTEGER,
    standing TEXT NOT NULL,
    due REAL,
    capped_at REAL,
    kind TEXT,
    response_id TEXT,
    weight REAL,
    problem TEXT,
    name TEXT NOT NULL
) STRICT;
CREATE INDEX fs_records_group ON fs_records (chat, slot, time);
CREATE INDEX fs_records_facets ON fs_records (standing, category, time);
CREATE INDEX fs_records_log ON fs_records (id >> 40, time);
CREATE INDEX fs_records_due ON fs_records (due, time) WHERE due IS NOT NULL;
CREATE INDEX fs_records_capped ON fs_records (capped_at) WHERE capped_at IS NOT NULL;

CREATE TABLE fs_texts (
    id INTEGER NOT NULL PRIMARY KEY,
    prompt TEXT,
    response TEXT,
    better_response TEXT,
    critique TEXT
) STRICT;

CREATE TABLE fs_items (
    item INTEGER NOT NULL PRIMARY KEY,
    replays INTEGER NOT NULL,
    replayed_at REAL,
    due REAL,
    exclusion INTEGER
) STRICT;

CREATE TABLE fs_tree (
    level INTEGER NOT NULL,
    node INTEGER NOT NULL,
    newest REAL NOT NULL,
    weight REAL NOT NULL,
    size INTEGER NOT NULL,
    PRIMARY KEY (level, node)
) STRICT, WITHOUT ROWID;

CREATE TABLE fs_tallies (
    day INTEGER NOT NULL,
    category TEXT NOT NULL,
    standing TEXT NOT NULL,
    records INTEGER NOT NULL,
    PRIMARY KEY (day, category, standing)
) STRICT, WITHOUT ROWID;

CREATE TABLE fs_counters (
    family TEXT NOT NULL,
    name TEXT NOT NULL,
    total INTEGER NOT NULL,
    PRIMARY KEY (family, name)
) STRICT, WITHOUT ROWID;

CREATE TABLE fs_holds (
    seq INTEGER NOT NULL PRIMARY KEY
) STRICT;

CREATE TABLE fs_state (
    id INTEGER NOT NULL PRIMARY KEY,
    seq INTEGER NOT NULL,
    draws INTEGER NOT NULL,
    policy_seq INTEGER,
    policy_json TEXT,
    max_age_s REAL NOT NULL,
    pool_time REAL NOT NULL,
    paused INTEGER,
    followed TEXT,
    scheduler INTEGER,
    poll_interval REAL,
    last_tick REAL,
    last_skip INTEGER,
    expected REAL,
    trainer_steps INTEGER,
    trainer_down INTEGER NOT NULL
) STRICT;
INSERT INTO fs_state (id, seq, draws, max_age_s, pool_time, trainer_down) VALUES (1, 0, 0, 9e999, 0, 0);

CREATE VIRTUAL TABLE fs_search USING fts5(
    prompt, response, better_response, critique, content = '',
    tokenize = "unicode61 remove_diacritics 2 categories 'L* N* M* S* Co' tokenchars '#'"
)
"""

# As a subquery, so that all rows of a statement see the same moment.
NOW = "(SELECT (julianday('now') - 2440587.5) * 86400.0)"
EXPIRED = f"r.time < {NOW} - (SELECT max_age_s FROM fs_state)"


def text(field: str) -> str:
    return f"""CASE WHEN t.id IS NOT NULL THEN t.{field} ELSE (
        SELECT nullif(json_extract(CAST(raw AS TEXT), '$.{field}'), '') FROM fs_lines WHERE id = r.id
    ) END AS {field}"""


# The plus in `+kind` keeps SQLite off an index that would make it sort every draw.
VIEWS = f"""
CREATE VIEW events AS SELECT
    id >> 40 AS log,
    id & 0xFFFFFFFFFF AS byte_offset,
    kind,
    time,
    CASE WHEN error LIKE 'not UTF-8%' THEN raw ELSE CAST(raw AS TEXT) END AS raw,
    error,
    erased IS NOT NULL AS erased,
    id AS key
FROM fs_lines;

CREATE VIEW feedback AS SELECT
    r.name AS id,
    r.id >> 40 AS log,
    r.id & 0xFFFFFFFFFF AS byte_offset,
    r.time,
    ({NOW} - r.time) / 3600.0 AS age_hours,
    r.kind,
    r.response_id,
    {text("prompt")},
    {text("response")},
    CASE WHEN r.category IN ('up', 'down') THEN r.category END AS value,
    {text("better_response")},
    {text("critique")},
    CASE WHEN r.slot = 0 THEN 'kto' WHEN r.slot = 1 THEN 'weighted_sft' WHEN r.slot > 1 THEN 'coh' END AS objective,
    CASE
        WHEN r.standing != 'open' THEN r.standing
        WHEN {EXPIRED} THEN 'expired'
        WHEN r.due > {NOW} THEN 'waiting'
        ELSE 'eligible'
    END AS status,
    CASE
        WHEN r.standing = 'unreplayable' THEN r.problem
        WHEN r.standing = 'superseded' THEN (
            SELECT 'superseded by ' || later.name FROM fs_records AS later WHERE later.id = coalesce(
                nullif((
                    SELECT id FROM fs_records WHERE chat = r.chat AND slot = r.slot ORDER BY time DESC, id DESC LIMIT 1
                ), r.id),
                (SELECT id FROM fs_records WHERE chat = r.chat AND slot = 1 ORDER BY time DESC, id DESC LIMIT 1)
            )
        )
        WHEN r.standing = 'excluded' THEN (
            SELECT 'excluded by ' || actor || coalesce(': ' || reason, '') FROM fs_journal WHERE seq = i.exclusion
        )
        WHEN r.standing = 'capped' THEN 'it has used its replays (' || i.replays || ')'
        WHEN {EXPIRED} THEN (SELECT printf('it is older than %g hours', max_age_s / 3600) FROM fs_state)
        WHEN r.due > {NOW} THEN 'it waits until ' || coalesce(datetime(r.due, 'unixepoch') || ' UTC', 'never')
        ELSE 'it is in the pool'
    END AS reason,
    coalesce(i.replays, 0) AS replays,
    r.weight,
    r.id AS key
FROM fs_records AS r
LEFT JOIN fs_texts AS t ON t.id = r.id
LEFT JOIN fs_items AS i ON i.item = r.item;

CREATE VIEW replays AS SELECT
    uuid AS id,
    number AS seq,
    record_name AS feedback_id,
    time, trainer, objective, state, batch_id, loss, error, draw, probability, pool_size, ended, digest,
    (SELECT detail FROM fs_journal WHERE fs_journal.seq = policy) AS policy,
    record AS feedback_key
FROM fs_draws WHERE +kind = 'replay' ORDER BY number;

CREATE VIEW tests AS SELECT
    uuid AS id,
    number AS seq,
    record_name AS feedback_id,
    time, trainer, state, score, error, draw, probability, pool_size, ended,
    record AS feedback_key
FROM fs_draws WHERE +kind = 'test' ORDER BY number;

CREATE VIEW decisions AS SELECT seq, first_time, last_time, ticks, outcome, detail, NULL AS replay_id FROM fs_skips
UNION ALL SELECT
    seq, time, time, 1,
    CASE kind WHEN 'replay' THEN 'replayed' ELSE 'tested' END,
    record_name || ' ' || state,
    CASE kind WHEN 'replay' THEN uuid END
FROM fs_draws AS d WHERE NOT EXISTS (SELECT 1 FROM fs_draws WHERE number = d.number + 1 AND test = d.number)
ORDER BY seq
"""


def upgrade() -> None:
    for statement in f"{TABLES};{VIEWS}".split(";"):
        op.get_bind().exec_driver_sql(statement.strip())
