"""Output fields: how datasets hold them, and how `convert` takes them from each kind of source."""

import json
import pickle
import re
import tracemalloc
import zipfile
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest

from gns_kan.commands import main
from gns_kan.data.dataset import Dataset, write_dataset
from gns_kan.data.headings import field_headings
from gns_kan.data.statistics import motion_statistics
from gns_kan.data.stored import StoredFrames
from gns_kan.data.trajectory import Trajectory
from gns_kan.runtime.errors import InputError
from tests import helpers
from tests.data.converting import converted, dump, flight, refusal, write_frames

POSITIONS = flight(frames=20)
PRESSURE = np.random.default_rng(1).normal(size=(20, 36, 1)).astype(np.float32)
STRESS = np.random.default_rng(2).normal(size=(20, 36, 3)).astype(np.float32)
SCENE = Trajectory.checked("scene", POSITIONS, 6, fields={"stress": STRESS, "pressure": PRESSURE[..., 0]})
METADATA = replace(helpers.metadata(), radius=0.015, **motion_statistics([SCENE]))


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fields_of(*words, output="out"):
    [trajectory] = converted(*words, "--split=train", output=output).read("train")
    return {name: np.asarray(values) for name, values in trajectory.fields.items()}


def shuffles():
    return [np.random.default_rng(frame).permutation(36) for frame in range(20)]


@pytest.mark.parametrize("kind", ["h5", "npz"])
def test_a_dataset_holds_fields_and_strides_them_with_the_positions(kind, capsys):
    write_dataset(Path("data"), {"train": [SCENE, SCENE]}, METADATA, kind)
    strided = pickle.loads(pickle.dumps(Dataset("data", "train", frame_stride=2).split("train")))
    assert isinstance(strided[0].fields["stress"], StoredFrames) == (kind == "h5")
    for first, trajectory in zip([0, 1, 0, 1], strided, strict=True):
        np.testing.assert_array_equal(trajectory.positions, POSITIONS[first::2])
        np.testing.assert_array_equal(trajectory.fields["pressure"], PRESSURE[first::2], strict=True)
        np.testing.assert_array_equal(trajectory.fields["stress"][3], STRESS[first + 6], strict=True)
    assert main(["inspect", "data"]) == 0
    assert f"stress (3 values) from {STRESS.min():.3g} to {STRESS.max():.3g}" in capsys.readouterr().out


def test_fields_stay_out_of_what_other_tools_read_and_out_of_datasets_without_any():
    write_dataset(Path("with"), {"train": [SCENE]}, METADATA, "npz")
    [entry] = np.load("with/train.npz", allow_pickle=True)["gns_data"]
    assert len(entry) == 2
    for kind in ("npz", "h5"):
        write_dataset(Path(kind), {"train": [replace(SCENE, fields={})]}, METADATA, kind)
    assert zipfile.ZipFile("npz/train.npz").namelist() == ["gns_data.npy"]
    assert list(h5py.File("h5/train.h5")["trajectory_0"]) == ["particle_type", "positions"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"p": PRESSURE[1:]}, r"p has shape \(19, 36, 1\), expected 20 frames of 36 particles"),
        ({"p": PRESSURE[:, :, :0]}, "with 1 to 1024 values"),
        ({"p": PRESSURE[0, :, 0]}, r"p has shape \(36,\)"),
        ({"p": PRESSURE * np.nan}, r"p holds nan at index \(0, 0, 0\)"),
        ({"p": np.full((20, 36), -1e39)}, "p reaches 1e[+]39, which float32 cannot hold"),
        *(({name: PRESSURE}, "a name is a letter") for name in ("a b", "a/b", "<a>", "1a", "", "a\n", "a" * 65)),
        *(({name: PRESSURE}, "uses that name itself") for name in ("positions", "batch", "edge_index", "velocity")),
    ],
)
def test_bad_fields_are_refused(fields, cause):
    with pytest.raises(InputError, match=f"^scene: .*{cause}"):
        Trajectory.checked("scene", POSITIONS, 6, fields=fields)


def test_a_split_with_unlike_or_damaged_fields_is_refused(capsys):
    write_dataset(Path("unlike"), {"train": [SCENE, replace(SCENE, fields={"pressure": PRESSURE})]}, METADATA, "h5")
    with pytest.raises(InputError, match=r"trajectory_1: its output fields are pressure, .* stress \(3 values\)"):
        Dataset("unlike").split("train")
    write_dataset(Path("damaged"), {"train": [SCENE]}, METADATA, "h5")
    with h5py.File("damaged/train.h5", "r+") as file:
        file["trajectory_0/fields/stress"][17, 4, 1] = np.inf
    assert main(["inspect", "damaged"]) == 1
    assert "fields/stress holds inf in frame 17, particle 4" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "headings", "expected"),
    [
        ("p", ["px", "P [kPa]", "py"], ["P [kPa]"]),
        ("f", ["fz", "fx", "fy", "friction"], ["fx", "fy", "fz"]),
        ("c_s", ["c_s[10]", "c_s[2]", "c_s[1]", "c_sum"], ["c_s[1]", "c_s[2]", "c_s[10]"]),
        ("s", ["S:1", "S:0", "S_Magnitude"], ["S:0", "S:1"]),
        ("s", ["s_xy", "s_xz", "s_yy", "s_yz", "s_zz", "s_xx"], ["s_xx", "s_yy", "s_zz", "s_xy", "s_yz", "s_xz"]),
        ("s", ["syy", "sxy", "syx", "sxx"], ["sxx", "sxy", "syx", "syy"]),
    ],
)
def test_which_columns_make_a_field(name, headings, expected):
    assert field_headings("file", {"field": [name]}, headings) == {"field": expected}


