"""Checks a log, a policy and a trainer, before anything is stored, and puts them together as a Replayer."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from random import Random

from ..config import Settings
from ..curation.expiry import Keeping
from ..db import paths
from ..db.engine import Database
from ..db.locks import REPLAYING
from ..errors import TrainerError, UsageError
from ..files import same_file
from ..ingest.recognise import check_path
from ..rules.policy import Policy
from ..trainers.loading import load_trainer, output_path, require_trainer
from ..trainers.protocol import Activity, Anchorer, Answerer, Scorer, Trainer, offers
from .calling import can_test
from .teacher import Replaying
from .tick import Replayer


class Starter:
    def __init__(self, db: Database, settings: Settings, random: Random | None) -> None:
        self._db = db
        self._settings = settings
        self._random = random
        self._last_given: Trainer | None = None

    @contextmanager
    def following(self, log: Path | None, trainer: Trainer | None, must_exist: bool) -> Iterator[Replayer]:
        """For `run`: the policy comes from the settings alone. Passing a trainer turns replay on, unless it is off."""
        settings = self._settings
        if log and (must_exist or log.exists()):
            check_path(log)
        replays = settings.idle_replay or (trainer is not None and "idle_replay" not in settings.model_fields_set)
        policy = Policy().changed(self._changes(trainer)) if replays else None
        keeping = Keeping(settings.keep_chats_days, settings.keep_feedback_days)
        with self._replayer(log, policy, trainer, settings.idle_replay_threshold_s, keeping) as replayer:
            yield replayer

    @contextmanager
    def on_demand(self, trainer: Trainer | None) -> Iterator[Replayer]:
        """For `replay`: the stored policy, changed only by what is given, and no wait for idleness."""
        with self._db.read() as tx:
            policy = tx.policy.changed(self._changes(trainer))
            log = tx.state.followed
            if log is None and policy.is_trainfer:  # only its log tells how a replay ended
                log = paths.current(tx)
                if log is None:
                    raise UsageError("the trainfer trainer needs the daemon's log: `ingest` or `run` it first")
            known = log and paths.followed(tx, log) is not None
        if log and not known:
            check_path(Path(log))
        with self._replayer(Path(log) if log else None, policy, trainer, 0, Keeping()) as replayer:
            yield replayer

    def _changes(self, trainer: Trainer | None) -> dict[str, object]:
        named = {} if trainer is None else {"trainer": f"{type(trainer).__module__}:{type(trainer).__qualname__}"}
        return self._settings.policy_changes() | named

    @contextmanager
    def _replayer(
        self, log: Path | None, policy: Policy | None, given: Trainer | None, threshold_s: float, keeping: Keeping
    ) -> Iterator[Replayer]:
        with ExitStack() as stack:
            replaying = None
            if policy:
                trainer = self._trainer(stack, policy, log, given)
                is_new, self._last_given = trainer is not self._last_given, given
                replaying = Replaying(_with_abilities(policy, trainer), trainer, threshold_s, self._random, is_new)
            self._db.open(create=True)
            yield stack.enter_context(
                Replayer(self._db, log, self._settings.replay_poll_interval_s, keeping, replaying)
            )

    def _trainer(self, stack: ExitStack, policy: Policy, log: Path | None, given: Trainer | None) -> Trainer:
        self._db.locks.require_free(REPLAYING)  # before a model is loaded for nothing
        if given is not None:
            return require_trainer(given, policy.trainer)
        if policy.trainer == "file":
            _check_output(output_path(policy, self._settings.db), [self._db.path, *filter(None, [log])])
        trainer = load_trainer(policy, self._settings)
        if hasattr(trainer, "close"):
            stack.enter_context(closing(trainer))  # type: ignore[type-var]
        return trainer


def _check_output(output: Path, ours: list[Path]) -> None:
    if any(same_file(output, path) for path in ours):
        raise UsageError(f"--trainer-path {output} is the log or the store: choose another file")
    if not output.parent.is_dir() or (output.exists() and not output.is_file()):
        raise TrainerError(f"cannot write replays to {output}: give --trainer-path a file in an existing folder")


def _with_abilities(policy: Policy, trainer: Trainer) -> Policy:
    activity = Activity()
    only_scores = offers(trainer, Scorer) and not offers(trainer, Answerer)
    with suppress(Exception):  # a trainer that is down is the tick's business
        activity = Activity(can_score=only_scores and trainer.activity().can_score)
    abilities = {"trainer_can_test": can_test(trainer, activity), "trainer_can_anchor": offers(trainer, Anchorer)}
    return policy.model_copy(update=abilities)
