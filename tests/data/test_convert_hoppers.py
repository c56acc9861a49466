"""Particles that come and go in a solver's frames."""

import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gns_kan
from tests.data.converting import converted, dump, dump_of, flight, only_run, refusal, write_frames

pytestmark = pytest.mark.usefixtures("here")


def chute(frames):
    """[frames, particles, 2]: in each frame two particles come at y = 0.9, and those past y = -1 go."""
    age = np.arange(frames)[:, None] - np.arange(frames).repeat(2)
    x = np.random.default_rng(0).uniform(0.5, 1.5, 2 * frames) + 0 * age
    y = 0.9 - 0.09 * age
    return np.where(((age >= 0) & (y > -1))[..., None], np.dstack([x, y]), np.nan)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000))
def test_each_particle_is_stored_in_the_frames_that_have_it(tmp_path_factory, seed):
    random = np.random.default_rng(seed)
    first = np.sort(random.integers(-6, 9, 36).clip(min=0))
    end = first + random.integers(1, 12, 36)
    first[:3], end[:3] = 0, 12
    frames = np.arange(12)[:, None]
    positions = np.where(((first <= frames) & (frames < end))[..., None], flight(), np.nan)
    folder = tmp_path_factory.mktemp("gaps")
    (folder / "run.dump").write_text(dump_of(positions, range(12), radius=np.linspace(1e-3, 2e-3, 36)))
    [run] = gns_kan.convert(folder / "run.dump", folder / "out", split="train").read("train")
    np.testing.assert_array_equal(run.positions, positions)
    np.testing.assert_array_equal(run.radius, np.linspace(1e-3, 2e-3, 36))


def test_the_side_that_grains_leave_by_is_open_though_the_box_is_fixed():
    empty = np.full((2, 80, 2), np.nan)
    Path("run.dump").write_text(dump_of(np.vstack([empty, chute(40), empty]), range(44)))
    dataset = converted("run.dump", "--split=train")
    np.testing.assert_array_equal(dataset.read("train")[0].positions, chute(40))
    assert dataset.metadata.walls == [[True, True], [False, True]]


@pytest.mark.parametrize("later", [22, 25], ids=["at once", "after a while"])
def test_an_id_that_is_given_again_is_a_new_particle(later):
    positions = chute(40)
    positions[..., 0] = 1 + 0.01 * (np.arange(80) % 2) + 0 * positions[..., 0]
    ids = np.arange(80)
    ids[2 * later] = 0
    Path("run.dump").write_text(dump_of(positions, range(40), ids))
    np.testing.assert_array_equal(only_run("run.dump").positions, positions)


def test_a_row_number_named_id_loses_to_the_true_one_as_particles_go():
    positions = chute(30)
    frames = []
    for step, points in enumerate(positions):
        present = np.flatnonzero(~np.isnan(points[:, 0]))
        frames.append(dump(step, [(row, k, *points[k]) for row, k in enumerate(present)], "id grain_id x y"))
    Path("run.dump").write_text("".join(frames))
    np.testing.assert_array_equal(only_run("run.dump").positions, positions)


def test_a_long_chute_is_cut_into_parts_that_stay_in_one_split():
    for name, shift in {"a": 0, "b": 0.1, "c": 0.2}.items():
        Path("in", name).mkdir(parents=True)
        Path("in", name, "run.dump").write_text(dump_of(chute(300) + np.array([shift, 0]), range(300)))
    dataset = converted("in")
    for split in ("train", "valid", "test"):
        parts = dataset.read(split)
        assert [len(part.positions) for part in parts] == [100, 106, 106]
        assert len({part.run for part in parts}) == 1
    expected = chute(300)[94:200]
    np.testing.assert_array_equal(parts[1].positions[:][..., 1], expected[:, ~np.isnan(expected).all((0, 2)), 1])


@pytest.mark.parametrize("order", ["appended", "shuffled"])
def test_particles_without_ids_are_followed_by_their_motion_and_size(order):
    positions = chute(40)
    radii = np.linspace(0.001, 0.002, 80) if order == "shuffled" else np.full(80, 0.001)
    if order == "appended":  # each comes just where the one before it did
        positions = positions[:20, :40] * [0, 1] + np.c_[0.5 + np.arange(40) % 2, np.zeros(40)]
    Path("in").mkdir()
    for frame, points in enumerate(positions):
        rows = np.flatnonzero(~np.isnan(points[:, 0]))
        rows = np.random.default_rng(frame).permutation(rows) if order == "shuffled" else rows
        np.savetxt(f"in/p{frame}.txt", np.c_[points[rows], radii[rows]], "%.17g", header="x y radius")
    run = only_run("in/p*.txt")
    np.testing.assert_array_equal(run.positions[:][:, np.argsort(run.radius, kind="stable")], positions)


def test_particles_without_ids_that_cannot_be_followed_are_refused_with_a_way_on(tmp_path, capsys):
    write_frames("in", flight()[:, :30] + 0.005)
    write_frames("in", flight(4))
    line = refusal(capsys, tmp_path, "in", "--split=train")
    assert "36 particles become 30 with no ids" in line
    run = only_run("in", *re.search("--frames .*", line)[0].split())
    np.testing.assert_array_equal(run.positions, flight()[4:, :30] + 0.005)


@pytest.mark.parametrize("rows", [0, 20])
def test_a_frame_that_lacks_rows_is_not_taken_for_particles_that_go(tmp_path, capsys, rows):
    write_frames("in", flight(), columns={"id": np.arange(36)})
    Path("in/p3.csv").write_text("".join(Path("in/p3.csv").read_text().splitlines(keepends=True)[: 1 + rows]))
    line = refusal(capsys, tmp_path, "in", "--split=train")
    assert re.search(f"from 36 to {rows} for one frame .*p3.csv.*--frames 4 11", line)


@pytest.mark.parametrize("preset", ["small", "fast"])
def test_grains_that_come_and_go_train_with_the_settings_for_grains(preset):
    Path("run.dump").write_text(dump_of(chute(40), range(40), radius=np.linspace(0.01, 0.02, 80)))
    data = converted("run.dump", "--split=train")
    flags = {"ntraining_steps": 4, "unroll_steps": 2, "frames_per_step": 2 if preset == "fast" else None}
    simulator = gns_kan.Trainer(data, "model", preset=preset, **flags).fit()
    grains = simulator.calibration.grains
    assert np.isfinite([grains.deepest_overlap, grains.wall_clearance]).all()
    assert np.isfinite(gns_kan.evaluate(simulator, data, "train").summary()["rollout_mse"])
