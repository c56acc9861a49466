"""The training noise of a network that does not record it.

The noise is part of the scale of the network's output. Most of what such a network has learned is to take noise out,
so under another scale it takes out too much or too little, by the ratio of the scales.
"""

from collections.abc import Sequence

import numpy as np
import torch

from gns_kan.data.metadata import Metadata
from gns_kan.data.trajectory import Trajectory
from gns_kan.model.radius_graph.simulator import RadiusGraphSimulator

LEAST_CORRELATION = 0.8
"""Between output and target. Under it, the network is too poor to show its scale."""


def output_scale(
    simulator: RadiusGraphSimulator, trajectories: Sequence[Trajectory], metadata: Metadata
) -> float | None:
    """The factor by which the simulator's accelerations on noisy frames fall short, if that shows. It should be 1."""
    samples = simulator.samples(trajectories, simulator.calibration.noise_std)
    outputs = []
    targets = []
    for index in np.linspace(0, len(samples) - 1, 5).astype(int):
        sample = samples.sample(index, np.random.default_rng(index))
        state = simulator.step_inputs(sample.to_dict())
        bounds = simulator.bounds_for(state, metadata.wall_positions)
        moving = state["particle_types"] != simulator.kinematic_type
        with torch.no_grad():
            pieces = list(sample.edge_index.split(1 << 14, dim=1))
            output = simulator.outputs(state, bounds, pieces, None)[0]["acceleration"]
        outputs.append(output[moving].ravel())
        targets.append(simulator.features.normalise(sample.acceleration)[moving].ravel())
    output = torch.cat(outputs)
    target = torch.cat(targets)
    if not torch.cosine_similarity(output, target, dim=0) > LEAST_CORRELATION:
        return None
    return float(output @ target / (output @ output))
