"""Scenes for a model that serves any size."""

import numpy as np
import pytest

from gns_kan.rollout import load_scene
from gns_kan.runtime.errors import InputError
from tests import helpers

BANK = "bodies: {bank: {polygon: [[0, 0], [50, 0], [20, 30], [0, 30]]}}\n"


def load(folder, text, kind="soil-2d"):
    return load_scene(helpers.scene_file(folder, text), helpers.scalable_simulator(kind))


def test_the_spacing_the_frame_and_the_features_follow_the_scaling_law(tmp_path):
    scene = load(tmp_path, BANK + "gravity: 1.62\nmaterials: {a: {friction_angle: 45, cohesion: 3e3, density: 1500}}")
    assert scene.spacing == pytest.approx(30 / 40)
    assert scene.dt == pytest.approx(0.4 * (0.75 / 1.62) ** 0.5)
    assert scene.metadata.solver["youngs_modulus"] == pytest.approx(5000 * 1500 * 1.62 * 0.75)
    assert scene.materials["a"].features == pytest.approx([1, np.log1p(3e3 / (1500 * 1.62 * 0.75)), 1])
    assert len(scene.sites["bank"]) * 0.75**2 == pytest.approx(35 * 30, rel=0.02)
    assert np.array(scene.metadata.bounds)[:, 0].tolist() == [0, 0]


@pytest.mark.parametrize("count", [300, 20_000])
def test_a_number_of_particles_sets_the_spacing(tmp_path, count):
    assert len(load(tmp_path, BANK + f"particles: {count}").sites["bank"]) == pytest.approx(count, rel=0.05)


def test_layers_share_one_lattice_and_obstacles_cut_them(tmp_path):
    text = """
materials: {light: {friction_angle: 30, density: 1600}, heavy: {friction_angle: 30, density: 2500}}
bodies: {a: {box: {x: [0, 10], y: [0, 3.3]}, material: heavy}, b: {box: {x: [0, 10], y: [3.3, 8]}, material: light}}
obstacles: {pile: {box: {x: [4, 6], y: [0, 5]}, friction_angle: 45}}
walls: {friction: 0.2, y_min: {friction: 0.6}}
spacing: 0.5
"""
    scene = load(tmp_path, text)
    sites = np.concatenate([scene.sites["a"], scene.sites["b"]])
    assert len(sites) == len(np.unique(sites, axis=0)) == (80 - 10) * 4
    assert [material.features[2] for material in scene.materials.values()] == pytest.approx([0.8, 1.25])
    assert [solid.friction for solid in scene.solids] == pytest.approx([1, 0.2, 0.2, 0.6, 0.2])


def test_a_long_profile_costs_a_solid_no_more_nodes_than_a_short_one(tmp_path):
    sizes = []
    for count in (3, 100_001):
        x = np.linspace(0, 200, count)
        np.savetxt(tmp_path / "ground.txt", np.column_stack([x + 7e5, 1200 + np.interp(x, [0, 100], [50, 0])]))
        text = "bodies: {a: {release: {x: [700010, 700050], depth: 8}}}\nobstacles: {g: {terrain: ground.txt}}"
        scene = load(tmp_path, text)
        assert len(scene.sites["a"]) * scene.spacing**2 == pytest.approx(320, rel=0.03)
        sizes.append(scene.solids[0].distances.size)
    assert sizes[0] == sizes[1]


def test_water_needs_no_materials(tmp_path):
    (tmp_path / "water.yaml").write_text(BANK)
    assert (
        load_scene(tmp_path / "water.yaml", helpers.scalable_simulator("water-2d")).metadata.solver["density"] == 1000
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (BANK + "materials: {a: {friction_angle: 30, density: 1.8}}", r"a\.density: expected kg/m\^3"),
        (BANK + "materials: {a: {friction_angle: 30, cohesion: -1}}", "expected 0 or more"),
        (BANK + "materials: {a: {cohesion: 1}}", "needs each material's friction_angle"),
        (BANK + "gravity: [1, -9]", "point down y"),
        (BANK + "gravity: 0", "point down y"),
        (BANK + "particles: 900\nspacing: 1", "not both"),
        (BANK + "particles: 1e12", "expected 10 to"),
        (BANK + "spacing: 0.0001", "over 50,000,000 particles"),
        (BANK + "walls: {friction: 30}", "give degrees as `friction_angle`"),
        (BANK + "obstacles: {y_min: {box: {x: [60, 65], y: [0, 5]}}}", "cannot be a wall's"),
        (BANK + "gauges: {road: {y: 3}}", "'y' is not one of x"),
        (BANK + "gauges: {road: {x: 300}}\nbounds: {x: [0, 90]}", r"gauges\.road: it is outside the bounds, 0 to 90"),
        (BANK + "obstacles: {hill: {terrain: [[0, 40], [90, 40]]}}", "no volume above the ground"),
        ("bodies: {a: {box: {y: [0, 3]}}}", "how far the scene reaches along x"),
        ("bodies: {a: {box: {x: [0, 3]}}}", "how far the scene reaches along y"),
    ],
)
def test_an_impossible_scene_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=rf"scene\.yaml.*{cause}"):
        load(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("materials: {a: {friction_angle: 30, cohesion: 5}}", "does not know cohesion"),
        ("materials: {a: {friction_angle: 30, density: 2000}}", "density of its training"),
        ("particles: 500", "has one spacing"),
        ("gravity: 1.62", r"gravity is \(0, -1\.62\)"),
        ("walls: {friction: 0.1}", "only the friction of the walls in its training"),
    ],
)
def test_other_models_refuse_what_they_would_ignore(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        load_scene(
            helpers.scene_file(tmp_path, f"bodies: {{a: {{box: {{x: [0, 0.2]}}}}}}\n{text}"), helpers.scene_simulator()
        )
