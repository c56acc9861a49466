"""Whole jobs on a GPU, against the same jobs on a CPU."""

import json

import numpy as np
import pytest
import torch

import gns_kan
from deeponet.commands import main as deeponet_main
from gns_kan.commands import main
from gns_kan.data.fields import Field
from gns_kan.model import checkpoint
from gns_kan.mpm.generation import generate
from gns_kan.rollout import load_scene, rollout_scene, rollout_scene_fields
from gns_kan.rollout.dataset_rollout import predict
from gns_kan.rollout.files import read_rollout
from tests import helpers
from tests.train.runs import curve

pytestmark = pytest.mark.gpu
DEVICES = "cpu", "cuda"
SCENE = """
bodies: {a: {box: {x: [0, 0.1], y: [0, 0.1]}}}
obstacles: {b: {box: {x: [0.11, 0.15], y: [0, 0.06]}, velocity: [-0.1, 0]}}
inlets: {tap: {box: {x: [0.4, 0.5], y: [0.8, 0.9]}, velocity: [0, -1.3]}}
outlets: {drain: {box: {x: [0.3, 0.6], y: [0, 0.78]}}}
"""


@pytest.fixture(scope="module")
def with_pressure(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "sand"
    generate(folder, train=3, valid=1, test=1, frames=20, cells=12, dt=0.01, output_fields=["pressure"])
    return folder


@pytest.mark.parametrize(
    "recipe",
    [{}, {"unroll_steps": 3}, {"loss": torch.nn.HuberLoss(), "optimizer": torch.optim.AdamW}],
    ids=["default", "unrolled", "own-loss-and-optimiser"],
)
def test_training_and_going_on(with_pressure, tmp_path, recipe):
    flags = helpers.TINY | {
        "precision": "fp32",
        "compile": False,
        "loader_workers": 0,
        "lr_decay": 0.1,
        "lr_init": 1e-3,
    }
    errors = []
    for index, device in enumerate(DEVICES):
        for steps in (12, 16):
            trainer = gns_kan.Trainer(
                with_pressure, tmp_path / str(index), device=device, ntraining_steps=steps, **flags | recipe
            )
            simulator = trainer.fit()
        assert simulator.device.type == device
        summary = gns_kan.evaluate(simulator, with_pressure).summary()
        errors.append([summary["one_step_mse"], summary["pressure_one_step_rmse"]])
    np.testing.assert_allclose(curve(tmp_path / "1"), curve(tmp_path / "0"), rtol=1e-2)
    np.testing.assert_allclose(errors[1], errors[0], rtol=1e-2)


def test_the_grid_graph_trains(with_pressure, tmp_path):
    errors = []
    for index, device in enumerate(DEVICES):
        flags = {"device": device, "precision": "fp32", "ntraining_steps": 8, "optimizer": "adam", "lr_init": 1e-4}
        simulator = gns_kan.Trainer(with_pressure, tmp_path / str(index), "fast", **flags).fit()
        errors.append(gns_kan.evaluate(simulator, with_pressure).summary()["rollout_mse"])
    np.testing.assert_allclose(curve(tmp_path / "1"), curve(tmp_path / "0"), rtol=1e-2)
    np.testing.assert_allclose(errors[1], errors[0], rtol=1e-2)


def test_training_on_solids_and_their_forces(tmp_path):
    generate(tmp_path / "soil", "soil-2d", train=2, valid=1, test=1, seed=3)
    for index, device in enumerate(DEVICES):
        flags = {"device": device, "precision": "fp32", "ntraining_steps": 10, "optimizer": "adam", "lr_init": 1e-4}
        flags |= {"frames_per_step": 2, "batch_size": 2, "validation_interval": 0}
        gns_kan.Trainer(tmp_path / "soil", tmp_path / str(index), "fast", **flags).fit()
    np.testing.assert_allclose(curve(tmp_path / "1"), curve(tmp_path / "0"), rtol=1e-2)


@pytest.mark.parametrize("architecture", [{}, helpers.GRID], ids=["radius-graph", "grid-graph"])
def test_particles_that_come_and_go(architecture):
    metadata = helpers.metadata(**helpers.CHUTE, acc_std=[2e-4] * 2)
    simulator = helpers.simulator(metadata, **architecture).eval()
    for parameter in simulator.decoder.parameters():
        parameter.data *= 0.1
    rollouts = [
        list(next(predict(simulator.to(device), [helpers.chute()], metadata)).positions()) for device in DEVICES
    ]
    np.testing.assert_allclose(*rollouts, atol=1e-4)


@pytest.mark.parametrize("model", ["soil-2d", "soil-3d"])
def test_a_packaged_model_among_solids_with_its_gradients(tmp_path, model):
    simulator = gns_kan.load(model)
    depth = ", z: [0, 0.2]" if simulator.dim == 3 else ""
    velocity = [-0.1, 0, 0][: simulator.dim]
    text = f"bodies: {{a: {{box: {{x: [0, 0.2], y: [0, 0.2]{depth}}}}}}}\n"
    text += f"obstacles: {{b: {{box: {{x: [0.21, 0.4], y: [0, 0.1]{depth}}}, velocity: {velocity}}}}}"
    scene = load_scene(helpers.scene_file(tmp_path, text), simulator)
    results = []
    for device in DEVICES:
        angle = torch.tensor(30.0, dtype=torch.float64, requires_grad=True)
        positions = rollout_scene(simulator.to(device), scene, 16, {"sand.friction_angle": angle}).cpu()
        results.append([positions - positions[0], *torch.autograd.grad(positions[-1, :, 0].mean(), angle)])
    assert helpers.relative_error(results[1][0], results[0][0]) < 1e-3
    assert helpers.relative_error(results[1][1], results[0][1]) < 2e-2


def test_a_scene_with_its_fields_and_gradients(tmp_path):
    simulator = helpers.scene_simulator(use_kan=1, fields=[Field("pressure", "predicted", 1, [0.0], [0.01])])
    scene = load_scene(helpers.scene_file(tmp_path, SCENE), simulator)
    results = []
    for device in DEVICES:
        values = torch.tensor([30, 0.1], dtype=torch.float64, requires_grad=True)
        named = {"sand.friction_angle": values[0], "a.velocity.x": values[1]}
        fields = rollout_scene_fields(simulator.to(device), scene, 8, named)
        results.append([fields, torch.autograd.grad(fields["positions"][-1, :25].sum(), values)])
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-6, equal_nan=True, check_device=False)


