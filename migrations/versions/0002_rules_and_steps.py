"""Reason codes, claims on questions, steps of any kind, and checks. feedback_store/db/schema.py explains each column.

It moves the facts. The records are derived again, and the views made, when the store is next opened.
"""

from alembic import op

revision = "0002"
down_revision = "0001"

KEPT_OF_STEPS = """number, seq, uuid, kind, trainer, policy, time, objective, digest, record, record_name, item, draw,
    probability, pool_size, state, answered, ended, batch_id, loss, score, error"""
KEPT_OF_STATE = """id, seq, max_age_s, pool_time, policy_seq, policy_json, paused, followed, scheduler, poll_interval,
    last_tick, last_skip, expected"""

STATEMENTS = f"""
DROP VIEW IF EXISTS events;
DROP VIEW IF EXISTS feedback;
DROP VIEW IF EXISTS replays;
DROP VIEW IF EXISTS tests;
DROP VIEW IF EXISTS decisions;

ALTER TABLE fs_lines ADD COLUMN ahead REAL;
ALTER TABLE fs_lines ADD COLUMN rewritten INTEGER;
ALTER TABLE fs_logs ADD COLUMN swept INTEGER;
ALTER TABLE fs_files ADD COLUMN log INTEGER;
ALTER TABLE fs_files ADD COLUMN size INTEGER NOT NULL DEFAULT 0;
UPDATE fs_files SET log = (SELECT max(id) FROM fs_logs WHERE fs_logs.path = fs_files.path);

CREATE TABLE fs_expiry (
    span INTEGER NOT NULL PRIMARY KEY,
    due REAL NOT NULL
) STRICT;
CREATE INDEX fs_expiry_due ON fs_expiry (due);

CREATE TEMP TABLE old_draws AS SELECT * FROM fs_draws;
DROP TABLE fs_draws;
CREATE TABLE fs_draws (
    number INTEGER NOT NULL PRIMARY KEY,
    seq INTEGER NOT NULL,
    uuid TEXT NOT NULL,
    kind TEXT NOT NULL,
    trainer TEXT NOT NULL,
    policy INTEGER NOT NULL,
    time REAL NOT NULL,
    objective TEXT NOT NULL,
    digest TEXT NOT NULL,
    record INTEGER,
    record_name TEXT,
    item INTEGER,
    chats TEXT,
    draw REAL,
    probability REAL,
    pool_size INTEGER,
    follows INTEGER,
    actor TEXT,
    state TEXT NOT NULL,
    answered INTEGER,
    settled INTEGER,
    ended REAL,
    batch_id TEXT,
    loss REAL,
    score REAL,
    cause TEXT,
    error TEXT,
    answer TEXT
) STRICT;
INSERT INTO fs_draws ({KEPT_OF_STEPS}, follows, settled) SELECT {KEPT_OF_STEPS}, test, answered FROM old_draws;
DROP TABLE old_draws;
DELETE FROM fs_counters WHERE name = 'reserved';
CREATE INDEX fs_draws_item ON fs_draws (item);
CREATE INDEX fs_draws_time ON fs_draws (time);
CREATE INDEX fs_draws_state ON fs_draws (kind, state, time);
CREATE INDEX fs_draws_ended ON fs_draws (ended);
CREATE INDEX fs_draws_awaited ON fs_draws (batch_id) WHERE batch_id IS NOT NULL AND state IN ('enqueued', 'unknown');

CREATE TABLE fs_revisions (
    record INTEGER NOT NULL,
    until INTEGER NOT NULL,
    question INTEGER,
    stance INTEGER,
    answer INTEGER,
    item INTEGER,
    turns INTEGER NOT NULL,
    PRIMARY KEY (record, until)
) STRICT, WITHOUT ROWID;

-- Only two kinds of record hold something that their lines do not: an erased one, and one whose item has a mark.
CREATE TEMP TABLE old_records AS
SELECT r.id, name, r.time, category, r.kind, chat, item, iif(erased IS NULL, NULL, 'erased') AS problem
FROM fs_records AS r JOIN fs_lines USING (id) WHERE erased IS NOT NULL OR item IN (SELECT item FROM fs_marks);
DROP TABLE fs_records;
CREATE TABLE fs_records (
    id INTEGER NOT NULL PRIMARY KEY,
    name TEXT NOT NULL,
    time REAL NOT NULL,
    said INTEGER NOT NULL,
    category TEXT NOT NULL,
    kind TEXT,
    response_id TEXT,
    weight REAL,
    model TEXT,
    user TEXT,
    rating_reason TEXT,
    origin INTEGER,
    turns INTEGER NOT NULL,
    chat INTEGER,
    awaits INTEGER,
    exchange INTEGER,
    question INTEGER,
    stance INTEGER,
    answer INTEGER,
    item INTEGER,
    problem TEXT,
    detail TEXT,
    superseded_at INTEGER,
    superseded_by INTEGER,
    standing TEXT NOT NULL,
    reason TEXT,
    due REAL,
    capped_at REAL,
    passed INTEGER
) STRICT;
INSERT INTO fs_records (id, name, time, said, category, kind, turns, exchange, item, problem, standing)
SELECT id, name, time, CAST(time * 1e6 AS INTEGER), category, kind, 0, chat, item, problem, 'unreplayable'
FROM old_records;
DROP TABLE old_records;
CREATE INDEX fs_records_question ON fs_records (question, superseded_at, superseded_by, stance, answer);
CREATE INDEX fs_records_facets ON fs_records (standing, category, time);
CREATE INDEX fs_records_log ON fs_records (id >> 40, time);
CREATE INDEX fs_records_due ON fs_records (due, time) WHERE due IS NOT NULL;
CREATE INDEX fs_records_capped ON fs_records (capped_at) WHERE capped_at IS NOT NULL;
CREATE INDEX fs_records_passed ON fs_records (passed) WHERE passed IS NOT NULL;
CREATE INDEX fs_records_awaits ON fs_records (awaits) WHERE awaits IS NOT NULL;
CREATE INDEX fs_records_model ON fs_records (model, time) WHERE model IS NOT NULL;
CREATE INDEX fs_records_user ON fs_records (user, time) WHERE user IS NOT NULL;
CREATE INDEX fs_records_origin ON fs_records (origin) WHERE origin IS NOT NULL;
CREATE INDEX fs_records_chat ON fs_records (chat) WHERE chat IS NOT NULL;

CREATE TABLE fs_chats (
    number INTEGER NOT NULL PRIMARY KEY,
    line INTEGER NOT NULL,
    exchange INTEGER
) STRICT;

DROP TABLE fs_items;
CREATE TABLE fs_items (
    item INTEGER NOT NULL PRIMARY KEY,
    exclusion INTEGER,
    replays INTEGER NOT NULL,
    replayed_at REAL,
    tested_at REAL,
    passed INTEGER,
    failed INTEGER NOT NULL,
    broken_tests INTEGER NOT NULL,
    too_long INTEGER NOT NULL
) STRICT;

CREATE TABLE fs_sightings (
    trainer TEXT NOT NULL PRIMARY KEY,
    steps INTEGER,
    weights TEXT,
    time REAL,
    down INTEGER NOT NULL,
    steps_fell INTEGER NOT NULL,
    doubted_at REAL,
    owed INTEGER NOT NULL DEFAULT 0
) STRICT, WITHOUT ROWID;
INSERT INTO fs_sightings (trainer, steps, time, down, steps_fell, doubted_at)
SELECT coalesce(json_extract(policy_json, '$.trainer_name'), json_extract(policy_json, '$.trainer')),
    trainer_steps, last_tick, trainer_down, 0, (SELECT max(time) FROM fs_journal WHERE action = 'trainer_restarted')
FROM fs_state WHERE policy_json IS NOT NULL;

CREATE TABLE fs_checks (
    id TEXT NOT NULL PRIMARY KEY,
    prompt TEXT NOT NULL,
    expect TEXT NOT NULL,
    added INTEGER,
    removed INTEGER
) STRICT;
CREATE TABLE fs_answers (
    id INTEGER NOT NULL PRIMARY KEY,
    round INTEGER NOT NULL,
    time REAL NOT NULL,
    check_id TEXT NOT NULL,
    passed INTEGER NOT NULL,
    answer TEXT NOT NULL
) STRICT;
CREATE INDEX fs_answers_round ON fs_answers (round);
CREATE INDEX fs_answers_kept ON fs_answers (time) WHERE answer != 'erased';
CREATE TABLE fs_rounds (
    number INTEGER NOT NULL PRIMARY KEY,
    seq INTEGER NOT NULL,
    trainer TEXT NOT NULL,
    weights TEXT,
    time REAL NOT NULL,
    seconds REAL NOT NULL,
    learned INTEGER NOT NULL,
    paused INTEGER,
    changes TEXT NOT NULL,
    report TEXT NOT NULL
) STRICT;
CREATE INDEX fs_rounds_trainer ON fs_rounds (trainer);
CREATE TABLE fs_spells (
    id INTEGER NOT NULL PRIMARY KEY,
    trainer TEXT NOT NULL,
    steps_before INTEGER NOT NULL,
    began REAL NOT NULL,
    ended REAL,
    changes TEXT NOT NULL
) STRICT;
CREATE TABLE fs_changes (
    trainer TEXT NOT NULL PRIMARY KEY,
    replays INTEGER NOT NULL,
    anchors INTEGER NOT NULL,
    counted INTEGER NOT NULL,
    logged INTEGER NOT NULL,
    restarts INTEGER NOT NULL,
    replacements INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE TABLE fs_points (
    number INTEGER NOT NULL PRIMARY KEY,
    seq INTEGER NOT NULL,
    trainer TEXT NOT NULL,
    weights TEXT,
    time REAL NOT NULL,
    name TEXT NOT NULL,
    round INTEGER,
    sound INTEGER NOT NULL,
    changes TEXT NOT NULL
) STRICT;

CREATE TEMP TABLE old_state AS SELECT * FROM fs_state;
DROP TABLE fs_state;
CREATE TABLE fs_state (
    id INTEGER NOT NULL PRIMARY KEY,
    seq INTEGER NOT NULL,
    steps INTEGER NOT NULL,
    rules TEXT,
    views INTEGER,
    policy_seq INTEGER,
    policy_json TEXT,
    max_age_s REAL NOT NULL,
    pool_time REAL NOT NULL,
    model_changed INTEGER NOT NULL,
    draws_since_recheck INTEGER NOT NULL,
    settling INTEGER NOT NULL,
    texts_changed INTEGER NOT NULL,
    index_resets INTEGER NOT NULL,
    deleted_words INTEGER NOT NULL,
    scrubs INTEGER NOT NULL,
    unscrubbed INTEGER,
    keeping TEXT,
    missing_log TEXT,
    last_visit INTEGER,
    paused INTEGER,
    followed TEXT,
    scheduler INTEGER,
    poll_interval REAL,
    last_tick REAL,
    last_skip INTEGER,
    expected REAL
) STRICT;
INSERT INTO fs_state (
    {KEPT_OF_STATE}, steps,
    model_changed, draws_since_recheck, settling, texts_changed, index_resets, deleted_words, scrubs
)
SELECT {KEPT_OF_STATE}, draws, 0, 0, 0, 0, 0, 0, 0 FROM old_state;
DROP TABLE old_state
"""


def upgrade() -> None:
    for statement in STATEMENTS.split(";"):
        op.get_bind().exec_driver_sql(statement.strip())
