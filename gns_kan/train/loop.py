"""The training run: steps until its budget is used, with logs, validation and checkpoints."""

import logging
import math
import shlex
import time
from contextlib import closing, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from gns_kan.data.dataset import Dataset
from gns_kan.data.samples import Samples
from gns_kan.model import checkpoint
from gns_kan.model.scoring import check_fit
from gns_kan.model.settings import Architecture
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.progress import progress_bar
from gns_kan.runtime.ranks import Ranks
from gns_kan.train.board import Board
from gns_kan.train.schedule import learning_rate
from gns_kan.train.settings import Recipe, Run
from gns_kan.train.start import starting_point
from gns_kan.train.stepper import Stepper

log = logging.getLogger(__name__)

LOG_STEPS = 20
"""Losses are read back this often, as reading one waits for the GPU. Each step's is logged."""


class Training:
    """One run on one rank. Rank 0 alone validates and writes."""

    def __init__(
        self,
        dataset: Dataset,
        architecture: Architecture,
        recipe: Recipe,
        run: Run,
        ranks: Ranks,
        device: torch.device,
        precision: str = "auto",
    ) -> None:
        self.recipe, self.run, self.ranks, self.metadata = recipe, run, ranks, dataset.metadata
        self.folder = Path(run.model_path)
        simulator, state = starting_point(dataset, architecture, recipe, run)
        self.simulator = simulator.to(device).train()
        self.step: int = state["step"] if state else 0
        self.seconds: float = state["seconds"] if state else 0.0

        self.validation_interval = run.nsave_steps if run.validation_interval is None else run.validation_interval
        self.valid = []
        if ranks.leader and self.validation_interval and dataset.has("valid"):
            self.valid = dataset.split("valid")[: run.validation_rollouts]
            check_fit(simulator, self.valid[0], self.metadata)
        elif self.validation_interval:
            log.info("There is no %s, so there is no validation", dataset.file("valid"))

        samples = Samples(dataset.split("train"), self.metadata, simulator.history, simulator.calibration.noise_std)
        self.stepper = Stepper(simulator, samples, recipe, run, ranks, precision, self.step)
        if state:
            self.stepper.optimizer.load_state_dict(state["optimizer"])
        log.info(
            "Training %s with %s parameters on %d x %s (%s) from step %d; noise_std %.3g",
            "a KAN" if architecture.use_kan else "an MLP",
            f"{sum(parameter.numel() for parameter in simulator.parameters()):,}",
            ranks.size,
            device.type,
            self.stepper.precision,
            self.step,
            simulator.calibration.noise_std,
        )
        log.info("Watch it with: tensorboard --logdir %s", shlex.quote(str(self.folder)))

    def progress(self) -> float:
        """The share of the budget that is used."""
        minutes = self.run.max_minutes
        return min(1.0, max(self.step / self.run.ntraining_steps, self.seconds / 60 / minutes if minutes else 0))

    def finish(self) -> None:
        """Train to the end of the budget."""
        if self.progress() == 1:
            log.info("The run is already at its end, step %d; raise --ntraining_steps or --max_minutes", self.step)
            return
        with (
            closing(Board(self.folder, self.step)) if self.ranks.leader else nullcontext() as board,
            progress_bar("Training", total=1, initial=self.progress(), hidden=not self.ranks.leader) as bar,
        ):
            started = time.monotonic() - self.seconds
            while self.progress() < 1:
                self._train_a_stretch(started, board, bar)
                if board and (self.progress() == 1 or self._due(self.run.nsave_steps)):
                    self._save()
                if board and self.valid and (self.progress() == 1 or self._due(self.validation_interval)):
                    board.validation(self.step, self.simulator, self.valid, self.metadata)
        log.info("Saved %s", self.folder / f"model-{self.step}.pt")

    def _due(self, interval: int) -> bool:
        return interval > 0 and self.step % interval == 0

    def _train_a_stretch(self, started: float, board: Board | None, bar: Any) -> None:
        """Step until something is due, then check and log the losses."""
        first, begun, losses = self.step, time.monotonic(), []
        intervals = LOG_STEPS, self.run.nsave_steps, self.validation_interval
        while self.step == first or not (self.progress() == 1 or any(map(self._due, intervals))):
            rate = learning_rate(self.recipe, self.step, self.progress())
            losses.append(self.stepper.step(rate))
            self.step += 1
            self.seconds = time.monotonic() - started
            if self.run.max_minutes:
                self.seconds = self.ranks.from_leader(self.seconds)
            bar.update(self.progress() - bar.n)
        means = self.ranks.mean(torch.stack(losses)).tolist()
        for step, loss in enumerate(means, start=first + 1):
            if not math.isfinite(loss):
                raise InputError(f"the loss is {loss} at step {step}; earlier checkpoints are kept. Lower --lr_init")
            if board:
                board.training(step, {"loss": loss})
        if board:
            speed = len(means) / (time.monotonic() - begun)
            samples = speed * self.recipe.batch_size * self.ranks.size
            board.training(self.step, {"learning_rate": rate, "steps_per_second": speed, "samples_per_second": samples})
        bar.set_postfix_str(f"loss {sum(means) / len(means):.3g} at step {self.step}", refresh=False)

    def _save(self) -> None:
        if not all(parameter.isfinite().all() for parameter in self.simulator.parameters()):
            raise InputError(f"the weights are not finite after step {self.step}; earlier checkpoints are kept")
        state = {"step": self.step, "seconds": self.seconds, "recipe": asdict(self.recipe)}
        state["optimizer"] = self.stepper.optimizer.state_dict()
        # The state goes first, so that `latest` always finds a model that has one.
        checkpoint.write_torch(self.folder / f"train_state-{self.step}.pt", state)
        checkpoint.save(self.simulator, self.folder / f"model-{self.step}.pt", self.step)
