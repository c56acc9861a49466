import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist

import gns_kan
from gns_kan.data.materials import MassLaw
from gns_kan.data.trajectory import Trajectory
from gns_kan.model.grains import Grains, measure_grains
from gns_kan.rollout import rollout
from tests import helpers
from tests.model.scenes import blocks, trained


def hard_grains(dim=2, gravity=0.0, periodic=False, **architecture):
    """A simulator with no force but gravity, along the last axis. Masses go as the cube of the radius."""
    metadata = helpers.metadata(dim, radius=0.035, periodic=[periodic] + [False] * (dim - 1))
    calibration = {
        "material_features": 1,
        "grains": Grains(column=0, deepest_overlap=0.0, wall_clearance=1.0),
        "mass_law": MassLaw(column=0, power=3, reference=0.01),
        "gravity": [0.0] * (dim - 1) + [-gravity],
        "known_gravity": True,
        "extent": helpers.extent([[0, 0]] * dim),
        "wall_limit": True,
    }
    simulator = helpers.simulator(metadata, calibration, use_kan=0, coarse_blocks=0, **architecture)
    for parameter in simulator.decoder.parameters():
        torch.nn.init.zeros_(parameter)
    return simulator


def history(points, velocities):
    """[particles, 3, dim], at constant velocity."""
    points = torch.as_tensor(points, dtype=torch.float64)
    velocities = torch.as_tensor(velocities, dtype=torch.float64).expand_as(points)
    return points[:, None] + torch.arange(-2.0, 1)[:, None] * velocities[:, None]


def frames(simulator, points, velocities, radii, steps, types=None):
    """[1 + steps, particles, dim], from `points` on."""
    positions = history(points, velocities)
    types = torch.tensor(types or [6] * len(positions))
    later = rollout(simulator, positions, types, steps, torch.as_tensor(radii, dtype=torch.float64))
    return torch.cat([positions[None, :, -1], later]).numpy()


@pytest.mark.parametrize("periodic", [False, True], ids=["in the middle", "across a periodic side"])
def test_two_grains_collide_inelastically_and_keep_their_momentum(periodic):
    start = 0.98 if periodic else 0.5
    points = [[start, 0.5], [(start + 0.03) % 1, 0.5]]
    path = frames(hard_grains(periodic=periodic), points, [[0.003, 0], [0, 0]], [0.008, 0.012], 10)
    common = 0.003 * 8**3 / (8**3 + 12**3)
    np.testing.assert_allclose(path[-1] - path[-2], [[common, 0]] * 2, atol=0.02 * common)
    assert (path[-1] - path[-2])[:, 0] @ [8**3, 12**3] == pytest.approx(0.003 * 8**3, rel=1e-6)
    assert ((path[:, 1, 0] - path[:, 0, 0]) % 1).min() == pytest.approx(0.02, rel=1e-3)


def test_without_the_limit_they_pass_through_each_other():
    path = frames(hard_grains(overlap_limit=False), [[0.5, 0.5], [0.53, 0.5]], [[0.004, 0], [0, 0]], [0.01] * 2, 10)
    assert path[-1, :, 0] == pytest.approx([0.54, 0.53])


def test_a_kinematic_grain_stops_another_and_is_not_moved():
    points = [[0.5, 0.001], [0.5, 0.03], [0.505, 0.001]]
    path = frames(hard_grains(), points, [[0, 0], [0, -0.003], [0, 0]], [0.01, 0.01, 0.002], 10, types=[3, 6, 3])
    np.testing.assert_array_equal(path[-1, [0, 2]], path[0, [0, 2]])
    assert path[-1, 1] == pytest.approx([0.5, 0.021], abs=1e-4)


