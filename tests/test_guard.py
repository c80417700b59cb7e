"""Checks, spells and the guard, through a fake model that can be ruined."""

from contextlib import ExitStack

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, Anchored, Ruinable, append, column, drain, holds_a_secret, query, rewrite, statuses, write

from feedback_store import Activity, Filter, MismatchError, NotFoundError, UsageError
from feedback_store.rules import anchoring
from feedback_store.rules.changes import Changes
from feedback_store.rules.checks import Check, built_in
from feedback_store.rules.guard import NO_REPORT, judge

BAD = "Banana."


@pytest.fixture
def store(open_store):
    return open_store(replay_min_records=1)


@pytest.fixture
def teach(store, log):
    """Gives the model more corrections, and ticks until replay rests or is paused."""
    with ExitStack() as stack:
        running = {}

        def teach(model, *answers):
            if model not in running:
                stack.close()
                running[model] = stack.enter_context(store.replayer(log, trainer=model))
            append(log, [rewrite(f"q{log.stat().st_size}-{n}", answer) for n, answer in enumerate(answers)])
            return drain(running[model])

        log.touch()
        yield teach


def rounds():
    return column("SELECT sum(passed) FROM checks GROUP BY seq")


def test_built_in_checks_are_apart_from_all_that_we_train_or_measure_on():
    prompts = {check.prompt for check in built_in()}
    trained = {chat.prompt for name in ("chats", "questions") for chat in anchoring.built_in(name)}
    measured = (ROOT / "benchmarks" / "retention" / "texts.py").read_text()
    assert (len(prompts), prompts & trained, [prompt for prompt in prompts if prompt in measured]) == (50, set(), [])
    assert [check for check in built_in() if check.is_met_by(check.prompt)] == []


@pytest.mark.parametrize(
    ("response", "met"), [("It is NEW\n york.", True), ("New York?</think> Boston.", False), ("Newark", False)]
)
def test_check_reads_the_answer_in_any_letter_case_and_not_the_reasoning(response, met):
    assert Check("1", "Where?", "New York").is_met_by(response) == met


def test_spell_has_a_point_and_checks_around_it_and_none_run_twice(teach, store):
    model = Ruinable()
    teach(model)
    assert (rounds(), len(model.points)) == ([50], 1)
    assert teach(model, "a", "b").outcome == "nothing_eligible"
    steps = [entry.outcome for entry in store.audit() if entry.state and entry.outcome != "tested"]
    assert steps == ["checked", "saved", "replayed", "anchored", "replayed", *["anchored"] * 21, "checked"]
    teach(model, "c")
    teach(model)
    assert (rounds(), len(model.points), len(model.asked)) == ([50] * 3, 2, 150)
    store.verify()


def test_spell_ends_after_fifty_replays_or_when_someone_else_trains(store, log):
    model = Ruinable(needs=55)
    with store.replayer(write(log, [rewrite()]), trainer=model) as replayer:
        while len(model.sent) < 52:
            replayer.tick()
        model.train_by_others()
        drain(replayer)
    assert [point.replays for point in store.restore_points()] == [55, 5, 3]
    assert len(rounds()) == 4


def test_guard_pauses_names_the_harm_and_undoes_it(teach, store):
    model = Ruinable(spoils={BAD: 11})
    teach(model, "good")
    reason = teach(model, BAD).detail
    bad, point = store.list()[0]["id"], store.restore_points()[-1].id
    assert 'our steps lost 11 of the 50 checks that passed: built-in-1 "What is the capital of China?"' in reason
    assert f"and 6 more. In between came 1 replay, of {bad} (1). The model is back at restore point {point}" in reason
    assert (rounds(), statuses(store), BAD in model.known.values()) == ([50, 50, 39], ["learned", "eligible"], False)
    assert (store.status().checks.passed, store.status().checks.current) == (50, True)
    store.exclude(bad)
    store.resume()
    assert teach(model, "more").outcome == "nothing_eligible"
    assert (statuses(store), rounds()) == (["learned", "excluded", "learned"], [50, 50, 39, 50])
    store.verify()
    store.rebuild()
    assert statuses(store) == ["learned", "excluded", "learned"]


