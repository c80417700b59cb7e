"""Settings: what the caller gives, then the environment, then the TOML file, then the defaults."""

import math
import os
import tomllib
from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict, Field, SecretStr, ValidationError

from .errors import UsageError
from .files import with_home
from .rules.policy import Number, PolicySettings, RealPath
from .times import DAY

ENV_PREFIX = "FEEDBACK_STORE_"
DEFAULT_FILE = Path("feedback-store.toml")
_PATHS = ("db", "trainer_path")


class Settings(PolicySettings):
    model_config = ConfigDict(validate_default=True)

    db: RealPath = Path("feedback.db")
    idle_replay: bool = False
    idle_replay_threshold_s: Annotated[Number, Field(ge=0, le=365 * DAY)] = 30
    replay_poll_interval_s: Annotated[Number, Field(ge=0.001, le=DAY)] = 2
    trainer_timeout_s: Annotated[Number, Field(gt=0, le=600)] = 60
    keep_chats_days: Annotated[Number, Field(gt=0)] = math.inf
    keep_feedback_days: Annotated[Number, Field(gt=0)] = math.inf
    web_token: SecretStr | None = None

    def policy_changes(self) -> dict[str, Any]:
        """The policy's settings that were given, as opposed to left at their defaults."""
        return {name: getattr(self, name) for name in self.model_fields_set & PolicySettings.model_fields.keys()}


def load_settings(config: str | os.PathLike[str] | None = None, **given: Any) -> Settings:
    path = Path(config or DEFAULT_FILE)
    in_file = _read_file(path) if config or path.exists() else {}
    given = {name: value for name, value in given.items() if value is not None}
    variables = {
        variable[len(ENV_PREFIX) :].lower(): variable
        for variable, value in os.environ.items()
        if value and variable.upper().startswith(ENV_PREFIX)
    }
    places = (
        dict.fromkeys(in_file, f" in {path}")
        | {name: f" from {variable}" for name, variable in variables.items()}
        | dict.fromkeys(given, "")
    )
    for name, place in places.items():
        if name not in Settings.model_fields:
            raise UsageError(f"unknown setting {name}{place}: {_advice(name)}")
    try:
        return Settings.model_validate(in_file | {name: os.environ[v] for name, v in variables.items()} | given)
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
