"""A second architecture, with a memory and three frames to a step, goes everywhere that the radius graph does."""

import json

import numpy as np
import pytest
import torch
from torch import Tensor, nn

import gns_kan
from gns_kan.commands import main
from gns_kan.data.dataset import write_dataset
from gns_kan.data.fields import Field
from gns_kan.data.state import new_state
from gns_kan.data.statistics import motion_statistics
from gns_kan.export.writing import export
from gns_kan.model import checkpoint
from gns_kan.model.features import Features
from gns_kan.model.networks import NETWORKS
from gns_kan.model.simulator import Simulator
from gns_kan.rollout import load_scene, rollout, rollout_scene
from gns_kan.rollout.loop import states
from gns_kan.rollout.resume_cache import ResumeCache
from gns_kan.rollout.steps import inference_step
from gns_kan.runtime.ranks import Ranks
from tests import helpers
from tests.train.runs import curve, weights


class Ballistic(Simulator):
    """Free flight under a learned acceleration. A particle's `age` counts its steps, and `ramp` times it adds on."""

    def __init__(self, architecture, calibration):
        features = Features(architecture, calibration)
        super().__init__(architecture, calibration, features, 2, frames_per_step=3, carried=[Field("age", "carried")])
        self.acceleration = nn.Parameter(torch.ones(self.dim))
        self.ramp = nn.Parameter(torch.zeros(self.dim))

    def step(self, state: dict[str, Tensor], bounds: Tensor) -> dict[str, Tensor]:
        positions = state["positions"]
        moving = state["particle_types"] != self.kinematic_type
        output = self.acceleration + self.ramp * state["age"]
        frames = []
        for _ in range(self.frames_per_step):
            frames.append(self.features.advance(positions, output, moving, bounds))
            positions = torch.stack([positions[:, -1], frames[-1]], dim=1)
        return {"positions": torch.stack(frames), "age": (state["age"] + 1).expand(self.frames_per_step, -1, -1)}


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(NETWORKS, "ballistic", Ballistic)


@pytest.fixture
def simulator():
    result = helpers.simulator(helpers.metadata(acc_mean=[0.0, 0.0]), network="ballistic")
    nn.init.constant_(result.ramp, 0.5)
    return result


@pytest.fixture
def falling(tmp_path):
    runs = [helpers.falling(frames=20, kinematic=3, seed=seed) for seed in range(3)]
    for run in runs:  # so that the accelerations have a spread
        run.positions[:] += np.random.default_rng(0).normal(0, 1e-6, run.positions.shape)
    metadata = helpers.metadata(bounds=[[-1.0, 2.0]] * 2, **motion_statistics(runs))
    write_dataset(tmp_path / "data", {"train": runs, "valid": runs[:1], "test": runs[:2]}, metadata)
    return tmp_path / "data"


