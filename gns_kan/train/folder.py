"""A run's folder: one run at a time, its checkpoints, and the record of its settings."""

import json
import platform
import time
from collections.abc import Container, Iterator
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import torch

from gns_kan.model import checkpoint
from gns_kan.model.folder import best_step, read_record, saved_steps
from gns_kan.model.simulator import Simulator
from gns_kan.runtime import archives
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.files import lock_folder, write_text
from gns_kan.runtime.ranks import Ranks

LOCK_PATIENCE = 6.0
"""Seconds. The loader workers of a rank that was killed hold its lock for up to 5."""


@contextmanager
def lock_run_folder(folder: Path) -> Iterator[None]:
    """Hold the folder for this run."""
    with lock_folder(folder, LOCK_PATIENCE):
        for stem in ("model", "train_state"):
            for unfinished in folder.glob(f".{stem}-*.pt.*.partial"):
                unfinished.unlink()
        yield


def record_start(folder: Path, step: int, settings: dict[str, Any], ranks: int, device: torch.device) -> None:
    """Add this start to run.json."""
    path = folder / "run.json"
    versions = {"python": platform.python_version(), "torch": str(torch.__version__)}
    for package in ("gns-kan", "numpy", "numba"):
        try:
            versions[package] = version(package)
        except PackageNotFoundError:  # run from a checkout
            versions[package] = "not installed"
    start = {"step": step, "time": time.strftime("%Y-%m-%dT%H:%M:%S%z"), "ranks": ranks, "device": device.type}
    starts = [*read_record(path).get("starts", []), start | {"settings": settings, "versions": versions}]
    write_text(path, json.dumps({"format_version": archives.FORMAT_VERSION, "starts": starts}, indent=1, default=str))


class Checkpoints:
    """The checkpoints of a run that is at `step`, after `seconds` of training. With `keep`, older ones are deleted."""

    def __init__(self, folder: Path, keep: int | None, ranks: Ranks, step: int, seconds: float) -> None:
        self.folder = folder
        self.keep = keep
        self.ranks = ranks
        self.last_step = step
        self.last_seconds = seconds
        self.last_is_interim = False

    def model_file(self, step: int) -> Path:
        return self.folder / f"model-{step}.pt"

    def save(self, simulator: Simulator, state: dict[str, Any], interim: bool, validated_steps: Container[int]) -> None:
        """All ranks call this, and rank 0 writes. The next checkpoint replaces an `interim` one, unless validated."""
        replaced = self.last_step if self.last_is_interim and self.last_step not in validated_steps else None
        self.ranks.on_leader(lambda: self._write(simulator, state, replaced))
        self.last_step = state["step"]
        self.last_seconds = state["seconds"]
        self.last_is_interim = interim
        self.ranks.on_leader(self.prune)

    def prune(self) -> None:
        """On rank 0: of the checkpoints so far, leave the last `keep` and the best."""
        if not self.keep:
            return
        best = best_step(self.folder)
        steps = [step for step in saved_steps(self.folder) if step <= self.last_step]
        for step in steps[: -self.keep]:
            if step != best:
                self._delete(step)

    def _write(self, simulator: Simulator, state: dict[str, Any], replaced_step: int | None) -> None:
        step = state["step"]
        if not all(parameter.isfinite().all() for parameter in simulator.parameters()):
            raise InputError(f"the weights are not finite after step {step}; earlier checkpoints are kept")
        # The state goes first, so that `latest` always finds a model that has one.
        archives.write_torch(self._state_file(step), state, checkpoint.FORMAT_VERSION)
        checkpoint.save(simulator, self.model_file(step), step)
        if replaced_step is not None:
            self._delete(replaced_step)

    def _delete(self, step: int) -> None:
        self.model_file(step).unlink(missing_ok=True)
        self._state_file(step).unlink(missing_ok=True)

    def _state_file(self, step: int) -> Path:
        return self.folder / f"train_state-{step}.pt"
