"""A GPU's rollout step, on a CPU too: it gives what the plain step gives, and waits once."""

import copy
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from gns_kan.data.batches import BatchSampler
from gns_kan.data.fields import Field
from gns_kan.data.state import state_before
from gns_kan.model.grains import Grains
from gns_kan.model.padded import padded_state, padded_step
from gns_kan.model.settings import PLAIN_GNS
from gns_kan.rollout import load_scene, rollout, rollout_frames
from gns_kan.rollout import padded_step as stepping
from gns_kan.rollout.copying import on_host
from gns_kan.rollout.dataset_rollout import predict
from gns_kan.rollout.padded_step import FiniteFrames, PaddedStep
from gns_kan.rollout.resume_cache import ResumeCache
from gns_kan.rollout.scene_rollout import SceneBatch
from gns_kan.rollout.steps import inference_step, memory_names, step_for
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.ranks import Ranks
from gns_kan.train.settings import Recipe
from gns_kan.train.unroll import UnrolledLoss, UnrolledObjective
from tests import helpers
from tests.helpers import relative_error
from tests.rollout.recordings import record_on_a_cpu
from tests.rollout.waits import as_on_a_gpu, counting_waits

PRESSURE = Field("pressure", "predicted", 1, [0.0], [1.0])
GRAINS = {"grains": Grains(column=0, deepest_overlap=0.95, wall_clearance=0.01), "extent": helpers.extent()}
NETWORKS = {
    "plain-kan": (2, [False, False], {}, PLAIN_GNS),
    "coarse-3d-periodic": (3, [True, False, True], {"predicted_fields": [PRESSURE]}, {"use_kan": 0}),
    "grains": (2, [False, False], GRAINS | {"gravity": [0.0, -1e-3], "known_gravity": True}, {"use_kan": 0}),
    "grid": (2, [False, False], {"predicted_fields": [PRESSURE]}, helpers.GRID),
    "grid-kan-3d-periodic": (3, [False, False, True], {}, helpers.GRID | {"use_kan": 1, "levels": 2}),
}
OBSTACLE = """
bodies: {a: {box: {x: [0, 0.1], y: [0, 0.1]}}}
obstacles: {b: {box: {x: [0.11, 0.2], y: [0, 0.1]}, velocity: [-0.1, 0]}}
"""


@pytest.fixture
def queued(device, monkeypatch):
    if device.type == "cpu":
        as_on_a_gpu(monkeypatch)
    return device


@pytest.fixture
def roomy(monkeypatch):
    """A step that outgrows its sizes is taken twice, and so waits twice."""
    monkeypatch.setattr(stepping, "FIRST_SIZES", {"nodes": 8, "edges": 40, "candidates": 80})


def network(name):
    dim, periodic, calibration, architecture = NETWORKS[name]
    metadata = helpers.metadata(dim, radius=0.08, periodic=periodic)
    return helpers.simulator(metadata, calibration | {"material_features": 1}, **architecture)


