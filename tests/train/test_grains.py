"""What training on rollouts adds for grains."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment

import gns_kan
from gns_kan.data.batches import BatchSampler
from gns_kan.model.grains import Grains
from gns_kan.train.feature_noise import FeatureNoise
from gns_kan.train.rollout_buffer import RolloutBuffer
from gns_kan.train.settings import Recipe
from gns_kan.train.spread import spread_errors
from gns_kan.train.unroll import UnrolledLoss
from tests import helpers
from tests.model.scenes import blocks

GRAINS = Grains(column=0, deepest_overlap=0.0, wall_clearance=1.0)


@pytest.mark.parametrize("periodic", [False, True])
def test_the_spread_error_is_that_of_the_best_matching_along_each_open_axis(periodic):
    features = helpers.simulator(helpers.metadata(periodic=[periodic, False]), **helpers.GRID).features
    predicted, truth = np.random.default_rng(0).random((2, 30, 2))
    batch = np.repeat([0, 1], [10, 20])
    state = {"positions": torch.tensor(predicted)[:, None], "particle_types": torch.full([30], 6)}
    errors = spread_errors(features, state | {"batch": torch.tensor(batch)}, torch.tensor(truth)).numpy()
    for scene in (batch == 0, batch == 1):
        expected = 0.0
        for axis in [1] if periodic else [0, 1]:
            costs = np.subtract.outer(predicted[scene, axis], truth[scene, axis]) ** 2
            expected += costs[linear_sum_assignment(costs)].sum() / features.radius**2
        assert errors[scene].sum() == pytest.approx(expected)


def buffer_for(grains):
    """Of two runs, whose second feature is 0.2 in one and 0.6 in the other. Their first 5 particles are kinematic."""
    simulator = helpers.simulator(calibration={"material_features": 2, "grains": grains}, **helpers.GRID)
    run = helpers.trajectory(kinematic=5)
    runs = [replace(run, material=np.tile(np.float32([0.01, friction]), (60, 1))) for friction in (0.2, 0.6)]
    sampler = BatchSampler(simulator.samples(runs, 0), seed=0)
    return RolloutBuffer(simulator, sampler, Recipe(unroll_steps=2, feature_noise=0.5, hold_at_rest=False), {})


@pytest.mark.parametrize(("grains", "deviation"), [(GRAINS, 0.1), (None, 0.0)])
def test_feature_noise_shifts_the_moving_grains_of_a_rollout_alike(grains, deviation):
    buffer = buffer_for(grains)
    random = np.random.default_rng(0)
    shifts = []
    for _ in range(400):
        rollout = buffer.take(0, random)
        shifts.append(buffer.segment(rollout)[0]["material"].numpy() - buffer.trajectories[rollout.trajectory].material)
    shifts = np.array(shifts)
    assert not shifts[:, :5].any()
    assert not np.ptp(shifts[:, 5:], axis=1).any()
    assert shifts[:, -1].std(axis=0) == pytest.approx([0, deviation], rel=0.1)


def test_radii_are_shuffled_among_nearby_grains_so_that_layers_remain():
    run = helpers.trajectory(particles=2000, kinematic=50)
    heights = run.positions[0, :, 1]
    radii = np.float32(np.where(heights > 0.5, 0.006, 0.003) + np.linspace(0, 1e-3, 2000))
    run = replace(run, material=radii[:, None])
    shuffled = FeatureNoise([run], 0.4, 0).material(run, 0, np.random.default_rng(0))[:, 0]
    np.testing.assert_array_equal(np.sort(shuffled), np.sort(radii))
    np.testing.assert_array_equal(shuffled[:50], radii[:50])
    assert (shuffled != radii).mean() > 0.8
    assert np.abs(shuffled - radii)[np.abs(heights - 0.5) > 0.09].max() < 1.1e-3


@pytest.mark.parametrize("grains", [GRAINS, None])
def test_the_spread_counts_only_for_grains(grains):
    buffer = buffer_for(grains)
    start, truth = buffer.segment(buffer.take(0, np.random.default_rng(0)))
    without, weighted = (
        UnrolledLoss(buffer.simulator, Recipe(unroll_steps=2, spread_weight=weight), "fp32", False)(start, truth)[0]
        for weight in (0, 10)
    )
    assert weighted > without if grains else weighted == without


def fast_weights(data, folder, steps, **flags):
    fixed = {"preset": "fast", "device": "cpu", "levels": 2, "batch_size": 2, "validation_interval": 0}
    constant_rate = {"lr_init": 0.01, "lr_decay": 1.0}
    return gns_kan.Trainer(data, folder, ntraining_steps=steps, **fixed, **constant_rate, **flags).fit().state_dict()


def data_with(feature, folder):
    return blocks(folder, {"material_names": [feature]}, material=lambda random: random.uniform(0.005, 0.008, 64))


@pytest.mark.parametrize(("feature", "kept"), [("radius", 0.9), ("friction", 1.0)])
def test_weights_decay_only_for_grains(tmp_path, feature, kept):
    data = data_with(feature, tmp_path / "data")
    plain = fast_weights(data, tmp_path / "plain", 1, weight_decay=0.0)
    decayed = fast_weights(data, tmp_path / "decayed", 1, weight_decay=10.0)
    torch.testing.assert_close(decayed, {name: kept * weight for name, weight in plain.items()})


def test_a_run_with_feature_noise_resumes_exactly(tmp_path):
    data = data_with("radius", tmp_path / "data")
    whole = fast_weights(data, tmp_path / "whole", 6, exact_flight=False)
    fast_weights(data, tmp_path / "broken", 3, exact_flight=False)
    torch.testing.assert_close(fast_weights(data, tmp_path / "broken", 6, exact_flight=False), whole, rtol=0, atol=0)
