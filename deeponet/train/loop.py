"""A run: steps, validation, TensorBoard, and the files that let it resume."""

import logging
import math
import time
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch.utils.tensorboard import SummaryWriter

from deeponet.data.hints import log_reading
from deeponet.data.left_out import log_unused_data
from deeponet.data.samples import Split
from deeponet.data.settings import Data, without_reordering
from deeponet.data.splits import random_split, read_split
from deeponet.gaps.completion import (
    determines_modes,
    measured_part,
    require_all_fields,
    suitable_trunk,
    with_complete_outputs,
    with_filled_inputs,
)
from deeponet.model import checkpoint
from deeponet.model.settings import Architecture
from deeponet.train.encoding import basis_for
from deeponet.train.settings import Recipe
from deeponet.train.start import new_model, prepare_examples
from deeponet.train.stepper import Stepper
from gns_kan.nn import record_off_grid
from gns_kan.optim.budget import share_used
from gns_kan.runtime.archives import read_torch, write_torch
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.progress import progress_bar
from gns_kan.runtime.settings import build
from gns_kan.runtime.signals import Stopped, StopRequest

log = logging.getLogger(__name__)

STATE_FILE = "train_state.pt"
SAVE_SECONDS = 60
MAY_CHANGE = "ntraining_steps", "max_minutes", "data_path"
"""The settings that a resumed run may change. The data may move, as it is recognised by its checksum."""


def resumed_state(folder: Path, given: Mapping[str, Any]) -> dict[str, Any]:
    """The saved state of the run in `folder`, with those of the `given` settings that may change."""
    state = read_torch(folder / STATE_FILE, checkpoint.FORMAT_VERSION)
    if not {"record", "model", "best", "optimizer", "basis"} <= set(state):
        raise InputError(f"{folder / STATE_FILE}: not the state of a DeepONet run")
    settings = state["record"]["settings"]
    given = without_reordering(settings, given)
    changed = [name for name, value in given.items() if settings.get(name, value) != value]
    if refused := [f"{name} was {settings[name]}, not {given[name]}" for name in changed if name not in MAY_CHANGE]:
        raise InputError(f"{folder} cannot resume with other settings: {'; '.join(refused)}")
    settings |= {name: given[name] for name in changed}
    return state


def _read_splits(data: Data, state: Mapping[str, Any] | None) -> tuple[Split, Split]:
    """The training and validation samples. A run that held some training samples out resumes with the same ones."""
    train = read_split(data, "train")
    valid = read_split(data, "valid", train.points.dim)
    if state and valid.checksum() != state["record"]["checksums"][1]:
        return random_split(data, "train"), random_split(data, "valid")
    return train, valid


