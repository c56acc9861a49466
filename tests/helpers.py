"""Small simulators and scenes for tests."""

from dataclasses import replace
from itertools import islice

import numpy as np
import torch

from gns_kan.data.batches import Batches, BatchSampler
from gns_kan.data.fields import Field
from gns_kan.data.metadata import Metadata
from gns_kan.data.training_range import TrainingRange
from gns_kan.data.trajectory import Trajectory
from gns_kan.model.calibration import Calibration
from gns_kan.model.networks import build_simulator
from gns_kan.model.settings import GRID_GRAPH, Architecture
from gns_kan.mpm.families import FAMILIES
from gns_kan.train.loss import loss_inputs

TINY = {"use_kan": 1, "latent_size": 16, "blocks": 2, "coarse_blocks": 1, "kan_hidden_dim": 8, "mlp_hidden_dim": 12}
TINY_FLAGS = [f"--{name}={value}" for name, value in TINY.items()]
GRID = GRID_GRAPH | {"use_kan": 0, "frames_per_step": 4}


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


def extent(overshoot=((0, 0), (0, 0)), **changes):
    fields = {"top_speed": 0.03, "energy_rise": 0.0, "particle_types": [3, 6], "material": []}
    return TrainingRange(overshoot=np.array(overshoot, float).tolist(), **fields | changes)


def coasting(**calibration):
    """A simulator that adds no acceleration of its own."""
    result = simulator(metadata(acc_mean=[0.0, 0.0]), calibration)
    for parameter in [*result.decoder.parameters(), *result.coarse.pair_function.parameters()]:
        torch.nn.init.zeros_(parameter)
    return result


def batch(samples, size=2, step=0):
    """The loss's inputs at a step of a run."""
    share = next(islice(BatchSampler(samples, seed=0).rank_batches(size), step, None))
    return loss_inputs(Batches(samples, seed=0)[share][0][0])


def falling(gravity=(0.0, -6e-5), speed=1e-3, frames=30, **scene):
    scene, time = trajectory(dim=len(gravity), **scene), np.arange(frames)[:, None, None]
    return replace(scene, positions=scene.positions[0] + speed * time + np.array(gravity) * time**2 / 2)


CHUTE = {"walls": [[True, False], [True, True]], "gravity": [0.0, 0.0]}
"""The metadata of `chute`, whose upper x is open."""


def chute(particles=40, frames=30, seed=0, kinematic=4):
    """Particles that come at any frame, coast along x, and go at x = 1.

    The first few are kinematic, and go at any frame. So do the next few, as if they had evaporated.
    """
    random = np.random.default_rng(seed)
    ages = np.arange(frames)[:, None] - random.integers(-10, frames, particles)
    velocity = random.uniform([0.03, -0.002], [0.06, 0.002], (particles, 2))
    positions = random.uniform([0.1, 0.3], [0.4, 0.7], (particles, 2)) + ages[..., None] * velocity
    spans = np.where(np.arange(particles) < kinematic + 3, random.integers(1, 8, particles), frames + 10)
    positions[(ages < 0) | (ages >= spans) | (positions[..., 0] > 1)] = np.nan
    types = np.where(np.arange(particles) < kinematic, 3, 6)
    fields = {"pressure": positions[..., 1]}
    return Trajectory.checked("chute", positions, types, None, None, fields, radius=0.03, gaps=True)


def simulator(data=None, calibration=None, **architecture):
    calibration = Calibration(metadata=data or metadata(), noise_std=1e-3, **calibration or {})
    result = build_simulator(Architecture(**TINY | architecture), calibration)
    if architecture.get("network") == "grid_graph":  # whose output starts at 0, which would hide the network
        for parameter in result.decoder.parameters():
            torch.nn.init.normal_(parameter, std=0.1)
    return result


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


def scene_simulator(dim=2, still=False, fields=(), **architecture):
    """One that takes scene files: spacing 0.02, steps of 0.01 s, and gravity. If `still`, particles only fall."""
    data = metadata(dim, radius=0.038, acc_std=[2e-4] * dim, spacing=0.02, material_names=["tan_friction_angle"])
    known = {"gravity": [0, -9.81e-4, 0][:dim], "known_gravity": True, "material_features": 1}
    reach = extent([[1, 1]] * dim, top_speed=1, material=[[0, 1]])
    result = simulator(
        data, known | {"extent": reach, "predicted_fields": list(fields)}, **{"use_kan": 0} | architecture
    )
    for parameter in [*result.decoder.parameters(), *result.coarse.pair_function.parameters()] if still else []:
        torch.nn.init.zeros_(parameter)
    return result


def scalable_simulator(kind="soil-2d"):
    """An untrained one for that family of scenes, with weights at random."""
    family = FAMILIES[kind]
    data = replace(family.metadata, walls=[[False, False]] * family.dim, vel_std=[0.4] * family.dim)
    features, width = len(data.material_names), 3 * family.dim - 3
    known = {"gravity": [value * data.dt**2 for value in data.gravity], "known_gravity": True}
    known |= {
        "material_features": features,
        "predicted_fields": [Field("stress", "predicted", width, [0] * width, [9] * width)],
    }
    known["extent"] = extent([[0, 0]] * family.dim, top_speed=99, particle_types=[6], material=[[0, 4]] * features)
    return simulator(data, known, **GRID | {"frames_per_step": 2}).eval()


def scene_file(folder, text, name="scene.yaml"):
    """With one material, `sand`, unless the text has its own."""
    (folder / name).write_text(text + "\nmaterials: {sand: {friction_angle: 30}}" * ("materials" not in text))
    return folder / name
