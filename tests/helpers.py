"""Small simulators and scenes for tests."""

import numpy as np
import torch

from gns_kan.data.metadata import Metadata
from gns_kan.data.trajectory import Trajectory
from gns_kan.model.calibration import Calibration
from gns_kan.model.settings import Architecture
from gns_kan.model.simulator import Simulator

TINY = {"latent_size": 16, "blocks": 2, "kan_hidden_dim": 8, "mlp_hidden_dim": 12}
TINY_FLAGS = [f"--{name}={value}" for name, value in TINY.items()]


def metadata(dim=2, **changes):
    fields = {
        "bounds": [[0.0, 1.0]] * dim,
        "radius": 0.2,
        "vel_mean": [1e-3] * dim,
        "vel_std": [0.01] * dim,
        "acc_mean": [-1e-4] * dim,
        "acc_std": [2e-3] * dim,
        "periodic": [False] * dim,
        "dt": 0.01,
    }
    return Metadata(**fields | changes)


def simulator(data=None, calibration=None, **architecture):
    calibration = Calibration(metadata=data or metadata(), noise_std=1e-3, **calibration or {})
    return Simulator(Architecture(**TINY | architecture), calibration)


def trajectory(particles=60, dim=2, frames=12, kinematic=0, features=0, seed=0):
    random = np.random.default_rng(seed)
    positions = random.uniform(0.1, 0.9, (particles, dim)) + random.normal(0, 0.005, (frames, particles, dim)).cumsum(0)
    types = np.where(np.arange(particles) < kinematic, 3, 6)
    return Trajectory.checked("scene", positions.astype("f4"), types, random.random((particles, features)))


def first_frames(scene):
    """The simulator's first three arguments."""
    return (
        torch.tensor(scene.positions[:6]).transpose(0, 1),
        torch.tensor(scene.particle_types),
        torch.tensor(scene.material),
    )


def relative_error(actual, expected):
    return float((actual.detach().cpu().double() - expected.detach().cpu()).norm() / expected.detach().norm().cpu())
