"""A network that gives 8 frames in a step has the rollouts that it has with one."""

from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch
from torch import nn

from gns_kan.commands import main
from gns_kan.data.fields import Field
from gns_kan.data.state import new_state
from gns_kan.model import checkpoint
from gns_kan.model.features import Features
from gns_kan.model.networks import NETWORKS
from gns_kan.model.simulator import Simulator
from gns_kan.rollout import load_scene, rollout, rollout_fields, rollout_frames, rollout_scene, rollout_scene_fields
from gns_kan.rollout.contacts import Contacts
from gns_kan.rollout.dataset_rollout import predict, rollout_errors
from gns_kan.rollout.files import read_rollout, write_rollout
from gns_kan.rollout.loop import blocks, states
from gns_kan.rollout.resume_cache import ResumeCache
from gns_kan.rollout.scene_rollout import SceneBatch
from gns_kan.rollout.steps import checkpointed_step, inference_step
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.ranks import Ranks
from gns_kan.scene.shapes import Box, Line
from gns_kan.scene.terrain import Triangles
from gns_kan.studies.ensemble import run_ensemble
from tests import helpers

HEIGHT = Field("height", "predicted", 1, [0.0], [1.0])
STREAM = """
inlets: {tap: {box: {x: [0.4, 0.5], y: [0.8, 0.9]}, velocity: [0, -1.3], until: 0.27}}
outlets: {drain: {box: {y: [0.4, 0.5]}}}
"""


class Falling(Simulator):
    """Free flight, held axis by axis as the grid graph holds it. It counts its steps, and predicts the height."""

    length = 8

    def __init__(self, architecture, calibration):
        features = Features(architecture, calibration)
        super().__init__(architecture, calibration, features, 2, self.length, [Field("memory", "carried", 4)])
        self.pull = nn.Parameter(torch.ones(()))

    def step(self, state, bounds):
        before, now = state["positions"].permute(1, 2, 0).contiguous()
        times = torch.arange(1, self.length + 1).to(now)[:, None, None]
        gravity = self.pull * self.features.acceleration_mean.to(now)[:, None] * (state["particle_types"] != 3)
        positions = (now + times * (now - before) + times * (times + 1) / 2 * gravity).transpose(1, 2)
        memory = (state["memory"] + 1).expand(self.length, -1, -1)
        return {"positions": positions, "memory": memory, "height": positions[:, :, 1:2]}


class FallingByFrame(Falling):
    length = 1


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(NETWORKS, "by_step", Falling)
    monkeypatch.setitem(NETWORKS, "by_frame", FallingByFrame)


def falling(network="by_step", dim=2):
    return helpers.scene_simulator(dim, fields=[HEIGHT], network=network)


def both_ways(folder, text, steps):
    simulators = [falling("by_step"), falling("by_frame")]
    scene = load_scene(helpers.scene_file(folder, text), simulators[0])
    return [rollout_scene(simulator, scene, steps).numpy() for simulator in simulators]


@pytest.mark.parametrize(("dim", "steps"), [(2, 3), (2, 16), (3, 19)])
def test_every_interface_gives_exactly_the_frames_asked_for(dim, steps):
    simulator = falling(dim=dim)
    truth = helpers.falling((0, -9.81e-4, 0)[:dim], frames=6 + steps, particles=20, kinematic=3, features=1)
    positions, types, material = helpers.first_frames(truth)
    expected = truth.positions[6:]
    arguments = simulator, positions, types, steps, material, None, expected
    fields = rollout_fields(*arguments)
    np.testing.assert_allclose(fields["positions"], expected, atol=1e-9)
    np.testing.assert_allclose(fields["height"][:, 3:], expected[:, 3:, 1:2], atol=1e-9)
    np.testing.assert_array_equal(torch.stack(list(rollout_frames(*arguments))), fields["positions"])
    np.testing.assert_allclose(rollout(*arguments[:5])[:, 3:], expected[:, 3:], atol=1e-9)
    metadata = simulator.calibration.metadata
    for monitor in predict(simulator, [truth, truth], metadata):
        np.testing.assert_array_equal(list(monitor.positions()), fields["positions"])
    shifted = replace(truth, positions=truth.positions + 0.1 * (np.arange(6 + steps) >= 6)[:, None, None])
    assert rollout_errors(simulator, [shifted], metadata) == [pytest.approx(0.01 * 17 / 20)]


def test_each_frame_has_a_state_with_its_history():
    simulator = falling()
    truth = helpers.falling((0, -9.81e-4), frames=17, features=1)
    start = new_state("cpu", *helpers.first_frames(truth))
    found = list(states(simulator, inference_step(simulator), start, 11))
    for number, state in enumerate(found, start=6):
        np.testing.assert_allclose(state["positions"].transpose(0, 1), truth.positions[number - 1 : number + 1])
        np.testing.assert_array_equal(state["height"], state["positions"][:, 1, 1:])
    assert [state["memory"][0, 0] for state in found] == [1] * 8 + [2] * 3


