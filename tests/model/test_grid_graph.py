from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import gns_kan
from gns_kan.data.fields import Field
from gns_kan.data.materials import MassLaw
from gns_kan.data.state import batched, new_state, rows
from gns_kan.model.force_law import ForceLaw
from gns_kan.model.grid_graph.symmetry import MirrorSymmetry
from gns_kan.nn import use_kernel
from gns_kan.nn.grid_layers import along_cubic
from gns_kan.rollout import rollout
from gns_kan.runtime.errors import InputError
from tests import helpers

CELL = 0.02


def simulator(dim=2, periodic=None, calibration=None, **architecture):
    metadata = helpers.metadata(dim, radius=CELL, vel_std=[2e-3] * dim, periodic=periodic or [False] * dim)
    known = {"gravity": [0, -1e-4, 0][:dim], "known_gravity": True} | (calibration or {})
    return helpers.simulator(metadata, known, **helpers.GRID | architecture)


def cloud(dim=2, count=150, corner=0.02, size=0.15, spread=1e-3, features=0, seed=0):
    """Two frames of a body whose particles have velocities of about 1e-3, which differ by `spread`."""
    random = np.random.default_rng(seed)
    points = corner + size * random.random((count, 1, dim))
    velocity = 1e-3 + spread * random.normal(size=(count, 1, dim))
    material = 1 + random.random((count, features))
    return new_state("cpu", points + velocity * np.c_[[-1, 0]], np.full(count, 6), material)


def step(model, state, bounds=None):
    with torch.no_grad():
        return model.step(model.step_inputs(state), model.bounds_for(state, bounds))


def roll_out(model, state, frames, **more):
    return rollout(model, state["positions"], state["particle_types"], frames, state["material"], **more)


@pytest.mark.parametrize("dim", [2, 3])
def test_an_untouched_body_follows_its_parabola_whatever_the_weights(dim):
    state = cloud(dim, corner=0.6, spread=0)
    times = torch.arange(1, 51, dtype=torch.float64)[:, None, None]
    gravity = torch.tensor([0, -1e-4, 0][:dim], dtype=torch.float64)
    parabola = state["positions"][:, -1] + 1e-3 * times + gravity * times * (times + 1) / 2
    torch.testing.assert_close(roll_out(simulator(dim), state, 50), parabola, rtol=0, atol=1e-12)
    assert (roll_out(simulator(dim, exact_flight=False), state, 50) - parabola).abs().max() > 1e-3


def test_flight_under_a_fitted_drag():
    coefficients = np.zeros((9, 7, 2))
    coefficients[6, 1:3] = -0.05 * np.eye(2)
    law = ForceLaw(centre=[0.5, 0.5], length=1, speed=1, coefficients=coefficients.tolist())
    state = cloud(corner=0.6, spread=0)
    position = state["positions"][:, -1]
    velocity = torch.full((2,), 1e-3, dtype=torch.float64)
    for _ in range(20):
        velocity = 0.95 * velocity + torch.tensor([0, -1e-4], dtype=torch.float64)
        position = position + velocity
    torch.testing.assert_close(roll_out(simulator(calibration={"force_law": law}), state, 20)[-1], position)


@pytest.mark.parametrize("cause", ["wall", "wall ahead", "relative motion", "another body", "memory", "obstacle"])
def test_what_ends_free_flight(cause):
    model = simulator()
    state = model.step_inputs(cloud(corner=0.05 if cause == "wall" else 0.2, spread=0))
    if cause == "wall ahead":
        state["positions"][:, 0] += 0.04
    if cause == "relative motion":
        state["positions"][0, 0] += 1e-3
    if cause == "another body":  # three cells away, and coming
        state["positions"][:75, :, 0] += 0.21 - torch.tensor([0, 2e-3])
    if cause == "memory":
        state["memory"][0, 2] = -0.1
    if cause == "obstacle":
        state["particle_types"][0] = 3
    far = model.step_inputs(cloud(corner=0.8, size=0.05, spread=0))
    both = {name: torch.cat([state[name], far[name]]) for name in state}
    assert model.touched(model.encode(both, model.bounds_for(both))).tolist() == [1] * 150 + [0] * 150


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_closed_gates_are_exact_rest(dtype):
    model = simulator()
    with torch.no_grad():
        model.decoder.second[-1, 4:6] = 50
    state = cloud()
    frames = roll_out(model, state | {"positions": state["positions"].to(dtype)}, 40)
    assert torch.equal(frames[3:], state["positions"][:, -1].to(dtype).expand(37, -1, -1))


def frames_within(path):
    """What a step of 12 frames makes of the first two and the last two of `path` [14, particles, 2]."""
    model = simulator(frames_per_step=12)
    path = torch.tensor(path).transpose(1, 2)
    motion = torch.stack([(path[-1] - path[1]) / 12, path[-1] - path[-2]])
    limits = torch.tensor([[-9.0, 9.0]] * 2, dtype=torch.float64)
    frames = along_cubic(path[1], path[1] - path[0], motion, model.half_fall, model.cubic, limits)
    return torch.cat([path[:2], frames]).transpose(1, 2).numpy()


