"""A run's folder: one run at a time, its checkpoints, and the record of its settings."""

import json
import platform
import time
from collections.abc import Iterator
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
    path, versions = folder / "run.json", {"python": platform.python_version(), "torch": str(torch.__version__)}
    for package in ("gns-kan", "numpy", "numba"):
        try:
            versions[package] = version(package)
        except PackageNotFoundError:  # run from a checkout
            versions[package] = "not installed"
    start = {"step": step, "time": time.strftime("%Y-%m-%dT%H:%M:%S%z"), "ranks": ranks, "device": device.type}
    starts = [*read_record(path).get("starts", []), start | {"settings": settings, "versions": versions}]
    write_text(path, json.dumps({"format_version": archives.FORMAT_VERSION, "starts": starts}, indent=1, default=str))


def save(folder: Path, simulator: Simulator, state: dict[str, Any]) -> None:
    step = state["step"]
    if not all(parameter.isfinite().all() for parameter in simulator.parameters()):
        raise InputError(f"the weights are not finite after step {step}; earlier checkpoints are kept")
    # The state goes first, so that `latest` always finds a model that has one.
    archives.write_torch(folder / f"train_state-{step}.pt", state, checkpoint.FORMAT_VERSION)
    checkpoint.save(simulator, folder / f"model-{step}.pt", step)


def prune(folder: Path, step: int, keep: int) -> None:
    """Of the checkpoints up to `step`, leave the last `keep` and the best."""
    best = best_step(folder)
    for old in [each for each in saved_steps(folder) if each <= step][:-keep]:
        if old != best:
            delete(folder, old)


def delete(folder: Path, step: int) -> None:
    """Delete the model and the training state of `step`."""
    for stem in ("model", "train_state"):
        (folder / f"{stem}-{step}.pt").unlink(missing_ok=True)