def test_the_frame_that_is_no_longer_finite_is_named_and_a_large_sum_is_not():
    start = torch.zeros(20, 6, 2)
    start[:, -1] = 3e37
    arguments = falling(), start, np.full(20, 6)
    assert len(list(rollout_frames(*arguments, 10, torch.ones(20)))) == 10
    with pytest.raises(InputError, match="no longer finite at frame 16"):
        list(rollout_frames(*arguments, 11, torch.ones(20)))


def test_only_the_last_frame_of_a_memory_is_kept(tmp_path):
    simulator = falling()
    start = simulator.step_inputs(new_state("cpu", torch.rand(50, 2, 2), torch.full((50,), 6), torch.ones(50, 1)))
    assert checkpointed_step(simulator)(start, simulator.bounds_for(start))["memory"].shape == (1, 50, 4)
    cache = ResumeCache(tmp_path, simulator, "fp32")
    *_, computed = blocks(simulator, cache.wrap(inference_step(simulator), Ranks()), start, 16)
    cache.flush()
    [file] = tmp_path.iterdir()
    assert file.stat().st_size == 2 * (50 * (8 * 3 + 4) * 4 + 4)
    *_, replayed = blocks(simulator, ResumeCache(tmp_path, simulator, "fp32").wrap(None, Ranks()), start, 16)
    torch.testing.assert_close(tuple(replayed), tuple(computed), rtol=0, atol=0)


def test_particles_enter_and_leave_at_their_own_frames(tmp_path):
    by_step, by_frame = both_ways(tmp_path, STREAM, 29)
    np.testing.assert_allclose(by_step, by_frame, atol=1e-12)
    present = ~np.isnan(by_step[:, :, 0])
    assert len(set(present.argmax(axis=0) % 8)) == 8
    assert present.any(axis=0).all() and not present[-1].all()


def test_a_field_begins_with_the_first_whole_step_and_ends_at_the_outlet(tmp_path):
    fields = rollout_scene_fields(falling(), load_scene(helpers.scene_file(tmp_path, STREAM), falling()), 29)
    heights = fields["positions"][:, :, 1].numpy()
    born = (~np.isnan(heights)).argmax(axis=0)
    stepped = np.arange(30)[:, None] > np.ceil(born / 8) * 8
    np.testing.assert_array_equal(fields["height"][:, :, 0], np.where(stepped, heights, np.nan))


def test_new_particles_stay_within_walls_and_out_of_obstacles(tmp_path):
    inlet = "inlets: {tap: {box: {x: [0.4, 0.5], y: [0, 0.04]}, velocity: [2, 0]}}\n"
    frames, _ = both_ways(tmp_path, inlet + "obstacles: {wall: {box: {x: [0.52, 0.6], y: [0, 0.1]}}}", 16)
    born = (~np.isnan(frames[:, :, 0])).argmax(axis=0)
    first = frames[:9, (born > 0) & (born <= 8)]
    assert np.nanmin(first[:, :, 1]) == 0
    assert np.nanmax(first[:, :, 0]) == pytest.approx(0.53)


def test_a_passing_body_blocks_an_inlet_at_the_same_frames(tmp_path):
    plug = "bodies: {plug: {box: {x: [0.3, 0.6], y: [0.6, 0.78]}, velocity: [0, 3]}}"
    by_step, by_frame = both_ways(tmp_path, STREAM + plug, 20)
    np.testing.assert_allclose(by_step, by_frame, atol=1e-12)
    assert np.isnan(by_step[:, :, 0]).all(axis=0).sum() > 5


def test_a_thin_obstacle_stops_a_fast_body_and_leaves_it_no_velocity(tmp_path):
    text = """
bodies: {a: {box: {x: [0.4, 0.5], y: [0.5, 0.6]}, velocity: [0.1, -1]}}
obstacles: {lift: {box: {y: [0.3, 0.4]}, velocity: [0, 0.1], until: 0.08}}
"""
    by_step, by_frame = both_ways(tmp_path, text, 35)
    np.testing.assert_allclose(by_step, by_frame, atol=1e-9)
    np.testing.assert_allclose(by_step[20:, :25, 1], 0.4 + 0.008 - 0.02 / 2)
    np.testing.assert_allclose(np.diff(by_step[:, :25, 0], axis=0), 0.001)


