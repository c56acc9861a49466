import os
import re
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch

import gns_kan
from gns_kan.data.dataset import Dataset, write_dataset
from gns_kan.model import checkpoint
from gns_kan.model.folder import find, write_validation_errors
from gns_kan.model.matching import matched_dataset
from gns_kan.model.settings import PLAIN_GNS
from gns_kan.mpm.generation import generate
from gns_kan.rollout import rollout
from gns_kan.runtime import archives
from gns_kan.runtime.errors import InputError
from tests import helpers
from tests.helpers import first_frames
from tests.model.scenes import trained

PARITY = [("gns_mlp", "residual"), ("gns_mlp_material", "residual"), ("kan_branch", "doubled")]


def parity_case(shared, device, name, edge_update):
    folder = shared / "parity" / name
    simulator = gns_kan.load(folder / "model-0.pt", folder, edge_update=edge_update).to(device)
    return simulator, Dataset(folder).split("test")[0], np.load(folder / "expected.npz")


def free_rollout(simulator, scene, positions=None):
    """Ten steps, from the scene's first frames or from `positions`."""
    history, types, material = first_frames(scene)
    history = history if positions is None else positions
    return rollout(simulator, history, types, 10, material, prescribed=scene.positions[6:]).cpu().numpy()


@pytest.mark.parametrize(("name", "edge_update"), PARITY[:2])
def test_geoelements_rollouts(shared, device, name, edge_update):
    simulator, scene, expected = parity_case(shared, device, name, edge_update)
    np.testing.assert_allclose(free_rollout(simulator, scene), expected["predicted_rollout"], rtol=0, atol=2e-5)


def growth_of_rounding(simulator, scene):
    """[steps], the furthest that a rollout moves when its newest positions change by one float32 digit."""
    plain = free_rollout(simulator, scene)
    rng = np.random.default_rng(0)
    gaps = []
    for _ in range(3):
        history = scene.positions[:6].swapaxes(0, 1).copy()
        directions = rng.choice(np.float32([-np.inf, np.inf]), history[:, -1].shape)
        history[:, -1] = np.nextafter(history[:, -1], directions)
        gaps.append(abs(free_rollout(simulator, scene, history) - plain).max(axis=(1, 2)))
    return np.max(gaps, axis=0)


def test_the_kan_branchs_rollout_differs_by_less_than_rounding_grows(shared, device):
    """These weights grow a rounding error 2.3 times a step, so that no one tolerance suits all ten steps."""
    simulator, scene, expected = parity_case(shared, device, *PARITY[2])
    bound = growth_of_rounding(simulator, scene)
    assert bound[0] < 1e-6 and bound.max() < 3e-3  # an unstable model cannot excuse itself

    def errors(model):
        return abs(free_rollout(model, scene) - expected["predicted_rollout"]).max(axis=(1, 2))

    np.testing.assert_array_less(errors(simulator), bound)

    other_update, _, _ = parity_case(shared, device, "kan_branch", "residual")
    assert (errors(other_update) > bound).all()
    simulator.state_dict()["decoder.function.layers.1.base_weight"].mul_(1.001)
    assert (errors(simulator) > bound).any()


@pytest.mark.parametrize(("name", "edge_update"), PARITY)
def test_each_geoelements_step_matches_to_the_last_digit(shared, device, name, edge_update):
    simulator, scene, expected = parity_case(shared, device, name, edge_update)
    frames = np.concatenate([scene.positions[:6], expected["predicted_rollout"]]).swapaxes(0, 1)
    for step in range(10):
        [predicted] = rollout(simulator, frames[:, step : step + 6], scene.particle_types, 1, scene.material).cpu()
        np.testing.assert_allclose(predicted[scene.moving], frames[scene.moving, step + 6], rtol=0, atol=6e-8)
    edges = sorted(gns_kan.radius_graph(torch.tensor(frames[:, 5]), 0.015).T.tolist())
    assert edges == sorted(np.stack([expected["senders"], expected["receivers"]], 1).tolist())


@pytest.mark.parametrize(("name", "edge_update"), PARITY)
def test_random_weights_do_not_decide_the_edge_update(shared, name, edge_update):
    with pytest.raises(InputError, match=r"do not decide it.*--edge_update"):
        gns_kan.load(shared / "parity" / name / "model-0.pt", shared / "parity" / name)


def bare_state_dict(simulator):
    """The weights under the names that geoelements/gns gives them."""
    state = {}
    for name, tensor in simulator.state_dict().items():
        name = name.replace("_encoder.", "_").replace("decoder.function", "decoder.node_fn")
        name = name.replace("_function", "_fn.0").replace("_norm", "_fn.1").replace("blocks", "processor.gnn_stacks")
        name = name if simulator.architecture.use_kan else name.replace("layers.", "NN-")
        name = re.sub("^(node|edge)", r"encoder.\1", name)
        state["_particle_type_" + name if "embedding" in name else "_encode_process_decode._" + name] = tensor
    return state


