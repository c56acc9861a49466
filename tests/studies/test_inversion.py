import json

import numpy as np
import pytest
import torch

from gns_kan.commands import main
from gns_kan.model import checkpoint
from gns_kan.mpm.generation import generate
from gns_kan.studies.inversion import observed_points
from gns_kan.studies.ranges import parse_ranges, samples
from tests.helpers import scene_file, scene_simulator

BLOCK = "bodies: {a: {box: {x: [0.1, 0.2], y: [0.6, 0.7]}}}"


@pytest.fixture
def falling(tmp_path):
    """Flags for a model in which particles only fall."""
    checkpoint.save(scene_simulator(still=True), tmp_path / "model.pt")
    return [f"--model_file={tmp_path / 'model.pt'}", f"--output_path={tmp_path}", "--overwrite"]


def fitted(folder):
    return json.loads((folder / "inversion.json").read_text())["values"]


@pytest.mark.parametrize("dim", [2, 3])
def test_the_misfit_of_a_shifted_cloud_is_the_shift_whatever_its_points(dim):
    random, shift = np.random.default_rng(0), np.array([0.3, -0.4, 0][:dim])
    misfit = observed_points({1: random.random((20_000, dim))}).misfit
    assert misfit({1: torch.tensor(random.random((9000, dim)) + shift)}) == pytest.approx(0.25 / dim, rel=0.08)


def test_a_throw_is_recovered_from_where_it_ends_and_from_its_path(tmp_path, falling):
    thrown = scene_file(tmp_path, BLOCK.replace("}}}", "}, velocity: [1.2, -0.3]}}"), "thrown.yaml")
    assert main(["rollout", *falling, f"--scene={thrown}", "--steps=10"]) == 0
    end = (np.indices([20, 20]).reshape(2, -1).T + 0.5) * 0.005 + [0.1 + 0.12, 0.6 - 0.03 - 9.81 * 0.1**2 / 2]
    np.savetxt(tmp_path / "end.csv", end, delimiter=",", header="x,y", comments="")
    flags = [*falling, f"--scene={scene_file(tmp_path, BLOCK)}", "--vary", "a.velocity.x=0:2", "a.velocity.y=-1:1"]
    for observed in ([f"--deposit={tmp_path / 'end.csv'}", "--steps=10"], [f"--trajectory={tmp_path / 'thrown.h5'}"]):
        assert main(["invert", *flags, "--samples=4", *observed]) == 0
        assert fitted(tmp_path) == pytest.approx({"a.velocity.x": 1.2, "a.velocity.y": -0.3}, abs=0.01)
    assert (tmp_path / "convergence.png").stat().st_size > 10_000


def test_a_runout_is_met_within_bounds(tmp_path, falling, capsys):
    text = BLOCK.replace("}}}", "}}, b: {box: {x: [0.2, 0.3], y: [0.6, 0.7]}}}")
    flags = [*falling, f"--scene={scene_file(tmp_path, text)}", "--steps=10", "--runout=0.5", "--samples=3"]
    assert main(["invert", *flags, "--vary=b.velocity.x=0:2"]) == 0
    assert fitted(tmp_path)["b.velocity.x"] * 0.1 == pytest.approx(0.5 * 0.186, rel=0.03)
    assert main(["invert", *flags, "--vary=b.velocity.x=0:0.5"]) == 0
    assert (fitted(tmp_path)["b.velocity.x"], "at an end of its range" in capsys.readouterr().out) == (0.5, True)


def test_the_pretrained_model_finds_the_friction_of_a_collapse(tmp_path):
    generate(tmp_path / "data", "columns", train=1, valid=0, test=0, frames=120, friction_range=[27, 27], seed=5)
    flags = [
        "--model_file=pretrained",
        f"--data_path={tmp_path / 'data'}",
        "--split=train",
        f"--output_path={tmp_path}",
    ]
    assert main(["invert", *flags, "--vary=friction_angle=20:45", "--samples=4", "--iterations=3"]) == 0
    assert fitted(tmp_path)["friction_angle"] == pytest.approx(27, abs=2)


def test_an_ensemble_of_throws_has_their_quantiles_and_their_reach(tmp_path, falling):
    flags = [f"--scene={scene_file(tmp_path, BLOCK)}", "--steps=10", "--vary=a.velocity.x=0:4", "--samples=40"]
    assert main(["ensemble", *falling, *flags]) == 0
    front = json.loads((tmp_path / "ensemble.json").read_text())["quantiles"]["highest"]
    assert front == pytest.approx({share: 0.193 + 0.4 * float(share) for share in front}, abs=0.012)
    reach = np.load(tmp_path / "reach.npz")
    lower, passed = reach["x_edges"][4:-1], reach["probability"][4:].max(axis=1)
    np.testing.assert_allclose(passed, np.clip(1 - (lower - 0.193) / 0.4, 0, 1), atol=0.06)


def test_normal_samples():
    values = [each["a"] for each in samples(parse_ranges(["a=30+-2"]), 400, seed=0)]
    assert (np.mean(values), np.std(values)) == pytest.approx((30, 2), abs=0.05)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("invert --steps 5 --runout 1 --vary a.velocity.x", "name=lowest:highest"),
        ("invert --steps 5 --runout 1 --vary a.shift.x=-0.5:0", "is outside the bounds"),
        ("invert --steps 5 --vary a.shift.x=0:0.1", "one of --observed"),
        ("invert --steps 5 --runout 1 --vary sand.friction_angle=20:95", "outside 0 to 90"),
        ("ensemble --steps 5 --vary clay.friction_angle=20:30", "has no parameter clay.friction_angle"),
        ("ensemble --steps 5", "several scenes, or parameters"),
        ("rollout --steps 5 --seconds 1", "not both"),
        ("rollout --steps 5 --solver", "`solver` needs the material"),
    ],
)
def test_bad_flags(tmp_path, falling, capsys, flags, cause):
    assert main([*flags.split(), *falling, f"--scene={scene_file(tmp_path, BLOCK)}"]) == 1
    assert cause in capsys.readouterr().err
