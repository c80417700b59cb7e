"""Random histories against a plain model of the rules. The model is slow and obvious on purpose."""

import math
import shutil
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from itertools import accumulate
from pathlib import Path

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from support import HOUR, T0, Anchored, Clock, chat, critique, encode, feedback, rewrite, vote, write

from feedback_store import FeedbackStore, Filter, Outcome
from feedback_store.pool import standing
from feedback_store.upgrading import opening
from feedback_store.upgrading.formats import Formats
from feedback_store.upgrading.rebuild import rebuild

QUICK = {"derandomize": True, "deadline": None, "suppress_health_check": list(HealthCheck)}
prompts, answers = st.sampled_from("ab"), st.sampled_from("xy")
about = {
    "ts": st.integers(0, 5).map(lambda hours: T0 + hours * HOUR),
    "response": st.sampled_from(["x", "y", "hm</think> x"]),
    "history": st.sampled_from([None, None, None, [{"role": "system", "content": "s"}]]),
}
feedback_lines = st.one_of(
    st.builds(vote, prompts, st.sampled_from(["up", "down", "up", "down", "meh"]), **about),
    st.builds(rewrite, prompts, answers, **about),
    st.builds(critique, prompts, answers, **about),
    st.builds(
        feedback, prompts, st.just("nl_critique_with_rewrite"), critique=answers, better_response=answers, **about
    ),
)
lines = st.one_of(
    feedback_lines,
    st.builds(lambda: chat("padding", "x" * 70_000)),
    st.sampled_from([chat("a", "x"), {"kind": "train_step"}]),
)
policies = st.fixed_dictionaries(
    {
        "trainer_name": st.sampled_from(["one", "two"]),
        "replay_max_per_record": st.sampled_from([None, 1, 2]),
        "replay_half_life_h": st.sampled_from([0.5, 24, math.inf]),
        "replay_max_age_h": st.sampled_from([math.inf, 12.3]),
        "replay_strategy": st.sampled_from(["recency", "spaced", "forgotten", "forgotten"]),
        "replay_retest_h": st.sampled_from([0, 0.7]),
        "replay_min_records": st.integers(1, 3),
    }
)
DERIVED = [f"* FROM fs_{name}" for name in ("records", "items", "tree", "texts", "chats", "tallies WHERE records != 0")]


def question(line):
    return line["prompt"], bool(line["history"])


def spec(line):
    said = [line.get(field) for field in ("value", "better_response", "critique")]
    return *question(line), line["feedback_kind"], *said, line["feedback_kind"] != "rewrite" and line["response"]


def answer(line):
    return line["response"].split("</think>")[-1].strip()


def overrules(later, earlier):
    if question(later) != question(earlier):
        return False
    vote, earlier_vote, earlier_better = later.get("value"), earlier.get("value"), earlier.get("better_response")
    if better := later.get("better_response"):
        return bool(earlier_better) or earlier_vote == ("down" if answer(earlier) == better else "up")
    if vote:
        same_answer = earlier_vote and answer(earlier) == answer(later)
        return same_answer or (vote == "down" and earlier_better == answer(later))
    return spec(later) == spec(earlier)


@settings(max_examples=60, **QUICK)
@given(st.lists(st.tuples(feedback_lines, st.booleans()), min_size=2, max_size=10), st.randoms(use_true_random=False))
def test_order_in_which_logs_and_lines_arrive_changes_no_status(drawn, random):
    """Some feedback only names its chat, and half of the times are ahead of the clock."""
    everything, whole = [], {}
    for number, (line, by_reference) in enumerate(drawn):
        whole[number] = line = line | {"ts": line["ts"] + number, "model": str(number)}
        if by_reference:
            everything.append(chat(line["prompt"], line["response"], f"r_{number}", line["ts"] - 1))
            line = line | {"prompt": None, "response": None, "response_id": f"r_{number}"}
        everything.append(line)
    routable = [line for line in whole.values() if line.get("value") != "meh"]
    expected = dict.fromkeys(map(str, whole), "unreplayable") | {
        line["model"]: "superseded"
        if any(o["ts"] > line["ts"] and overrules(o, line) for o in routable)
        else "eligible"
        for line in routable
    }
    random.shuffle(everything)
    with (
        tempfile.TemporaryDirectory() as folder,
        FeedbackStore(Path(folder, "db"), clock=Clock(T0 + 3 * HOUR)) as store,
    ):
        while everything:
            cut = random.randint(1, len(everything))
            store.ingest(write(Path(folder, "log"), everything[:cut]))
            everything = everything[cut:]
        assert {row["model"]: row["status"] for row in store.sql("SELECT model, status FROM feedback")} == expected
        store.verify()


