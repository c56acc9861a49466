import io
import os
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from gns_kan.commands import main
from gns_kan.data.dataset import Dataset
from gns_kan.model import checkpoint
from gns_kan.rollout.files import read_rollout, write_rollout
from gns_kan.runtime.errors import InputError
from tests import helpers


def saved(path, dim=2, offset=0.0, particles=30):
    """A rollout in which the model is 0.05 ahead of the truth. Returns the model's frames."""
    scene = helpers.falling((0, -1e-3, 0)[:dim], frames=10, particles=particles, kinematic=particles // 10)
    scene, metadata = replace(scene, positions=scene.positions + offset), helpers.metadata(dim, radius=0.05)
    later, metadata = scene.positions[6:], replace(metadata, bounds=[[offset, offset + 1]] * dim)
    predicted = [{"positions": frame + 0.05} for frame in later]
    write_rollout(path, predicted, scene.part(slice(6)), len(later), metadata, scene.part(slice(6, None)).frames())
    return np.concatenate([scene.positions[:6], scene.positions[6:] + 0.05])


@pytest.mark.parametrize("dim", [2, 3])
def test_a_paraview_series_reads_back_by_vtk_itself(tmp_path, dim):
    from vtkmodules.util.numpy_support import vtk_to_numpy
    from vtkmodules.vtkIOXML import vtkXMLUnstructuredGridReader

    positions = saved(tmp_path / "a.h5", dim, offset=5e5)
    assert main(["render", str(tmp_path / "a.h5"), "--format=vtu"]) == 0
    reader = vtkXMLUnstructuredGridReader(file_name=str(tmp_path / "a_vtu" / "model_000007.vtu"))
    reader.Update()
    fields = {
        name: vtk_to_numpy(reader.GetOutput().GetPointData().GetArray(name))
        for name in ("velocity", "displacement", "type")
    }
    np.testing.assert_allclose(fields["velocity"][:, :dim], (positions[7] - positions[6]) / 0.01)
    np.testing.assert_allclose(fields["displacement"][:, :dim], positions[7] - positions[0])
    assert fields["type"].tolist() == [3] * 3 + [6] * 27
    assert (
        main(["convert", str(tmp_path / "a_vtu" / "model.pvd"), "--split=test", f"--output_path={tmp_path / 'b'}"]) == 0
    )
    np.testing.assert_array_equal(Dataset(tmp_path / "b").split("test")[0].positions, positions)
    assert Dataset(tmp_path / "b").metadata.dt == pytest.approx(0.01)


def test_a_gif_has_each_dot_where_its_particle_is(tmp_path):
    positions = saved(tmp_path / "a.pkl", offset=5e5, particles=1)
    assert main(["render", str(tmp_path), "--size=540"]) == 0
    with Image.open(tmp_path / "a.gif") as movie:
        movie.seek(9)
        pixels, frames = np.array(movie.convert("RGB")), movie.n_frames
    assert frames == 10
    for panel, ahead in zip(np.hsplit(pixels, 2), (0.05, 0), strict=True):
        row, column = np.argwhere(panel[..., 0] != panel[..., 2]).mean(axis=0)
        expected = positions[9, 0] - 5e5 - ahead
        np.testing.assert_allclose([column / 500 - 0.04, 1.04 - (row - 32) / 500], expected, atol=1e-3)
    assert main(["render", str(tmp_path)]) == 1


def test_an_mp4_in_3d_without_the_truth(tmp_path):
    from imageio_ffmpeg import read_frames

    saved(tmp_path / "a.h5", dim=3)
    assert main(["render", str(tmp_path / "a.h5"), "--format=mp4", "--truth=false", "--frame_step=2"]) == 0
    about, *frames = read_frames(str(tmp_path / "a.mp4"))
    assert (len(frames), about["size"][0]) == (5, 480)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_geoelements_pickle_with_tensors_and_no_truth(tmp_path, protocol):
    positions = saved(tmp_path / "a.pkl")
    content = pickle.loads((tmp_path / "a.pkl").read_bytes())
    del content["ground_truth_rollout"], content["format_version"]
    content |= {"loss": torch.tensor(0.5), "predicted_rollout": torch.tensor(positions)[6:]}
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(content, protocol))
    np.testing.assert_array_equal(read_rollout(tmp_path / "a.pkl").predicted.positions, positions)
    assert main(["render", str(tmp_path / "a.pkl")]) == 0


def test_code_inside_a_pickled_tensor_does_not_run(tmp_path):
    class Program:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    class Tensor:
        def __reduce__(self):
            torch.save(Program(), inner := io.BytesIO(), _use_new_zipfile_serialization=False)
            return torch.storage._load_from_bytes, (inner.getvalue(),)

    for loss in (Program(), Tensor()):
        (tmp_path / "a.pkl").write_bytes(pickle.dumps({"loss": loss}))
        with pytest.raises(InputError, match=r"a\.pkl: cannot be read as a rollout"):
            read_rollout(tmp_path / "a.pkl")
    assert not (tmp_path / "ran").exists()


def test_a_deepmind_pickle(shared):
    file = shared / "formats" / "deepmind_sand" / "rollout_test_s0.pkl"
    with file.open("rb") as stream:
        np.testing.assert_array_equal(
            read_rollout(file).truth.positions[6:], pickle.load(stream)["ground_truth_rollout"]
        )


def test_rollout_renders_and_inspect_describes_each_kind_of_file(sand, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    checkpoint.save(helpers.simulator(Dataset(sand).metadata, use_kan=1), tmp_path / "models" / "model-7.pt", 7)
    assert main(["rollout", f"--data_path={sand}", "--render", "--output_format=vtu"]) == 0
    assert all((tmp_path / "rollouts" / f"rollout_ex1{end}").exists() for end in (".gif", "_vtu/truth.pvd"))
    saved(tmp_path / "a.h5")
    for path, fact in {sand: "4 trajectories of 24 frames", "models": "KAN, hidden [8]", "a.h5": "2.500e-03"}.items():
        assert main(["inspect", str(path)]) == 0
        assert fact in capsys.readouterr().out
    assert {file.name for file in tmp_path.glob("*.png")} == {"inspect.png", "inspect-2.png", "inspect-3.png"}
