"""Datasets as other tools write them, read as they are, and the checks that come before training."""

import json
import os
import pickle
from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch

from gns_kan.commands import main
from gns_kan.data.checks import findings
from gns_kan.data.dataset import Dataset, write_dataset
from gns_kan.data.metadata import read_metadata
from gns_kan.data.samples import Samples
from gns_kan.data.statistics import motion_statistics
from gns_kan.data.stored import StoredFrames
from gns_kan.runtime.errors import InputError
from tests import helpers

POSITIONS = helpers.trajectory(5).positions


def folder_with(path, **fields):
    (path / "metadata.json").write_text(json.dumps(helpers.metadata().to_dict() | fields))
    return path


def write_groups(path, **arrays):
    with h5py.File(path / "train.h5", "w") as file:
        file.create_group("00000").update(arrays)
    return path


def write_tfrecord(path, **sequences):
    writer = pytest.importorskip("tfrecord").TFRecordWriter(str(path / "train.tfrecord"))
    lists = {name: ([frame.tobytes() for frame in array], "byte") for name, array in sequences.items()}
    writer.write({"key": (0, "int"), "particle_type": (np.array([3, 5, 5, 6, 6]).tobytes(), "byte")}, lists)
    writer.close()
    return path / "train.tfrecord"


def test_npz_and_hdf5_give_identical_batches_in_numeric_order(tmp_path):
    scenes = [helpers.trajectory(20 + k, kinematic=2, features=2, seed=k) for k in range(12)]
    batches = []
    for kind in ("npz", "h5"):
        write_dataset(tmp_path / kind, {"train": scenes}, helpers.metadata(), kind)
        trajectories = Dataset(tmp_path / kind).split("train")
        batches.append(helpers.batch(Samples(trajectories, helpers.metadata(), 4, 1e-3), 30))
    torch.testing.assert_close(*batches, rtol=0, atol=0)
    stored, array = pickle.loads(pickle.dumps(trajectories[3])).positions, scenes[3].positions
    assert isinstance(stored, StoredFrames)
    for index in (-1, np.s_[2:9:3], np.s_[:, 4], [5, 1], np.s_[3, :2, 1], np.s_[:, scenes[3].moving]):
        np.testing.assert_array_equal(stored[index], array[index])
    np.testing.assert_array_equal(stored.part(slice(1, None, 2))[1:], array[3::2])


def test_geoelements_hdf5_with_single_values(tmp_path):
    write_groups(folder_with(tmp_path), positions=POSITIONS, particle_type=3, material_property=0.5)
    [scene] = Dataset(tmp_path).split("train")
    assert (scene.particle_types.tolist(), scene.material.tolist()) == ([3] * 5, [[0.5]] * 5)


def test_lagrangebench_has_its_own_types_padding_and_frame_time(tmp_path):
    write_groups(folder_with(tmp_path, write_every=100), position=POSITIONS, particle_type=[0, 1, -1, 2, 3])
    [scene], metadata = Dataset(tmp_path).split("train"), Dataset(tmp_path).metadata
    assert (scene.particle_types.tolist(), scene.material[:, 0].tolist()) == ([0, 3, 3, 1], [0, 0, 1, 0])
    np.testing.assert_array_equal(scene.positions, POSITIONS[:, [0, 1, 3, 4]])
    write_dataset(tmp_path / "again", {"train": [scene]}, metadata)
    assert metadata.dt == Dataset(tmp_path / "again").metadata.dt == 1
    (tmp_path / "force.py").touch()
    with pytest.raises(InputError, match=r"holds force\.py.*--skip force\.py"):
        Dataset(tmp_path)