class Trainer:
    """Keeps the model that is best on validation in model.pt, and the latest in train_state.pt."""

    def __init__(
        self, folder: Path, values: Mapping[str, Any], device: torch.device, state: dict[str, Any] | None = None
    ) -> None:
        """`values` are the settings, with `problem` and `preset`. Given the `state` of a run, it resumes that."""
        started = time.monotonic()
        self.folder = folder
        self.recipe = build(Recipe, values)
        architecture = build(Architecture, values)
        data = build(Data, values)
        train, valid = _read_splits(data, state)
        checksums = [train.checksum(), valid.checksum()]
        if state and checksums != state["record"]["checksums"]:
            raise InputError(f"{data.data_path} is not the data that {folder} was trained on; it cannot resume")
        log_reading(data, train, valid)
        log_unused_data(data, ["train", "valid"])
        require_all_fields(train)
        measured = with_filled_inputs(measured_part(train))
        valid = measured_part(valid)
        if "trunk" not in values and suitable_trunk(measured) == "network":
            log.info("The trunk is a network, as the samples' own points are too few, or have too many coordinates")
            architecture = replace(architecture, trunk="network")
        train = with_complete_outputs(measured) if architecture.trunk == "pod" else measured
        self.best: dict[str, Any] | None = None
        if state:
            self.record = state["record"]
            self.basis = state["basis"]
            self.model = checkpoint.restore(state["model"], state, folder / STATE_FILE)
            self.best = checkpoint.contents(checkpoint.restore(state["best"], state, folder / STATE_FILE))
        else:
            self.model, self.basis = new_model(architecture, self.recipe, train, valid, device)
            names = {name: values[name] for name in ("problem", "preset")}
            self.record = {
                "settings": names | asdict(data) | asdict(architecture) | asdict(self.recipe),
                "checksums": checksums,
                "step": 0,
                "seconds": 0.0,
                "setup_seconds": time.monotonic() - started,
                "history": {"step": [], "loss": [], "error": []},
            }
        if determines_modes(measured, self.model.layout.modes):
            self.train = prepare_examples(self.model, train, self.basis, device)
        else:
            self.train = prepare_examples(self.model, measured, None, device)
        self.valid = prepare_examples(self.model, valid, basis_for(valid, train, self.basis), device)
        self.stepper = Stepper(self.model.to(device), self.train, self.recipe)
        if state:
            self.stepper.optimizer.load_state_dict(state["optimizer"])

    def progress(self) -> float:
        """The share of the budget that is used."""
        return share_used(self.recipe, self.record["step"], self.record["seconds"])

    def fit(self) -> None:
        """Train to the end, or until a signal comes, and save."""
        record = self.record
        losses = []
        started = time.monotonic() - record["seconds"]
        saved_seconds = record["seconds"]
        with (
            StopRequest() as stop,
            SummaryWriter(str(self.folder), purge_step=record["step"] + 1, flush_secs=10) as board,
            progress_bar("Training", 1, self.progress()) as bar,
        ):
            while self.progress() < 1:
                losses.append(self.stepper(record["step"], self.progress()))
                record["step"] += 1
                record["seconds"] = time.monotonic() - started
                bar.update(self.progress() - bar.n)
                last = self.progress() >= 1 or stop.number
                save_due = record["seconds"] > saved_seconds + SAVE_SECONDS
                if last or save_due or record["step"] % self.recipe.validation_interval == 0:
                    error = self._validate(torch.stack(losses), board)
                    losses.clear()
                    bar.set_postfix_str(f"step {record['step']}, validation error {100 * error:.3g} %", refresh=False)
                if last or save_due:
                    saved_seconds = record["seconds"]
                    self._save()
                if last:
                    break
        if self.progress() < 1:
            log.info("Stopped and saved at step %d; --resume goes on from there", record["step"])
            raise Stopped(stop.number)

    def _validate(self, losses: torch.Tensor, board: SummaryWriter) -> float:
        """Record the validation error and the `losses` since the last validation, and return that error."""
        step = self.record["step"]
        history = self.record["history"]
        with record_off_grid(self.model) as off_grid:
            error = self.valid.relative_error(self.model)
        if not (losses.isfinite().all() and math.isfinite(error)):
            finite_steps = int(losses.isfinite().cumprod(0).sum())
            first = min(step, step - len(losses) + finite_steps + 1)
            raise InputError(f"the loss is not finite at step {first}; lower --lr_init. What was saved before is kept")
        if error <= min(history["error"], default=math.inf):
            self.best = checkpoint.contents(self.model)
        history["step"].append(step)
        history["loss"].append(float(losses.mean()))
        history["error"].append(error)
        rate = self.stepper.optimizer.param_groups[0]["lr"]
        scalars = {"train/loss": history["loss"][-1], "train/learning_rate": rate, "valid/relative_l2": error}
        for name, value in (scalars | {f"off_grid/{name}": share for name, share in off_grid.items()}).items():
            board.add_scalar(name, value, step)
        return error

    def _save(self) -> None:
        # The model is written first: if the saved state says that the run is over, model.pt is its final one.
        best = {**(self.best or {}), "record": self.record}
        write_torch(self.folder / checkpoint.MODEL_FILE, best, checkpoint.FORMAT_VERSION)
        state = {
            "model": checkpoint.contents(self.model),
            "optimizer": self.stepper.optimizer.state_dict(),
            "record": self.record,
            "best": self.best,
            "basis": self.basis,
        }
        write_torch(self.folder / STATE_FILE, state, checkpoint.FORMAT_VERSION)
