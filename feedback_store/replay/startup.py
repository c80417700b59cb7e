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
from ..rules.policy import TRAINER_SETTINGS, Policy
from ..trainers.loading import load_trainer, output_path, require_trainer, trainer_class
from ..trainers.protocol import Activity, Anchorer, Answerer, Restorer, Scorer, Trainer, offers
from .calling import can_test
from .teacher import Replaying
from .tick import Replayer


class Starter:
    def __init__(self, db: Database, settings: Settings, random: Random | None) -> None:
        self._db = db
        self._settings = settings
        self._random = random
        self._last_given: Trainer | None = None
        self._replaying: Replayer | None = None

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

    def running(self, trainer: Trainer | None) -> Replayer | None:
        """The one that this object has started, if it is still replaying and not with another trainer."""
        return self._replaying if trainer is None or trainer is self._last_given else None

    def runs_elsewhere(self) -> bool:
        """Whether another process is replaying with the trainer that our settings name, if they name any."""
        with self._db.read() as tx:
            stored, ours = tx.policy, tx.policy.changed(self._changes(None))
        same = all(getattr(stored, name) == getattr(ours, name) for name in TRAINER_SETTINGS)
        return same and self._db.locks.is_held(REPLAYING)

    def planned_policy(self, trainer: Trainer | None) -> Policy:
        """The one that `on_demand` would put in force. No trainer is built for it."""
        with self._db.read() as tx:
            policy = tx.policy.changed(self._changes(trainer))
        if trainer is None:
            return _with_abilities(policy, trainer_class(policy), Activity())
        return _with_abilities(policy, trainer, _first_look(trainer))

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
                policy = _with_abilities(policy, trainer, _first_look(trainer))
                replaying = Replaying(policy, trainer, threshold_s, self._random, is_new)
            self._db.open(create=True)
            replayer = Replayer(self._db, log, self._settings.replay_poll_interval_s, keeping, replaying)
            stack.enter_context(replayer)
            if replaying:
                self._replaying = replayer
                stack.callback(setattr, self, "_replaying", None)
            yield replayer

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


def _first_look(trainer: Trainer) -> Activity:
    """Only whether a trainer that has nothing but `score` can use it is asked for."""
    only_scores = offers(trainer, Scorer) and not offers(trainer, Answerer)
    with suppress(Exception):  # a trainer that is down is the tick's business
        return Activity(can_score=only_scores and trainer.activity().can_score)
    return Activity()


def _with_abilities(policy: Policy, trainer: object, activity: Activity) -> Policy:
    """For a trainer or its class."""
    abilities = {
        "trainer_can_test": can_test(trainer, activity),
        "trainer_can_anchor": offers(trainer, Anchorer),
        "trainer_can_answer": offers(trainer, Answerer),
        "trainer_can_restore": offers(trainer, Restorer),
    }
    return policy.model_copy(update=abilities)
