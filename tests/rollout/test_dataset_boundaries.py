"""Rollouts of trajectories whose particles come and go."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from gns_kan.data.formats.hdf5 import read_hdf5, write_hdf5
from gns_kan.data.outlets import find_outlets
from gns_kan.data.position_errors import frame_errors
from gns_kan.data.trajectory import Trajectory
from gns_kan.evaluation.diagnostics import diagnose
from gns_kan.model.scoring import one_step_mse
from gns_kan.rollout.dataset_rollout import predict
from tests import helpers

METADATA = helpers.metadata(acc_mean=[0.0, 0.0], **helpers.CHUTE)


def rolled_out(simulator, trajectory):
    [monitor] = predict(simulator, [trajectory], METADATA)
    return np.stack(list(monitor.positions()))


def coasting_grid():
    simulator = helpers.simulator(METADATA, **helpers.GRID)
    simulator.decoder.start_at_zero()
    return simulator.eval()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("new_simulator", [helpers.coasting, coasting_grid])
def test_a_model_that_is_right_repeats_the_data(new_simulator, seed, tmp_path):
    chute = helpers.chute(8 if seed % 2 else 40, seed=seed, kinematic=2)  # the few leave some frames empty
    write_hdf5(tmp_path / "test.h5", [chute])
    [stored] = read_hdf5(tmp_path / "test.h5")
    simulator = new_simulator()
    np.testing.assert_allclose(rolled_out(simulator, stored), chute.positions[6:], atol=1e-6)
    assert one_step_mse(simulator, stored, METADATA) < 1e-12


@pytest.mark.parametrize("seed", range(3))
def test_a_rollout_is_the_plain_loop_over_the_particles_that_are_there(seed):
    chute = helpers.chute(seed=seed)
    simulator = helpers.simulator(replace(METADATA, acc_mean=[4e-3, 0.0]), use_kan=0).double()
    true = chute.positions
    first, end = chute.lifetimes.T
    outlet = np.nanmax(true[:, chute.moving, 0]) + 1e-4 * METADATA.radius
    expected = true.copy()
    for frame in range(6, len(true)):
        rows = np.flatnonzero(~np.isnan(expected[frame - 1, :, 0]))
        history = expected[frame - 6 : frame, rows]
        for column, row in enumerate(rows):
            velocity = np.nan_to_num(true[min(first[row] + 1, len(true) - 1), row] - true[first[row], row])
            for earlier in range(frame - 6, first[row]):
                history[earlier - frame, column] = true[first[row], row] + (earlier - first[row]) * velocity
        with torch.no_grad():
            types = torch.tensor(chute.particle_types[rows])
            stepped = simulator(torch.tensor(history).transpose(0, 1), types).numpy()
        expected[frame, first < frame] = np.nan
        for row, position in zip(rows, stepped, strict=True):
            if (frame - first[row] < 6 or not chute.moving[row]) and frame < end[row]:
                position = true[frame, row]
            evaporated = row < 7 and frame >= end[row]
            if not evaporated and position[0] <= outlet:
                expected[frame, row] = position
    assert (np.isnan(expected) != np.isnan(true)).any()  # the model decides when they leave
    np.testing.assert_allclose(rolled_out(simulator, chute), expected[6:], atol=1e-9)


def test_only_an_open_side_that_particles_leave_by_is_an_outlet():
    chute = helpers.chute()
    outlets = find_outlets(chute, METADATA)
    assert np.isfinite(outlets.limits).tolist() == [[False, True], [False, False]]
    assert outlets.removed.any() and not outlets.removed[7:].any()
    walled = find_outlets(chute, helpers.metadata())
    assert np.isinf(walled.limits).all() and walled.removed[7:].any()


def test_a_particle_that_has_left_only_one_side_counts_where_it_left():
    nan = np.nan
    truth = np.array([[0, 0], [1, 1], [nan, 2], [nan, 3], [nan, nan], [nan, nan]])[..., None]
    model = np.array([[0, 0], [0, 1], [0, nan], [3, nan], [3, nan], [nan, nan]])[..., None]
    np.testing.assert_array_equal(list(frame_errors(model, truth)), [0, 1 / 2, (1 + 1) / 2, (4 + 4) / 2, 4, nan])


def test_energies_are_sums_over_the_particles_that_are_present():
    positions = np.full((8, 2, 2), np.nan)
    positions[:, 0] = np.arange(8)[:, None] * [0.1, 0] + [0, 0.5]
    positions[3:6, 1] = np.arange(3)[:, None] * [0.2, 0] + [0, 0.25]
    truth = Trajectory.checked("two", positions, 6, mass=[1, 2], gaps=True)
    curves = diagnose(positions, truth, METADATA, np.array([0, -0.1]))
    both = truth.counts() == 2
    np.testing.assert_allclose(curves.mass, np.where(both, 1, 1 / 3))
    np.testing.assert_allclose(curves.potential, np.where(both, 1, 0.5))
    np.testing.assert_allclose(curves.kinetic, (0.1**2 + both * 2 * 0.2**2) / 2 / 0.1)
    assert curves.dissipated is None


def test_the_energy_that_newcomers_bring_is_no_warning():
    chute = helpers.chute(kinematic=0)
    simulator = helpers.coasting(gravity=[0.0, -1e-3])
    [monitor] = predict(simulator, [chute], replace(METADATA, gravity=None))
    assert len(list(monitor)) == 24 and not monitor.notes().warnings
