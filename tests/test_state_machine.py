"""Random histories against a plain model of the rules. The model is slow and obvious on purpose."""

import math
import shutil
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from itertools import accumulate
from pathlib import Path

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from support import HOUR, T0, Clock, Learner, chat, critique, encode, rewrite, vote

from feedback_store import FeedbackStore, Filter, Outcome
from feedback_store.db.engine import Database
from feedback_store.db.transaction import Transaction
from feedback_store.pool import standing, tree

prompts, times = st.sampled_from("ab"), st.integers(0, 5).map(lambda hours: T0 + hours * HOUR)
lines = st.one_of(
    st.builds(vote, prompts, st.sampled_from(["up", "down", "meh"]), ts=times),
    st.builds(rewrite, prompts, st.sampled_from("xy"), ts=times),
    st.builds(critique, prompts, st.sampled_from("xy"), ts=times),
    st.builds(lambda: chat("padding", "x" * 70_000)),
)
policies = st.fixed_dictionaries(
    {
        "trainer_name": st.sampled_from(["one", "two"]),
        "replay_max_per_record": st.integers(1, 3),
        "replay_half_life_h": st.sampled_from([0.5, 24, math.inf]),
        "replay_max_age_h": st.sampled_from([math.inf, 12.3]),
        "replay_strategy": st.sampled_from(["recency", "spaced", "forgotten"]),
        "replay_min_records": st.integers(1, 3),
    }
)
DERIVED = ["* FROM fs_records", "* FROM fs_items", "* FROM fs_tree", "* FROM fs_tallies WHERE records != 0"]


def spec(line):
    return line["prompt"], line["feedback_kind"], line.get("value") or line.get("better_response") or line["critique"]


def overrules(later, earlier):
    kinds = later["feedback_kind"], earlier["feedback_kind"]
    return later["prompt"] == earlier["prompt"] and (
        kinds in (("binary", "binary"), ("rewrite", "rewrite"))
        or (kinds[0] == "rewrite" and earlier.get("value") == "up")
        or spec(later) == spec(earlier)
    )


