"""Checks a log, a policy and a trainer, before anything is stored, and puts them together as a Replayer."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from random import Random

from ..config import Policy, Settings
from ..db import paths
from ..db.engine import Database
from ..db.locks import REPLAYING
from ..errors import TrainerError, UsageError
from ..files import same_file
from ..ingest.recognise import check_path
from ..trainers.loading import load_trainer, output_path, require_trainer
from ..trainers.protocol import Scorer, Trainer
from .tick import Replayer, Replaying


@contextmanager
def following(
    db: Database, settings: Settings, log: Path | None, trainer: Trainer | None, random: Random | None, must_exist: bool
) -> Iterator[Replayer]:
    """For `run`: the policy comes from the settings alone. Passing a trainer turns replay on, unless it is set off."""
    if log and (must_exist or log.exists()):
        check_path(log)
    replays = settings.idle_replay or (trainer is not None and "idle_replay" not in settings.model_fields_set)
    policy = Policy().changed(_changes(settings, trainer)) if replays else None
    with _replayer(db, settings, log, policy, trainer, random, settings.idle_replay_threshold_s) as replayer:
        yield replayer


@contextmanager
def on_demand(db: Database, settings: Settings, trainer: Trainer | None, random: Random | None) -> Iterator[Replayer]:
    """For `replay`: the stored policy, changed only by what is given, and no wait for idleness."""
    with db.read() as tx:
        policy = tx.policy.changed(_changes(settings, trainer))
        log = tx.state.followed
        if log is None and policy.trainer == "trainfer":  # only its log tells how a replay ended
            log = paths.latest(tx)
            if log is None:
                raise UsageError("the trainfer trainer needs the daemon's log: `ingest` or `run` it first")
        known = log and paths.position(tx, log) is not None
    if log and not known:
        check_path(Path(log))
    with _replayer(db, settings, Path(log) if log else None, policy, trainer, random, 0) as replayer:
        yield replayer


def _changes(settings: Settings, trainer: Trainer | None) -> dict[str, object]:
    if trainer is None:
        return settings.policy_changes()
    return settings.policy_changes() | {"trainer": f"{type(trainer).__module__}:{type(trainer).__qualname__}"}


@contextmanager
def _replayer(
    db: Database,
    settings: Settings,
    log: Path | None,
    policy: Policy | None,
    trainer: Trainer | None,
    random: Random | None,
    threshold_s: float,
) -> Iterator[Replayer]:
    with ExitStack() as stack:
        replaying = None
        if policy:
            db.locks.require_free(REPLAYING)  # before a model is loaded for nothing
            if policy.trainer == "file":
                _check_output(output_path(policy, settings.db), [db.path, *filter(None, [log])])
            if trainer is None:
                trainer = load_trainer(policy, settings)
                if hasattr(trainer, "close"):
                    stack.enter_context(closing(trainer))  # type: ignore[type-var]
            _check_trainer(require_trainer(trainer, policy.trainer), policy)
            replaying = Replaying(policy, trainer, threshold_s, random)
        db.open(create=True)
        yield stack.enter_context(Replayer(db, log, settings.replay_poll_interval_s, replaying))


def _check_output(output: Path, ours: list[Path]) -> None:
    if any(same_file(output, path) for path in ours):
        raise UsageError(f"--trainer-path {output} is the log or the store: choose another file")
    if not output.parent.is_dir() or (output.exists() and not output.is_file()):
        raise TrainerError(f"cannot write replays to {output}: give --trainer-path a file in an existing folder")


def _check_trainer(trainer: Trainer, policy: Policy) -> None:
    if policy.replay_strategy != "forgotten":
        return
    can_score = isinstance(trainer, Scorer)
    with suppress(Exception):  # a trainer that is down is the tick's business
        can_score = can_score and trainer.activity().can_score
    if not can_score:
        raise UsageError(
            f"the strategy forgotten has to score samples, and this {policy.trainer} trainer cannot: "
            "use local or the current version of Trainfer, or --strategy spaced"
        )