def test_tfrecord_is_read_and_its_context_or_damage_is_named(tmp_path):
    file = write_tfrecord(folder_with(tmp_path), position=POSITIONS)
    [scene] = Dataset(tmp_path).split("train")
    np.testing.assert_array_equal(scene.positions, POSITIONS)
    assert scene.particle_types.tolist() == [3, 5, 5, 6, 6]
    whole = file.read_bytes()
    for content, cause in [(whole[:-9], "cut short"), (whole[:99] + b"??" + whole[101:], "damaged"), (b"", "no traj")]:
        file.write_bytes(content)
        with pytest.raises(InputError, match=rf"train\.tfrecord.*{cause}"):
            Dataset(tmp_path).split("train")
    write_tfrecord(tmp_path, position=POSITIONS, step_context=np.ones((12, 1), "f4"))
    with pytest.raises(InputError, match="holds step_context"):
        Dataset(tmp_path).split("train")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"positions": POSITIONS}, "particle_type is missing"),
        ({"positions": POSITIONS[0], "particle_type": 6}, "positions have shape"),
        ({"positions": 1.0, "particle_type": 6}, "positions have shape"),
        ({"positions": POSITIONS, "particle_type": "sand"}, "not an array of numbers"),
        ({"positions": POSITIONS, "particle_type": 6, "wind": 1}, "holds wind"),
        ({"positions": np.where(np.arange(12)[:, None, None] == 7, np.nan, POSITIONS), "particle_type": 6}, "frame 7"),
    ],
)
def test_bad_hdf5_is_named(tmp_path, arrays, message):
    with pytest.raises(InputError, match=rf"train\.h5.*{message}"):
        motion_statistics(Dataset(write_groups(folder_with(tmp_path), **arrays)).split("train"))


def test_hdf5_that_is_cut_short_or_declares_too_much_is_refused(tmp_path):
    file = write_groups(folder_with(tmp_path), particle_type=6) / "train.h5"
    with h5py.File(file, "a") as opened:
        opened["00000"].create_dataset("positions", (9, 10**11, 2), "f4", chunks=(1, 9, 2))
    with pytest.raises(InputError, match="past the limit"):
        Dataset(tmp_path).split("train")
    (tmp_path / "test.h5").write_bytes(file.read_bytes()[:900])
    with pytest.raises(InputError, match=r"test\.h5: cannot be read as HDF5"):
        Dataset(tmp_path).split("test")


@pytest.mark.parametrize(
    ("changes", "text", "fatal"),
    [
        ({"vel_std": [0.4, 0.4]}, "vel_std is (0.4, 0.4)", True),
        ({"acc_mean": [0.0, -9.81]}, "acc_mean", True),
        ({"radius": 1e-5}, "leaves 100% of the particles alone", True),
        ({"radius": 2.0}, "1,499 neighbours", True),
        ({"bounds": [[0.0, 1.0], [0.0, 0.5]]}, "past bounds along y", False),
        ({"gravity": [0.0, -9810.0]}, "free flight shows (0, -9.81)", False),
    ],
)
def test_checks_name_what_is_wrong(changes, text, fatal):
    scene = helpers.falling((0, -9.81 * 0.0025**2), speed=0, particles=1500)
    metadata = helpers.metadata(radius=0.04, dt=0.0025, **motion_statistics([scene]))
    assert metadata.acc_mean == pytest.approx([0, -9.81 * 0.0025**2])
    assert not list(findings([scene], metadata))
    [found] = findings([scene], replace(metadata, **changes))
    assert (text in found.text, found.fatal) == (True, fatal), found


def test_training_stops_at_statistics_per_second_and_recomputes_on_request(sand, tmp_path, capsys):
    os.link(sand / "train.npz", tmp_path / "train.npz")
    good = Dataset(sand).metadata
    folder_with(tmp_path, **replace(good, vel_std=[value / good.dt for value in good.vel_std]).to_dict())
    command = [
        "train",
        f"--data_path={tmp_path}",
        f"--model_path={tmp_path}",
        "--ntraining_steps=1",
        *helpers.TINY_FLAGS,
    ]
    assert main(command) == 1
    assert "--recompute_statistics" in capsys.readouterr().err
    assert main([*command, "--recompute_statistics"]) == 0
    assert torch.load(tmp_path / "model-1.pt")["calibration"]["metadata"]["vel_std"] == pytest.approx(good.vel_std)


def test_other_projects_metadata(shared):
    folder = shared / "formats" / "metadata"
    read = {file.stem: read_metadata(file, "train") for file in folder.iterdir() if file.stem != "glad"}
    assert (len(read), read["jcura_mpm88"].dt, read["column_collapse"].down) == (4, None, (2, -1))
    with pytest.raises(InputError, match=r"glad\.json: bounds"):
        read_metadata(folder / "glad.json", "train")
