"""What TensorBoard shows of a run."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch.utils.tensorboard import SummaryWriter

from gns_kan.data.metadata import Metadata
from gns_kan.data.statistics import squared_error
from gns_kan.data.trajectory import INITIAL_FRAMES, Trajectory
from gns_kan.model.scoring import batch_inputs, one_step_mse
from gns_kan.model.simulator import Simulator
from gns_kan.nn import record_off_grid
from gns_kan.rollout.scenes import predict

log = logging.getLogger(__name__)


class Board:
    """Writes events under `folder`, in place of any that an earlier run left beyond `first_step`."""

    def __init__(self, folder: Path, first_step: int) -> None:
        self.writer = SummaryWriter(str(folder), purge_step=first_step + 1, flush_secs=10)

    def close(self) -> None:
        self.writer.close()

    def training(self, step: int, values: dict[str, float]) -> None:
        for name, value in values.items():
            self.writer.add_scalar(f"train/{name}", value, step)

    def validation(
        self, step: int, simulator: Simulator, trajectories: Sequence[Trajectory], metadata: Metadata
    ) -> None:
        """Roll the trajectories out, and log their errors and pictures."""
        from gns_kan.analysis.figures import snapshots  # matplotlib would add to the time until the first step

        errors = []
        for index, frames in enumerate(predict(simulator, trajectories, metadata, "Validation")):
            predicted, truth = np.stack(list(frames)), trajectories[index]
            errors.append(squared_error(predicted, truth.positions[INITIAL_FRAMES:], metadata.box).mean())
            self.writer.add_figure(f"valid/rollout_{index}", snapshots(predicted, truth, metadata), step)
        one_step = np.mean([one_step_mse(simulator, each, metadata, most_frames=10) for each in trajectories])
        self.writer.add_scalar("valid/rollout_mse", np.mean(errors), step)
        self.writer.add_scalar("valid/one_step_mse", one_step, step)
        log.info("Step %d: validation rollout MSE %.3e, one-step MSE %.3e", step, np.mean(errors), one_step)

        middles = [(each, (INITIAL_FRAMES + len(each.positions)) // 2) for each in trajectories]
        with torch.no_grad(), record_off_grid(simulator) as shares:
            for scene in middles:
                simulator(**batch_inputs(simulator, [scene], metadata))
        for layer, share in shares.items():
            self.writer.add_scalar(f"off_grid/{layer}", share, step)
