"""The adapter folder: PEFT's two files, and the optimizer's state beside them.

A save commits with one rename. The optimizer's state goes first, to a file named for its step. The weights then replace
the old ones, and their header holds that step, the KTO baseline and the adapter's name. So the weights on disk always
name the optimizer file that belongs to them, and that file is always whole. A restore point is one file with both.
"""

import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open

from ..errors import TrainerError, describe
from ..files import OWNER_ONLY, sync

CONFIG_FILE = "adapter_config.json"
WEIGHTS_FILE = "adapter_model.safetensors"
OPTIMIZER_FILE = "optimizer-{step}.safetensors"
POINT_FILE = "point-{name}.safetensors"
SCRATCH = ".feedback-store.partial"
HEADER_KEY = "feedback_store"
_PARTS = ("weights", "optimizer")
_UNWRITABLE = (OSError, SafetensorError)
_UNREADABLE = (*_UNWRITABLE, ValueError, KeyError, TypeError)


@dataclass(frozen=True)
class Checkpoint:
    step: int
    kto_baseline: float
    config: dict[str, Any]
    weights: dict[str, torch.Tensor]
    optimizer: dict[str, torch.Tensor]
    name: str | None = None
    """Made up when the adapter was, so that a new one in the same folder is known for new."""


class AdapterFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def load(self) -> Checkpoint | None:
        """The last checkpoint saved, or None if there has been none."""
        try:
            if not self.path.exists():
                return None
            with self._locked():
                progress = self._read_progress()
                if progress is None:
                    return None
                return Checkpoint(
                    step=progress["step"],
                    kto_baseline=progress["kto_baseline"],
                    config=dict(json.loads((self.path / CONFIG_FILE).read_bytes())),
                    weights=safetensors.torch.load((self.path / WEIGHTS_FILE).read_bytes()),
                    optimizer=safetensors.torch.load(self._optimizer_path(progress["step"]).read_bytes()),
                    name=progress.get("name"),
                )
        except _UNREADABLE as error:
            raise TrainerError(f"cannot read the adapter in {self.path}: {describe(error)}") from error

    def save(self, checkpoint: Checkpoint) -> None:
        """Store the step that follows the one on disk. If this raises, the one on disk still stands."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._locked() as folder:
                progress = self._read_progress()
                if progress is not None and progress["step"] != checkpoint.step - 1:
                    raise TrainerError(f"another process has trained the adapter in {self.path}; give each its own")
                try:
                    self._write(checkpoint, folder, first=progress is None)
                except _UNWRITABLE:
                    self._remove_all_but(progress["step"] if progress else 0)
                    raise
                # The save is committed, so a failure from here on must not be reported as a failed save.
                with suppress(OSError):
                    os.fsync(folder)
                    self._remove_all_but(checkpoint.step)
        except _UNWRITABLE as error:
            raise TrainerError(f"cannot save the adapter in {self.path}: {describe(error)}") from error

    def save_point(self, name: str, checkpoint: Checkpoint) -> None:
        tensors = {f"{part}/{key}": value for part in _PARTS for key, value in getattr(checkpoint, part).items()}
        try:
            with self._locked() as folder:
                with self._replacing(self._point_path(name)) as partial:
                    safetensors.torch.save_file(tensors, partial, {HEADER_KEY: _progress(checkpoint)})
                os.fsync(folder)
        except _UNWRITABLE as error:
            raise TrainerError(f"cannot save a restore point in {self.path}: {describe(error)}") from error

    def load_point(self, name: str) -> Checkpoint:
        """It has no `config`, which never changes."""
        path = self._point_path(name)
        try:
            with safe_open(path, framework="pt") as file:
                progress = json.loads(file.metadata()[HEADER_KEY])
            parts: dict[str, Any] = {part: {} for part in _PARTS}
            for key, value in safetensors.torch.load(path.read_bytes()).items():
                part, _, own_key = key.partition("/")
                parts[part][own_key] = value
            return Checkpoint(config={}, **progress, **parts)
        except _UNREADABLE as error:
            raise TrainerError(f"cannot read the restore point {path}: {describe(error)}") from error

    def _write(self, checkpoint: Checkpoint, folder: int, *, first: bool) -> None:
        with self._replacing(self._optimizer_path(checkpoint.step)) as partial:
            safetensors.torch.save_file(checkpoint.optimizer, partial)
        if first:
            self.path.chmod(0o700)
            with self._replacing(self.path / CONFIG_FILE) as partial:
                partial.write_text(json.dumps(checkpoint.config, indent=2, default=sorted))
        os.fsync(folder)
        with self._replacing(self.path / WEIGHTS_FILE) as partial:
            header = {"format": "pt", HEADER_KEY: _progress(checkpoint)}
            safetensors.torch.save_file(checkpoint.weights, partial, header)

    @contextmanager
    def _replacing(self, path: Path) -> Iterator[Path]:
        """Gives a path to write to. It is in a folder, as safetensors makes a temporary file of its own beside it."""
        scratch = self.path / SCRATCH
        if scratch.is_file():  # a kill of version 0.1 left it
            scratch.unlink()
        scratch.mkdir(mode=0o700, exist_ok=True)
        try:
            partial = scratch / path.name
            yield partial
            partial.chmod(OWNER_ONLY)
            sync(partial)
            partial.replace(path)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def _read_progress(self) -> dict[str, Any] | None:
        """The step and baseline on disk, or None if the folder is free to use. Refuses a folder that is not ours."""
        names = {entry.name for entry in self.path.iterdir()} - {SCRATCH}
        first_optimizer = self._optimizer_path(0).name
        empty_or_killed_in_first_save: tuple[set[str], ...] = (set(), {first_optimizer}, {first_optimizer, CONFIG_FILE})
        if names in empty_or_killed_in_first_save:
            return None
        if WEIGHTS_FILE in names:
            with safe_open(self.path / WEIGHTS_FILE, framework="pt") as weights:
                header = weights.metadata() or {}
            if HEADER_KEY in header:
                return dict(json.loads(header[HEADER_KEY]))
        raise TrainerError(f"{self.path} is not empty and holds no adapter saved by feedback-store; choose another")

    def _remove_all_but(self, step: int) -> None:
        for path in self.path.glob(OPTIMIZER_FILE.format(step="[0-9]*")):
            if path != self._optimizer_path(step):
                path.unlink(missing_ok=True)

    def _optimizer_path(self, step: int) -> Path:
        return self.path / OPTIMIZER_FILE.format(step=step)

    def _point_path(self, name: str) -> Path:
        return self.path / POINT_FILE.format(name=quote(name, safe=""))

    @contextmanager
    def _locked(self) -> Iterator[int]:
        folder = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield folder
        finally:
            os.close(folder)


def _progress(checkpoint: Checkpoint) -> str:
    return json.dumps({"step": checkpoint.step, "kto_baseline": checkpoint.kto_baseline, "name": checkpoint.name})
