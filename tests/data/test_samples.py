from dataclasses import replace

import numpy as np
import pytest
import torch
from torch_geometric.loader import DataLoader

from gns_kan.data.samples import Batches, Samples
from gns_kan.data.statistics import gravity_per_frame, motion_statistics, wall_overshoot
from tests import helpers


def falling(gravity=(0.0, -6e-5), speed=1e-3, frames=30):
    scene, time = helpers.trajectory(), np.arange(frames)[:, None, None]
    return replace(scene, positions=scene.positions[0] + speed * time + np.array(gravity) * time**2 / 2)


def test_noise_is_a_random_walk_that_the_target_undoes_and_kinematic_particles_lack():
    scene = helpers.trajectory(3000, kinematic=100)
    sample = Samples([scene], helpers.metadata(radius=0.01), 6, noise_std=0.01).sample(2, np.random.default_rng(0))
    clean = torch.tensor(scene.positions[2:9]).transpose(0, 1)
    noise = sample.positions - clean[:, :6]
    assert not noise[:100].any()
    assert not noise[:, 0].any()
    np.testing.assert_allclose(noise[100:].diff(dim=1).std((0, 2)), 0.01 * np.sqrt(np.arange(1, 6) / 5), rtol=0.04)
    stepped = 2 * sample.positions[:, -1] - sample.positions[:, -2] + sample.acceleration
    torch.testing.assert_close(stepped, clean[:, 6] + noise[:, -1], rtol=0, atol=1e-6)


def test_a_wrap_is_no_acceleration():
    scene = falling(gravity=(0, 0), speed=0.07)
    samples = Samples([replace(scene, positions=scene.positions % 1)], helpers.metadata(periodic=[True, True]), 3, 0)
    assert max(sample.acceleration.abs().max() for sample in samples) < 1e-12


def test_an_epoch_has_each_window_once_and_ranks_share_one_sequence():
    samples = Samples(
        [helpers.trajectory(count, kinematic=3, seed=count) for count in (10, 20)], helpers.metadata(), 4, 1e-3
    )
    alone = Batches(samples, 4, seed=1)
    starts = {float(each.positions[0, 0, 0]) for step in range(4) for each in alone[step].to_data_list()}
    assert len(starts) == len(samples) == 16
    for step in (0, 7):
        halves = [Batches(samples, 2, 1, rank, ranks=2)[step] for rank in range(2)]
        assert torch.equal(torch.cat([half.positions for half in halves]), alone[step].positions)
        assert halves[0].loss_weight == pytest.approx(2 / (alone[step].particle_types != 3).sum())


def test_an_impact_is_drawn_most_often_and_no_window_is_left_out():
    scene = falling(frames=40)
    scene.positions[21:] = scene.positions[20]
    samples = Samples([scene, replace(scene, particle_types=np.full(60, 3))], helpers.metadata(), 4, 0)
    counts = np.bincount(Batches(samples, 1, seed=0, favour_impacts=True).epoch)
    assert len(counts) == len(samples)
    assert counts.min() == 1
    assert counts.argmax() == np.argmax([sample.acceleration.norm() for sample in samples]) == 21 - 4


def test_pytorch_geometrics_loader_takes_the_samples():
    batch = next(iter(DataLoader(Samples([helpers.trajectory()], helpers.metadata(), 6, 1e-3), batch_size=3)))
    assert batch.positions.shape == (180, 6, 2)
    assert torch.equal(*batch.batch[batch.edge_index])


def test_statistics_of_free_fall():
    statistics = motion_statistics([falling(), falling(frames=12)])
    np.testing.assert_allclose(statistics["acc_mean"], [0, -6e-5], atol=1e-12)
    np.testing.assert_allclose([statistics["vel_mean"][0], *statistics["acc_std"]], [1e-3, 0, 0], atol=1e-9)


def test_gravity_comes_from_metadata_or_free_flight_or_not_at_all():
    np.testing.assert_allclose(gravity_per_frame([], helpers.metadata(gravity=[0, -3.7])), [0, -3.7e-4])
    np.testing.assert_allclose(gravity_per_frame([falling((2e-5, -5e-5))], helpers.metadata()), [2e-5, -5e-5])
    assert gravity_per_frame([helpers.trajectory(frames=50), falling(gravity=(0, 0))], helpers.metadata()) is None


def test_overshoot_counts_moving_particles():
    scene = helpers.trajectory(kinematic=1)
    scene.positions[3, :2] = [[5, 5], [-0.02, 1.01]]
    np.testing.assert_allclose(wall_overshoot([scene], helpers.metadata()), [[0.02, 0], [0, 0.01]], atol=1e-7)
