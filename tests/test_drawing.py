"""Picks follow the weights, and anyone can work them out again."""

from collections import Counter
from itertools import accumulate
from random import Random

import pytest
from support import HOUR, T0, Trainer, chat, query, vote, votes, write

from feedback_store import Filter

YEAR = 365 * 24 * HOUR
CHI_SQUARE_9_DEGREES_AT_P_001 = 27.88


@pytest.mark.parametrize(("age", "half_life"), [(0, 24), (10 * YEAR, 24), (0, float("inf"))])
def test_frequencies_match_the_weights(open_store, log, age, half_life):
    store = open_store(seed=7, replay_max_per_record=10**6, replay_half_life_h=half_life)
    hours = range(0, 80, 8)
    padding = chat(response="x" * 30_000)  # spreads the records over several leaves
    store.ingest(write(log, [line for h in hours for line in (vote(f"q{h}", ts=T0 - age - h * HOUR), padding)]))
    store.replay(1500, trainer=(trainer := Trainer()))
    seen = Counter(sent.samples[0]["prompt"] for sent in trainer.sent)
    weights = {f"q{h}": 2 ** (-h / half_life) for h in hours}
    expected = {prompt: 1500 * weight / sum(weights.values()) for prompt, weight in weights.items()}
    assert (
        sum((seen[prompt] - count) ** 2 / count for prompt, count in expected.items()) < CHI_SQUARE_9_DEGREES_AT_P_001
    )


def test_plain_loop_over_the_view_reproduces_each_pick(store, tmp_path):
    random = Random(1)
    for name in "abc":
        lines = [vote(f"{name}{n}", ts=T0 - random.uniform(0, 100 * HOUR), response="x" * 9000) for n in range(25)]
        store.ingest(write(tmp_path / name, lines))
    for _ in range(3 * 75):
        pool = query("SELECT id, age_hours FROM feedback WHERE status = 'eligible' ORDER BY log, byte_offset")
        weights = [2 ** (-age / 24) for _, age in pool]
        [replay] = store.replay()
        place = next(n for n, running in enumerate(accumulate(weights)) if running / sum(weights) > replay["draw"])
        assert (replay["feedback_id"], replay["pool_size"]) == (pool[place][0], len(pool))
        assert replay["probability"] == pytest.approx(weights[place] / sum(weights))
    assert store.replay() == []


@pytest.mark.parametrize("u", [0.0, 1 - 2**-53])
def test_extreme_draws_never_pick_a_weightless_or_excluded_record(open_store, log, u):
    class Fixed(Random):
        def random(self):
            return u

    store = open_store(random=Fixed(), replay_half_life_h=0.001)
    ancient = [vote(name, ts=T0 - 9 * YEAR) for name in ("first", "last")]
    store.ingest(write(log, [ancient[0], *votes(5), ancient[1]]))
    store.exclude(Filter(search="q4"))
    store.replay(None, trainer=(trainer := Trainer()))
    prompts = [sent.samples[0]["prompt"] for sent in trainer.sent]
    assert set(prompts[:12]) == {"q0", "q1", "q2", "q3"}
    assert set(prompts[12:]) == {"first", "last"}
    store.verify()


def test_same_seed_on_the_same_log_gives_the_same_picks(open_store, log):
    def picks(name, seed, ingests):
        store = open_store(name, seed=seed)
        for count in ingests:
            store.ingest(write(log, votes(count)))
        return [row["feedback_id"] for row in store.replay(20) + store.replay(20)]

    assert picks("a.db", 1, [30]) == picks("b.db", 1, [10, 20, 30]) != picks("c.db", 2, [30])


def test_chances_add_up_to_one(store, log):
    store.ingest(write(log, [vote("new"), vote("old", ts=T0 - 24 * HOUR), vote("bad", value="meh")]))
    chances = {row["prompt"]: store.show(row["id"]).chance for row in store.list()}
    assert chances == pytest.approx({"new": 2 / 3, "old": 1 / 3, "bad": 0})
