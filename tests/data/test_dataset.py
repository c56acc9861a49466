import json
import os
import pickle
import zipfile

import numpy as np
import pytest

from gns_kan.data.dataset import Dataset, write_dataset
from gns_kan.data.formats import npz
from gns_kan.data.formats.npz import read_npz
from gns_kan.data.metadata import read_metadata
from gns_kan.runtime.errors import InputError
from tests import helpers

POSITIONS = np.random.default_rng(0).random((8, 5, 2))


def objects(*items):
    array = np.empty(len(items), dtype=object)
    for index, item in enumerate(items):
        array[index] = item
    return array


def table(*rows):
    return np.stack([objects(*row) for row in rows])


def structured(*rows):
    return np.array(list(rows), dtype=[("positions", object), ("particle_type", object)])


@pytest.mark.parametrize(
    "members",
    [
        {"gns_data": objects((POSITIONS, np.full(5, 6)), [POSITIONS, 6])},
        {"gns_data": table((POSITIONS, np.int32(6)), (np.asfortranarray(POSITIONS), [6.0] * 5))},
        {"gns_data": structured((POSITIONS, 6), (POSITIONS.astype(">f8"), np.full((5, 1), 6.0)))},
        {"gns_data": np.array([(POSITIONS, 6)] * 2, dtype=[("positions", "f8", (8, 5, 2)), ("particle_type", "i4")])},
        {"run_0": objects(POSITIONS, np.full(5, 6.0)), "run_1": objects(POSITIONS, [6])},
    ],
)
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_every_layout_reads_the_same(tmp_path, members, save):
    save(tmp_path / "train.npz", **members)
    trajectories = read_npz(tmp_path / "train.npz")
    assert len(trajectories) == 2
    for trajectory in trajectories:
        np.testing.assert_array_equal(trajectory.positions, POSITIONS, strict=True)
        assert trajectory.particle_types.tolist() == [6] * 5


@pytest.mark.parametrize("file", ["sand2d/valid.npz", "formats/gns_npz/test.npz", "parity/gns_mlp_material/test.npz"])
def test_real_files_read_as_numpy_reads_them(shared, file):
    with np.load(shared / file, allow_pickle=True) as archive:
        entries = archive["gns_data"] if "gns_data" in archive else list(archive.values())
    for trajectory, entry in zip(Dataset((shared / file).parent).split((shared / file).stem), entries, strict=True):
        np.testing.assert_array_equal(trajectory.positions, entry[0], strict=True)
        np.testing.assert_array_equal(trajectory.particle_types, entry[1])
        np.testing.assert_array_equal(trajectory.material.ravel(), np.ravel(entry[2:]))


def test_a_written_dataset_reads_back_here_and_in_numpy(tmp_path):
    scene, metadata = helpers.trajectory(features=1, kinematic=4), helpers.metadata(gravity=[0.0, -2.0])
    write_dataset(tmp_path / "data", {"train": [scene]}, metadata)
    dataset = Dataset(tmp_path / "data")
    assert dataset.metadata == metadata
    np.testing.assert_array_equal(dataset.split("train")[0].material, scene.material)
    positions, types, material = np.load(dataset.file("train"), allow_pickle=True)["gns_data"][0]
    assert (positions.shape, types.shape, material.shape) == ((12, 60, 2), (60,), (60,))
    with pytest.raises(InputError, match="no valid split"):
        dataset.split("valid")
    with pytest.raises(InputError, match="not an empty folder"):
        write_dataset(tmp_path / "data", {"train": [scene]}, metadata)


def test_pickled_code_is_not_run(tmp_path):
    class Program:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    np.savez(tmp_path / "train.npz", gns_data=objects((POSITIONS, Program())))
    with pytest.raises(InputError, match=r"train\.npz: .*asks for \w+\.mkdir"):
        read_npz(tmp_path / "train.npz")
    assert not (tmp_path / "ran").exists()