def test_the_commands_for_scenes(tmp_path):
    checkpoint.save(helpers.scene_simulator(), tmp_path / "model.pt")
    scene = helpers.scene_file(tmp_path, "bodies: {a: {box: {x: [0.1, 0.2], y: [0.6, 0.7]}, velocity: [0.7, 0]}}")
    finals = []
    for index, device in enumerate(DEVICES):
        folder = tmp_path / str(index)
        flags = [f"--model_file={tmp_path / 'model.pt'}", f"--scene={scene}", "--steps=6", f"--device={device}"]
        flags.append(f"--output_path={folder}")
        assert main(["rollout", *flags]) == 0
        finals.append(read_rollout(folder / "scene.h5").predicted.positions[-1])
        np.savetxt(folder / "deposit.csv", finals[0], delimiter=",", header="x,y", comments="")
        assert main(["invert", *flags, "--vary=a.velocity.x=0:2", f"--deposit={folder / 'deposit.csv'}"]) == 0
        found = json.loads((folder / "inversion.json").read_text())["values"]
        assert found["a.velocity.x"] == pytest.approx(0.7, abs=0.05)
        assert main(["ensemble", *flags, "--vary=a.velocity.x=0:2", "--samples=3"]) == 0
    np.testing.assert_allclose(*finals, atol=1e-6)
    np.testing.assert_allclose(*(np.load(tmp_path / name / "reach.npz")["probability"] for name in "01"))


def test_deeponet_trains_evaluates_and_predicts(tmp_path):
    points = np.linspace(0, 1, 30)[:, None]
    source = np.random.default_rng(0).normal(size=(80, 3)) @ np.sin(np.arange(1, 4) * points).T
    np.savez(tmp_path / "data.npz", f=source, u=source.cumsum(axis=1) + source**2, x=points)
    data = [f"--data_path={tmp_path / 'data.npz'}"]
    training = ["--inputs", "f", "--outputs", "u", "--ntraining_steps=200", "--hidden", "16", "16"]
    model = f"--model_path={tmp_path / 'model'}"
    assert deeponet_main(["train", "custom", *data, *training, model, "--device=cuda"]) == 0
    errors = []
    fields = []
    for index, device in enumerate(DEVICES):
        folder = tmp_path / str(index)
        assert deeponet_main(["evaluate", model, f"--output_path={folder}", f"--device={device}"]) == 0
        assert deeponet_main(["predict", model, *data, f"--output_file={folder / 'u.npz'}", f"--device={device}"]) == 0
        errors.append(json.loads((folder / "metrics.json").read_text())["relative_l2"])
        fields.append(np.load(folder / "u.npz")["u"])
    assert errors[0] < 0.1
    assert errors[1] == pytest.approx(errors[0], rel=1e-2)
    np.testing.assert_allclose(*fields, atol=1e-4 * np.abs(fields[0]).max())