@pytest.mark.parametrize(
    ("max_drop", "lost", "pauses"), [(0.2, 10, False), (0.2, 11, True), (0, 1, True), (0.9, 40, False)]
)
def test_limit_is_a_share_of_the_checks_that_passed(open_store, log, max_drop, lost, pauses):
    store = open_store(replay_min_records=1, replay_max_drop=max_drop)
    with store.replayer(write(log, [rewrite(better=BAD)]), trainer=Ruinable(spoils={BAD: lost})) as replayer:
        assert (drain(replayer).outcome == "held") == pauses


def test_guard_that_is_off_asks_and_saves_nothing(open_store, log):
    store, model = open_store(replay_min_records=1, replay_max_drop=1), Ruinable(spoils={BAD: 50})
    with store.replayer(write(log, [rewrite(better=BAD)]), trainer=model) as replayer:
        assert (drain(replayer).outcome, model.asked, model.points) == ("nothing_eligible", [], {})


def test_harm_adds_up_over_small_spells_and_its_point_outlives_them(teach, store):
    model = Ruinable(spoils={BAD: 1})
    outcomes = [teach(model, BAD).outcome for _ in range(11)]
    assert outcomes == ["nothing_eligible"] * 10 + ["held"]
    assert (len(model.points), store.status().checks.passed) == (5, 45)
    assert [point.checks_passed for point in store.restore_points()] == [50, 45, 42, 41, 40]
    store.verify()


def test_harm_by_others_is_put_down_to_them_and_pauses_nothing(teach, store):
    model = Ruinable(spoils={BAD: 2})
    teach(model, BAD)
    model.train_by_others(forgetting=30)
    assert teach(model, "good").outcome == "nothing_eligible"
    assert (
        str(store.status().checks)
        == "the model passed 18 of 50, against 50 at first (-2 from our steps, -30 from others')"
    )


@pytest.mark.parametrize(("others", "paused"), [(1, True), (15, False)])
def test_spell_that_others_cut_short_is_shared_out_and_their_training_is_never_undone(store, log, others, paused):
    model = Ruinable(needs=9, spoils={BAD: 20})
    with store.replayer(write(log, [rewrite(better=BAD)]), trainer=model) as replayer:
        while not model.sent:
            replayer.tick()
        model.spoils = {}
        model.train_by_others(others)
        last = drain(replayer)
    checks = store.status().checks
    assert (store.status().paused, checks.passed, checks.by_others) == (paused, 30, -others)
    assert ("not restored, because others have changed it since" in last.detail) == paused
    assert store.audit(outcome="restored") == []
    store.verify()


def test_resume_without_a_restore_accepts_the_loss(teach, store):
    model = Ruinable(spoils={BAD: 20})
    model.save = None
    assert "There is no restore point from before that" in teach(model, BAD).detail
    store.resume()
    assert teach(model, "good").outcome == "nothing_eligible"
    store.verify()


def test_slow_checks_leave_room_for_replays_on_a_server_that_trains_all_the_time(store, log, clock):
    model = Ruinable(needs=50)
    answer = model.answer
    model.answer = lambda prompt: clock.advance(1) or answer(prompt)
    with store.replayer(write(log, [rewrite()]), trainer=model) as replayer:
        for _ in range(30):
            model.train_by_others()
            clock.advance(20)
            for _ in range(2):
                replayer.tick()
    assert len(model.sent) > 3 * len(rounds())


def test_owners_check_pauses_only_if_our_steps_leave_it_failing_at_rest(teach, store):
    model = Ruinable()
    model.known |= {"Who signs?": "Ana does.", "Who pays?": "Bo does."}
    teach(model)
    store.add_check("Who signs?", expect="ana")
    store.add_check("Who pays?", expect="Bo")
    store.add_check("Who knows?", expect="nobody")
    teach(model)
    assert model.asked[50:] == ["Who signs?", "Who pays?", "Who knows?"]
    del model.known["Who pays?"]
    model.train_by_others()
    assert teach(model, "good").outcome == "nothing_eligible"
    store.add_feedback("rewrite", prompt="Who signs?", better_response="Cy.")
    assert 'our steps made 1 of your checks fail: 1 "Who signs?"' in teach(model).detail
    assert (model.known["Who signs?"], [check.passed for check in store.checks()]) == (
        "Ana does.",
        [True, False, False],
    )
    store.remove_check(1)
    store.resume()
    assert (teach(model).outcome, store.status().checks.total) == ("nothing_eligible", 52)
    store.verify()


