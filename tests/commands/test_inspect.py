import h5py
import pytest
import torch

import gns_kan.model.loading
from gns_kan.commands import main
from gns_kan.model import checkpoint
from gns_kan.runtime.errors import InputError
from tests import helpers


def warnings_in(output):
    return [line.partition("the rollout ")[2] for line in output.splitlines() if line.startswith("Warning")]


@pytest.mark.parametrize("kind", ["h5", "pkl"])
def test_inspect_gives_the_warnings_that_rollout_gave(inputs, tmp_path, monkeypatch, capsys, kind):
    monkeypatch.chdir(tmp_path)
    simulator = helpers.scene_simulator(still=True)
    simulator.calibration.extent.material[0] = [0.1, 0.2]
    checkpoint.save(simulator, tmp_path / "slippery.pt", 1)
    assert main([*inputs.scene, f"--model_file={tmp_path / 'slippery.pt'}", f"--output_format={kind}"]) == 0
    given = warnings_in(capsys.readouterr().out)
    assert "leaves the training range" in given[0]
    assert main(["inspect", f"rollouts/block.{kind}"]) == 0
    assert warnings_in(capsys.readouterr().out) == given


def test_a_rollout_without_stored_warnings_is_judged_and_damaged_ones_are_named(inputs, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.h5").write_bytes((inputs.folder / "block.h5").read_bytes())
    with h5py.File("a.h5", "r+") as file:
        file.attrs["notes"] = "[1]"
    assert main(["inspect", "a.h5"]) == 1
    assert "a.h5: its notes are damaged" in capsys.readouterr().err
    with h5py.File("a.h5", "r+") as file:
        del file.attrs["notes"]
        file["predicted_rollout"][-1, :3, 0] = -1
    assert main(["inspect", "a.h5"]) == 0
    output = capsys.readouterr().out
    assert "judged without the model's training range" in output and "3 particles pass a wall" in output


def bare_state_dict(outputs, types):
    """The names and shapes of a 3D geoelements/gns model of one block and latent size 4."""
    state = {"_particle_type_embedding.weight": torch.zeros(types, 16)}
    parts = {"_encoder.node_fn": 37, "_encoder.edge_fn": 4}
    parts |= {"_processor.gnn_stacks.0.node_fn": 8, "_processor.gnn_stacks.0.edge_fn": 12}
    shapes = {"_decoder.node_fn.NN-0": (4, 4), "_decoder.node_fn.NN-1": (outputs, 4)}
    for part, width in parts.items():
        shapes |= {f"{part}.0.NN-0": (4, width), f"{part}.0.NN-1": (4, 4), f"{part}.1": (4,)}
    for name, shape in shapes.items():
        state[f"_encode_process_decode.{name}.weight"] = torch.zeros(shape)
        state[f"_encode_process_decode.{name}.bias"] = torch.zeros(shape[0])
    return state


@pytest.mark.parametrize(("outputs", "types", "cause"), [(4, 9, "4 outputs for 3 axes"), (3, 5, "5 particle types")])
def test_a_state_dict_of_a_changed_network_is_named(sand, tmp_path, capsys, outputs, types, cause):
    torch.save(bare_state_dict(3, 9), tmp_path / "model.pt")
    assert main(["inspect", str(tmp_path / "model.pt")]) == 0
    torch.save(bare_state_dict(outputs, types), tmp_path / "model.pt")
    assert main(["inspect", str(tmp_path / "model.pt")]) == 1
    assert cause in capsys.readouterr().err
    with pytest.raises(InputError, match=cause):
        gns_kan.model.loading.load(tmp_path / "model.pt", sand)
