"""Costs do not grow with the history. They are counted in SQLite's own steps, so no clock is involved."""

import pytest
from sqlalchemy import Pool, event
from support import HOUR, T0, Anchored, Clock, Trainer, append, chat, query, rewrite, vote, votes, write

from feedback_store import FeedbackStore, Filter, Outcome

SIZES = (1000, 20_000)


class History:
    def __init__(self, folder, records):
        self.clock, self.trainer, self.log = Clock(), Trainer(), folder / "log"
        options = {"replay_max_age_h": 11, "idle_replay_threshold_s": 0, "seed": 1}
        self.store = FeedbackStore(folder / "db", clock=self.clock, **options)
        self.store.ingest(write(folder / "small", [vote(f"old {n}", ts=T0 - 99 * HOUR) for n in range(60)]))
        repeats = [vote("same", ("up", "down")[n % 2]) for n in range(records // 10)]
        spread = [vote(f"q{n}", ts=T0 - 2 * HOUR * n / records, response="x" * 1000) for n in range(records)]
        self.store.ingest(write(self.log, [rewrite("rare"), *repeats, *spread]))
        self.store.replay(records // 10, trainer=self.trainer)
        self.clock.advance(60)
        self.middle = self.store.list(limit=records // 2)[-1]["id"]
        self.store.list(Filter(search="rare"))

    def ticks(self, answer, line):
        self.trainer.reply = answer
        with self.store.replayer(self.log, trainer=self.trainer) as replayer:
            append(self.log, [line])
            assert [replayer.tick().outcome for _ in range(3)] == ["busy", "replayed", "replayed"]


class Taught:
    """A model that gives many corrections, beside many chats."""

    def __init__(self, folder, records):
        self.trainer, self.log = Anchored(), folder / "log"
        self.store = FeedbackStore(folder / "db", clock=Clock(), idle_replay_threshold_s=0, seed=1)
        learned = [rewrite(f"q{n}", response="x" * 3000) for n in range(records // 10)]
        self.trainer.known = {line["prompt"]: "b" for line in learned}
        praised = [vote("popular", response=f"r{n}") for n in range(records // 10)]
        self.store.ingest(
            write(self.log, [*learned, *praised, *(chat(f"c{n}", response_id=n) for n in range(records))])
        )
        self.store.exclude(Filter(value="up"))
        self.store.replay(None, trainer=self.trainer)

    def teach(self):
        with self.store.replayer(self.log, trainer=self.trainer) as replayer:
            append(self.log, [rewrite("new"), vote("popular", "down", response="r1")])
            assert {replayer.tick().outcome for _ in range(9)} == {"busy", "replayed", "tested", "anchored"}


@pytest.fixture(scope="module")
def steps():
    counted = []

    def count(connection, *_):
        connection.set_progress_handler(lambda: counted.append(1), 100)

    event.listen(Pool, "connect", count)
    yield counted
    event.remove(Pool, "connect", count)


@pytest.fixture(scope="module")
def histories(steps, tmp_path_factory):
    return [History(tmp_path_factory.mktemp("flat"), size) for size in SIZES]


WORK = {
    "replay": lambda h: h.ticks(Outcome("trained"), chat()),
    "failure and a vote in a huge group": lambda h: h.ticks(Outcome("failed"), vote("same")),
    "show": lambda h: h.store.show(h.middle),
    "list": lambda h: h.store.list(),
    "a deep page": lambda h: h.store.list(after=h.middle),
    "a deep page of expired": lambda h: h.store.list(Filter(status="expired", until=T0 - 1.5 * HOUR)),
    "a rare kind": lambda h: h.store.list(Filter(kind="rewrite")),
    "a rare status": lambda h: h.store.list(Filter(status="excluded")),
    "eligible": lambda h: h.store.list(Filter(status="eligible", until=T0 - 0.5 * HOUR)),
    "a small log": lambda h: h.store.list(Filter(log=1, value="up")),
    "a large log": lambda h: h.store.list(Filter(log=2)),
    "a rare word": lambda h: h.store.list(Filter(search="rare")),
    "audit": lambda h: h.store.audit(limit=20),
    "audit of a rare outcome": lambda h: h.store.audit(outcome="unknown", limit=20),
    "audit of replays": lambda h: h.store.audit(outcome="replayed", limit=20),
}


def test_a_users_join_on_ids_is_not_quadratic(histories):
    for join in ("replays AS r JOIN feedback AS f", "feedback AS f LEFT JOIN replays AS r"):
        plan = histories[1].store.sql(f"EXPLAIN QUERY PLAN SELECT f.status, r.loss FROM {join} ON f.id = r.feedback_id")
        assert any("AUTOMATIC" in step["detail"] for step in plan)


@pytest.mark.parametrize("work", WORK)
def test_twenty_times_the_history_costs_about_the_same(histories, steps, work):
    costs = []
    for history in histories:
        steps.clear()
        WORK[work](history)
        costs.append(len(steps))
    assert costs[1] <= 2 * costs[0] + 10


def test_teaching_costs_about_the_same_with_twenty_times_the_chats_and_learned_records(steps, tmp_path_factory):
    costs = []
    for size in SIZES:
        taught = Taught(tmp_path_factory.mktemp("taught"), size)
        steps.clear()
        taught.teach()
        costs.append(len(steps))
    assert costs[1] <= 2 * costs[0] + 10


def test_listing_waiting_records_costs_about_the_same_however_many_wait(steps, open_store, log):
    costs = []
    for size in (1100, 11_000):
        store = open_store(f"{size}.db")
        store.ingest(write(log, votes(size)))
        query(f"UPDATE fs_records SET due = {T0 + 99 * HOUR}", f"{size}.db")  # as if each had been replayed
        steps.clear()
        assert [row["prompt"] for row in store.list(Filter(status="waiting"), limit=2)] == [
            f"q{size - 1}",
            f"q{size - 2}",
        ]
        costs.append(len(steps))
    assert costs[1] <= 2 * costs[0] + 10


def test_lines_that_many_logs_share_are_compared_once(steps, open_store, log):
    store, shared, costs = open_store(), votes(500), []
    for number in range(40):
        steps.clear()
        assert store.ingest(write(log, [*shared, vote(f"own {number}")])).log == number + 1
        costs.append(len(steps))
    assert costs[-1] <= 2 * costs[1]
