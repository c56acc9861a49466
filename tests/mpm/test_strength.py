"""The solver's cohesion, stress and contact forces against closed forms, with spacing, gravity and density 1."""

from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit

from gns_kan.boundary.solid import walls
from gns_kan.mpm import material as law
from gns_kan.mpm.settings import Material
from gns_kan.mpm.solver import Particles, simulate
from gns_kan.scene.obstacles import Obstacle
from gns_kan.scene.sampling import sampled
from gns_kan.scene.shapes import Box, ground


def lattice(*counts):
    sites = np.indices(counts).reshape(len(counts), -1).T
    return sites + np.random.default_rng(0).uniform(0.3, 0.7, sites.shape)


def run(positions, size, frames, velocity=0.0, shapes=(), gravity=1.0, densities=None, **material):
    material = Material(youngs_modulus=5000, density=1, **material)
    bounds = np.column_stack([np.zeros(len(size)), size])
    solids = [sampled(Obstacle(shape), "", material.wall_friction, 1, bounds, 0.4) for shape in shapes]
    solution = simulate(
        Particles(positions, np.zeros_like(positions) + velocity, relative_densities=densities),
        material,
        bounds=bounds,
        cell=2,
        dt=0.4,
        gravity=[0] * (len(size) - 1) + [-gravity],
        solids=solids + walls(bounds, material.wall_friction),
        output_fields=["stress"],
        geostatic=True,
    )
    frames = list(islice(solution, 1 + frames))
    return {name: np.stack([frame[name] for frame in frames]) for name in frames[0]}


@njit
def stress_after(tile, shear, bulk):
    law.update(tile, shear, bulk, 1.0, 3)


@given(st.integers(0, 1000), st.sampled_from([0, 5, 35, 80]), st.sampled_from([0.0, 0.001]))
def test_stress_in_3d_is_elastic_and_then_returned_to_mohr_coulomb(seed, angle, cohesion):
    shear, bulk, sine, cosine = 1.0, 2.0, np.sin(np.radians(angle)), np.cos(np.radians(angle))
    gradients = np.random.default_rng(seed).normal(0, 0.004, (law.LANES, 3, 3)) - 0.01 * np.eye(3)
    tile = np.zeros((law.ROWS, law.LANES))
    tile[law.GRADIENT : law.GRADIENT + 9] = gradients.reshape(-1, 9).T
    tile[law.SINE], tile[law.STRENGTH] = sine, cohesion * cosine
    stress_after(tile, shear, bulk)
    for gradient, stress in zip(
        gradients, tile[law.STRESS + np.array([[0, 3, 5], [3, 1, 4], [5, 4, 2]])].T, strict=True
    ):
        strain = (gradient + gradient.T) / 2
        pressure, deviator = -bulk * np.trace(strain), 2 * shear * (strain - np.trace(strain) / 3 * np.eye(3))
        least, _, most = np.linalg.eigvalsh(deviator)
        deviator *= min(1, 2 * (sine * pressure + cohesion * cosine) / (most - least + sine * (most + least)))
        np.testing.assert_allclose(stress, deviator - pressure * np.eye(3), atol=1e-7 * pressure)
        least, _, most = np.linalg.eigvalsh(-stress)
        assert (most - least) / 2 < (most + least) / 2 * sine + cohesion * cosine + 1e-6 * pressure


@pytest.mark.parametrize("dim", [2, 3])
def test_the_stress_in_a_spinning_body_turns_with_it(dim):
    tile = np.zeros((law.ROWS, law.LANES))
    spin = np.array([[0, -1, 0.5], [1, 0, -2], [-0.5, 2, 0]]) * 1e-4 * np.outer(*[np.arange(3) < dim] * 2)
    strain = np.array([[-3, 1, 0.5], [1, -2, 0.2], [0.5, 0.2, -1]]) * 1e-3 * np.outer(*[np.arange(3) < dim] * 2)
    rows = np.array([[0, 3, 5], [3, 1, 4], [5, 4, 2]])
    tile[law.GRADIENT : law.GRADIENT + 9], tile[law.STRAIN + rows], tile[law.STRENGTH] = (
        spin.reshape(9, 1),
        strain[..., None],
        1,
    )
    njit(lambda tile: law.update(tile, 1.0, 2.0, 1.0, dim))(tile)
    np.testing.assert_allclose(tile[law.STRAIN + rows, 0], strain + spin @ strain - strain @ spin, atol=1e-15)


