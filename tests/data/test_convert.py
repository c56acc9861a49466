import gzip
import re

import h5py
import numpy as np
import pytest

from gns_kan.commands import main
from gns_kan.data.dataset import Dataset
from tests import helpers
from tests.data.converting import converted, dump, refusal

POSITIONS = helpers.falling((0, -9.81 * 0.0025**2), frames=12, particles=40).positions


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()


def write_csv(folder, frames=POSITIONS, numbers=range(1, 13), header="id,x,y,note", save=str.encode):
    """With the particles in another order in each frame."""
    for number, points in zip(numbers, frames, strict=False):
        rows = [
            f"{k + 100},{points[k, 0]},{points[k, 1]},a" for k in np.random.default_rng(number).permutation(len(points))
        ]
        (folder / f"frame{number}.csv").write_bytes(save("\n".join([header, *rows, ""])))


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("id,x,y", '"Particle ID", X (m),Y [m]').encode(),
        lambda text: text.replace(",", ";").replace(".", ",").encode(),
        lambda text: ("\n" + text.replace("a\n", "a\n,,,\n\n")).encode(),
        lambda text: text.replace(",", "\t").encode(),
    ],
    ids=["plain", "bom-crlf", "headers", "semicolons", "blank-rows", "tabs"],
)
def test_csv_frames_go_in_numeric_order_and_match_by_id(tmp_path, save):
    write_csv(tmp_path / "in", save=save)
    [scene] = converted("in", "--split=train").split("train")
    np.testing.assert_array_equal(scene.positions, POSITIONS)


def test_a_bare_array_gets_all_of_its_metadata(capsys):
    lattice = 0.01 * np.indices((20, 20)).reshape(2, -1).T + 5e5
    np.save("run.npy", positions := lattice + POSITIONS[:, :1] - POSITIONS[0, 0])
    dataset = converted("run.npy", "--split=test", "--dt=0.0025")
    metadata = dataset.metadata
    np.testing.assert_array_equal(dataset.split("test")[0].positions, positions)
    np.testing.assert_array_equal(metadata.bounds, np.stack([positions.min((0, 1)), positions.max((0, 1))], 1))
    assert (metadata.gravity, metadata.acc_mean) == ([0, -9.81], pytest.approx([0, -9.81 * 0.0025**2], abs=1e-10))
    assert 0.01 * 2**0.5 < metadata.radius < 0.02
    assert "neighbours    7.4 on average, 3 to 8" in capsys.readouterr().out


def test_trajectories_are_dealt_whole_to_the_splits(tmp_path):
    for run in range(10):
        (tmp_path / "in" / str(run)).mkdir()
        write_csv(tmp_path / "in" / str(run), POSITIONS[:8, : 20 + run])
    dataset = converted("in", "--format=npz")
    counts = [[len(each.particle_types) for each in dataset.split(split)] for split in ("train", "valid", "test")]
    assert (list(map(len, counts)), sorted(np.concatenate(counts))) == ([8, 1, 1], list(range(20, 30)))


def test_one_csv_with_times_types_masses_and_a_material(tmp_path):
    rows = [
        f"{t * 0.5},{k},{x},{y},7,{k % 2 + 2},{k + 1},{k / 10}"
        for t in range(12)
        for k, (x, y) in enumerate(POSITIONS[t])
    ]
    (tmp_path / "all.csv").write_text("\n".join(["time,id,x,y,z,type,mass,Phi", *reversed(rows)]))
    dataset = converted("all.csv", "--split=train", "--kinematic_types", 2, "--material_fields", "phi")
    [scene] = dataset.split("train")
    np.testing.assert_array_equal(scene.positions, POSITIONS)
    assert (dataset.metadata.dt, scene.particle_types[:2].tolist(), scene.mass[4]) == (0.5, [3, 0], 5)
    assert scene.material[5] == 0.5


def test_a_lammps_dump_is_unscaled_and_its_type_3_moves(tmp_path):
    text = "".join(dump(50 * t, [(k, 3, x, y, k / 99) for k, (x, y) in enumerate(POSITIONS[t])]) for t in range(12))
    (tmp_path / "run.lammpstrj.gz").write_bytes(gzip.compress(text.encode()))
    dataset = converted("run.lammpstrj.gz", "--split=train")
    [scene] = dataset.split("train")
    np.testing.assert_allclose(scene.positions[:][..., :2], POSITIONS * 2 - [0, 1])
    assert scene.moving.all()
    assert (dataset.metadata.bounds, dataset.metadata.periodic) == (
        [[0, 2], [-1, 1], [0, 39 / 99]],
        [True, False, False],
    )