def test_values_in_a_dump_follow_their_particles_through_the_chosen_frames(capsys):
    text = ""
    for frame, order in enumerate(shuffles()):
        rows = [(k, 1, *STRESS[frame, k, ::-1], *POSITIONS[frame, k], 0, PRESSURE[frame, k, 0]) for k in order]
        text += dump(100 * frame, rows, "id type c_stress[3] c_stress[2] c_stress[1] x y z v_p", "ff ff pp")
    Path("run.dump").write_text(text)
    fields = fields_of("run.dump", "--output_fields", "stress=c_stress", "v_p", "--frames", 300, 1500)
    np.testing.assert_array_equal(fields["stress"], STRESS[3:16])
    np.testing.assert_array_equal(fields["v_p"], PRESSURE[3:16])
    np.testing.assert_array_equal(Dataset("out").read("train")[0].positions, POSITIONS[3:16])
    told = capsys.readouterr().out
    assert "stress is made of the columns c_stress[1], c_stress[2], c_stress[3]" in told and "not used" not in told


@pytest.mark.parametrize("kind", ["h5", "npz"])
def test_runs_in_csv_with_an_odd_number_of_particles_and_different_units(kind):
    write_frames("in/a", POSITIONS[:, :35], columns={"Pressure [kPa]": PRESSURE[:, :35, 0]})
    write_frames("in/b", flight(20, seed=1)[:, :35], columns={"pressure (Pa)": PRESSURE[:, :35, 0]})
    first, second = converted("in", "--split=train", "--output_fields=pressure", f"--format={kind}").read("train")
    np.testing.assert_allclose(first.fields["pressure"], 1000 * PRESSURE[:, :35], rtol=1e-6)
    np.testing.assert_array_equal(second.fields["pressure"], PRESSURE[:, :35])
    np.testing.assert_array_equal(first.positions, POSITIONS[:, :35])


def test_scalars_vectors_and_tensors_of_vtk(capsys, tmp_path):
    pytest.importorskip("vtkmodules")
    tensors = np.random.default_rng(3).normal(size=(20, 36, 9)).astype(np.float32)
    Path("in").mkdir()
    for frame, order in enumerate(shuffles()):
        sections = {
            "POINTS 36 double": np.pad(POSITIONS[frame], ((0, 0), (0, 1))),
            "POINT_DATA 36\nSCALARS id int\nLOOKUP_TABLE default": np.arange(36),
            "SCALARS pressure float\nLOOKUP_TABLE default": PRESSURE[frame],
            "VECTORS velocity float": STRESS[frame],
            "TENSORS stresses float": tensors[frame],
        }
        body = "".join(f"{head}\n{' '.join(map(str, array[order].ravel()))}\n" for head, array in sections.items())
        Path(f"in/p{frame}.vtk").write_text(f"# vtk DataFile Version 3.0\nframe\nASCII\nDATASET POLYDATA\n{body}")
    fields = fields_of("in", "--output_fields", "pressure", "v=velocity", "stresses", output="kept")
    for name, expected in {"pressure": PRESSURE, "v": STRESS, "stresses": tensors}.items():
        np.testing.assert_array_equal(fields[name], expected)
    capsys.readouterr()
    line = refusal(capsys, tmp_path, "in", "--split=train", "--material_fields=velocity")
    assert "velocity has several values for each particle" in line


def test_the_stresses_of_cbgeo(shared):
    folder = shared / "formats" / "cbgeo_h5"
    stress = fields_of(folder, "--output_fields=stress=stress,tau")["stress"]
    tables = [np.sort(h5py.File(file)["table"][()], order="id") for file in sorted(folder.glob("*.h5"))]
    names = "stress_xx", "stress_yy", "stress_zz", "tau_xy", "tau_yz", "tau_xz"
    np.testing.assert_array_equal(
        stress, np.float32([[table[name] for name in names] for table in tables]).swapaxes(1, 2)
    )
    assert stress.any()