@pytest.mark.parametrize("edge_update", ["residual", "doubled"])
@pytest.mark.parametrize(
    "sizes", [{"use_kan": 0, "activation": "relu"}, {"kan_hidden_dim": 0, "grid_size": 4, "spline_order": 2}]
)
def test_a_bare_state_dict_gives_its_sizes_and_the_data_its_edge_update(tmp_path, caplog, sizes, edge_update):
    source = helpers.simulator(calibration={"material_features": 2}, edge_update=edge_update, **sizes, **PLAIN_GNS)
    scene = helpers.trajectory(features=2)
    positions, types, material = first_frames(scene)
    frames = np.concatenate([scene.positions[:6], rollout(source, positions, types, 4, material)])
    write_dataset(tmp_path / "data", {"test": [replace(scene, positions=frames)]}, helpers.metadata())
    torch.save(bare_state_dict(source), tmp_path / "bare.pt")
    with caplog.at_level("INFO", "gns_kan"):
        loaded = gns_kan.load(tmp_path / "bare.pt", tmp_path / "data", noise_std=1e-3)
    assert f"Chose --edge_update {edge_update}" in caplog.text
    assert torch.equal(loaded(positions, types, material), source(positions, types, material))
    with pytest.raises(InputError, match=r"bare\.pt is a bare.*--data_path"):
        gns_kan.load(tmp_path / "bare.pt")


@pytest.mark.parametrize(("noise", "advice"), [(3e-4, "smaller"), (6.7e-4, None), (1.5e-3, "larger")])
def test_a_bare_state_dict_that_was_trained_with_other_noise_is_not_run_with_the_usual(tmp_path, noise, advice):
    data = tmp_path / "data"
    generate(data, train=6, valid=3, test=0, frames=60, cells=20)
    plain = [f"--{name}={value}" for name, value in PLAIN_GNS.items()] + ["--known_gravity=false", "--blocks=1"]
    sizes = ["--activation=relu", "--mlp_hidden_dim=32", "--favour_impacts=false", "--robust_loss=false"]
    model = trained(data, tmp_path / "run", *plain, *sizes, f"--noise_std={noise}", steps=500)
    torch.save(bare_state_dict(gns_kan.load(model)), tmp_path / "bare.pt")
    with pytest.raises(InputError, match=f"--noise_std .* seems to be {advice}") if advice else nullcontext():
        gns_kan.load(tmp_path / "bare.pt", data)
    assert gns_kan.load(tmp_path / "bare.pt", data, noise_std=noise).calibration.noise_std == noise


def test_a_checkpoint_needs_nothing_else(tmp_path):
    calibration = {"gravity": [0.0, 0.0, -1e-3], "extent": helpers.extent([[0, 0.1]] * 3), "material_features": 1}
    source = helpers.simulator(helpers.metadata(3, periodic=[False, True, False]), calibration, grid_size=7)
    checkpoint.save(source, tmp_path / "model-3.pt", 3)
    assert torch.load(tmp_path / "model-3.pt", weights_only=True)["format_version"] >= 1
    loaded, scene = gns_kan.load(tmp_path / "model-3.pt"), first_frames(helpers.trajectory(dim=3, features=1))
    assert (loaded.architecture, loaded.calibration) == (source.architecture, source.calibration)
    assert torch.equal(loaded(*scene), source(*scene))


def test_latest_goes_by_number_past_damage_and_best_by_validation(tmp_path, caplog):
    for name in ("model-900.pt", "model-1000.pt", "model-1100.pt", "model-best.pt", "train_state-5000.pt"):
        archives.write_torch(tmp_path / name, {"weights": torch.zeros(1000)})
    content = bytearray((tmp_path / "model-1100.pt").read_bytes())
    content[len(content) // 2] ^= 1
    (tmp_path / "model-1100.pt").write_bytes(content)
    assert find(tmp_path, "latest") == tmp_path / "model-1000.pt"
    assert "model-1100.pt is damaged" in caplog.text
    with pytest.raises(InputError, match="no checkpoint has been validated"):
        find(tmp_path, "best")
    write_validation_errors(tmp_path, {800: 0.1, 900: 0.2, 1000: 0.3})
    assert find(tmp_path, "best") == tmp_path / "model-900.pt"


def test_bad_files_are_named_and_run_no_code(tmp_path):
    class Program:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = tmp_path / "model.pt"
    checkpoint.save(helpers.simulator(), path)
    good = torch.load(path)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(InputError, match=r"model\.pt: "):
        gns_kan.load(path)
    spoilt = {name: torch.nan * value if "norm" in name else value for name, value in good["weights"].items()}
    for content, cause in [
        ({"weights": Program()}, "more than tensors"),
        ([1], "holds a list"),
        ({"optimizer": {}}, "not a model checkpoint"),
        (good | {"format_version": 99}, "needs a newer gns-kan"),
        (good | {"weights": {}}, "Missing key"),
        (good | {"weights": spoilt}, "NaN"),
    ]:
        torch.save(content, path)
        with pytest.raises(InputError, match=rf"model\.pt: .*{cause}"):
            gns_kan.load(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("scene", "data", "message"),
    [
        ({"features": 2}, {}, "material_property has 2 features, .* and the model expects 0"),
        ({"dim": 3}, {"dim": 3}, "positions are 3D, and the model expects 2D"),
        ({}, {"dt": 0.02}, "dt is 0.02, and the model was trained on frames 0.01 apart"),
        ({}, {"periodic": [True, False]}, "periodic axes"),
    ],
)
def test_data_that_does_not_fit_is_refused(tmp_path, scene, data, message):
    write_dataset(tmp_path, {"test": [helpers.trajectory(**scene)]}, helpers.metadata(**data))
    with pytest.raises(InputError, match=f"{tmp_path.name}.*: {message}"):
        matched_dataset(Dataset(tmp_path), helpers.simulator().calibration).split("test")