def test_raw_bytes_are_not_taken_for_objects(tmp_path):
    class Pointers:
        def __reduce__(self):
            return np.ndarray, ((1,), np.dtype(object), b"\x01" * 8)

    with zipfile.ZipFile(tmp_path / "train.npz", "w") as archive, archive.open("gns_data.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "|O", "fortran_order": False, "shape": (1,)})
        pickle.dump(Pointers(), member)
    with pytest.raises(InputError, match="cannot be read"):
        read_npz(tmp_path / "train.npz")


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ((POSITIONS, 9), "particle_type holds 9, expected whole numbers from 0 to 8"),
        ((POSITIONS, 1.5), "particle_type holds 1.5"),
        ((POSITIONS, [6, 6]), r"particle_type has shape \(2,\), expected one value or 5 rows"),
        ((POSITIONS, "sand"), "particle_type holds <U4 values"),
        ((POSITIONS[0], 6), r"positions have shape \(5, 2\), expected \(frames"),
        ((POSITIONS[:6], 6), "positions have 6 frames"),
        ((np.ones((8, 5, 3)), 6), "positions are 3D, expected 2D"),
        ((POSITIONS * [1, np.nan], 6), r"positions holds nan at index \(0, 0, 1\)"),
        (([POSITIONS[0], POSITIONS[1, :4]], 6), "positions has rows of different lengths"),
        ((POSITIONS, 6, np.ones((5, 2))), "material_property has 2 features, expected 0"),
        ((POSITIONS,), r"expected \(positions, particle_type\)"),
    ],
)
def test_a_bad_trajectory_is_named(tmp_path, entry, message):
    (tmp_path / "metadata.json").write_text(json.dumps(helpers.metadata().to_dict()))
    np.savez(tmp_path / "train.npz", gns_data=objects((POSITIONS, 6), entry))
    with pytest.raises(InputError, match=rf"train\.npz, trajectory 1: {message}"):
        Dataset(tmp_path).split("train")


def test_damaged_and_oversized_archives(tmp_path, monkeypatch):
    path = tmp_path / "train.npz"
    np.savez(path, gns_data=objects((POSITIONS, 6)))
    whole = path.read_bytes()
    for content in (b"", whole[:500], whole[:500] + b"\0" * 40 + whole[540:]):
        path.write_bytes(content)
        with pytest.raises(InputError, match=r"train\.npz: cannot be read"):
            read_npz(path)
    path.write_bytes(whole)
    monkeypatch.setattr(npz, "MAX_BYTES", 100)
    with pytest.raises(InputError, match="expands past the limit"):
        read_npz(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_metadata_as_people_save_it(tmp_path, encoding):
    fields = helpers.metadata().to_dict()
    text = json.dumps({"train": fields, "rollout": fields | {"dt": 0.5}}, indent=2).replace("\n", "\r\n")
    (tmp_path / "metadata.json").write_bytes(text.encode(encoding))
    assert read_metadata(tmp_path / "metadata.json", "train") == helpers.metadata()
    assert read_metadata(tmp_path / "metadata.json", "rollout").dt == 0.5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"default_connectivity_radius": None}, "the field default_connectivity_radius is missing"),
        ({"dt": 0}, "dt is 0, expected a positive"),
        ({"vel_std": [1, float("nan")]}, r"vel_std is \[1, nan\], expected 2 finite numbers"),
        ({"gravity": 9.81}, "gravity is 9.81, expected 2 finite numbers"),
        ({"bounds": [[1, 0], [0, 1]]}, r"bounds is .*, expected \[lower, upper\]"),
        ({"format_version": 3}, "format version 3 needs a newer"),
    ],
)
def test_bad_metadata_is_named(tmp_path, change, message):
    (tmp_path / "metadata.json").write_text(json.dumps(helpers.metadata().to_dict() | change))
    with pytest.raises(InputError, match=rf"metadata\.json: {message}"):
        Dataset(tmp_path)