@pytest.mark.parametrize("angle", [0, 20, 35])
def test_a_vertical_cut_fails_at_the_height_of_limit_analysis(angle):
    """That is 3.83 c / (rho g) tan(45 + phi / 2), by Chen's logarithmic spiral."""

    def slump(share):
        cohesion = 40 / (3.83 * share * np.tan(np.radians(45 + angle / 2)))
        frames = run(lattice(70, 40), [160, 60], 60, friction_angle=angle, cohesion=cohesion, wall_friction=1)
        return np.quantile(np.linalg.norm(frames["positions"][-1] - frames["positions"][0], axis=1), 0.99)

    assert slump(0.85) < 1
    assert slump(1.15) > 5


@pytest.mark.parametrize("dim", [2, 3])
def test_layers_start_and_stay_with_the_stress_of_their_weight(dim):
    positions = lattice(*[8] * (dim - 1), 30)
    depth = 30 - positions[:, -1]
    densities = np.where(depth < 10, 0.8, 1.25)
    frames = run(positions, [8] * (dim - 1) + [50], 10, densities=densities, friction_angle=40, wall_friction=0)
    vertical = 0.8 * depth.clip(max=10) + 1.25 * (depth - 10).clip(min=0)
    expected = np.column_stack([*[0.3 / 0.7 * vertical] * (dim - 1), vertical, *[0 * depth] * (2 * dim - 3)])
    assert np.sqrt(np.square(frames["stress"] - expected).mean(axis=1)).max() < 0.03 * vertical.max()
    np.testing.assert_allclose(-frames["forces"][1:, 2 * dim - 2, -1], densities.sum(), rtol=0.05)


def test_still_water_thrusts_with_half_its_depth_squared_at_a_third_of_it():
    frames = run(
        lattice(40, 30), [60, 50], 30, shapes=[Box(np.array([[40, -9], [50, 45]]))], friction_angle=0, wall_friction=0
    )
    force, moment = frames["forces"][10:, 0].mean(axis=0), frames["moments"][10:, 0].mean(axis=0)
    np.testing.assert_allclose(force, [30**2 / 2, 0], atol=0.03 * 450)
    assert moment[1, 0] / force[0] == pytest.approx(10, rel=0.03)


def test_a_wall_that_stops_a_block_gets_its_momentum():
    block = lattice(12, 12) + 20
    wall = Box(np.array([[40.7, -9], [50, 99]]))
    frames = run(block, [60, 60], 20, [3, 0], [wall], gravity=0, cohesion=50, wall_friction=0)
    last_velocity = np.diff(frames["positions"][-2:], axis=0).mean(axis=(0, 1)) / 0.4
    assert last_velocity[0] < 0
    np.testing.assert_allclose(frames["forces"][:, 0].sum(axis=0) * 0.4, 144 * ([3, 0] - last_velocity), atol=1e-6)


@pytest.mark.parametrize("level", [4, 4.5, 5.1, 5.6])
def test_the_bed_takes_the_weight_and_coulomb_s_friction_wherever_it_lies_in_the_grid(level):
    bed = ground(np.array([[0, level], [200, level]]), np.array([[0, 200], [0, 40]]))
    frames = run(np.add(lattice(40, 8), [10, level]), [200, 40], 25, [4, 0], [bed], cohesion=20, wall_friction=0.3)
    np.testing.assert_allclose(frames["forces"][1:, 0].mean(axis=0), [0.3 * 320, -320], rtol=0.02)
    assert frames["positions"][..., 1].min() >= level - 1e-6
