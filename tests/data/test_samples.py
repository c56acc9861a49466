from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric import transforms
from torch_geometric.loader import DataLoader

from gns_kan.data.batches import BatchSampler
from gns_kan.data.samples import Samples
from gns_kan.data.statistics import gravity_per_frame, motion_statistics
from gns_kan.data.training_range import measure_training_range
from gns_kan.train import training_loss
from tests import helpers
from tests.helpers import falling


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


def scenes_of(*counts):
    scenes = [helpers.trajectory(count, kinematic=3, seed=count) for count in counts]
    return Samples(scenes, helpers.metadata(), 4, 1e-3)


def test_an_epoch_has_each_window_once_and_goes_on_from_any_draw():
    order = BatchSampler(scenes_of(10, 20), seed=1)
    draws = list(islice(order.draws(0), 40))
    assert sorted(index for _, index in draws[16:32]) == list(range(16))
    assert list(islice(order.draws(21), 19)) == draws[21:]


@given(ranks=st.integers(1, 4), passes=st.integers(1, 2), size=st.integers(1, 3), first=st.integers(0, 99))
def test_ranks_share_one_sequence_and_their_loads_differ_by_less_than_a_scene(ranks, passes, size, first):
    order = BatchSampler(samples := scenes_of(10, 20, 200, 90), seed=1)
    [whole] = (alone := next(order.rank_batches(size * ranks * passes, first))).passes
    shares = [next(order.rank_batches(size, first, rank, ranks, passes)) for rank in range(ranks)]
    parts = [part for share in shares for part in share.passes]
    assert sorted(draw for part in parts for draw in part) == sorted(whole)
    loads = [sum(samples.counts(index)[0] for _, index in part) for part in parts]
    assert 0 < min(loads) >= max(loads) - max(samples.counts(index)[0] for _, index in whole)
    assert shares[-1].loss_weight == pytest.approx(ranks / sum(samples.counts(index)[0] - 3 for _, index in whole))
    assert shares[-1].samples_seen == alone.samples_seen == first + len(whole)


def test_a_particle_budget_fills_batches_and_admits_a_larger_scene_alone():
    order = BatchSampler(samples := scenes_of(10, 20, 200), seed=1)
    steps = [
        [samples.counts(k)[0] for _, k in share.passes[0]] for share in islice(order.rank_batches(1, particles=60), 30)
    ]
    assert all(sum(step) <= 60 or step == [200] for step in steps)
    assert max(map(len, steps)) > 2


def test_an_impact_is_drawn_most_often_and_no_window_is_left_out():
    scene = falling(frames=40)
    scene.positions[21:] = scene.positions[20]
    samples = Samples([scene, replace(scene, particle_types=np.full(60, 3))], helpers.metadata(), 4, 0)
    counts = np.bincount(BatchSampler(samples, 0, samples.impact_repeats()).epoch)
    assert len(counts) == len(samples)
    assert counts.min() == 1
    assert counts.argmax() == np.argmax([sample.acceleration.norm() for sample in samples]) == 21 - 4


def test_pytorch_geometrics_loader_takes_the_samples():
    batch = next(iter(DataLoader(Samples([helpers.trajectory()], helpers.metadata(), 6, 1e-3), batch_size=3)))
    assert batch.positions.shape == (180, 6, 2)
    assert torch.equal(*batch.batch[batch.edge_index])


def test_pytorch_geometrics_transforms_see_the_positions_and_cannot_move_them_unnoticed():
    scene = helpers.trajectory(frames=4)
    index = np.arange(4 * 60 * 2, dtype="f4").reshape(4, 60, 2)
    scene = replace(scene, fields={"plasticity_index": index})
    transform = transforms.Compose([transforms.RemoveSelfLoops(), transforms.Distance(norm=False)])
    samples = Samples([scene, scene], helpers.metadata(), 3, 0, transform=transform)
    [batch] = DataLoader(samples, batch_size=2)
    senders, receivers = batch.edge_index.numpy() % 60
    assert (senders != receivers).all()
    distances = np.linalg.norm(scene.positions[2, senders] - scene.positions[2, receivers], axis=1)
    np.testing.assert_allclose(batch.edge_attr[:, 0], distances, rtol=1e-5)
    np.testing.assert_array_equal(batch.plasticity_index, np.concatenate([index[3], index[3]]))
    assert training_loss(helpers.simulator(), batch).isfinite()
    for moving in (transforms.RandomRotate(30), transforms.RandomJitter(0.1), transforms.RandomFlip(0, p=1)):
        with pytest.raises(ValueError, match="a transform has moved pos"):
            training_loss(helpers.simulator(), moving(samples[0]))
    with pytest.raises(ValueError, match="removed particles"):
        training_loss(helpers.simulator(), samples[0].subgraph(torch.arange(30)))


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
    np.testing.assert_allclose(
        measure_training_range([scene], helpers.metadata(), None).overshoot, [[0.02, 0], [0, 0.01]], atol=1e-7
    )


def test_statistics_are_numpys_whatever_is_read_at_a_time(monkeypatch):
    monkeypatch.setattr("gns_kan.data.lifetimes.STRETCH", 500)
    scene = helpers.trajectory(frames=23, kinematic=9)
    velocity = np.diff(scene.positions[:, 9:].astype(float), axis=0)
    found = motion_statistics([scene])
    np.testing.assert_allclose(found["vel_mean"], velocity.mean((0, 1)))
    np.testing.assert_allclose(found["acc_std"], np.diff(velocity, axis=0).std((0, 1)))
    assert measure_training_range([scene], helpers.metadata(), None).top_speed == pytest.approx(
        np.hypot(*velocity.T).max()
    )


def test_unwrapped_coordinates_give_the_same_sample():
    scene, metadata = falling(), helpers.metadata(periodic=[True, False])
    unwrapped = replace(scene, positions=scene.positions + np.arange(60)[:, None] * [1, 0])
    pair = (
        Samples([each], metadata, 3, 0, coarse=True).sample(4, np.random.default_rng(0)) for each in (scene, unwrapped)
    )
    torch.testing.assert_close(*(each.to_dict() for each in pair))