def scenes(simulator, *sizes, frames=12):
    runs = [helpers.trajectory(size, simulator.dim, frames, size // 8, 1, seed=size) for size in sizes]
    return [replace(run, fields={"pressure": run.positions[:, :, :1]}) for run in runs]


def start(simulator, *sizes):
    state = state_before(simulator.device, [(scene, 6) for scene in scenes(simulator, *sizes)])
    return simulator.step_inputs(state | {"positions": state["positions"].double()})


def frames_and_gradients(simulator, step, state):
    state = {name: values.to(simulator.device) for name, values in state.items()}
    sources = [state[name].requires_grad_() for name in ("positions", "material")]
    frames = step(state, simulator.bounds_for(state))
    frames |= {name: frames[name][-1:] for name in memory_names(simulator)}
    total = sum(values.sin().sum() for values in frames.values())
    *of_weights, of_positions, of_material = torch.autograd.grad(
        total, [*simulator.parameters(), *sources], materialize_grads=True
    )
    return [*frames.values(), torch.cat([grad.flatten() for grad in of_weights]), of_positions, of_material]


@pytest.mark.parametrize("name", NETWORKS)
def test_frames_and_gradients_are_the_plain_steps_as_sizes_and_weights_change(device, monkeypatch, name):
    plain = network(name)
    simulator = copy.deepcopy(plain).to(device)
    if device.type == "cpu":
        record_on_a_cpu(monkeypatch)
    step = PaddedStep(simulator, None, memory_names(simulator))
    for sizes in [(90, 40), (1,), (88, 41), (89, 43), (300,), (80, 45), (91, 42)]:
        expected = frames_and_gradients(plain, plain.step, start(plain, *sizes))
        with monkeypatch.context() as patch:
            if device.type == "cpu":
                as_on_a_gpu(patch)
            found = frames_and_gradients(simulator, step, start(plain, *sizes))
        for ours, theirs in zip(found, expected, strict=True):
            assert (ours.cpu() - theirs).norm() <= 2e-4 * theirs.norm() + 1e-6
        for parameter in (*plain.parameters(), *simulator.parameters()):
            parameter.data *= 1.01
    assert len(step.runner.graphs) >= 2  # forward and backward


@pytest.mark.parametrize("name", ["coarse-3d-periodic", "grid"])
def test_any_size_that_is_too_small_shows_in_the_counts_and_one_more_than_its_count_is_enough(device, name):
    simulator = network(name).to(device).requires_grad_(False)
    state = start(simulator, 300, 200)
    bounds = simulator.bounds_for(state)
    expected = simulator.step(state, bounds)["positions"]
    step = partial(padded_step, simulator, padded_state(state, 600), bounds)
    needed = (step([50_000] * (4 if name == "grid" else 5))[1] + 1).tolist()
    torch.testing.assert_close(step(needed)[0]["positions"][:, :500], expected, rtol=0, atol=1e-6)
    for index in range(len(needed)):
        for size in (1, needed[index] // 2, needed[index] - 1):
            assert step([*needed[:index], size, *needed[index + 1 :]])[1][index] >= size


@pytest.mark.parametrize("name", ["grains", "grid"])
def test_a_graph_that_outgrows_its_sizes_is_built_again(queued, monkeypatch, name):
    monkeypatch.setattr(stepping, "FIRST_SIZES", dict.fromkeys(stepping.FIRST_SIZES, 0))
    simulator = network(name).to(queued, torch.float64).requires_grad_(False)  # jammed grains magnify rounding
    step = step_for(simulator, gradients=True)
    state = start(simulator, 500)
    bounds = simulator.bounds_for(state)
    sizes = set()
    for scale in [0.5] * 4 + [1.0] * 4 + [0.3] * 4:
        scaled = state | {"positions": state["positions"] * scale}
        frames = step(scaled, bounds)
        assert isinstance(frames, FiniteFrames)
        with torch.no_grad():
            torch.testing.assert_close(
                frames["positions"], simulator.step(scaled, bounds)["positions"], rtol=0, atol=1e-5
            )
        sizes |= set(step.sizes.values())
    assert len(sizes) > 1


@pytest.mark.parametrize("limit", ["MOST_PARTICLES", "LARGEST_SIZE"])
def test_a_scene_that_is_too_large_takes_the_plain_step(queued, monkeypatch, limit):
    monkeypatch.setattr(stepping, limit, 100)
    simulator = network("plain-kan").to(queued)
    state = start(simulator, 900)
    assert PaddedStep(simulator, lambda *_: "plain", [])(state, simulator.bounds_for(state)) == "plain"


@pytest.mark.parametrize("name", ["plain-kan", "grid"])
def test_a_rollout_that_is_no_longer_finite_is_refused_at_that_frame(queued, name):
    simulator = network(name).to(queued)
    [scene] = scenes(simulator, 50)
    positions, types, material = helpers.first_frames(scene)
    frames = rollout_frames(simulator, positions, types, 40, material)
    for _ in range(20):
        assert next(frames).isfinite().all()
    (simulator.cubic if name == "grid" else simulator.features.acceleration_std).fill_(torch.nan)
    with pytest.raises(InputError, match="no longer finite at frame 26"):
        next(frames)
    path = scene.positions[6:].copy()
    path[3, 0] = np.nan
    with pytest.raises(InputError, match=r"prescribed\[3\] is not finite"):
        rollout(simulator, positions, types, 6, material, prescribed=path)


def waits_in_later_steps(device, blocks, steps=4):
    """Once sizes have settled, and a GPU has made its recording."""
    for _ in range(6):
        next(blocks)
    with counting_waits(device) as waits:
        for _ in range(steps):
            next(blocks)
    return len(waits) / steps


def test_the_plain_step_waits_often(queued):
    simulator = network("coarse-3d-periodic").to(queued)
    state = start(simulator, 60)
    with counting_waits(queued) as waits:
        simulator.step(state, simulator.bounds_for(state))
    assert len(waits) > 8


@pytest.mark.parametrize("name", NETWORKS)
def test_a_step_waits_once_with_its_journal_and_its_copy_to_the_host(queued, roomy, tmp_path, name):
    simulator = network(name).to(queued).eval()
    for parameter in simulator.decoder.parameters():  # or the untrained network would blow up
        parameter.data *= 0.1
    cache = ResumeCache(tmp_path, simulator, "fp32")
    truth = scenes(simulator, 60, frames=6 + 12 * simulator.frames_per_step)

    def rolled_out(step):
        new_step = partial(cache.wrap, step, Ranks())
        return next(predict(simulator, truth, simulator.calibration.metadata, new_step=new_step))

    assert waits_in_later_steps(queued, iter(rolled_out(inference_step(simulator)).blocks)) == 1
    replayed = iter(rolled_out(step=None).blocks)
    assert all(np.isfinite(next(replayed)["positions"]).all() for _ in range(9))


@pytest.mark.parametrize("sees_solids", [False, True])
def test_a_step_of_a_scene_with_an_obstacle_waits_once(queued, roomy, tmp_path, monkeypatch, sees_solids):
    if queued.type == "cpu":  # the kernels have tests of their own, and here give zeros
        pytest.importorskip("triton")
        monkeypatch.setattr("gns_kan.model.solid_boundary.may_compile", lambda _: True)
        monkeypatch.setattr(torch.Tensor, "new_empty", torch.Tensor.new_zeros)
        monkeypatch.setattr(torch, "empty_like", torch.zeros_like)
        for module in ("boundary.gpu_boundary", "rollout.gpu_contacts"):
            monkeypatch.setattr(f"gns_kan.{module}.launch", lambda *_: None)
    simulator = (helpers.scalable_simulator() if sees_solids else helpers.scene_simulator()).to(queued)
    scene = load_scene(helpers.scene_file(tmp_path, OBSTACLE), simulator)
    batch = SceneBatch.of(simulator, [(scene, {})] * 2, 40)
    assert waits_in_later_steps(queued, on_host(batch.blocks(inference_step(batch.simulator)), queued)) == 1


def objective(simulator, steps, trajectories, precision="fp32"):
    recipe = Recipe(unroll_steps=steps, one_step_share=0, restart_rate=0)
    sampler = BatchSampler(simulator.samples(trajectories, 0), 0)
    return UnrolledObjective(UnrolledLoss(simulator, recipe, precision, False), sampler, 2, Ranks(), 0)


@pytest.mark.parametrize("name", ["grains", "grid"])
def test_each_further_step_of_a_segment_in_training_waits_once(queued, roomy, name):
    simulator = network(name).to(queued)
    counts = []
    for steps in (2, 4):
        training = objective(simulator, steps, scenes(simulator, 60, frames=40))
        for _ in range(3):
            training.backward()
        with counting_waits(queued) as waits:
            training.backward()
        counts.append(len(waits))
    assert counts[1] - counts[0] == 2


@pytest.mark.parametrize(
    ("name", "precision"), [("grains", "fp32"), ("grid", "fp32"), ("coming and going", "fp32"), ("plain-kan", "bf16")]
)
def test_training_on_rollouts_has_the_plain_steps_gradients(device, monkeypatch, name, precision):
    if name in NETWORKS:
        simulator = network(name)
        trajectories = scenes(simulator, 60, 75, frames=30)
    else:
        simulator = helpers.simulator(helpers.metadata(**helpers.CHUTE), use_kan=0)
        trajectories = [helpers.chute()]
    results = []
    for own in (simulator, copy.deepcopy(simulator).to(device)):
        if results and device.type == "cpu":
            as_on_a_gpu(monkeypatch)
        training = objective(own, 2, trajectories, precision)
        losses = torch.stack([training.backward() for _ in range(4)])
        results.append([losses, torch.cat([parameter.grad.flatten() for parameter in own.parameters()])])
    for expected, found in zip(*results, strict=True):
        assert relative_error(found, expected) < (2e-3 if precision == "fp32" else 0.05)