def test_unsteady_frames_are_named_with_a_way_on(tmp_path, capsys):
    write_csv(tmp_path / "in", numbers=[1, 2, *range(4, 14)])
    assert "--split train, valid or test" in refusal(capsys, tmp_path, "in")
    line = refusal(capsys, tmp_path, "in", "--split=test")
    assert re.search(r"unevenly.*frame2\.csv and .*frame4\.csv.*--frames 4 13", line)
    [run] = converted("in", "--frames", 4, 13, "--split=test").split("test")
    np.testing.assert_array_equal(run.positions, POSITIONS[2:])
    assert "out exists" in refusal(capsys, tmp_path, "in")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("frame5.csv", b"", "frame5.csv: is empty"),
        ("frame5.csv", b"id,a,b\n1,2,3\n", "frame5.csv: has no column x"),
        ("frame5.csv", b"id,x,y\n1,0,5,0,7\n", "frame5.csv, line 2: has 5 cells, and there are 3 columns"),
        ("frame5.csv", b"id,x,y\n1,0.5,\n", "frame5.csv, line 2: y is empty"),
        ("frame5.csv", b"id,x,y\n1,0.5,nan\n", "frame5.csv, line 2: y is nan"),
        ("frame5.csv", b"id,x,y\n1,0,0\n1,1,1\n", "frame5.csv: the id 1 is given twice"),
        ("frame5.csv", "id,x,y\n".encode("utf-16"), "frame5.csv: is not UTF-8"),
        ("../a.dump", dump(0, [(1, 1, 0, 0, 0)] * 3).encode()[:-10], "a.dump, step 0: is cut short"),
        ("../a.dump", b"hello\n", "a.dump: expected a line"),
        ("../a.npy", b"\x93NUMPY", "a.npy: cannot be read"),
        ("../a.h5", b"", "a.h5: cannot be read"),
        ("../a.vtu", b"<VTKFile", "a.vtu: cannot be read"),
        ("../a.pvd", b"<VTKFile", "a.pvd: cannot be read"),
    ],
)
def test_bad_files_get_one_line_and_leave_nothing(tmp_path, capfd, name, content, message):
    write_csv(tmp_path / "in")
    (tmp_path / "in" / name).write_bytes(content)
    assert re.search(message, refusal(capfd, tmp_path, name[3:] if name[0] == "." else "in", "--split=train"))


def test_shuffled_particles_without_ids_are_refused(tmp_path, capsys):
    write_csv(tmp_path / "in", header="label,x,y,note")
    assert "has no ids, and its particles jump" in refusal(capsys, tmp_path, "in", "--split=train")


def liggghts(folder):
    tables = [np.loadtxt(folder / f"particles{step}.dump", skiprows=9) for step in range(1000, 30001, 1000)]
    ids = np.sort(tables[0][:, 0])
    positions = np.full((len(tables), len(ids), 3), np.nan)
    for frame, table in zip(positions, tables, strict=True):
        frame[np.searchsorted(ids, table[:, 0])] = table[:, 2:5]
    return positions


def raw_floats(file, shape, first):
    """The frames of a TFRecord file, found by their length: `first` is how that is written before each."""
    parts = file.read_bytes().split(first)[2:]  # the types have that length too
    return np.stack(
        [np.frombuffer(part, "<f4", np.prod(shape)).reshape(shape) for part in parts if len(part) >= 4 * np.prod(shape)]
    )


def cbgeo(folder):
    tables = [np.sort(h5py.File(file)["table"][()], order="id") for file in sorted(folder.glob("*.h5"))]
    return np.stack([np.stack([table["coord_x"], table["coord_y"]], axis=1) for table in tables])


@pytest.mark.parametrize(
    ("name", "asked", "truth"),
    [
        ("gns_npz", [], lambda folder: np.load(folder / "test.npz", allow_pickle=True)["arr_0"][0]),
        ("deepmind_sand", [], lambda folder: raw_floats(folder / "test.tfrecord", (256, 2), b"\x83\x10\x0a\x80\x10")),
        ("deepmind_excavation", ["--skip force", "--recompute_statistics"], None),
        ("lagrangebench", [], lambda folder: h5py.File(folder / "train.h5")["00000/position"][()]),
        ("liggghts", [], liggghts),
    ],
)
def test_other_peoples_files_convert_train_and_roll_out(shared, tmp_path, capsys, name, asked, truth):
    folder, words = shared / "formats" / name, ["--split=train"]
    for flag in asked:
        assert flag in refusal(capsys, tmp_path, folder, *words)
        words += flag.split()
    scene = converted(folder, *words).split("train")[0]
    if truth:
        np.testing.assert_array_equal(scene.positions, truth(folder))
        flags = ["--data_path=out", "--model_path=run"]
        assert main(["train", *flags, "--preset=small", "--ntraining_steps=5"]) == 0
        assert main(["rollout", *flags, "--split=train"]) == 0
    else:
        assert (scene.positions.shape, (~scene.moving).sum()) == ((11, 26945, 3), 2543)


def test_both_kinds_of_cbgeo_frames_agree_and_a_constant_axis_gives_no_nan(shared):
    folder = shared / "formats"
    [scene] = converted(folder / "cbgeo_h5", "--split=test").read("test")
    np.testing.assert_array_equal(scene.positions, cbgeo(folder / "cbgeo_h5"))
    assert scene.mass[[0, 9]].tolist() == pytest.approx([425, 525])
    assert main(["convert", str(folder / "cbgeo_vtp"), "--split=train", "--dim=3", "--output_path=vtp"]) == 0
    positions = Dataset("vtp").split("train")[0].positions[:3]
    np.testing.assert_allclose(np.sort(positions[..., :2], axis=1), np.sort(scene.positions, axis=1), atol=1e-6)
    flags = ["--data_path=vtp", "--model_path=run"]
    assert (
        main(["train", *flags, "--preset=small", "--ntraining_steps=5"])
        == main(["rollout", *flags, "--split=train"])
        == 0
    )
    assert np.isfinite(h5py.File("rollouts/rollout_ex0.h5")["predicted_rollout"]).all()
