"""What the grid graph takes from the training data: its cell, its step, and whether untouched bodies fly freely."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from gns_kan.data.state import new_state
from gns_kan.data.trajectory import Trajectory
from gns_kan.data.windows import present_throughout
from gns_kan.graph.radius import nearest_image
from gns_kan.model.calibration import Calibration
from gns_kan.model.grid_graph.scales import with_scales
from gns_kan.model.grid_graph.simulator import GridGraphSimulator
from gns_kan.model.settings import Architecture

log = logging.getLogger(__name__)

FLIGHT_TOLERANCE = 0.02
"""In cells: how far from free flight an untouched particle may be after a step."""
MOST_STRAYS = 0.02
"""The share of the untouched particles that may be further."""
SAMPLED_PARTICLES = 500_000


def with_grid_settings(
    architecture: Architecture, calibration: Calibration, trajectories: Sequence[Trajectory], given: Mapping[str, Any]
) -> Architecture:
    """`given` has the settings that the user chose, which stay."""
    shortest = min(len(trajectory.positions) for trajectory in trajectories)
    architecture = with_scales(architecture, calibration, shortest)
    log.info("The grid's cell is %.3g, and a step has %d frames", architecture.cell_size, architecture.frames_per_step)
    if "exact_flight" not in given and not flies_freely(architecture, calibration, trajectories):
        log.info("The data does not show that untouched bodies fly freely, so the network learns how they move")
        architecture = replace(architecture, exact_flight=False)
    return architecture


def flies_freely(architecture: Architecture, calibration: Calibration, trajectories: Sequence[Trajectory]) -> bool:
    """Whether the particles that the network would leave alone do follow free flight. A gas at rest would not."""
    if calibration.metadata.has_solids:  # which our solver made
        return True
    if calibration.outside_forces_seen and calibration.force_law is None:
        return False
    with torch.random.fork_rng(devices=[]):
        simulator = GridGraphSimulator(architecture, calibration)
    frames = simulator.frames_per_step
    untouched = strays = sampled = 0
    for trajectory in trajectories[:: len(trajectories) // 32 + 1]:
        last = len(trajectory.positions) - frames - 1
        for frame in sorted({1, last // 8, last // 2} & set(range(1, last + 1))):
            if sampled > SAMPLED_PARTICLES:
                break
            part = present_throughout(trajectory, frame - 1, frame + frames + 1)
            if not len(part.particle_types):
                continue
            history = np.array(part.positions[:2]).swapaxes(0, 1)
            state = simulator.step_inputs(new_state("cpu", history, part.particle_types, part.material))
            bounds = simulator.bounds_for(state)
            with torch.no_grad():
                encoded = simulator.encode(state, bounds)
                free = simulator.touched(encoded) == 0
            flown = encoded.points + frames * encoded.flight[0]
            offsets = torch.tensor(part.positions[-1]) - flown.t()
            errors = nearest_image(offsets, simulator.features.box(bounds)).norm(dim=1)[free]
            untouched += len(errors)
            strays += int((errors > FLIGHT_TOLERANCE * simulator.features.cell).sum())
            sampled += len(free)
    return strays <= MOST_STRAYS * untouched if untouched else calibration.known_gravity
