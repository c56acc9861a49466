"""Trajectories whose particles come and go, with their radii, names and parameters."""

from dataclasses import replace

import h5py
import numpy as np
import pytest

from gns_kan.data.checks import statistics_findings
from gns_kan.data.fields import predicted_fields
from gns_kan.data.formats.hdf5 import read_hdf5, write_hdf5
from gns_kan.data.formats.npz import read_npz, write_npz
from gns_kan.data.neighbours import suitable_radius
from gns_kan.data.rounding import rounding_step
from gns_kan.data.spacing import nearest_distance, particle_spacing
from gns_kan.data.statistics import gravity_per_frame, motion_statistics
from gns_kan.data.trajectory import Trajectory, refuse_unmodelled
from gns_kan.data.trajectory_statistics import field_ranges, statistics_of
from gns_kan.runtime.errors import InputError
from tests import helpers

LABELS = {"run": "test/Lauf ü3", "parameters": {"friction": 0.3, "note": "=1+1 <b>"}}


def with_gaps(whole, seed=0):
    """Each particle keeps a random stretch of its frames, which may be empty."""
    frames, count, _ = whole.positions.shape
    first, end = np.sort(np.random.default_rng(seed).integers(-2, frames + 3, (2, count)), axis=0)
    numbers = np.arange(frames)[:, None]
    positions = np.where(((first <= numbers) & (numbers < end))[..., None], whole.positions, np.nan)
    fields = {"pressure": positions[..., 0] * 3}
    return Trajectory.checked("run", positions, whole.particle_types, whole.material, None, fields, gaps=True)


@pytest.mark.parametrize("seed", range(5))
def test_presence_agrees_with_the_positions_in_any_part_and_in_the_file(seed, tmp_path):
    trajectory = with_gaps(helpers.trajectory(30, kinematic=3), seed)
    write_hdf5(tmp_path / "train.h5", [trajectory])
    [stored] = read_hdf5(tmp_path / "train.h5")
    for frames in (np.s_[:], np.s_[seed:], np.s_[1 : 11 - seed : 2], np.s_[seed::3]):
        part = stored.part(frames)
        np.testing.assert_array_equal(part.positions, trajectory.positions[frames])
        np.testing.assert_array_equal(part.fields["pressure"], trajectory.fields["pressure"][frames])
        present = [part.present(frame) for frame in range(len(part.positions))]
        np.testing.assert_array_equal(present, ~np.isnan(trajectory.positions[frames, :, 0]))


@pytest.mark.parametrize(("where", "value"), [(np.s_[4, 2], np.nan), (np.s_[0, 2, 1], np.nan), (np.s_[3, 2], np.inf)])
def test_a_particle_that_returns_or_is_half_there_is_refused(where, value):
    positions = helpers.trajectory(5).positions
    assert not Trajectory.checked("run", positions, 6, gaps=True).has_gaps
    positions[where] = value
    with pytest.raises(InputError, match="particle 2; expected finite numbers over the one unbroken stretch"):
        Trajectory.checked("run", positions, 6, gaps=True)


def test_only_gaps_raise_the_version_and_a_file_must_keep_to_its_lifetimes(tmp_path):
    whole = replace(helpers.trajectory(9000), radius=np.linspace(1, 2, 9000), **LABELS)
    for write, read, name in [(write_npz, read_npz, "a.npz"), (write_hdf5, read_hdf5, "a.h5")]:
        write(tmp_path / name, [whole, helpers.trajectory(5)])
        labelled, plain = read(tmp_path / name)
        assert {"run": labelled.run, "parameters": labelled.parameters} == LABELS
        np.testing.assert_array_equal(labelled.radius, whole.radius)
        assert (plain.run, plain.parameters, plain.radius) == (None, {}, None)
    with h5py.File(tmp_path / "a.h5", locking=False) as file:
        assert (file.attrs["format_version"], set(file["trajectory_0"])) == (1, {"positions", "particle_type"})

    trajectory = with_gaps(helpers.trajectory(30))
    with pytest.raises(InputError, match=r"come and go.*leaving out --format npz"):
        write_npz(tmp_path / "b.npz", [trajectory])
    write_hdf5(tmp_path / "b.h5", [trajectory])
    with h5py.File(tmp_path / "b.h5", "a") as file:
        assert file.attrs["format_version"] == 3
        file["trajectory_0/positions"][5] = np.nan
    with pytest.raises(InputError, match=r"b\.h5.*nan in frame 5"):
        read_hdf5(tmp_path / "b.h5")[0].positions[:]


