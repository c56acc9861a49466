"""That every file, column, unit and type is used rightly, or named as left out."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from gns_kan.data.dataset import write_dataset
from gns_kan.data.statistics import motion_statistics
from gns_kan.data.trajectory import Trajectory
from tests import helpers
from tests.data.converting import converted, dump, flight, refusal, write_frames

RADII = np.linspace(0.002, 0.004, 36)


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_typed(folder, types):
    rows = [[(k, types[k % len(types)], x, y, 0) for k, (x, y) in enumerate(points)] for points in flight()]
    Path(folder).mkdir()
    text = "".join(dump(step, rows[step], "id type x y z", "ff ff pp") for step in range(12))
    Path(folder, "run.dump").write_text(text)


def write_featured(folder, seed, **features):
    run = Trajectory.checked("", flight(seed=seed), 6, np.array([list(features.values())]))
    metadata = helpers.metadata(material_names=list(features), **motion_statistics([run]))
    write_dataset(Path(folder), {"train": [run]}, metadata)


@pytest.mark.parametrize(
    ("columns", "flags", "mass"),
    [
        ({"radius": RADII}, [], 4 / 3 * np.pi * RADII**3),
        ({"Radius [m]": RADII}, ["--material_fields", "radius"], 4 / 3 * np.pi * RADII**3),
        ({"radius": RADII}, ["--format=npz"], 4 / 3 * np.pi * RADII**3),
        ({"diameter": 2 * RADII, "density": 1 / RADII}, [], 4 / 3 * np.pi * RADII**2),
        ({"radius": RADII}, ["--grains=discs"], np.pi * RADII**2),
        ({"radius": RADII, "mass": RADII}, [], RADII),
        ({"radius": RADII, "density": np.arange(1, 13)[:, None] * RADII}, [], 4 / 3 * np.pi * RADII**3),
    ],
    ids=["radius", "as a feature", "npz", "diameter and density", "discs", "mass wins", "a density that changes"],
)
def test_masses_follow_from_the_radii(capsys, columns, flags, mass):
    write_frames("in", flight(), columns=columns)
    [run] = converted("in", "--split=train", *flags).read("train")
    assert run.mass == pytest.approx(mass)
    assert ("Masses follow from" in capsys.readouterr().out) == ("mass" not in columns)
    assert converted("in", "--split=train", "--skip=mass", output="equal").read("train")[0].mass is None


def test_runs_in_different_units_are_scaled(capsys):
    time = np.arange(12)[:, None]
    write_frames("in/a", flight(), ["x [m]", "y [m]"], {"time [s]": time / 100, "E (MPa)": 2})
    write_frames("in/b", 1000 * flight(seed=1), ["x [mm]", "y [mm]"], {"time [ms]": time * 10, "E (kPa)": 3000})
    dataset = converted("in", "--split=train", "--material_fields", "E")
    first, second = dataset.read("train")
    np.testing.assert_allclose([first.positions, second.positions], [flight(), flight(seed=1)])
    assert (dataset.metadata.dt, first.material[0], second.material[0]) == pytest.approx((0.01, 2e6, 3e6))
    assert "length in m, time in s, E in Pa" in capsys.readouterr().out
    alone = converted("in/b", "--split=train", output="alone").read("train")[0]
    np.testing.assert_array_equal(alone.positions, 1000 * flight(seed=1))


@pytest.mark.parametrize(
    ("headings", "message"),
    [
        (["x [px]", "y [px]"], r"length is in mm in .*a/p0.csv and in px in .*b/p0.csv"),
        (["x", "y"], r"length is in mm in .*a/p0.csv and has no unit in .*b/p0.csv"),
        (["x [mm]", "y [m]"], r"x \[mm\], y \[m\] differ in their unit"),
    ],
)
def test_units_that_cannot_be_scaled_are_refused(tmp_path, capsys, headings, message):
    write_frames("in/a", flight(), ["x [mm]", "y [mm]"])
    write_frames("in/b", flight(seed=1), headings)
    assert re.search(message, refusal(capsys, tmp_path, "in", "--split=train"))


def test_features_of_datasets_are_matched_by_name(tmp_path, capsys):
    write_featured("a", 0, mu=0.5, r=2)
    write_featured("b", 1, r=3, mu=0.25)
    dataset = converted("a", "b", output="both")
    assert dataset.metadata.material_names == ["mu", "r"]
    assert [run.material[0].tolist() for run in dataset.read("train")] == [[0.5, 2], [0.25, 3]]
    write_featured("c", 2, radius=4, mu=0.75)
    line = refusal(capsys, tmp_path, "a", "c")
    assert re.search("features mu, r, and c has the features radius, mu; pass --material_fields mu$", line)
    runs = converted("a", "c", "--material_fields", "mu").read("train")
    assert [run.material[0].tolist() for run in runs] == [[0.5], [0.75]]
    assert "Features not used: r, radius" in capsys.readouterr().out


def test_runs_are_found_at_any_depth_and_all_else_is_named(capsys):
    for seed, folder in enumerate(["in/a", "in/b", "in/more/c", "in/more/d/output"]):
        write_frames(folder, flight(seed=seed), columns={"stress": 1})
    Path("in/a/log.txt").touch()
    Path("in/more/d/loop").symlink_to("..")
    runs = converted("in", "--split=train").read("train")
    np.testing.assert_array_equal([run.positions for run in runs], [flight(seed=seed) for seed in range(4)])
    told = capsys.readouterr().out
    assert "Files not used: in/a/log.txt\n" in told
    assert "Columns not used: stress." in told


def test_tables_that_are_no_runs_and_skipped_folders_are_named(capsys):
    write_frames("in/a", flight())
    write_frames("in/a/mesh", flight(1))
    write_frames("in/old", flight(seed=1))
    Path("in/runs.csv").write_text("run,friction\na,0.5\n")
    assert len(converted("in", "--split=train", "--skip=old").read("train")) == 1
    assert "Files not used: in/old, in/runs.csv, in/a/mesh/p0.csv\n" in capsys.readouterr().out


def test_the_pieces_that_vtk_files_list_are_no_further_runs(capsys):
    vtk = pytest.importorskip("pyevtk.hl")
    Path("in/frames").mkdir(parents=True)
    for frame, (x, y) in enumerate(flight().transpose(0, 2, 1).copy()):
        vtk.pointsToVTK(f"in/frames/p{frame}", x, y, 0 * x, {"T": 300 + x})
    entries = "".join(f'<DataSet timestep="{frame}" file="frames/p{frame}.vtu"/>' for frame in range(12))
    Path("in/run.pvd").write_text(f"<VTKFile><Collection>{entries}</Collection></VTKFile>")
    assert len(converted("in", "--split=train").read("train")) == 1
    told = capsys.readouterr().out
    assert "Files not used" not in told
    assert "Columns not used: T." in told


def test_folders_named_for_splits_keep_their_runs():
    for seed, folder in enumerate(["test/a", "test/b", "train/a", "val/a"]):
        write_frames(f"in/{folder}", flight(seed=seed)[:, : 30 + seed])
    dataset = converted("in")
    counts = [[len(run.particle_types) for run in dataset.read(split)] for split in ("train", "valid", "test")]
    assert counts == [[32], [33], [30, 31]]


def test_a_run_and_its_copy_are_dealt_to_one_split(capsys):
    for seed in range(3):
        write_frames(f"in/run{seed}", flight(seed=seed))
        write_frames(f"in/run{seed}_copy", flight(seed=seed)[:, ::-1].astype("f4"))
    dataset = converted("in")
    for split in ("train", "valid", "test"):
        run, copy = dataset.read(split)
        np.testing.assert_allclose(run.positions, copy.positions[:][:, ::-1], rtol=1e-6)
    assert "run0_copy is the same run as in/run0" in capsys.readouterr().out


def test_runs_saved_at_different_intervals_are_refused_whatever_dt_says(tmp_path, capsys):
    write_frames("steps/a", flight(), every=100)
    write_frames("steps/b", flight(24, seed=1)[::2], every=200)
    line = refusal(capsys, tmp_path, "steps", "--dt=0.01")
    assert re.search("100 steps apart in steps/a and 200 in steps/b.*--skip step", line)
    assert converted("steps", "--dt=0.01", "--skip=step", output="a").metadata.dt == 0.01
    write_frames("times/a", flight(), columns={"time": 0.01 * np.arange(12)[:, None]})
    write_frames("times/b", flight(24, seed=1)[::2], columns={"time": 0.02 * np.arange(12)[:, None]})
    line = refusal(capsys, tmp_path, "times", "--dt=0.01")
    assert re.search("0.01 apart in time in times/a and 0.02 in times/b.*--skip time", line)
    assert converted("times", "--dt=0.03", "--skip=time", output="b").metadata.dt == 0.03


def test_a_type_is_the_same_in_every_conversion_and_is_stored():
    write_typed("a", [9, 0, 1])
    write_typed("b", [9, 2])
    first, second = (converted(name, "--split=train", output=f"{name}_out") for name in "ab")
    assert first.read("train")[0].particle_types[0] == second.read("train")[0].particle_types[0] == 8
    assert (first.metadata.type_names, second.metadata.type_names) == ({"0": 0, "1": 1, "9": 8}, {"2": 2, "9": 8})
    assert converted("a_out", "b_out").metadata.type_names == {"0": 0, "1": 1, "2": 2, "9": 8}


@pytest.mark.parametrize("types", [[0, 3], [8, 9, 1], list(range(1, 12))])
def test_types_that_would_meet_are_refused_with_advice_that_works(tmp_path, capsys, types):
    write_typed("in", types)
    advice = refusal(capsys, tmp_path, "in", "--split=train").partition("; pass ")[2].split()
    names = converted("in", "--split=train", *advice).metadata.type_names
    assert (len(names), len(set(names.values()))) == (len(types), min(8, len(types)))


def test_the_types_flag_works_on_frames_and_on_datasets(tmp_path, capsys):
    write_typed("in", [1, 9])
    frames = converted("in", "--split=train", "--types", "1=6", "9=2", output="a")
    assert (frames.read("train")[0].particle_types[:2].tolist(), frames.metadata.type_names) == (
        [6, 2],
        {"1": 6, "9": 2},
    )
    again = converted("a", "--types", "9=4", "6=5", output="b")
    assert (again.read("train")[0].particle_types[:2].tolist(), again.metadata.type_names) == ([5, 4], {"1": 5, "9": 4})
    assert "type 1 is 6 in" in refusal(capsys, tmp_path, "a", "b")
    assert "--types names 7" in refusal(capsys, tmp_path, "a", "--types", "7=1")
    write_dataset(Path("bare"), {"train": frames.read("train")}, replace(frames.metadata, type_names=None, source={}))
    assert converted("bare", "--types", "6=2", "2=6").read("train")[0].particle_types[:2].tolist() == [2, 6]