@pytest.mark.parametrize("shape", [(6, 6), (4, 4, 4)], ids=["2D", "3D"])
def test_a_dropped_block_keeps_its_grains_apart_and_off_the_floor_and_gains_no_energy(shape):
    dim = len(shape)
    random = np.random.default_rng(0)
    points = 0.025 * np.indices(shape).reshape(dim, -1).T + 0.02
    points += random.uniform(-5e-4, 5e-4, points.shape)
    radii = random.uniform(0.008, 0.012, len(points))
    gravity = 1e-4
    path = frames(hard_grains(dim, gravity, static_friction=False), points, 0.0, radii, 80)

    touching = (radii[:, None] + radii)[np.triu_indices(len(radii), 1)]
    assert 0.9 < min((pdist(frame) / touching).min() for frame in path) < 1
    assert (path / radii[:, None]).min() == pytest.approx(1)
    heights = (path[1:, :, -1] + path[:-1, :, -1]) / 2
    energy = (np.square(np.diff(path, axis=0)).sum(axis=2) / 2 + gravity * heights) @ radii**3
    assert energy[-1] < 0.9 * energy[0]
    assert (energy - np.minimum.accumulate(energy)).max() < 0.005 * energy[0]


def test_grains_that_start_deep_in_each_other_or_in_a_wall_are_not_flung():
    points = [[0.5, 0.5], [0.504, 0.5], [0.2, 0.001], [0.8, 0.8], [0.8, 0.8]]
    path = frames(hard_grains(), points, 0.0, [0.01] * 5, 30)
    assert np.abs(np.diff(path, axis=0)).max() < 0.06 * 0.01
    assert path[-1, 1, 0] - path[-1, 0, 0] >= 0.02
    assert path[-1, 2, 1] >= 0.01


def test_gradients_agree_with_finite_differences():
    simulator = hard_grains().double()
    positions = history([[0.5, 0.011], [0.52, 0.015], [0.51, 0.034]], [[0.001, -0.002], [-0.001, 0], [0, -0.004]])
    radii = torch.tensor([0.01, 0.0101, 0.0102], dtype=torch.float64)
    free = 2 * positions[:, -1] - positions[:, -2]
    assert ((simulator(positions, torch.full([3], 6), radii) - free).norm(dim=1) > 1e-4).all()
    inputs = positions.requires_grad_(), radii.requires_grad_()
    assert torch.autograd.gradcheck(lambda positions, radii: simulator(positions, torch.full([3], 6), radii), inputs)


def test_the_limits_are_the_extremes_of_the_moving_grains_in_the_data():
    points = np.array([[0.5, 0.5], [0.527, 0.5], [0.2, 0.008], [0.7, 0.0], [0.701, 0.0]])
    material = np.column_stack([np.ones(5), [0.01, 0.02, 0.01, 0.01, 0.01]])
    run = Trajectory.checked("run", np.stack([points] * 8), np.array([6, 6, 6, 3, 3]), material)
    grains = measure_grains([run], helpers.metadata(), ["friction", "radius"])
    assert (grains.column, grains.deepest_overlap, grains.wall_clearance) == pytest.approx((1, 0.1, 0.8), rel=1e-5)
    assert measure_grains([run], helpers.metadata(), ["friction", "size"]) is None


def test_training_adds_the_limit_for_a_radius_and_fine_tuning_keeps_or_adds_it(tmp_path):
    data = blocks(
        tmp_path / "data", {"material_names": ["radius"]}, material=lambda random: random.uniform(0.01, 0.012, 64)
    )
    limited = trained(data, tmp_path / "limited")
    assert 0.1 < gns_kan.load(limited).calibration.grains.deepest_overlap < 1 / 3  # neighbours are 0.016 to 0.024 apart
    assert gns_kan.load(limited).overlap_limit is not None

    plain = trained(data, tmp_path / "plain", "--overlap_limit=false")
    assert gns_kan.load(trained(data, tmp_path / "kept", f"--init_from={plain}")).overlap_limit is None
    added = trained(data, tmp_path / "added", f"--init_from={plain}", "--overlap_limit=true")
    assert gns_kan.load(added).calibration.grains == gns_kan.load(limited).calibration.grains
