"""The training run: steps until its budget is used, with logs, validation and checkpoints."""

import logging
import math
import shlex
import time
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gns_kan.data.dataset import Dataset
from gns_kan.evaluation.splines import off_grid_shares
from gns_kan.model import checkpoint
from gns_kan.model.folder import write_validation_errors
from gns_kan.model.matching import MatchedDataset
from gns_kan.optim.budget import share_used
from gns_kan.optim.schedule import learning_rate
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.progress import progress_bar
from gns_kan.runtime.ranks import Ranks
from gns_kan.runtime.signals import Stopped, StopRequest
from gns_kan.train import folder
from gns_kan.train.board import Board
from gns_kan.train.settings import Recipe, Run
from gns_kan.train.start import ResumeState
from gns_kan.train.stepper import Stepper
from gns_kan.train.validation import validate

log = logging.getLogger(__name__)

LOG_STEPS = 20
"""Losses are read back this often, as reading one waits for the GPU. Each step's is logged."""
MOST_SKIPPED = 10
"""This many steps in a row without finite gradients end the run."""
INTERIM_SECONDS = 300
"""A job that is killed with no time to save, as Open MPI does it, loses about this much at most."""


class Training:
    """One run on one rank. Rank 0 alone writes."""

    def __init__(
        self,
        dataset: Dataset,
        start: ResumeState,
        recipe: Recipe,
        run: Run,
        ranks: Ranks,
        device: torch.device,
        precision: str,
    ) -> None:
        self.recipe, self.run, self.ranks, self.metadata = recipe, run, ranks, dataset.metadata
        self.folder, self.device, self.identity = Path(run.model_path), device, start.identity
        self.simulator = checkpoint.restore(start.model, self.folder).to(device).train()
        state = start.state or {"step": 0, "seconds": 0.0, "drawn": 0, "skipped": 0}
        self.step, self.seconds, self.skipped = state["step"], state["seconds"], state["skipped"]
        self.saved_step = self.step
        self.saved_seconds = self.seconds
        self.interim_step: int | None = None
        self.validation = start.validation
        self.errors = {} if start.validation.doubtful_best else start.validation.errors
        self.board: Board | None = None

        dataset = MatchedDataset(dataset, self.simulator.calibration, learning=True)  # rank 0 has checked it
        self.validation_interval = run.nsave_steps if run.validation_interval is None else run.validation_interval
        self.valid = [dataset.split("valid")[index] for index in start.validation.trajectories]

        sampler = start.sampler(self.simulator, dataset)
        self.stepper = Stepper(self.simulator, sampler, recipe, run, ranks, precision, start.state)

    def progress(self) -> float:
        """The share of the budget that is used."""
        return share_used(self.run, self.step, self.seconds)

    def finish(self) -> None:
        """Train to the end of the budget. After a signal, save and raise `Stopped`."""
        with closing(self.stepper), ExitStack() as stack, StopRequest() as self.stop:
            if self.validation.doubtful_best:
                self._validate_again(self.validation.doubtful_best)
            if self.progress() == 1 and not self._validation_due():
                log.info("The run is already at its end, step %d; raise --ntraining_steps or --max_minutes", self.step)
                return
            self.ranks.on_leader(lambda: self._begin(stack))
            bar = stack.enter_context(progress_bar("Training", total=1, initial=self.progress()))
            self.started, self.signal = time.monotonic() - self.seconds, 0
            self._agree()
            while True:
                if self.signal or self.progress() == 1 or (self._due(self.run.nsave_steps) and not self.skipped):
                    self._save()
                elif self.seconds - self.saved_seconds > INTERIM_SECONDS and not self.skipped:
                    self._save()
                    self.interim_step = self.step
                if not self.signal and self._validation_due() and not self._validate():
                    continue
                if self.signal:
                    log.info("Stopped at step %d, which is saved; the same command goes on from there", self.step)
                    raise Stopped(self.signal)
                if self.progress() == 1:
                    break
                self._train_a_stretch(bar)
        log.info("Saved %s", self.folder / f"model-{self.step}.pt")
        if self.errors:
            best = min(self.errors, key=self.errors.__getitem__)
            log.info("--model_file best is step %d, with a validation rollout MSE of %.3e", best, self.errors[best])

    def _begin(self, stack: ExitStack) -> None:
        architecture, noise_std = self.simulator.architecture, self.stepper.sampler.samples.noise_std
        resolved = {"noise_std": noise_std, "precision": self.stepper.precision}
        resolved["soap_refresh"] = self.stepper.optimizer.param_groups[0].get("refresh")
        settings = asdict(self.run) | asdict(self.recipe) | asdict(architecture) | resolved
        folder.record_start(self.folder, self.step, settings, self.ranks.size, self.device)
        self._write_errors()
        self.board = stack.enter_context(closing(Board(self.folder, self.step, settings)))
        log.info(
            "Training %s with %s parameters on %d x %s (%s) from step %d; noise_std %.3g",
            "a KAN" if architecture.use_kan else "an MLP",
            f"{sum(parameter.numel() for parameter in self.simulator.parameters()):,}",
            self.ranks.size,
            self.device.type,
            self.stepper.precision,
            self.step,
            noise_std,
        )
        log.info("Watch it with: tensorboard --logdir %s", shlex.quote(str(self.folder)))

    def _due(self, interval: int) -> bool:
        return interval > 0 and self.step % interval == 0

    def _validation_due(self) -> bool:
        due = self.progress() == 1 or self._due(self.validation_interval)
        return bool(due and self.valid and self.step > 0 and self.step not in self.errors)

    def _agree(self, clock: bool = False) -> None:
        """On whether any rank was signalled, and on rank 0's time."""
        seconds = time.monotonic() - self.started if clock and self.ranks.leader else 0
        agreed = self.ranks.all_reduce(torch.tensor([self.stop.number, seconds], dtype=torch.float64), "MAX")
        self.signal, self.seconds = int(agreed[0]), max(self.seconds, float(agreed[1]))

    def _train_a_stretch(self, bar: Any) -> None:
        """Step until something is due, then check and log the losses."""
        first, samples_seen, begun, outcomes = self.step, self.stepper.samples_seen, time.monotonic(), []
        intervals = LOG_STEPS, self.run.nsave_steps, self.validation_interval
        while self.step == first or not (self.signal or self.progress() == 1 or any(map(self._due, intervals))):
            rate = learning_rate(self.recipe, self.step, self.progress())
            outcomes.append(self.stepper.step(rate))
            self.step += 1
            self._agree(clock=True)
            bar.update(self.progress() - bar.n)
        means = (self.ranks.all_reduce(torch.stack(outcomes)) / self.ranks.size).tolist()
        for step, (loss, norm) in enumerate(means, start=first + 1):
            self.skipped = 0 if math.isfinite(norm) else self.skipped + 1
            if self.skipped:
                log.warning("Step %d is skipped: its loss is %g and its gradient's norm %g", step, loss, norm)
            elif self.board:
                self.board.scalars(step, "train", {"loss": loss, "gradient_norm": norm})
            if self.skipped >= MOST_SKIPPED:
                kept = f"step {self.saved_step} is the last saved" if self.saved_step else "nothing was saved"
                raise InputError(
                    f"steps {step - MOST_SKIPPED + 1} to {step} had no finite gradient; {kept}. Lower --lr_init"
                )
        if self.board:
            seconds = time.monotonic() - begun
            speeds = {"steps_per_second": len(means), "samples_per_second": self.stepper.samples_seen - samples_seen}
            values = {name: count / seconds for name, count in speeds.items()} | {"learning_rate": rate}
            self.board.scalars(self.step, "train", values)
        bar.set_postfix_str(f"loss {np.mean(means, axis=0)[0]:.3g} at step {self.step}", refresh=False)

    def _validate(self) -> bool:
        """Returns whether it got to its end."""
        results = validate(self.simulator, self.valid, self.metadata, self.ranks, self.stop)
        self._agree()
        if results is None:
            return False
        error = float(np.mean([result.rollout_mse for result in results]))
        log.info("Step %d: validation rollout MSE %.3e", self.step, error)
        if self.signal or error < min(self.errors.values(), default=math.inf):
            self._save()
        self.errors[self.step] = error

        def record() -> None:
            assert self.board
            self.board.validation(self.step, results)
            self.board.scalars(self.step, "off_grid", off_grid_shares(self.simulator, self.valid[:4], self.metadata))
            self.board.flush()
            self._write_errors()
            self._prune()

        self.ranks.on_leader(record)
        return True

    def _validate_again(self, model: dict[str, Any]) -> None:
        """Keep the earlier errors only if the best `model` repeats its own, as errors on other data do not compare."""
        simulator = checkpoint.restore(model, self.folder).to(self.device)
        results = validate(simulator, self.valid, self.metadata, self.ranks, self.stop)
        if results is None:
            self._agree()
            raise Stopped(self.signal)
        step, error = model["step"], float(np.mean([result.rollout_mse for result in results]))
        if math.isclose(error, self.validation.errors[step], rel_tol=1e-2):
            self.errors = self.validation.errors
        else:
            self.errors = {step: error}
            log.warning(
                "The validation data has changed: step %d, the best so far, now has a rollout MSE of %.3e and not "
                "%.3e. --model_file best chooses among it and what is validated from here on",
                step,
                error,
                self.validation.errors[step],
            )
        self.ranks.on_leader(self._write_errors)

    def _write_errors(self) -> None:
        write_validation_errors(self.folder, self.errors, self.validation.checksum)

    def _save(self) -> None:
        def write() -> None:
            assert self.board
            self.board.flush()  # or a kill would leave a gap in the curves
            state = {"step": self.step, "seconds": self.seconds, "skipped": self.skipped, "identity": self.identity}
            folder.save(self.folder, self.simulator, state | self.stepper.state())
            if self.interim_step is not None and self.interim_step not in self.errors:  # this checkpoint replaces it
                folder.delete(self.folder, self.interim_step)
            self._prune()

        if self.step != self.saved_step:
            self.ranks.on_leader(write)
            self.saved_step = self.step
            self.saved_seconds = self.seconds
            self.interim_step = None

    def _prune(self) -> None:
        if self.run.keep_checkpoints:
            folder.prune(self.folder, self.step, self.run.keep_checkpoints)