def test_a_chute_takes_little_more_room_than_its_present_particles(tmp_path):
    rng = np.random.default_rng(0)
    age = np.arange(100)[:, None] - rng.integers(0, 100, 8000)  # in no order, as when ids are used again
    present = (age >= 0) & (age < 5)
    positions = np.where(present[..., None], rng.random((100, 8000, 2), np.float32), np.nan)
    write_hdf5(tmp_path / "a.h5", [Trajectory.checked("chute", positions, 6, gaps=True)])
    assert (tmp_path / "a.h5").stat().st_size < 3 * positions[present].nbytes < positions.nbytes / 6


def test_advice_to_skip_keeps_what_was_skipped():
    with pytest.raises(InputError, match=r"holds step_context, .* --skip force step_context$"):
        refuse_unmodelled("train.tfrecord", ["force", "step_context"], ["force"])


@pytest.mark.parametrize("seed", range(5))
def test_statistics_are_those_of_the_particles_that_are_there(seed):
    whole = helpers.trajectory(12, kinematic=2, seed=seed)
    trajectory = replace(with_gaps(whole, seed), mass=np.arange(1.0, 13))
    positions = trajectory.positions[:, trajectory.moving].astype(np.float64)
    measured = motion_statistics([trajectory])
    for order, name in enumerate(["vel", "acc"], start=1):
        differences = np.diff(positions, order, axis=0)
        assert measured[f"{name}_mean"] == pytest.approx(np.nanmean(differences, axis=(0, 1)))
        assert measured[f"{name}_std"] == pytest.approx(np.nanstd(differences, axis=(0, 1)))
    [found] = statistics_of([trajectory])
    mass = trajectory.mass[trajectory.moving]
    centre = np.ma.average(np.ma.masked_invalid(positions), axis=1, weights=mass)
    squares = np.ma.masked_invalid(np.square(np.diff(positions, axis=0)).sum(axis=2))
    np.testing.assert_allclose(found.centre, centre.filled(np.nan))
    np.testing.assert_allclose(found.square_speed, np.ma.average(squares, axis=1, weights=mass).filled(0))
    np.testing.assert_array_equal(found.span.T, [np.nanmin(positions, (0, 1)), np.nanmax(positions, (0, 1))])
    pressure = trajectory.fields["pressure"]
    assert field_ranges([trajectory]) == {"pressure": (np.nanmin(pressure), np.nanmax(pressure))}
    assert predicted_fields([trajectory])[0].std == pytest.approx([np.nanstd(pressure[:, trajectory.moving])])


def test_a_rain_of_rounded_lattices_shows_its_gravity_spacing_and_rounding():
    lattice = np.stack(np.meshgrid(np.arange(12), np.arange(12)), axis=2).reshape(-1, 2) * 0.0123 + 0.4
    age = np.arange(40.0)[:, None] - np.repeat([3, 21], len(lattice))  # some frames are empty, the first and last too
    age[(age < 0) | (age > 14)] = np.nan
    positions = np.tile(lattice, (2, 1)) + age[..., None] ** 2 / 2 * [0, -1e-3]
    rain = Trajectory.checked("rain", positions.round(6), 6, gaps=True)
    metadata = helpers.metadata(gravity=None, radius=0.02, **motion_statistics([rain]))
    assert gravity_per_frame([rain], metadata) == pytest.approx([0, -1e-3], abs=1e-6)
    assert nearest_distance(rain.positions[5]) == pytest.approx(0.0123)
    assert particle_spacing([rain]) == pytest.approx(0.0123, rel=0.02)
    assert suitable_radius([rain], np.zeros(2)) == pytest.approx(0.0123 * (2**0.5 + 2) / 2, rel=0.01)
    assert rounding_step([replace(rain, positions=rain.positions.round(3))]) == pytest.approx(1e-3)
    assert not list(statistics_findings([rain], metadata))
