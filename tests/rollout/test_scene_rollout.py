import re

import h5py
import numpy as np
import pytest
import torch

from gns_kan.commands import main
from gns_kan.data.dataset import Dataset
from gns_kan.model import checkpoint
from gns_kan.model.radius_graph.simulator import RadiusGraphSimulator
from gns_kan.mpm.checking import solve
from gns_kan.rollout import load_scene, rollout, rollout_scene
from gns_kan.rollout.files import read_rollout
from gns_kan.runtime.errors import InputError
from tests import helpers
from tests.helpers import scene_file, scene_simulator

THROWN = """
bodies: {block: {box: {x: [0.2, 0.3], y: [0.6, 0.7]}, velocity: [0.5, 0.2]}}
obstacles: {paddle: {box: {x: [0.6, 0.7], y: [0, 0.1]}, velocity: [-1, 0], until: 0.05}}
solver: {wall_friction: 0.3}
"""
OPEN = """
inlets: {tap: {box: {x: [0.4, 0.5], y: [0.8, 0.9]}, velocity: [0, -1.3], until: 0.2}}
outlets: {drain: {box: {y: [0, 0.5]}}}
"""


@pytest.mark.parametrize("dim", [2, 3])
def test_the_model_and_the_solver_start_a_scene_in_the_same_free_flight(tmp_path, dim):
    simulator = scene_simulator(dim, still=True)
    text = THROWN if dim == 2 else re.sub(r"(velocity: .*?)\]", r"\1, 0]", THROWN) + "bounds: {z: [0, 0.12]}"
    scene = load_scene(scene_file(tmp_path, text), simulator)
    frames, time = rollout_scene(simulator, scene, 10).numpy(), np.arange(11)[:, None, None] * 0.01
    moving = scene.initial_particles(10).part == 0
    assert moving.sum() == 25 * (1 if dim == 2 else 6)
    flight = np.array([0.5, 0.2, 0][:dim]) * time + np.array([0, -9.81, 0][:dim]) * time**2 / 2
    expected = frames[0] + np.where(moving[:, None], flight, np.array([-1, 0, 0][:dim]) * time.clip(max=0.05))
    np.testing.assert_allclose(frames, expected, atol=1e-12)
    solved = list(solve(scene, 10))
    np.testing.assert_allclose([frame["positions"] for frame in solved], expected[1:], atol=1e-3)


def test_mass_balances_with_an_inlet_and_an_outlet(tmp_path, capsys):
    checkpoint.save(scene_simulator(still=True), tmp_path / "model.pt")
    flags = [f"--model_file={tmp_path / 'model.pt'}", f"--scene={scene_file(tmp_path, OPEN)}", "--steps=25"]
    assert main(["rollout", *flags, f"--output_path={tmp_path}", "--render", "--output_format=vtu"]) == 0
    first, entered, left, last = map(
        int, re.search(r"(\d+) .* \+ (\d+) in - (\d+) out = (\d+)", capsys.readouterr().out).groups()
    )
    with h5py.File(tmp_path / "scene.h5") as file:
        frames = np.concatenate([file["initial_positions"], file["predicted_rollout"]])
    there = ~np.isnan(frames[..., 0])
    assert (first, last, first + entered - left) == (there[0].sum(), there[-1].sum(), last)
    assert (first + entered) * 0.02**2 == pytest.approx(0.1 * 1.3 * 0.2, abs=0.1 * 0.02 + 1e-9)  # the flux, to a layer
    assert left > 0
    assert np.nanmin(frames[..., 1]) >= 0.5
    assert (np.abs(np.diff(there.astype(int), axis=0)).sum(axis=0) <= 2).all()  # none comes back
    assert main(["inspect", str(tmp_path / "scene.h5"), f"--output_file={tmp_path / 'picture.png'}"]) == 0
    assert main(["rollout", *flags, f"--output_path={tmp_path}", "--output_format=pkl"]) == 0
    np.testing.assert_array_equal(read_rollout(tmp_path / "scene.pkl").predicted.positions, frames)


def test_nothing_passes_through_an_obstacle_and_its_place_has_a_gradient(tmp_path):
    simulator, shift = scene_simulator(still=True), torch.tensor(0.01, requires_grad=True)
    text = "bodies: {a: {box: {x: [0.4, 0.5], y: [0.4, 0.5]}}}\nobstacles: {table: {box: {y: [0.2, 0.35]}}}"
    end = rollout_scene(simulator, load_scene(scene_file(tmp_path, text), simulator), 25, {"table.shift.y": shift})[-1]
    np.testing.assert_allclose(end[:25, 1].detach(), 0.35 + 0.01 - 0.02 / 2)
    assert torch.autograd.grad(end[:25, 1].mean(), shift)[0].item() == pytest.approx(1)


