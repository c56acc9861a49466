from pathlib import Path

import numpy as np
import pytest

import gns_kan
from gns_kan.rollout import load_scene
from gns_kan.runtime.errors import InputError
from gns_kan.scene.observed import read_deposit
from tests.helpers import scene_file, scene_simulator

BLOCK = "bodies:\n  a: {box: {x: [0, 0.2], y: [0, 0.2]}}\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (BLOCK + "  b: {box: {x: [0.9, 1.1]}}", r"line 3: bodies\.b: it is outside the bounds, 0 to 1 in x"),
        (BLOCK + "  b: {ball: {centre: [0.25, 0.1], radius: 0.1}}", r"line 2: bodies\.a: it overlaps b at"),
        (BLOCK + "obstacles: {wall: {box: {x: [0.1, 0.3]}}}", r"bodies\.a: it overlaps wall"),
        (BLOCK + "obstacles: {wall: {box: {x: [2, 3]}}}", r"obstacles\.wall: it is outside"),
        (BLOCK + "obstacles: {hill: {terrain: [[0, 0.5], [1, 0.5]]}}", r"bodies\.a: it has no particles"),
        (BLOCK + "obstacles: {hill: {terrain: [[0, 0], [1, 0], [0.5, 0]]}}", "in order along x"),
        (BLOCK + "  b: {box: {x: [0.5, 0.6]}, material: clay}", r"bodies\.b: the material 'clay' is unknown; .* sand"),
        (BLOCK + "  a: {box: {x: [0.5, 0.6]}}", "line 3: bodies: a is given twice"),
        (BLOCK + "  b: {box: {x: [0.6, 0.5]}}", r"bodies\.b\.box\.x: expected \[lowest, highest\]"),
        (BLOCK + "  b: {box: {x: [0,5, 0,6]}}", "expected 2 numbers"),
        (BLOCK + "  b: {box: [[0.5, 0], [0.6, 0.1]]}", "a range for each axis"),
        (BLOCK + "  b: {box: {x: [0.5, 0.6]}, velocty: [1, 0]}", "is it velocity"),
        (BLOCK + "  b: {box: {x: [0.5, 0.6]}, velocity: [1, .nan]}", "expected a number"),
        (BLOCK + "  b: {points: absent.csv}", r"bodies\.b\.points: .*absent\.csv: no such file"),
        (BLOCK + "inlets: {tap: {box: {y: [0.8, 0.9]}}}", r"inlets\.tap: velocity is missing"),
        (BLOCK + "materials: {sand: {}}", r"materials\.sand: the model needs each material's friction_angle"),
        (BLOCK + "materials: {sand: {friction_angle: 95}}", "expected 0 to 89"),
        (BLOCK + "format_version: 2", "needs a newer gns-kan"),
        ("bounds: {x: [0, 500], y: [0, 500]}\nbodies: {a: {box: {}}}", "over 50,000,000 particles .* check its units"),
        ("bodies:\n  - box: {x: [0, 0.2]}", "expected pairs of `name: value`"),
        ("bodies:", "has no bodies"),
        ("bodies: [", "not valid YAML"),
    ],
)
def test_an_impossible_scene_names_its_entry(tmp_path, text, cause):
    with pytest.raises(InputError, match=rf"scene\.yaml.*{cause}"):
        load_scene(scene_file(tmp_path, text), scene_simulator())


def test_terrain_cuts_bodies_and_is_outlined_on_top_only(tmp_path):
    (tmp_path / "hill.csv").write_text("x;y\n0;0,2\n0,4;0\n")
    scene = load_scene(scene_file(tmp_path, BLOCK + "obstacles: {hill: {terrain: hill.csv}}"), scene_simulator())
    body, hill = scene.sites["a"], scene.sites["hill"]
    assert len(body) * 0.02**2 == pytest.approx(0.01, rel=0.2)
    assert (body[:, 1] > 0.2 - body[:, 0] / 2).all()
    np.testing.assert_allclose(hill[:, 1], 0.2 - hill[:, 0] / 2, atol=1e-9)


