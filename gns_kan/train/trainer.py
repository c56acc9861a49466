"""`gns_kan.Trainer`, which is also what `gns-kan train` runs."""

import logging
import os
import signal
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any, Literal

import torch

from gns_kan.data.dataset import Dataset
from gns_kan.model.hardware import using_hardware
from gns_kan.model.simulator import Simulator
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.launch import adopt_mpi_job, has_process_group, own_rank
from gns_kan.runtime.progress import printing_log
from gns_kan.runtime.ranks import join_ranks
from gns_kan.runtime.settings import Launch, build
from gns_kan.runtime.signals import Stopped
from gns_kan.train.callbacks import Callback, CallbackList
from gns_kan.train.folder import lock_run_folder
from gns_kan.train.loop import TrainingLoop
from gns_kan.train.loss import LossFunction
from gns_kan.train.plan import plan_training
from gns_kan.train.settings import Preset
from gns_kan.train.start import ResumeState, starting_point
from gns_kan.train.stepper import OptimizerFactory

log = logging.getLogger(__name__)


class Trainer:
    """Trains a simulator as `gns-kan train` does, alone or on all the ranks of torchrun, mpiexec or srun.

    Args:
        data: A dataset or its folder. With None, sand is generated in `model_path`.
        model_path: The run's folder, for checkpoints and TensorBoard events.
        preset: The defaults of the flags.
        loss: `loss(prediction, target)` takes normalised accelerations [moving particles, dim] and returns a mean,
            as `torch.nn.HuberLoss()` does. By default the preset's.
        optimizer: "soap", "adam", or a function that is called as `optimizer(parameters, lr=...)`, such as
            `torch.optim.AdamW`. The schedule sets its rate at each step. By default the preset's.
        callbacks: Instances of subclasses of `Callback`.
        **flags: Those of `gns-kan train --help`, such as `ntraining_steps=500` or `use_kan=1`.
            `init_from` also takes a simulator, which is copied.
    """

    simulator: Simulator
    """The model that is being trained, once `fit` has begun."""
    optimizer: torch.optim.Optimizer
    """Its optimiser, once `fit` has begun."""

    def __init__(
        self,
        data: Dataset | Path | str | None,
        model_path: Path | str,
        preset: Preset = "small",
        loss: LossFunction | None = None,
        optimizer: Literal["soap", "adam"] | OptimizerFactory | None = None,
        callbacks: Iterable[Callback] = (),
        **flags: Any,
    ) -> None:
        self._plan = plan_training(data, loss, optimizer, flags | {"model_path": model_path, "preset": preset})
        self._callbacks = CallbackList(self, callbacks)
        self.model_path = Path(self._plan.run.model_path)
        adopt_mpi_job()
        n_gpus = build(Launch, self._plan.given).n_gpus
        if n_gpus > 1 and "RANK" not in os.environ and not has_process_group():
            raise InputError(f"n_gpus cannot start a script again; run it with torchrun --nproc_per_node {n_gpus}")

    @property
    def is_leader(self) -> bool:
        """Whether this process is rank 0, or is alone."""
        return own_rank() == 0

    def stop(self) -> None:
        """Have `fit` save a checkpoint and return, before another step. A call on any one rank stops them all."""
        self._callbacks.stop_requested = True

    def fit(self) -> Simulator:
        """Train to the end of the budget, going on from the last checkpoint in `model_path` if there is one.

        Returns the simulator of the last step, on the training device and in evaluation mode.
        Ctrl-C, SIGTERM and SIGUSR1 save a checkpoint first, and then raise `KeyboardInterrupt` or `SystemExit`.
        """
        self._callbacks.stop_requested = False
        try:
            with printing_log("gns_kan"), using_hardware(self._plan.hardware) as device:
                gpus = [device] if device.type == "cuda" else []
                with torch.random.fork_rng(gpus), torch.enable_grad():
                    self._train(device)
        except Stopped as stop:
            signal_number = stop.number
        else:
            self.simulator.zero_grad()
            return self.simulator.eval()
        if callable(signal.getsignal(signal_number)):
            signal.raise_signal(signal_number)  # for the caller's own handler, which was set aside until now
        raise SystemExit(128 + signal_number)

    def _train(self, device: torch.device) -> None:
        plan = self._plan
        data_path = Path(plan.run.data_path or self.model_path / "sand")
        dataset_at = cache(lambda frame_stride: Dataset(data_path, "train", frame_stride))

        def find_start() -> ResumeState:
            if plan.run.data_path is None:
                self._generate_sand(data_path)
            dataset_at(plan.recipe.frame_stride)  # a wrong --data_path leaves no folder behind
            held.enter_context(lock_run_folder(self.model_path))
            return starting_point(plan, dataset_at)

        with ExitStack() as held, join_ranks(device) as ranks:
            start = ranks.on_leader(find_start)
            loop = TrainingLoop(plan, dataset_at(start.frame_stride), start, ranks, device, self._callbacks)
            self.simulator = loop.simulator
            self.optimizer = loop.stepper.optimizer
            loop.train()

    def _generate_sand(self, data_path: Path) -> None:
        preset = self._plan.given.get("preset", "small")
        log.info("No --data_path: training the %s preset on generated sand, kept in %s", preset, data_path)
        if not (data_path / "metadata.json").exists():
            from gns_kan.mpm.generation import generate

            generate(data_path)
