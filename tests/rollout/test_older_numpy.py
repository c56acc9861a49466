"""geoelements/gns pins NumPy 1.23, which has no `numpy._core`."""

import pickle
import zipfile

import numpy as np

from gns_kan.data.formats.npz import write_npz
from gns_kan.rollout.files import write_rollout
from gns_kan.runtime.pickles import read_npy_header
from tests import helpers


class PublicNamesOnly(pickle.Unpickler):
    def find_class(self, module, name):
        assert (module, name) in {("numpy", "ndarray"), ("numpy", "dtype")}
        return super().find_class(module, name)


def test_pickles_name_only_what_every_numpy_has(tmp_path):
    scene = helpers.trajectory(features=1)
    write_npz(tmp_path / "train.npz", [scene, scene])
    with zipfile.ZipFile(tmp_path / "train.npz") as archive, archive.open("gns_data.npy") as member:
        assert read_npy_header(member) == ((2,), object)
        entries = PublicNamesOnly(member).load()
    for positions, types, material in (entries[1], np.load(tmp_path / "train.npz", allow_pickle=True)["gns_data"][1]):
        np.testing.assert_array_equal(positions, scene.positions, strict=True)
        np.testing.assert_array_equal(types, scene.particle_types, strict=True)
        np.testing.assert_array_equal(material, scene.material[:, 0], strict=True)

    later = scene.part(slice(6, None))
    write_rollout(tmp_path / "a.pkl", later.frames(), scene.part(slice(6)), 6, helpers.metadata(), later.frames())
    with (tmp_path / "a.pkl").open("rb") as file:
        rollout = PublicNamesOnly(file).load()
    np.testing.assert_array_equal(rollout["predicted_rollout"], later.positions, strict=True)
    assert rollout["loss"] == 0