@pytest.mark.parametrize("checkpointed", [True, False])
def test_gradients_pass_through_pushes_inlets_and_outlets(tmp_path, checkpointed):
    simulator = falling()
    text = """
bodies: {a: {box: {x: [0.1, 0.2], y: [0.8, 0.9]}}}
obstacles: {ramp: {polygon: [[0.05, 0.55], [0.7, 0.55], [0.05, 0.78]]}}
inlets: {tap: {box: {x: [0.4, 0.5], y: [0.72, 0.8]}, velocity: [0, -1.3]}}
outlets: {drain: {box: {x: [0.52, 0.6]}}}
"""
    scene = load_scene(helpers.scene_file(tmp_path, text), simulator)

    def outcome(values):
        named = dict(zip(["a.velocity.x", "ramp.shift.y"], values, strict=True))
        return rollout_scene(simulator, scene, 21, named, checkpoint=checkpointed)[-1].nan_to_num().square().sum()

    values = torch.tensor([0.1, 0.0013], dtype=torch.float64, requires_grad=True)
    [gradient] = torch.autograd.grad(outcome(values), values)
    with torch.no_grad():
        differences = [(outcome(values + step) - outcome(values - step)) / 2e-6 for step in 1e-6 * torch.eye(2)]
    torch.testing.assert_close(gradient, torch.stack(differences), rtol=1e-4, atol=0)


def test_scenes_stepped_together_are_those_stepped_alone_and_give_the_same_map(tmp_path):
    simulator = falling()
    text = STREAM + "obstacles: {b: {ball: {centre: [0.42, 0.62], radius: 0.06}}}"
    scene = load_scene(helpers.scene_file(tmp_path, text), simulator)
    members = [(scene, {"b.shift.x": shift}) for shift in (0.0, 0.07)]
    alone = [rollout_scene(simulator, scene, 27, values) for _, values in members]
    together = SceneBatch.of(simulator, members, 27).blocks(inference_step(simulator))
    np.testing.assert_allclose(torch.cat([block["positions"] for block in together]), torch.cat(alone, dim=1))
    ensemble = run_ensemble(simulator, members, 27, Ranks())
    moving = SceneBatch.of(simulator, members[:1], 27).start().moving
    reached = [np.histogram2d(*frames[:, moving].flatten(0, 1).T, ensemble.map.edges)[0] > 0 for frames in alone]
    np.testing.assert_array_equal(ensemble.probability(), np.mean(reached, axis=0))


def test_the_command_writes_the_frames_and_counts_the_particles(tmp_path, capsys):
    expected, _ = both_ways(tmp_path, STREAM, 29)
    checkpoint.save(falling(), tmp_path / "model.pt")
    flags = [f"--model_file={tmp_path / 'model.pt'}", f"--scene={tmp_path / 'scene.yaml'}", "--steps=29"]
    assert main(["rollout", *flags, f"--output_path={tmp_path}"]) == 0
    np.testing.assert_array_equal(read_rollout(tmp_path / "scene.h5").predicted.positions, expected)
    first, last = np.isfinite(expected[[0, -1], :, 0]).sum(axis=1)
    total = expected.shape[1]
    assert f"{first} particles at first + {total - first} in - {total - last} out = {last}" in capsys.readouterr().out


def test_absent_particles_take_little_room_in_a_file(tmp_path):
    scene = helpers.trajectory(50_000, frames=7)
    scene.positions[:, 100:20_000] = np.nan
    scene.positions[:4, 20_000:] = np.nan
    scene.positions[:, 21_000:49_990] = np.nan
    write_rollout(tmp_path / "a.h5", scene.part(slice(1, None)).frames(), scene.part(slice(1)), 6, helpers.metadata())
    with h5py.File(tmp_path / "a.h5") as file:
        np.testing.assert_array_equal(file["predicted_rollout"], scene.positions[1:])
        assert file["predicted_rollout"].id.get_storage_size() < scene.positions[1:].nbytes / 10


def cliff():
    x, z = np.meshgrid([0.2, 0.5, 0.52, 0.8], [0.2, 0.8])
    return Triangles(np.column_stack([x.ravel(), np.where(x.ravel() > 0.51, 0.7, 0.3), z.ravel()]), 1)


@pytest.mark.parametrize("shape", [Box(np.array([[0.3] * 3, [0.6] * 3])), Line(np.full((2, 3), 0.5), 0.2), cliff()])
def test_no_contact_is_missed_by_skipping_particles_that_were_far_away(shape):
    random = np.random.default_rng(0)
    paths = random.random((500, 3)) + random.normal(0, 0.004, (80, 500, 3)).cumsum(axis=0)
    shifts = np.arange(80)[:, None] * [0.002, 0, -0.001]
    concerned = np.arange(500) >= 50
    deep = (shape.distance((paths - shifts[:, None]).reshape(-1, 3)).reshape(80, 500) < -0.01) & concerned
    contacts = Contacts(shape, 0.01, concerned, 3)
    found = np.zeros_like(deep)
    for first in range(0, 80, 8):
        rows, when = contacts.inside(paths[first : first + 8], np.arange(500), shifts[first : first + 8])
        found[first : first + 8, rows] = when
    assert (deep[-1] & ~deep[0]).any()
    np.testing.assert_array_equal(found, deep)
