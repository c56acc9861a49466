"""The training loop: steps until the budget is used, with logs, validation, checkpoints and callbacks."""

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
from tqdm import tqdm

from gns_kan.data.dataset import Dataset
from gns_kan.model import checkpoint
from gns_kan.model.matching import MatchedDataset
from gns_kan.optim.budget import share_used
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.progress import progress_bar
from gns_kan.runtime.ranks import Ranks
from gns_kan.runtime.signals import Stopped, StopRequest
from gns_kan.train.board import Board
from gns_kan.train.callbacks import CallbackList
from gns_kan.train.custom_optimizer import checked_factory
from gns_kan.train.folder import Checkpoints, record_start
from gns_kan.train.plan import TrainingPlan
from gns_kan.train.stages import Stage, stage_at
from gns_kan.train.start import ResumeState
from gns_kan.train.stepper import Stepper
from gns_kan.train.validation import Validator, mean_error

log = logging.getLogger(__name__)

LOG_STEPS = 20
"""Losses are read back this often, as reading one waits for the GPU. Each step's is logged."""
MOST_SKIPPED = 10
"""This many steps in a row without finite gradients end the run."""
INTERIM_SECONDS = 300
"""A job that is killed with no time to save, as Open MPI does it, loses about this much at most."""


class TrainingLoop:
    """One start of a run, on one rank. Only rank 0 writes files."""

    def __init__(
        self,
        plan: TrainingPlan,
        dataset: Dataset,
        start: ResumeState,
        ranks: Ranks,
        device: torch.device,
        callbacks: CallbackList,
    ) -> None:
        self.plan = plan
        self.recipe = start.recipe
        self.run = start.run
        self.ranks = ranks
        self.device = device
        self.callbacks = callbacks
        self.identity = start.identity
        self.folder = Path(plan.run.model_path)
        self.simulator = checkpoint.restore(start.model, self.folder).to(device).train()
        self.simulator.neighbour_search = plan.hardware.neighbour_search

        state = start.state or {"step": 0, "seconds": 0.0, "skipped": 0}
        self.step: int = state["step"]
        self.seconds: float = state["seconds"]
        self.skipped: int = state["skipped"]
        self.stop_request = StopRequest()
        self.signal = 0
        self.stopped_by_callback = False

        dataset = MatchedDataset(dataset, self.simulator.calibration, learning=True)  # rank 0 has checked it
        self.board: Board | None = None
        self.checkpoints = Checkpoints(self.folder, self.run.keep_checkpoints, ranks, self.step, self.seconds)
        self.validator = Validator(dataset, start.validation, self.folder, ranks, self.stop_request)
        optimizer = None
        if plan.optimizer is not None:
            optimizer = checked_factory(plan.optimizer, start.state, self.checkpoints.model_file(self.step))
        self.stepper = Stepper(
            self.simulator,
            start.sampler(self.simulator, dataset),
            self.recipe,
            self.run,
            ranks,
            plan.hardware.precision,
            start.state,
            loss=plan.loss,
            optimizer=optimizer,
        )

    def progress(self) -> float:
        """The share of the budget that is used."""
        return share_used(self.run, self.step, self.seconds)

    def train(self) -> None:
        """Train to the end of the budget, or until a callback stops the run. After a signal, raise `Stopped`."""
        with closing(self.stepper), ExitStack() as stack, self.stop_request:
            if not self.validator.confirm_earlier_errors(self.device):
                self._synchronise()
                raise Stopped(self.signal)
            if self.progress() == 1 and not self._validation_due():
                log.info("The run is already at its end, step %d; raise --ntraining_steps or --max_minutes", self.step)
                return
            self.ranks.on_leader(lambda: self._record_start(stack))
            bar = stack.enter_context(progress_bar("Training", total=1, initial=self.progress()))
            self.clock_start = time.monotonic() - self.seconds
            self._synchronise()
            while True:
                self._save_if_due()
                if not self.signal and self._validation_due():
                    self._validate()
                if self._ending():
                    break
                if self._switch_due():
                    log.info("Step %d: training goes on with the model's own rollouts", self.step)
                    self.stepper.begin_rollouts()
                self._step_until_due(bar)
            self._save()
            if self.signal:
                log.info("Stopped at step %d, which is saved; the same command goes on from there", self.step)
                raise Stopped(self.signal)
        if self.stopped_by_callback:
            log.info("A callback stopped the run at step %d", self.step)
        log.info("Saved %s", self.checkpoints.model_file(self.step))
        if errors := self.validator.errors:
            best = min(errors, key=errors.__getitem__)
            log.info("--model_file best is step %d, with a validation rollout MSE of %.3e", best, errors[best])

    def _record_start(self, stack: ExitStack) -> None:
        architecture = self.simulator.architecture
        noise_std = self.identity["noise_std"]
        settings = asdict(self.run) | asdict(self.recipe) | asdict(architecture) | self.plan.custom_parts()
        settings["noise_std"] = noise_std
        settings["precision"] = self.stepper.precision
        settings["soap_refresh"] = self.stepper.optimizer.param_groups[0].get("refresh")
        record_start(self.folder, self.step, settings, self.ranks.size, self.device)
        self.validator.write_errors()
        self.board = stack.enter_context(closing(Board(self.folder, self.step, settings)))
        updater = architecture.updater_name
        log.info(
            "Training %s with %s parameters on %d x %s (%s) from step %d%s",
            {"kan": "a KAN", "mlp": "an MLP"}.get(updater, f"the updater {updater}"),
            f"{sum(parameter.numel() for parameter in self.simulator.parameters()):,}",
            self.ranks.size,
            self.device.type,
            self.stepper.precision,
            self.step,
            "" if self.stepper.on_rollouts else f"; noise_std {noise_std:.3g}",
        )
        if self.recipe.has_two_stages and not self.stepper.on_rollouts:
            log.info(
                "The last %.0f %% of the work is on the model's own rollouts", 100 - 100 * self.recipe.one_step_share
            )
        log.info("Watch it with: tensorboard --logdir %s", shlex.quote(str(self.folder)))

    def _stage(self) -> Stage:
        return stage_at(self.recipe, self.run, self.step, self.seconds)

    def _switch_due(self) -> bool:
        return self._stage().on_rollouts and not self.stepper.on_rollouts

    def _curves(self) -> str:
        """The group in TensorBoard. A second stage has its own, as its losses and speeds are on another scale."""
        return "train_on_rollouts" if self.recipe.has_two_stages and self.stepper.on_rollouts else "train"

    def _ending(self) -> bool:
        return bool(self.signal) or self.stopped_by_callback or self.progress() == 1

    def _due(self, interval: int) -> bool:
        return interval > 0 and self.step % interval == 0

    def _validation_due(self) -> bool:
        due = self.progress() == 1 or self._due(self.run.steps_between_validations)
        return due and self.validator.lacks(self.step)

    def _synchronise(self, read_clock: bool = False) -> None:
        """Tell all ranks whether any of them got a signal or was asked to stop, and rank 0's training time."""
        seconds = time.monotonic() - self.clock_start if read_clock and self.ranks.leader else 0
        own = torch.tensor([self.stop_request.number, self.callbacks.stop_requested, seconds], dtype=torch.float64)
        signal, stop_requested, seconds = self.ranks.all_reduce(own, "MAX").tolist()
        self.signal = int(signal)
        self.stopped_by_callback = bool(stop_requested)
        self.seconds = max(self.seconds, seconds)

    def _step_until_due(self, bar: "tqdm[Any]") -> None:
        """Step until a log, a checkpoint, a validation or the second stage is due, then check and log the losses."""
        start_time = time.monotonic()
        earlier_samples = self.stepper.samples_seen
        intervals = LOG_STEPS, self.run.nsave_steps, self.run.steps_between_validations
        outcomes: list[torch.Tensor] = []
        while not outcomes or not (self._ending() or self._switch_due() or any(map(self._due, intervals))):
            rate = self._stage().learning_rate
            outcomes.append(self.stepper.step(rate))
            self.step += 1
            if self.callbacks.need_each_loss:
                loss, _ = self._mean_over_ranks(outcomes[-1])
                self.callbacks.on_step(self.step, loss)
            self._synchronise(read_clock=True)
            bar.update(self.progress() - bar.n)
        means = self._mean_over_ranks(torch.stack(outcomes))
        for step, (loss, norm) in enumerate(means, start=self.step - len(means) + 1):
            self._log_step(step, loss, norm)
        if self.board:
            seconds = time.monotonic() - start_time
            rates = {
                "steps_per_second": len(means) / seconds,
                "samples_per_second": (self.stepper.samples_seen - earlier_samples) / seconds,
                "learning_rate": rate,
            }
            self.board.scalars(self.step, self._curves(), rates)
        bar.set_postfix_str(f"loss {np.mean(means, axis=0)[0]:.3g} at step {self.step}", refresh=False)

    def _mean_over_ranks(self, values: torch.Tensor) -> list[Any]:
        return (self.ranks.all_reduce(values) / self.ranks.size).tolist()

    def _log_step(self, step: int, loss: float, gradient_norm: float) -> None:
        self.skipped = 0 if math.isfinite(gradient_norm) else self.skipped + 1
        if self.skipped:
            log.warning("Step %d is skipped: its loss is %g and its gradient's norm %g", step, loss, gradient_norm)
        elif self.board:
            self.board.scalars(step, self._curves(), {"loss": loss, "gradient_norm": gradient_norm})
        if self.skipped >= MOST_SKIPPED:
            saved = self.checkpoints.last_step
            kept = f"step {saved} is the last saved" if saved else "nothing was saved"
            raise InputError(
                f"steps {step - MOST_SKIPPED + 1} to {step} had no finite gradient; {kept}. Lower --lr_init"
            )

    def _validate(self) -> None:
        results = self.validator.roll_out(self.simulator)
        self._synchronise()
        if results is None:  # a signal cut it short
            return
        error = mean_error(results)
        log.info("Step %d: validation rollout MSE %.3e", self.step, error)
        if self.signal or error < min(self.validator.errors.values(), default=math.inf):
            self._save()
        self.validator.record(self.step, results, self.simulator, self.board)
        self.ranks.on_leader(self.checkpoints.prune)
        self.callbacks.on_validation(self.step, error)
        self._synchronise()

    def _save_if_due(self) -> None:
        if self._ending() or (self._due(self.run.nsave_steps) and not self.skipped):
            self._save()
        elif self.seconds - self.checkpoints.last_seconds > INTERIM_SECONDS and not self.skipped:
            self._save(interim=True)

    def _save(self, interim: bool = False) -> None:
        if self.step == self.checkpoints.last_step:
            return
        if self.board:
            self.board.flush()  # or a kill would leave a gap in the curves
        state = self.stepper.state() | {
            "step": self.step,
            "seconds": self.seconds,
            "skipped": self.skipped,
            "identity": self.identity,
            "optimizer_class": type(self.stepper.optimizer).__name__,
        }
        self.checkpoints.save(self.simulator, state, interim, validated_steps=self.validator.errors)
        self.callbacks.on_checkpoint(self.step, self.checkpoints.model_file(self.step))
        self._synchronise()