def test_in_3d_up_is_against_the_model_s_gravity(tmp_path):
    (tmp_path / "hill.csv").write_text("x,y,z\n0,0.1,0\n0,0.1,1\n1,0.3,0\n1,0.3,1\n")
    text = "bodies: {a: {box: {x: [0, 0.1], y: [0.5, 0.6]}}}\nobstacles: {hill: {terrain: hill.csv}}"
    hill = load_scene(scene_file(tmp_path, text), scene_simulator(3)).sites["hill"]
    assert len(hill) * 0.02**2 == pytest.approx(1, rel=0.2)
    np.testing.assert_allclose(hill[:, 1], 0.1 + 0.2 * hill[:, 0], atol=1e-9)


def test_a_file_of_points_is_taken_as_it_is_with_its_velocities(tmp_path):
    table = np.c_[(np.indices([12, 12]).reshape(2, -1).T + 1) * 0.02, np.random.default_rng(0).random((144, 2))]
    np.savetxt(tmp_path / "points.csv", table, delimiter=",", header="X,Y,Vx [m/s],Vy [m/s]", comments="")
    path = scene_file(tmp_path, "bodies: {a: {points: points.csv}}")
    particles = load_scene(path, scene_simulator()).initial_particles(1)
    np.testing.assert_allclose(np.c_[particles.origin, particles.velocity / 0.01], table)
    np.savetxt(tmp_path / "points.csv", table[:, :2] / 10, header="x y", comments="")
    with pytest.raises(InputError, match=r"apart, and the model's 0\.02; check their unit"):
        load_scene(path, scene_simulator())


def test_a_surface_stands_for_what_lies_under_it(tmp_path):
    (tmp_path / "surface.csv").write_text("x,y\n0.6,0\n0,0.3\n")
    scene = load_scene(scene_file(tmp_path, BLOCK), scene_simulator())
    points = read_deposit(tmp_path / "surface.csv", scene, 1.0, surface=True)
    np.testing.assert_allclose(points.mean(axis=0), [0.2, 0.1], atol=2e-3)


def test_the_examples_are_scenes_for_the_pretrained_model():
    files = list((Path(__file__).parents[2] / "examples" / "scenes").glob("*.yaml"))
    assert len(files) >= 4
    for file in files:
        assert len(load_scene(file, gns_kan.load("pretrained")).initial_particles(10).born) > 100


@pytest.mark.parametrize("own", [0.005, 0.04])
def test_points_at_another_spacing_are_refilled_at_the_models(tmp_path, own):
    sites = (np.indices([round(0.8 / own)] * 2).reshape(2, -1).T + 0.5) * own
    sites = sites[sites.sum(axis=1) < 0.8]
    table = np.c_[sites, np.where(sites[:, 1] < 0.2, 1.0, 2.0), 0 * sites[:, 0]]
    np.savetxt(tmp_path / "points.csv", table, delimiter=",", header="x,y,vx,vy", comments="")
    particles = load_scene(
        scene_file(tmp_path, "bodies: {a: {points: points.csv}}"), scene_simulator()
    ).initial_particles(1)
    assert len(particles.origin) * 0.02**2 == pytest.approx(len(sites) * own**2, rel=0.04)
    assert particles.origin.mean(axis=0) == pytest.approx(sites.mean(axis=0), abs=0.01)
    np.testing.assert_allclose(particles.velocity[:, 0] / 0.01, np.where(particles.origin[:, 1] < 0.2, 1, 2))


def test_a_surface_may_be_two_bare_columns(tmp_path):
    scene = load_scene(scene_file(tmp_path, "bodies: {a: {box: {x: [0, 0.2], y: [0, 0.2]}}}"), scene_simulator())
    (tmp_path / "surface.txt").write_text("0.6 0\n0 0.3\n")
    points = read_deposit(tmp_path / "surface.txt", scene, 0, surface=True)
    assert points.mean(axis=0) == pytest.approx([0.2, 0.1], abs=0.005)