def test_new_weights_start_with_no_checks_or_points_of_the_old(teach, store):
    model = Ruinable()
    teach(model, "a")
    model.forget(30)
    model.doing = Activity(weights="another adapter")
    assert teach(model).outcome == "nothing_eligible"
    assert (store.status().checks.passed_at_first, [point.checks_passed for point in store.restore_points()]) == (
        20,
        [20],
    )
    store.verify()


@pytest.mark.parametrize(("method", "noun"), [("answer", "check run"), ("save", "save")])
def test_nothing_is_trained_while_the_guard_cannot_work(teach, method, noun):
    model = Ruinable()
    setattr(model, method, lambda _: 1 / 0)
    assert f"5 {noun}s in a row failed" in teach(model, "a").detail
    assert model.sent == []


def test_trainer_that_only_scores_is_taught_unguarded(teach, store):
    assert teach(Anchored(), "a").outcome == "nothing_eligible"
    assert (store.status().checks, store.restore_points()) == (None, [])


def test_checks_are_added_once_listed_and_removed(store):
    assert [store.add_check(" Who? ", expect=text) for text in ("Ana", "ANA", "Bo")] == ["1", "1", "2"]
    store.remove_check("1")
    assert (store.add_check("Who?", expect="Ana"), [check.id for check in store.checks()]) == ("3", ["2", "3"])
    assert len(store.checks(built_in=True)) == 52
    for name in ("1", "built-in-1"):
        with pytest.raises(NotFoundError, match=f"has the id {name}"):
            store.remove_check(name)
    for prompt, expect in (("", "a"), ("a", " "), ("a" * 2001, "a"), ("a", "erased"), ("\ud83d", "a")):
        with pytest.raises(UsageError):
            store.add_check(prompt, expect=expect)


@pytest.mark.parametrize("where", [Filter(search="secretword"), "1:0"])
def test_erasure_reaches_answers_the_owners_checks_and_the_pause(teach, store, where):
    secret = "the SECRETWORD is under the mat"
    model = Ruinable(spoils={secret: 20})
    model.answer = lambda prompt: model.known.get(prompt, secret)
    store.add_check("Is " + secret, expect="mat")
    model.known["Is " + secret] = "On the mat."
    assert teach(model, secret).outcome == "held"
    store.erase(where)
    assert (holds_a_secret(), store.checks(), rounds()) == (False, [], [51, 31])
    store.verify()


def test_expiry_takes_old_answers_and_keeps_their_results(open_store, log, clock):
    store = open_store(replay_min_records=1, keep_feedback_days=2)
    with store.replayer(write(log, [rewrite()]), trainer=Ruinable()) as replayer:
        drain(replayer)
        clock.advance(3 * 86400)
        drain(replayer)
    assert query("SELECT DISTINCT answer, passed FROM checks") == [("erased", 1)]
    store.verify()


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        ("UPDATE fs_answers SET passed = 0 WHERE id = 1", "the result of check built-in-1"),
        ("UPDATE fs_answers SET passed = 0, answer = 'no' WHERE id = 99", "does not follow from its answers"),
        ("UPDATE fs_draws SET follows = 1 WHERE kind = 'restore'", "no point that had been saved"),
        ("DELETE FROM fs_journal WHERE action = 'pause'", "a restore needs a pause"),
    ],
)
def test_verify_names_damage_to_the_guard(teach, store, damage, named):
    teach(Ruinable(spoils={BAD: 20}), BAD)
    query(damage)
    with pytest.raises(MismatchError, match=named):
        store.verify()


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.tuples(st.lists(st.booleans(), min_size=8, max_size=8), st.integers(0, 2), st.integers(0, 3))))
def test_loss_is_never_more_than_the_model_has_lost_or_than_our_steps_have_cost(history):
    report, cost = NO_REPORT, 0
    for number, (results, ours, others) in enumerate(history, 1):
        before = report
        report = judge(
            before, number - 1, number, dict(zip("12345678", results, strict=True)), Changes(ours, 0, others)
        )
        cost += max(before.passed - report.passed, 0) if ours else 0
        assert 0 <= report.loss <= min(cost, report.base_passed - report.passed)
        if ours and not others and number > 1:
            assert report.loss >= before.passed - report.passed