class Histories(RuleBasedStateMachine):
    @initialize(policy=policies)
    def begin(self, policy):
        self.folder = Path(tempfile.mkdtemp())
        self.log = self.folder / "log"
        self.log.touch()
        self.clock, self.trainer, self.running = Clock(), Learner(), ExitStack()
        self.records, self.excluded, self.erased = {}, set(), set()
        self.events = defaultdict(list)  # by trainer and spec: what happened and when
        self.in_file, self.logs, self.new_log, self.written = [], 0, True, 0
        self.restart(policy)

    def teardown(self):
        if hasattr(self, "store"):
            self.store.verify(self.log)
            self.running.close()
            shutil.rmtree(self.folder)

    @rule(policy=policies)
    def restart(self, policy):
        self.running.close()
        self.policy = policy
        options = {"clock": self.clock, "idle_replay_threshold_s": 0, "replay_gap_h": 1.7, "replay_retest_h": 0.7}
        self.store = self.running.enter_context(FeedbackStore(self.folder / "db", seed=1, **options, **policy))
        self.replayer = self.running.enter_context(self.store.replayer(self.log, trainer=self.trainer))

    @rule(batch=st.lists(lines, min_size=1, max_size=4))
    def append(self, batch):
        self.logs, self.new_log = self.logs + self.new_log, False
        for line in batch:
            self.written += 1
            offset = sum(map(len, self.in_file))
            self.in_file.append(encode([line | {"n": self.written}]))
            if line["kind"] == "feedback":
                self.records[self.logs, offset] = line
            with self.log.open("ab") as file:
                file.write(self.in_file[-1])
        self.store.ingest(self.log)

    @precondition(lambda self: self.in_file)
    @rule(data=st.data(), rename=st.booleans())
    def rotate_or_restore(self, data, rename):
        self.in_file = self.in_file[: data.draw(st.integers(0, len(self.in_file) - 1))]
        if rename:
            self.log.rename(self.folder / "rotated")
        self.log.write_bytes(b"".join(self.in_file))
        self.new_log = True

    @rule(hours=st.sampled_from([-1, 1, 3]))
    def time_passes(self, hours):
        self.clock.wall = max(self.clock.wall + hours * HOUR, T0 + 6 * HOUR)

    @precondition(lambda self: self.records)
    @rule(data=st.data(), action=st.sampled_from(["exclude", "include", "reset"]))
    def operate(self, data, action):
        key = data.draw(st.sampled_from(sorted(self.records)))
        getattr(self.store, action)("{}:{}".format(*key))
        line = self.records[key]
        if self.status(key) == "unreplayable":
            return
        if action == "reset":
            self.events[self.policy["trainer_name"], spec(line)].clear()
        else:
            (self.excluded.add if action == "exclude" else self.excluded.discard)(spec(line))

    @precondition(lambda self: len(self.records) > 8)
    @rule()
    def erase_b(self):
        keys = [key for key, line in self.records.items() if line["prompt"] == "b"]
        self.store.erase(["{}:{}".format(*key) for key in keys])
        self.erased |= {"b"} if keys else set()

    @rule(refuse=st.booleans(), forget=st.booleans(), ticks=st.integers(1, 4))
    def replay(self, refuse, forget, ticks):
        self.trainer.answer = Outcome("refused" if refuse else "trained")
        for _ in range(ticks):
            if forget:
                self.trainer.known.clear()
            self.tick()

    def tick(self):
        statuses = {key: self.status(key) for key in sorted(self.records)}
        pool = [key for key, status in statuses.items() if status == "eligible"]
        usable = sum(status in ("eligible", "waiting", "capped") for status in statuses.values())
        self.clock.elapsed += 1000
        decision = self.replayer.tick()
        if decision.outcome == "busy":
            decision = self.replayer.tick()
        if usable < self.policy["replay_min_records"] or not pool:
            assert decision.outcome == ("too_few" if usable < self.policy["replay_min_records"] else "nothing_eligible")
            return
        view = {"replayed": "replays", "tested": "tests"}[decision.outcome]
        [drawn] = self.store.sql(f"SELECT feedback_id, draw FROM {view} ORDER BY seq DESC LIMIT 1")
        weights = [2 ** ((self.records[key]["ts"] - T0) / HOUR / self.policy["replay_half_life_h"]) for key in pool]
        key = next(
            k for k, share in zip(pool, accumulate(weights), strict=True) if share / sum(weights) > drawn["draw"]
        )
        assert drawn["feedback_id"] == "{}:{}".format(*key)
        if decision.state != "refused":
            self.events[self.policy["trainer_name"], spec(self.records[key])].append((view, self.clock.wall))

    def routable(self, line):
        return line.get("value") != "meh" and line["prompt"] not in self.erased

    def status(self, key):
        line, now = self.records[key], self.clock.wall
        if not self.routable(line):
            return "unreplayable"
        for other_key, other in self.records.items():
            if self.routable(other) and (other["ts"], other_key) > (line["ts"], key) and overrules(other, line):
                return "superseded"
        if spec(line) in self.excluded:
            return "excluded"
        events = self.events[self.policy["trainer_name"], spec(line)]
        replays = [time for what, time in events if what == "replays"]
        if len(replays) >= self.policy["replay_max_per_record"]:
            return "capped"
        if now - line["ts"] > self.policy["replay_max_age_h"] * HOUR:
            return "expired"
        due = 0
        if self.policy["replay_strategy"] == "spaced" and replays:
            due = replays[-1] + 1.7 * HOUR * 2 ** (len(replays) - 1)
        if self.policy["replay_strategy"] == "forgotten" and events:
            passes = len("".join(what[0] for what, _ in events).split("r")[-1])
            due = events[-1][1] + 0.7 * HOUR * 2**passes
        return "waiting" if due > now else "eligible"

    @invariant()
    def statuses_follow_the_rules(self):
        expected = {key: self.status(key) for key in self.records}
        assert {(row["log"], row["byte_offset"]): row["status"] for row in self.store.list(limit=1000)} == expected
        for status, count in self.store.status().by_status.items():
            assert (
                count == list(expected.values()).count(status) == len(self.store.list(Filter(status=status), limit=999))
            )

    @invariant()
    def incremental_state_equals_a_rebuild(self):
        db = Database(self.folder / "db", self.clock)
        with db.connection() as connection:  # never committed: the scheduler must go on from its own state
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            tx = Transaction(connection, self.clock.wall)
            tree.advance(tx)
            incremental = [tx.all(f"SELECT {table}") for table in DERIVED]
            standing.rebuild(tx)
            assert [tx.all(f"SELECT {table}") for table in DERIVED] == incremental
        db.close()


TestHistories = Histories.TestCase
TestHistories.settings = settings(
    max_examples=40, stateful_step_count=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
