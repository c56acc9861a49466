"""That each particle stays itself from frame to frame."""

import re
from pathlib import Path

import h5py
import numpy as np
import pytest

from gns_kan.commands import main
from gns_kan.data.dataset import Dataset, write_dataset
from gns_kan.data.trajectory import Trajectory
from tests import helpers
from tests.data.converting import converted, flight, lattice, refusal, write_frames


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def reordered(positions, frame, rows):
    positions = positions.copy()
    positions[frame:, rows] = positions[frame:, np.roll(rows, 1)]
    return positions


def hard_discs(speed, frames=60):
    """A gas in a periodic box of 1, which covers about `speed` spacings in a frame. Collisions exchange momenta."""
    random = np.random.default_rng(0)
    points = 10 * lattice(10, 10) + 0.05
    velocity = random.normal(0, speed / 10, points.shape)
    saved = []
    for step in range(frames * 10):
        saved += [points] if step % 10 == 0 else []
        points = (points + velocity / 10) % 1
        offsets = (points[:, None] - points + 0.5) % 1 - 0.5
        for first, second in np.argwhere(np.triu(np.linalg.norm(offsets, axis=2) < 0.03, 1)):
            normal = offsets[first, second] / np.linalg.norm(offsets[first, second])
            closing = min(0, (velocity[first] - velocity[second]) @ normal)
            velocity[[first, second]] += np.outer([-closing, closing], normal)
    return np.stack(saved)


@pytest.mark.parametrize(
    ("frame", "rows"),
    [(100, np.random.default_rng(0).permutation(36)), (70, [7, 8]), (1, [0, 9, 20]), (119, [3, 30])],
    ids=["all", "two neighbours", "first step", "last step"],
)
def test_rows_reordered_once_are_refused_at_that_frame(tmp_path, capsys, frame, rows):
    positions = flight(120)
    np.save("run.npy", reordered(positions, frame, rows))
    line = refusal(capsys, tmp_path, "run.npy", "--split=train")
    assert f"{len(rows)} of them trade places between frames {frame - 1} and {frame}" in line
    if frame > 1:
        advice = re.search(r"--frames \d+ \d+", line)[0].split()
        [run] = converted("run.npy", "--split=train", *advice).read("train")
        np.testing.assert_array_equal(run.positions, positions[:frame])


def test_one_reordered_run_of_many_is_named_in_frames_and_in_a_dataset(tmp_path, capsys):
    runs = [flight(seed=seed) for seed in range(4)]
    runs[2] = reordered(runs[2], 5, [1, 2, 30])
    for index, positions in enumerate(runs):
        write_frames(f"in/run{index}", positions, columns={"id": np.arange(36)}, every=10)
    assert re.search("run2: has the ids id, .* frames 40 and 50", refusal(capsys, tmp_path, "in"))
    trajectories = [Trajectory.checked("", positions, 6) for positions in runs]
    write_dataset(Path("data"), {"train": trajectories[:2], "test": trajectories[2:]}, helpers.metadata())
    line = refusal(capsys, tmp_path, "data", "--recompute_statistics")
    assert re.search(r"test\.npz, trajectory 0: .* frames 4 and 5", line)


@pytest.mark.parametrize("speed", [0.1, 1])
def test_a_gas_that_collides_and_wraps_is_taken_unless_it_is_reordered(tmp_path, capsys, speed):
    positions = hard_discs(speed)
    flags = ["--split=train", "--periodic", "x", "y", "--bounds", 0, 1, 0, 1]
    np.save("mixed.npy", reordered(positions, 30, np.random.default_rng(0).permutation(100)))
    assert "between frames 29 and 30" in refusal(capsys, tmp_path, "mixed.npy", *flags)
    np.save("gas.npy", positions)
    np.testing.assert_array_equal(converted("gas.npy", *flags).read("train")[0].positions, positions)