def test_a_smooth_path_of_third_degree_is_kept():
    times = np.arange(-1.0, 13)[:, None, None]
    path = 0.5 + times * [1e-3, -2e-3] + times**2 * [-4e-5, 3e-5] + times**3 * [3e-7, -5e-7]
    np.testing.assert_allclose(frames_within(path), path, atol=1e-12)


@pytest.mark.parametrize("impact", range(1, 13))
def test_the_frames_of_an_impact_gain_no_energy(impact):
    """A falling particle stops dead at that frame."""
    times = np.minimum(np.arange(-1.0, 13), impact - 1)[:, None, None]
    path = times * [2e-3, -5e-3] + times * (times + 1) / 2 * [0, -1e-4]
    frames = frames_within(path)
    np.testing.assert_allclose(frames[-2:], path[-2:], atol=1e-12)
    energies = (
        np.square(np.diff(frames[:, 0], axis=0)).sum(axis=1) / 2 + 1e-4 * (frames[1:, 0, 1] + frames[:-1, 0, 1]) / 2
    )
    assert energies.max() <= energies[0] * (1 + 1e-9)


@pytest.mark.parametrize("architecture", [{}, {"use_kan": 1}, {"activation": "relu"}, {"mlp_hidden_dim": 20}])
@pytest.mark.parametrize("dim", [2, 3])
def test_the_kernels_give_the_definitions_step(dim, architecture, device):
    pressure = Field("pressure", "predicted", 1, [5.0], [2.0])
    model = simulator(dim, calibration={"predicted_fields": [pressure], "material_features": 1}, **architecture)
    state = cloud(dim, features=1)
    state["particle_types"][::7] = 3
    expected = torch.jit.script(model).step(model.step_inputs(state), model.bounds_for(state))
    found = step(model.to(device), {name: values.to(device) for name, values in state.items()})
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-6, check_device=False)


@settings(max_examples=10)
@given(st.integers(2, 3), st.integers(0, 999))
def test_scenes_in_a_batch_and_the_order_of_particles_change_nothing(dim, seed):
    model = simulator(dim)
    scenes = [cloud(dim, count, seed=seed + count) for count in (1, 40, 90)]
    alone = torch.cat([step(model, scene)["positions"] for scene in scenes], dim=1)
    order = torch.randperm(131)
    torch.testing.assert_close(
        step(model, rows(batched(scenes), order))["positions"], alone[:, order], rtol=0, atol=1e-8
    )


@pytest.mark.parametrize(
    ("dim", "architecture"),
    [
        (2, {}),
        (3, {}),
        (2, {"use_kan": 1, "kan_hidden_layers": 1}),
        (3, {"mlp_hidden_layers": 2, "mlp_hidden_dim": 20}),
    ],
)
def test_symmetric_weights_give_a_mirrored_scene_the_mirrored_result(dim, architecture):
    pressure = Field("pressure", "predicted", 1, [5.0], [2.0])
    model = simulator(
        dim, calibration={"predicted_fields": [pressure], "material_features": 1}, **architecture
    ).double()
    state = cloud(dim, features=1)
    state["particle_types"][::7] = 3
    axes = [0, 2][: dim - 1]

    def asymmetry(axis):
        mirror = lambda points: torch.where(torch.arange(dim) == axis, 1 - points, points)  # noqa: E731
        image = roll_out(model, state | {"positions": mirror(state["positions"])}, 12)
        return (mirror(image) - roll_out(model, state, 12)).abs().max()

    assert min(map(asymmetry, axes)) > 1e-4
    symmetry = MirrorSymmetry(model, axes)
    symmetry.keep_those_that_hold()
    assert not symmetry.images
    symmetry = MirrorSymmetry(model, axes)
    symmetry.impose()
    assert max(map(asymmetry, axes)) < 1e-12
    symmetry.keep_those_that_hold()
    assert len(symmetry.images) == len(axes)


def test_a_scene_moves_with_its_box_into_survey_coordinates():
    model = simulator()
    state = cloud()
    offset = torch.tensor([612_345.678, 5_432_109.876], dtype=torch.float64)
    moved = step(model, state | {"positions": state["positions"] + offset}, model.features.bounds + offset[:, None])
    torch.testing.assert_close(moved["positions"] - offset, step(model, state)["positions"], rtol=0, atol=1e-7)


def test_the_grid_does_not_grow_with_the_box():
    model = simulator(3)
    state = model.step_inputs(cloud(3))
    sides = (0.96, 96, torch.inf)
    grids = [model.encode(state, model.bounds_for(state, [[0, side]] * 3)).grid for side in sides]
    assert max(len(grid.neighbours[0]) for grid in grids) < 1.1 * min(len(grid.neighbours[0]) for grid in grids) < 1000


