"""Settings: what the caller gives, then the environment, then the TOML file, then the defaults."""

import math
import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict

from .errors import UsageError
from .files import with_home
from .times import DAY, HOUR

ENV_PREFIX = "FEEDBACK_STORE_"
DEFAULT_FILE = Path("feedback-store.toml")
_BUILT_IN_TRAINERS = ("file", "trainfer", "local")
_PATHS = ("db", "trainer_path")


def _no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _trainer(name: str) -> str:
    if name.strip().lower() in _BUILT_IN_TRAINERS:
        return name.strip().lower()
    if ":" not in name or "://" in name:
        raise ValueError("should be file, trainfer, local or package.module:Class")
    return name


def _url(url: str) -> str:
    parts = urlsplit(url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or parts.query:
        raise ValueError("should look like http://127.0.0.1:8000")
    if "@" in parts.netloc:
        raise ValueError("should hold no user name or password, because it is stored and shown")
    return parts.geturl().rstrip("/")


def _model(name: str) -> str:
    folder = with_home(name)
    return str(folder.resolve()) if folder.is_dir() else name


_Number = Annotated[float, BeforeValidator(_no_boolean)]
_Count = Annotated[int, BeforeValidator(_no_boolean), Field(ge=1, le=10**9)]
_Path = Annotated[Path, AfterValidator(lambda path: Path(os.path.realpath(with_home(path))))]
_Strategy = Annotated[
    Literal["recency", "spaced", "forgotten"], BeforeValidator(lambda name: str(name).strip().lower())
]


class Policy(BaseModel):
    """The trainer and the settings that decide a draw. The one in force is kept in the store."""

    model_config = ConfigDict(frozen=True, defer_build=True, ser_json_inf_nan="strings")

    trainer: Annotated[str, AfterValidator(_trainer)] = "file"
    trainer_name: Annotated[str, Field(min_length=1)] | None = None
    trainer_url: Annotated[str, AfterValidator(_url)] | None = None
    trainer_path: _Path | None = None
    model: Annotated[str, Field(min_length=1), AfterValidator(_model)] | None = None
    replay_min_records: Annotated[int, BeforeValidator(_no_boolean), Field(ge=0, le=10**9)] = 3
    replay_half_life_h: Annotated[_Number, Field(ge=1e-6)] = 24
    replay_max_per_record: _Count = 3
    replay_max_age_h: Annotated[_Number, Field(gt=0)] = math.inf
    replay_strategy: _Strategy = "recency"
    replay_gap_h: Annotated[_Number, Field(gt=0, le=1e6)] = 24
    replay_retest_h: Annotated[_Number, Field(gt=0, le=1e6)] = 24
    seed: Annotated[int, BeforeValidator(_no_boolean)] | None = None

    @property
    def counted_as(self) -> str:
        """The name under which replays are counted."""
        return self.trainer_name or self.trainer

    @property
    def half_life_s(self) -> float:
        return self.replay_half_life_h * HOUR

    @property
    def max_age_s(self) -> float:
        return self.replay_max_age_h * HOUR

    def changed(self, changes: dict[str, Any]) -> Self:
        if changes.get("trainer_url"):
            changes = {"trainer": "trainfer"} | changes
        if changes.get("trainer", self.trainer) != self.trainer:
            # Another trainer must not inherit this one's counts or output.
            changes = dict.fromkeys(("trainer_name", "trainer_url", "trainer_path", "model")) | changes
        return self.model_copy(update=changes)


class Settings(BaseSettings, Policy):
    model_config = SettingsConfigDict(env_prefix=ENV_PREFIX, env_ignore_empty=True, frozen=True, defer_build=True)

    db: _Path = Path("feedback.db")
    idle_replay: bool = False
    idle_replay_threshold_s: Annotated[_Number, Field(ge=0, le=365 * DAY)] = 30
    replay_poll_interval_s: Annotated[_Number, Field(ge=0.001, le=DAY)] = 2
    trainer_timeout_s: Annotated[_Number, Field(gt=0, le=600)] = 60
    web_token: SecretStr | None = None

    def policy_changes(self) -> dict[str, Any]:
        """The policy's settings that were given, as opposed to left at their defaults."""
        return {name: getattr(self, name) for name in self.model_fields_set & Policy.model_fields.keys()}


def load_settings(config: str | os.PathLike[str] | None = None, **given: Any) -> Settings:
    path = Path(config or DEFAULT_FILE)
    in_file = _read_file(path) if config or path.exists() else {}
    given = {name: value for name, value in given.items() if value is not None}
    places = (
        dict.fromkeys(in_file, f" in {path}")
        | {
            variable[len(ENV_PREFIX) :].lower(): f" from {variable}"
            for variable, value in os.environ.items()
            if value and variable.upper().startswith(ENV_PREFIX)
        }
        | dict.fromkeys(given, "")
    )
    for name, place in places.items():
        if name not in Settings.model_fields:
            raise UsageError(f"unknown setting {name}{place}: {_advice(name)}")
    try:
        return Settings(**(in_file | EnvSettingsSource(Settings)() | given))
    except ValidationError as error:
        name, problem = first_problem(error)
        raise UsageError(f"setting {name}{places[name]} {problem}") from None


def first_problem(error: ValidationError) -> tuple[str, str]:
    """The field that pydantic rejected first, and why. The value is left out: it may be a secret."""
    first = error.errors()[0]
    return ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ").removeprefix(
        "Input "
    ).removeprefix("String ")


def _advice(name: str) -> str:
    import difflib

    close = difflib.get_close_matches(name, Settings.model_fields, n=1, cutoff=0.5)
    return f"did you mean {close[0]}?" if close else "the settings are " + ", ".join(Settings.model_fields)


def _read_file(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read the settings file {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"the settings file {path} is not UTF-8: save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"the settings file {path} is not valid TOML: {error}") from None
    settings: dict[str, Any] = {}
    for key, value in table.items():
        name = key.lower().replace("-", "_")
        if name in settings:
            raise UsageError(f"setting {name} in {path} is given twice: remove one")
        is_path = name in _PATHS and isinstance(value, str)
        settings[name] = path.parent / with_home(value) if is_path else value
    return settings