def test_a_blocked_inlet_lets_nothing_in(tmp_path):
    simulator = scene_simulator(still=True)
    plug = "\nbodies: {plug: {box: {x: [0.3, 0.6], y: [0.6, 0.78]}, velocity: [0, 3]}}"
    frames = rollout_scene(simulator, load_scene(scene_file(tmp_path, OPEN + plug), simulator), 10)
    assert frames[:, :, 0].isnan().all(dim=0).sum() > 5


@pytest.mark.parametrize("checkpointed", [True, False])
@pytest.mark.parametrize("use_kan", [0, 1])
def test_gradients_match_finite_differences(tmp_path, checkpointed, use_kan):
    """Steps of 1e-7 change no edge."""
    simulator = scene_simulator(use_kan=use_kan).double()
    text = "bodies: {a: {box: {x: [0, 0.1], y: [0, 0.1]}}}\nobstacles: {b: {box: {x: [0.11, 0.15], y: [0, 0.06]}}}"
    scene = load_scene(scene_file(tmp_path, text), simulator)

    def outcome(values):
        named = dict(zip(["sand.friction_angle", "a.velocity.x", "b.shift.x"], values, strict=True))
        return rollout_scene(simulator, scene, 5, named, checkpoint=checkpointed)[-1, :25].mul(40).sin().sum()

    values = torch.tensor([30, 0.1, 0.0013], dtype=torch.float64, requires_grad=True)
    gradient, of_weight = torch.autograd.grad(outcome(values), [values, simulator.embedding.weight])
    with torch.no_grad():
        steps = torch.tensor([1e-4, 1e-7, 1e-7], dtype=torch.float64).diag()
        differences = torch.stack([(outcome(values + h) - outcome(values - h)) / 2 / h.sum() for h in steps])
        middle = outcome(values)
        simulator.embedding.weight[6, 0] += 1e-6
        assert float(outcome(values) - middle) / 1e-6 == pytest.approx(of_weight[6, 0].item(), rel=1e-3)
    assert gradient.abs().min() > 1e-6
    torch.testing.assert_close(gradient, differences, rtol=1e-5, atol=0)


def test_a_long_gradient_keeps_only_positions():
    simulator, (positions, types, _) = helpers.simulator(), helpers.first_frames(helpers.trajectory())

    def kept(steps, checkpoint):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.nbytes) or x, lambda x: x):
            rollout(simulator, positions.requires_grad_(), types, steps, checkpoint=checkpoint)
        return sum(sizes)

    assert kept(40, True) < kept(1, False) / 2


def test_parameters_are_checked(tmp_path):
    scene = load_scene(scene_file(tmp_path, THROWN), simulator := scene_simulator())
    with pytest.raises(
        InputError, match=r"has no parameter block\.speed, only sand\.friction_angle, block\.velocity\.x"
    ):
        rollout_scene(simulator, scene, 1, {"block.speed": 1})
    with pytest.raises(InputError, match=r"bodies\.block: it, shifted by \[0\.0, 0\.5\], is outside"):
        rollout_scene(simulator, scene, 1, {"block.shift.y": 0.5})


@pytest.mark.parametrize("source", ["scene", "dataset"])
def test_an_interrupted_rollout_goes_on_from_its_frames(tmp_path, monkeypatch, source, sand):

    simulator = scene_simulator() if source == "scene" else helpers.simulator(Dataset(sand).metadata)
    checkpoint.save(simulator, tmp_path / "model.pt")
    flags = [f"--scene={scene_file(tmp_path, OPEN)}", "--steps=18"] if source == "scene" else [f"--data_path={sand}"]
    flags = ["rollout", f"--model_file={tmp_path / 'model.pt'}", *flags]
    calls, forward = [], RadiusGraphSimulator.step

    def counted(*arguments):
        calls.append(1)
        if len(calls) == 11:
            raise KeyboardInterrupt
        return forward(*arguments)

    monkeypatch.setattr(RadiusGraphSimulator, "step", counted)
    assert main([*flags, f"--output_path={tmp_path / 'broken'}"]) == 130
    [journal] = (tmp_path / "broken").glob("*.unfinished/*")
    journal.write_bytes(journal.read_bytes()[:-9])  # as after a kill in the last write
    assert main([*flags, f"--output_path={tmp_path / 'broken'}"]) == 0
    assert len(calls) == 11 + 18 - 9
    assert main([*flags, f"--output_path={tmp_path / 'whole'}"]) == 0
    for broken, whole in zip(*(sorted((tmp_path / name).iterdir()) for name in ("broken", "whole")), strict=True):
        np.testing.assert_array_equal(*(read_rollout(path).predicted.positions[:] for path in (broken, whole)))
