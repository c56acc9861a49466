"""Validation rollouts during training, shared among the ranks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gns_kan.data.metadata import Metadata
from gns_kan.data.trajectory import INITIAL_FRAMES, Trajectory
from gns_kan.model.scoring import one_step_mse
from gns_kan.model.simulator import Simulator
from gns_kan.rollout.dataset_rollout import costs, predict, rollout_mse
from gns_kan.runtime.ranks import Ranks
from gns_kan.runtime.signals import StopRequest

PICTURES = 4


class Result(NamedTuple):
    """Of one trajectory."""

    rollout_mse: float
    one_step_mse: float
    wall_limit_hits: int
    picture: np.ndarray | None
    """[3, height, width]."""


def validate(
    simulator: Simulator, trajectories: Sequence[Trajectory], metadata: Metadata, ranks: Ranks, stop: StopRequest
) -> list[Result] | None:
    """The same on all ranks; None if a signal cut it short."""
    from torch.utils.tensorboard._utils import figure_to_image

    from gns_kan.pictures.figures import snapshots  # matplotlib would add to the time until the first step

    def work(jobs: list[int]) -> list[Result]:
        results = []
        with stop.interruptible():
            rollouts = predict(simulator, [trajectories[job] for job in jobs], metadata, "Validation")
            for watch, job in zip(rollouts, jobs, strict=True):
                frames, truth = np.stack(list(watch.positions())), trajectories[job]
                model = replace(truth, positions=np.concatenate([truth.positions[:INITIAL_FRAMES], frames]))
                rows = {"Truth": truth, "Model": model}
                picture = figure_to_image(snapshots(rows, metadata), close=False) if job < PICTURES else None
                errors = rollout_mse(frames, truth, metadata), one_step_mse(simulator, truth, metadata, most_frames=10)
                results.append(Result(*errors, watch.notes().wall_limit_hits, picture))
        return results

    results = [result for result in ranks.map_balanced(work, costs(trajectories)) if result]
    return results if len(results) == len(trajectories) else None