def write_shuffled(true_id, row_number):
    """The rows are in one order up to frame 4, and then in another in each frame."""
    positions = flight()
    orders = np.array([np.random.default_rng(max(4, frame)).permutation(36) for frame in range(12)])
    columns = {row_number: np.arange(36), true_id: orders + 100, "cell_id": orders // 4}
    write_frames("in", np.take_along_axis(positions, orders[..., None], axis=1), columns=columns)


@pytest.mark.parametrize(
    ("true_id", "row_number"), [("OriginalParticle_ID", "SortedParticle_ID"), ("grain_id", "id"), ("Idp", "Point ID")]
)
def test_particles_are_matched_by_the_id_that_stays_with_them(capsys, true_id, row_number):
    write_shuffled(true_id, row_number)
    [run] = converted("in", "--split=train", "--radius=1").read("train")
    np.testing.assert_allclose(np.diff(run.positions[:][..., 0], axis=0), 5e-4)
    told = capsys.readouterr().out
    assert f"matched by the column {true_id}" in told
    assert f"Columns not used: {', '.join(sorted([row_number, 'cell_id']))}." in told


def test_a_row_number_named_id_is_refused_until_the_true_id_is_named(tmp_path, capsys):
    write_shuffled("tag", "id")
    assert re.search("frames 4 and 5.*--columns id=NAME", refusal(capsys, tmp_path, "in", "--split=train"))
    [run] = converted("in", "--split=train", "--columns", "id=tag").read("train")
    np.testing.assert_array_equal(run.positions, flight())


def test_rows_that_keep_their_order_win_over_an_id_of_a_sorting():
    ranks = [np.random.default_rng(frame).permutation(36) for frame in range(12)]
    write_frames("in", flight(), columns={"sort_id": ranks})
    np.testing.assert_array_equal(converted("in", "--split=train").read("train")[0].positions, flight())


@pytest.mark.parametrize("source", ["in", "in/particles-0_2-*.h5*", "in/particles-1_2-*.h5", "in/*.h5"])
def test_the_pieces_of_cbgeo_ranks_are_joined(tmp_path, capsys, source):
    Path("in").mkdir()
    for frame, points in enumerate(flight()):
        table = np.rec.fromarrays([np.arange(36), *points.T], names="id,coord_x,coord_y")
        for rank, piece in enumerate(np.split(table, [18 + frame * ("*" not in source)])):
            with h5py.File(f"in/particles-{rank}_2-{100 * frame:04d}.h5", "w") as file:
                file["table"] = piece
    [run] = converted(source, "--split=train", output="whole").read("train")
    np.testing.assert_array_equal(run.positions, flight())
    assert "not used" not in capsys.readouterr().out
    rank = 0 if "1_2" in source else 1
    Path(f"in/particles-{rank}_2-0300.h5").unlink()
    assert f"particles-{rank}_2-0300.h5: is missing" in refusal(capsys, tmp_path, source, "--split=train")


def test_a_lagrangebench_copy_of_deepmind_data_keeps_its_obstacles():
    types = [3] * 6 + [5] * 30
    with h5py.File("train.h5", "w") as file:
        file.create_group("00000").update(position=flight(), particle_type=types)
    assert converted("train.h5").read("train")[0].particle_types.tolist() == types


@pytest.mark.parametrize(("number_format", "named"), [("%.5g", True), ("%.3f", True), ("%.12g", False)])
def test_text_with_few_digits_is_named_by_convert_inspect_and_training(capsys, number_format, named):
    write_frames("in", flight(30) + 12 + 1e-4 * np.sin(np.arange(30))[:, None, None], number_format=number_format)
    converted("in", "--split=train")
    assert main(["inspect", "out"]) == 0
    assert main(["train", "--data_path=out", "--model_path=run", "--ntraining_steps=1", *helpers.TINY_FLAGS]) == 0
    assert capsys.readouterr().out.count("positions are rounded to 0.001,") == (3 if named else 0)


def test_real_runs_are_not_taken_for_reordered(shared):
    assert len(converted(shared / "sand2d").read("train")) == len(Dataset(shared / "sand2d").read("train"))
    assert len(converted(shared / "dem2d" / "valid", "--split=valid", output="dem").read("valid")) == 3


@pytest.mark.parametrize("odd_id", [None, 20.0, 20.5])
def test_shuffled_ids_that_count_up_are_followed_unless_one_is_given_twice(tmp_path, capsys, odd_id):
    positions = flight()
    order = np.array([np.random.default_rng(frame).permutation(36) for frame in range(12)])
    ids = order + 1.0
    if odd_id:
        ids[5:][order[5:] == 9] = odd_id
    write_frames("run", np.take_along_axis(positions, order[..., None], axis=1), columns={"id": ids})
    if odd_id == 20:
        assert "the id 20 is given twice" in refusal(capsys, tmp_path, "run", "--split=train")
        return
    found = converted("run", "--split=train").split("train")[0].positions[:]
    if odd_id:  # particle 9 goes, and another comes in its place
        positions = np.concatenate([positions, positions[:, 9:10]], axis=1)
        positions[5:, 9] = np.nan
        positions[:5, 36] = np.nan
    np.testing.assert_allclose(found, positions, atol=1e-7)