class Histories(RuleBasedStateMachine):
    @initialize(policy=policies)
    def begin(self, policy):
        self.folder = Path(tempfile.mkdtemp())
        self.log = self.folder / "log"
        self.log.touch()
        self.clock, self.trainer, self.running = Clock(), Anchored(), ExitStack()
        self.records, self.excluded, self.erased, self.blank = {}, set(), set(), set()
        self.events = defaultdict(list)  # by trainer and spec: what happened and when
        self.in_file, self.logs, self.new_log, self.written = [], 0, True, 0
        self.restart(policy)
        self.db = opening.database(self.folder / "db", Formats(), self.clock)

    def teardown(self):
        if hasattr(self, "store"):
            self.store.verify(self.log)
            self.running.close()
            self.db.close()
            shutil.rmtree(self.folder)

    @rule(policy=policies)
    def restart(self, policy):
        self.running.close()
        self.policy = policy
        options = {"clock": self.clock, "idle_replay_threshold_s": 0, "replay_gap_h": 1.7}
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
                if (line["prompt"], line["response"]) in self.erased:
                    self.blank.add((self.logs, offset))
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
        self.erased |= {("b", self.records[key]["response"]) for key in keys}

    @rule(refuse=st.booleans(), forget=st.booleans(), ticks=st.integers(1, 4))
    def replay(self, refuse, forget, ticks):
        self.trainer.reply = Outcome("refused" if refuse else "trained")
        for _ in range(ticks):
            if forget:
                self.trainer.known.clear()
            self.tick()

    def tick(self):
        statuses = {key: self.status(key) for key in sorted(self.records)}
        pool = [key for key, status in statuses.items() if status == "eligible"]
        usable = sum(status in ("eligible", "waiting", "learned", "capped") for status in statuses.values())
        self.clock.elapsed += 1000
        while (decision := self.replayer.tick()).outcome in ("busy", "anchored"):
            pass
        if usable < self.policy["replay_min_records"] or (not pool and decision.outcome != "tested"):
            assert decision.outcome == ("too_few" if usable < self.policy["replay_min_records"] else "nothing_eligible")
            return
        view = {"replayed": "replays", "tested": "tests"}[decision.outcome]
        [step] = self.store.sql(f"SELECT feedback_id, draw FROM {view} ORDER BY seq DESC LIMIT 1")
        key = tuple(map(int, step["feedback_id"].split(":")))
        if step["draw"] is None:
            assert statuses[key] == "learned"
        else:
            assert key == self.pick(pool, step["draw"])
        events = self.events[self.policy["trainer_name"], spec(self.records[key])]
        if self.is_tested(self.records[key]):
            events.append(("remembered" if decision.state == "remembered" else "forgotten", self.clock.wall))
        if decision.state == "forgotten" and step["draw"] is not None:
            assert self.status(key) == "capped"  # or it would have been replayed
        if view == "replays" and decision.state != "refused":
            events.append(("replay", self.clock.wall))

    def pick(self, pool, draw):
        weights = [2 ** ((self.records[key]["ts"] - T0) / HOUR / self.policy["replay_half_life_h"]) for key in pool]
        return next(key for key, share in zip(pool, accumulate(weights), strict=True) if share / sum(weights) > draw)

    def is_tested(self, line):
        return self.policy["replay_strategy"] == "forgotten" and "better_response" in line and not line["history"]

    def status(self, key):
        line, now = self.records[key], self.clock.wall
        if line.get("value") == "meh" or (line["prompt"], line["response"]) in self.erased:
            return "unreplayable"
        for other_key, other in self.records.items():
            says_something = other.get("value") != "meh" and other_key not in self.blank
            if says_something and (other["ts"], other_key) > (line["ts"], key) and overrules(other, line):
                return "superseded"
        if spec(line) in self.excluded:
            return "excluded"
        if self.policy["replay_strategy"] == "forgotten" and line["feedback_kind"] == "nl_critique":
            return "unreplayable"
        events, tested = self.events[self.policy["trainer_name"], spec(line)], self.is_tested(line)
        replays = [time for what, time in events if what == "replay"]
        last = events[-1][0] if events else None
        spent = len(replays) >= (self.policy["replay_max_per_record"] or (60 if tested else 3))
        if spent and (last == "forgotten" or not tested):
            return "capped"
        if now - line["ts"] > self.policy["replay_max_age_h"] * HOUR:
            return "expired"
        if tested and last == "remembered":
            return "learned"
        due = 0
        if self.policy["replay_strategy"] == "spaced" and replays:
            due = replays[-1] + 1.7 * HOUR * 2 ** (len(replays) - 1)
        if self.policy["replay_strategy"] == "forgotten" and events and self.policy["replay_retest_h"]:
            due = events[-1][1] + 0.7 * HOUR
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
        with self.db.rehearsal() as tx:  # the scheduler must go on from its own state
            standing.advance(tx)
            incremental = [tx.connection.exec_driver_sql(f"SELECT {table}").all() for table in DERIVED]
            rebuild(tx)
            assert [tx.connection.exec_driver_sql(f"SELECT {table}").all() for table in DERIVED] == incremental


TestHistories = Histories.TestCase
TestHistories.settings = settings(max_examples=40, stateful_step_count=40, **QUICK)