def test_arrays_of_hdf5_trajectories_lose_their_padding_with_the_positions(capsys, tmp_path):
    Path("in").mkdir()
    Path("in/metadata.json").write_text(json.dumps(METADATA.to_dict()))
    tensors = np.random.default_rng(3).normal(size=(20, 36, 2, 2))
    arrays = {"position": POSITIONS, "particle_type": [-1] + [0] * 35, "stress": tensors, "energy": np.ones(20)}
    with h5py.File("in/train.h5", "w") as file:
        file.create_group("0").update(arrays | {"f_y": STRESS[..., 1], "f_x": STRESS[..., 0]})
    fields = fields_of("in", "--output_fields", "stress", "force=f", "--skip=energy", "--frames", 2, 19, output="kept")
    np.testing.assert_array_equal(fields["stress"], tensors.reshape(20, 36, 4)[2:, 1:].astype(np.float32), strict=True)
    np.testing.assert_array_equal(fields["force"], STRESS[2:, 1:, :2])
    capsys.readouterr()
    assert re.search(
        "holds energy f_x f_y, .*--output_fields", refusal(capsys, tmp_path, "in", "--output_fields=stress")
    )
    line = refusal(capsys, tmp_path, "in", "--output_fields", "stress", "f", "energy")
    assert "energy has shape (20,), and an output field needs values for each frame and particle" in line


def test_sequences_of_a_tfrecord_that_have_values_for_each_particle(capsys, tmp_path):
    writer = pytest.importorskip("tfrecord").TFRecordWriter("train.tfrecord")
    arrays = {"position": POSITIONS.astype(np.float32), "stress": STRESS, "force": STRESS[:, 0]}
    sequences = {name: ([frame.tobytes() for frame in array], "byte") for name, array in arrays.items()}
    sequences["p"] = PRESSURE[..., 0].tolist(), "float"
    writer.write({"particle_type": (np.full(36, 6).tobytes(), "byte")}, sequences)
    writer.close()
    fields = fields_of("train.tfrecord", "--dim=2", "--output_fields", "stress", "p", "--skip=force", output="kept")
    np.testing.assert_array_equal(fields["stress"], STRESS)
    np.testing.assert_array_equal(fields["p"], PRESSURE)
    capsys.readouterr()
    line = refusal(capsys, tmp_path, "train.tfrecord", "--dim=2", "--output_fields", "stress", "p", "force")
    assert re.search("force has 20 frames of 3 float32 values, .* 36 particles.*--skip force", line)


@pytest.mark.parametrize("kind", ["h5", "npz"])
def test_our_datasets_keep_their_fields_unless_told_otherwise(kind, capsys, tmp_path):
    write_dataset(Path("in"), {"train": [SCENE]}, METADATA, kind)
    fields = fields_of("in", "--frames", 4, 15, output="all")
    np.testing.assert_array_equal(fields["stress"], STRESS[4:16])
    np.testing.assert_array_equal(fields["pressure"], PRESSURE[4:16])
    assert list(fields_of("in", "--skip=stress", output="skipped")) == ["pressure"]
    [(name, both)] = fields_of("in", "--output_fields=both=pressure,stress", output="chosen").items()
    assert name == "both" and np.array_equal(both, np.dstack([PRESSURE, STRESS]))
    capsys.readouterr()
    assert "has no heat for --output_fields; it has pressure, stress" in refusal(
        capsys, tmp_path, "in", "--output_fields=heat"
    )


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["heat"], r"in/a/p0.csv: has no heat for --output_fields; it has x, y, p, s_xx, s_yy$"),
        (["s"], "s would be s_xx, s_yy in in/a/p0.csv and s_xx, s_xy in in/b/p0.csv"),
        (["p"], r"in/b/p7.csv, line 4: p is nan"),
        (["velocity"], "uses that name itself; NAME=velocity gives it another name"),
        (["c_s[1]"], r"a name is a letter.*NAME=c_s\[1\]"),
        (["p", "p=s"], "names p twice"),
        (["p="], "takes NAME, NAME=COLUMN"),
        (["p", "--skip=p"], "--output_fields and --skip both name p"),
    ],
)
def test_what_cannot_be_a_field_is_named(words, cause, capsys, tmp_path):
    damaged = PRESSURE[..., 0].copy()
    damaged[7, 2] = np.nan
    write_frames("in/a", POSITIONS, columns={"p": 1, "s_xx": 2, "s_yy": 3})
    write_frames("in/b", flight(20, seed=1), columns={"p": damaged, "s_xx": 2, "s_xy": 3})
    assert re.search(cause, refusal(capsys, tmp_path, "in", "--split=train", "--output_fields", *words))


def test_converting_holds_a_few_frames_of_a_field_in_memory(monkeypatch):
    monkeypatch.setattr("gns_kan.data.lifetimes.STRETCH", 2**14)
    table = np.zeros(36, [("coord_x", "f8"), ("coord_y", "f8"), ("wide", "f4", 1000)])
    Path("in").mkdir()
    for frame, points in enumerate(flight(frames=80)):
        table["coord_x"], table["coord_y"] = points.T
        table["wide"] = frame
        with h5py.File(f"in/p{frame}.h5", "w") as file:
            file["table"] = table
    words = ["convert", "in", "--split=train", "--output_fields=wide"]
    assert main([*words, "--frames", "0", "9", "--output_path=imported"]) == 0
    tracemalloc.start()
    assert main([*words, "--output_path=out"]) == 0
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.25 * 80 * table["wide"].nbytes
    assert Dataset("out").read("train")[0].fields["wide"][:, 35, 999].tolist() == list(range(80))
