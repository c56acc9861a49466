"""Which sides `convert` takes for walls, and the flags that name axes."""

from pathlib import Path

import numpy as np
import pytest

from gns_kan.data.dataset import Dataset
from tests.data.converting import converted, dump, flight, lattice, refusal, write_frames

OPEN, WALL = False, True


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def collapse(frames=40):
    """A column of 8 x 16 particles at the origin spreads to a wedge along x, and comes to rest."""
    x, y = (lattice(8, 16) + 0.005).T
    wedge = np.stack([x * (1 + 2.5 * (1 - y / 0.16)) * (0.2 + 10 * x), y * 0.6], axis=1)
    share = np.sin(np.minimum(np.arange(frames) / (0.6 * frames), 1) * np.pi / 2)[:, None, None] ** 2
    return (1 - share) * np.stack([x, y], axis=1) + share * wedge


def walls_of(positions, *flags):
    np.save("run.npy", positions)
    metadata = converted("run.npy", "--split=train", *flags).metadata
    return metadata.walls or np.ones((metadata.dim, 2), bool).tolist()


def test_a_column_has_a_wall_and_a_floor_and_its_top_and_front_are_open(capsys):
    positions = collapse()
    assert walls_of(positions) == [[WALL, OPEN], [WALL, OPEN]]
    reach = np.stack([positions.min(axis=(0, 1)), positions.max(axis=(0, 1))], axis=1)
    np.testing.assert_array_equal(Dataset("out").metadata.bounds, reach)
    assert f"Open sides, as nothing does: upper x at {reach[0, 1]:.6g}, upper y" in capsys.readouterr().out
    assert converted("out", output="again").metadata == Dataset("out").metadata


def test_a_collapse_in_a_channel_with_z_up_has_side_walls():
    x, z = collapse().transpose(2, 0, 1)
    positions = np.concatenate([np.stack([x, np.full_like(x, 0.01 * row), z], axis=2) for row in range(5)], axis=1)
    assert walls_of(positions) == [[WALL, OPEN], [WALL, WALL], [WALL, OPEN]]


def test_gravity_says_which_side_is_the_top():
    flipped = collapse() * [1, -1]
    assert walls_of(flipped, "--dt=1", "--gravity", 0, 1e-4) == [[WALL, OPEN], [OPEN, WALL]]


@pytest.mark.parametrize("speed", [(0, 0), (1e-3, 6e-3)], ids=["dropped", "thrown"])
def test_a_block_in_flight_has_no_walls(speed):
    time = np.arange(150)[:, None, None]
    assert walls_of(lattice() + time * speed + time**2 * [0, -3e-5]) == [[OPEN, OPEN], [OPEN, OPEN]]


def test_a_block_that_slides_to_rest_has_only_a_floor():
    time = np.minimum(np.arange(100), 60)[:, None, None]
    positions = lattice() + (time - time**2 / 120) * [0.01, 0]
    assert walls_of(positions, "--dt=1", "--gravity", 0, -1e-3) == [[OPEN, OPEN], [WALL, OPEN]]


def test_a_gas_that_bounces_in_a_box_has_walls_all_round():
    random = np.random.default_rng(0)
    straight = random.random((50, 2)) + random.normal(0, 0.01, (50, 2)) * np.arange(100)[:, None, None]
    assert walls_of(1 - np.abs(straight % 2 - 1)) == [[WALL, WALL], [WALL, WALL]]


def test_a_soft_bounce_shows_a_wall():
    time = np.arange(-40, 40)[:, None, None]
    assert walls_of(lattice() - np.hypot(time, 3) * [0.006, 0])[0] == [OPEN, WALL]


def test_a_floor_of_kinematic_particles_is_no_wall():
    floor = np.broadcast_to(np.stack([0.01 * np.arange(40), np.full(40, -0.005)], axis=1), (40, 40, 2))
    write_frames("in", np.concatenate([collapse(), floor], axis=1), columns={"type": [1] * 128 + [2] * 40})
    metadata = converted("in", "--split=train", "--kinematic_types", 2).metadata
    assert (metadata.walls, metadata.bounds[1][0]) == ([[WALL, OPEN], [OPEN, OPEN]], -0.005)


def test_bounds_are_walls_unless_they_are_infinite(capsys):
    assert walls_of(flight(), "--bounds", "-inf", 2, 0, "inf") == [[OPEN, WALL], [WALL, OPEN]]
    assert Dataset("out").metadata.bounds == [[flight()[..., 0].min(), 2], [0, flight()[..., 1].max()]]
    assert "Open sides" not in capsys.readouterr().out


def test_the_fixed_sides_of_a_lammps_box_are_walls():
    rows = [[(number, 1, x, y, 0) for number, (x, y) in enumerate(points)] for points in flight()]
    Path("run.dump").write_text("".join(dump(step, rows[step], "id type x y z", "ff fs pp") for step in range(12)))
    metadata = converted("run.dump", "--split=train").metadata
    assert metadata.bounds == [[0, 2], [-1, flight()[..., 1].max()]]
    assert metadata.walls == [[WALL, WALL], [WALL, OPEN]]


def test_solvers_runs_as_bare_frames(shared, sand):
    for name, folder in {"sand2d": shared / "sand2d", "generated": sand}.items():
        Path(name).mkdir()
        for index, run in enumerate(Dataset(folder).read("train")):
            np.save(f"{name}/run{index}.npy", run.positions)
    assert converted("sand2d", output="a").metadata.walls == [[WALL, WALL], [WALL, OPEN]]
    assert converted("generated", output="b").metadata.walls[1] == [WALL, OPEN]
    [grains] = converted(shared / "dem2d" / "valid" / "run00", "--split=test", output="dem").read("test")
    assert walls_of(grains.positions[:]) == [[WALL, OPEN], [WALL, OPEN]]


@pytest.mark.parametrize(
    "flags", [["--bounds", 0, 2, 0, 1], ["--bounds", 0, 2, -5, 5, 0, 1, "--gravity", 0, 0, -6e-5]], ids=["2D", "3D"]
)
def test_flags_name_the_sources_axes_after_one_is_dropped(tmp_path, capsys, flags):
    write_frames("in", np.insert((flight() - [0, 0.499]) % 1, 1, 7, axis=2), "xyz", {"id": np.arange(36)})
    metadata = converted("in", "--split=train", "--periodic", "z", "--dt=1", *flags, output="kept").metadata
    assert (metadata.periodic, metadata.bounds, metadata.gravity) == ([False, True], [[0, 2], [0, 1]], [0, -6e-5])
    assert metadata.acc_std == pytest.approx([0, 0], abs=1e-9)
    assert "names y, and the data has the axes x, z" in refusal(capsys, tmp_path, "in", "--split=test", "--periodic=y")
    assert "--gravity is -9 along y" in refusal(capsys, tmp_path, "in", "--split=test", "--gravity", 0, -9, 0)