@pytest.mark.parametrize("period", [0.32, 0.325])
def test_a_periodic_axis_has_no_seam(period):
    """Its 16 cells are stretched to fit, so half a period is a whole cell of the coarsest level."""
    model = simulator(periodic=[True, False])
    bounds = [[0, period], [0, 1]]
    state = cloud(corner=0.08)
    half = torch.tensor([period / 2, 0], dtype=torch.float64)
    across = state["positions"] + half
    across[..., 0] %= period
    expected = step(model, state, bounds)["positions"] + half
    expected[..., 0] %= period
    torch.testing.assert_close(
        step(model, state | {"positions": across}, bounds)["positions"], expected, rtol=0, atol=1e-8
    )


@pytest.mark.parametrize("levels", [1, 2, 3])
def test_nothing_acts_from_beyond_the_reach(levels):
    """In a long layer, no particle's motion has a gradient to any that is further away."""
    model = simulator(levels=levels)
    state = cloud(count=1500, size=np.array([2, 0.03]))
    positions = state["positions"].requires_grad_()
    ends = model.step(model.step_inputs(state), model.bounds_for(state, [[0, 3], [0, 1]]))["positions"][-1]
    cells = model.features.placement(positions[:, -1].t(), model.bounds_for(state, [[0, 3], [0, 1]])).cells[0]
    furthest = 0
    for particle in range(30):
        (gradient,) = torch.autograd.grad(ends[particle].sum(), positions, retain_graph=True)
        furthest = max(furthest, (cells[gradient.flatten(1).any(dim=1)] - cells[particle]).abs().max())
    assert 0.6 * model.reach() < furthest <= model.reach()


def test_kinematic_particles_coast_or_follow_their_path_and_act_on_others():
    model = simulator()
    state = cloud()
    state["particle_types"][:20] = 3
    before, last = state["positions"][:20].unbind(1)
    coasting = roll_out(model, state, 10)
    torch.testing.assert_close(coasting[:, :20], last + torch.arange(1, 11)[:, None, None] * (last - before))
    path = coasting + 0.01
    pushed = roll_out(model, state, 10, prescribed=path)
    assert torch.equal(pushed[:, :20], path[:, :20])
    assert torch.equal(pushed[:4, 20:], coasting[:4, 20:]) and not torch.equal(pushed[4, 20:], coasting[4, 20:])


def test_a_double_mass_weighs_on_the_grid_as_two_particles():
    model = simulator(calibration={"material_features": 1, "mass_law": MassLaw(column=0)})
    state = model.step_inputs(cloud(features=1))
    state["material"][:] = 1
    twice = rows(state, torch.arange(151) % 150)
    state["material"][0] = 2
    motion = slice(model.features.channels.index("feature feature_1"))
    heavy, doubled = (model.encode(scene, model.bounds_for(scene)).sums[:, motion] for scene in (state, twice))
    torch.testing.assert_close(heavy, doubled)


@pytest.mark.parametrize("checkpoint", [False, True])
def test_gradients_match_finite_differences(checkpoint):
    model = simulator(calibration={"material_features": 1}).double()
    state = cloud(count=40, features=1)
    directions = torch.randn_like(state["positions"]), torch.randn_like(state["material"])

    def outcome(amount):
        varied = {
            "positions": state["positions"] + amount * directions[0],
            "material": state["material"] + amount * directions[1],
        }
        return roll_out(model, state | varied, 10, checkpoint=checkpoint).square().sum()

    amount = torch.zeros((), dtype=torch.float64, requires_grad=True)
    (slope,) = torch.autograd.grad(outcome(amount), amount)
    assert float(slope) == pytest.approx(float(outcome(1e-9) - outcome(-1e-9)) / 2e-9, rel=1e-4)


def test_the_kernels_give_the_definitions_gradients():
    model = simulator()
    state = cloud()
    positions = state["positions"].float().requires_grad_()
    found = []
    for kernel in ("torch", "auto"):
        use_kernel(kernel)
        loss = roll_out(model, state | {"positions": positions}, 8, checkpoint=False).square().sum()
        found.append(torch.autograd.grad(loss, [positions, *model.parameters()]))
    assert max(map(helpers.relative_error, *found)) < 1e-3


def test_no_frame_passes_the_wall_limit():
    model = simulator(calibration={"extent": helpers.extent([[0.01, 0], [0.005, 0]]), "wall_limit": True})
    state = cloud()
    state["positions"][:, 0] += 0.02
    assert roll_out(model, state, 20).amin(dim=(0, 1)).tolist() == [-0.01, -0.005]


def test_calls_that_cannot_be_right_say_what_to_use():
    model = simulator()
    state = cloud()
    with pytest.raises(ValueError, match=r"use gns_kan\.rollout"):
        model(state["positions"], state["particle_types"])
    with pytest.raises(InputError, match=r"gns_kan\.Trainer"):
        model.training_outputs(state, model.bounds_for(state))


def test_it_is_saved_and_loaded(tmp_path):
    model = simulator(use_kan=1)
    gns_kan.save(model, tmp_path / "model.pt")
    loaded = gns_kan.load(tmp_path / "model.pt")
    assert loaded.architecture == replace(model.architecture, cell_size=CELL)
    assert torch.equal(roll_out(loaded, cloud(), 9), roll_out(model, cloud(), 9))