def test_a_rollout_gives_every_frame_and_carries_the_memory(simulator):
    start = torch.rand(4, 1, 2, dtype=torch.float64).repeat(1, 6, 1)
    path = np.random.default_rng(0).random((8, 4, 2))
    frames = rollout(simulator, start, [3, 6, 6, 6], 8, prescribed=path)
    accelerations = float(simulator.features.acceleration_std[0]) * (1 + 0.5 * (np.arange(8) // 3))
    np.testing.assert_allclose(frames[:, 1, 0] - start[1, 0, 0], accelerations.cumsum().cumsum())
    np.testing.assert_array_equal(frames[:, 0], path[:, 0])
    with pytest.raises(ValueError, match=r"use gns_kan\.rollout"):
        simulator(start, torch.full((4,), 6))


def test_checkpointed_gradients_pass_through_the_memory(simulator):
    start = torch.rand(4, 6, 2, dtype=torch.float64, requires_grad=True)
    inputs = [start, *simulator.parameters()]
    kept, recomputed = (
        torch.autograd.grad(rollout(simulator, start, [6] * 4, 7, checkpoint=choice).square().sum(), inputs)
        for choice in (False, True)
    )
    torch.testing.assert_close(recomputed, kept)


def test_an_interrupted_rollout_goes_on_with_its_memory(simulator, tmp_path):
    start, calls = new_state("cpu", torch.rand(4, 6, 2), torch.full((4,), 6)), []

    def counted(state, bounds):
        calls.append(state["age"][0].item())
        return inference_step(simulator)(state, bounds)

    for frames in (6, 12):
        cache = ResumeCache(tmp_path, simulator, "fp32")
        *_, last = states(simulator, cache.wrap(counted, Ranks()), start, frames)
        cache.flush()
    *_, expected = states(simulator, inference_step(simulator), start, 12)
    assert calls == [0, 1, 2, 3]
    torch.testing.assert_close(last, expected, rtol=0, atol=0)


@pytest.mark.parametrize("unroll_steps", [0, 6])
def test_the_commands_train_resume_evaluate_and_export_it(falling, tmp_path, unroll_steps):
    recipe = ["--network=ballistic", "--optimizer=adam", "--lr_init=0.1", "--lr_decay=0.1", "--noise_std=0"]
    recipe += [f"--data_path={falling}", f"--unroll_steps={unroll_steps}", "--one_step_share=0"]
    for folder, steps in ("whole", 60), ("broken", 30), ("broken", 60):
        assert main(["train", *recipe, f"--model_path={tmp_path / folder}", f"--ntraining_steps={steps}"]) == 0
    whole, broken = (weights(tmp_path / folder / "model-60.pt") for folder in ("whole", "broken"))
    torch.testing.assert_close(broken, whole, rtol=0, atol=0)
    assert whole["acceleration"].abs().max() < 0.5  # from 1; the data falls freely, which is an output of 0
    assert len(curve(tmp_path / "whole")) == 60

    model = [f"--model_path={tmp_path / 'whole'}", f"--data_path={falling}"]
    assert main(["evaluate", *model, f"--output_path={tmp_path / 'report'}"]) == 0
    assert json.loads((tmp_path / "report" / "metrics.json").read_text())["rollout_mse"] < 1e-8
    assert main(["export", *model, f"--output_file={tmp_path / 'export.pt'}"]) == 0


def test_an_export_takes_and_gives_the_state(simulator, tmp_path):
    export(simulator, tmp_path / "export.pt")
    state = new_state("cpu", torch.rand(4, 6, 2), torch.full((4,), 6)) | {"age": torch.rand(4, 1)}
    bounds = simulator.bounds_for(state)
    loaded = torch.jit.load(tmp_path / "export.pt")
    torch.testing.assert_close(loaded.step(state, bounds), simulator.step(state, bounds))
    assert (loaded.format_version, loaded.frames_per_step) == (2, 3)
    assert (loaded.carried_names, loaded.carried_widths) == (["age"], [1])
    with pytest.raises(torch.jit.Error, match=r"gns_kan::Simulator in C\+\+ or the method step"):
        loaded(state["positions"], state["particle_types"])


def test_inlets_and_inversion(tmp_path):
    simulator = helpers.scene_simulator(network="ballistic")
    nn.init.zeros_(simulator.acceleration)
    text = "bodies: {a: {box: {x: [0.1, 0.2], y: [0.8, 0.9]}}}\n"
    inlet = "inlets: {b: {box: {x: [0.4, 0.5], y: [0.8, 0.82]}, velocity: [0, -1]}}"
    scene = load_scene(helpers.scene_file(tmp_path, text + inlet), simulator)
    frames = rollout_scene(simulator, scene, 9)
    exact = rollout_scene(helpers.scene_simulator(still=True), scene, 9)
    assert frames[-1].isfinite().sum() > frames[0].isfinite().sum()
    torch.testing.assert_close(frames[::3], exact[::3], equal_nan=True)

    scene = load_scene(helpers.scene_file(tmp_path, text), simulator)
    deposit = rollout_scene(simulator, scene, 9, {"a.velocity.x": 0.7})[-1]
    np.savetxt(tmp_path / "deposit.csv", deposit, delimiter=",", header="x,y", comments="")
    checkpoint.save(simulator, tmp_path / "model.pt")
    flags = [f"--model_file={tmp_path / 'model.pt'}", f"--scene={scene.path}", "--steps=9", "--vary=a.velocity.x=0:2"]
    assert main(["invert", *flags, f"--deposit={tmp_path / 'deposit.csv'}", f"--output_path={tmp_path / 'out'}"]) == 0
    found = json.loads((tmp_path / "out" / "inversion.json").read_text())["values"]
    assert found["a.velocity.x"] == pytest.approx(0.7, abs=0.05)


def test_a_checkpoint_of_an_unknown_network_is_refused_by_name(simulator, tmp_path):
    checkpoint.save(simulator, tmp_path / "model.pt")
    del NETWORKS["ballistic"]
    with pytest.raises(ValueError, match=r"model\.pt: the network 'ballistic' is unknown"):
        gns_kan.load(tmp_path / "model.pt")
