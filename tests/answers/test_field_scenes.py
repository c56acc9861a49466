"""Scenes in metres, from their file to their answers, with the packaged models."""

import csv
import json
import pickle
import re
from pathlib import Path

import h5py
import numpy as np
import pytest
import rasterio
import torch

import gns_kan
from gns_kan.answers import predict, solve
from gns_kan.commands import main
from gns_kan.rollout import load_scene, rollout, rollout_scene
from gns_kan.rollout.files import read_rollout
from gns_kan.runtime.errors import InputError
from tests.helpers import scalable_simulator, scene_file

EXAMPLES = Path(__file__).parents[2] / "examples"
SLOPE = EXAMPLES / "field" / "slope.yaml"
COLUMN = "bodies: {column: {box: {x: [0, 8], y: [0, 10]}}}\nspacing: 0.5\n"
WALL = "obstacles: {wall: {box: {x: [11, 13], y: [0, 8]}}}\n"


def answers_of(folder, text, kind="soil-2d", **options):
    simulator = gns_kan.load(kind)
    return predict(simulator, load_scene(scene_file(folder, text), simulator), **options)


def run(command, scene, folder, *flags, kind="soil-2d"):
    return main([command, f"--model_file={kind}", f"--scene={scene}", f"--output_path={folder}", *flags])


def columns(path):
    with path.open(encoding="utf-8", newline="") as file:
        headings, *rows = csv.reader(file)
    return dict(zip(headings, zip(*rows, strict=True), strict=True))


def test_a_slope_runs_until_it_rests_and_all_its_files_agree(tmp_path, capsys):
    assert run("rollout", SLOPE, tmp_path, "--solver") == 0
    printed = capsys.readouterr().out
    assert re.search(r"[\d,]+ particles, 0\.75 m apart\. A frame is 0\.111 s.*90 % interval.*at rest", printed, re.S)
    series, summary = (columns(tmp_path / "slope_answers" / name) for name in ("series.csv", "summary.csv"))
    summary = dict(zip(summary["quantity"], zip(summary["model"], summary["solver"], strict=True), strict=True))
    with h5py.File(tmp_path / "slope.h5") as file:
        frames, count, _ = file["predicted_rollout"].shape
        assert file["ground_truth_rollout"].shape == (frames, count, 2) and 50 < frames < 400
        assert set(file["forces"]) == {"wall", "x_min", "x_max", "y_min", "y_max"}
        assert file["predicted_fields/stress"].shape == file["ground_truth_fields/stress"].shape == (frames, count, 3)
        for source in ("predicted", "ground_truth"):
            stress = file[f"{source}_fields/stress"][-1]
            np.testing.assert_allclose(file[f"{source}_fields/pressure"][-1, :, 0], stress[:, :2].mean(1), atol=1)
            mean_height = file[f"{source}_rollout"][-1, :, 1].mean()  # which is the mean depth too
            assert stress[:, 1].mean() == pytest.approx(1900 * 9.81 * mean_height, rel=0.15)
        np.testing.assert_allclose(np.array(series["force_x of wall [N/m]"], float), file["forces/wall"][:, 0], 1e-9)
        np.testing.assert_allclose(np.array(series["depth of toe [m]"], float), file["gauges/toe/depth"], 1e-9)
        weight = 1900 * 9.81 * 41 * 30
        for group in ("forces", "ground_truth_forces"):
            assert -sum(force[-10:, 1].mean() for force in file[group].values()) == pytest.approx(weight, rel=0.03)
        fronts = np.quantile([file["initial_positions"][0, :, 0], file["predicted_rollout"][-1, :, 0]], 0.99, axis=1)
    ours, true = map(float, summary["travel"])
    assert ours == pytest.approx(fronts[1] - fronts[0])
    assert float(summary["travel, lower bound"][0]) < true < float(summary["travel, upper bound"][0])
    profile = columns(tmp_path / "slope_answers" / "profile.csv")
    assert np.array(profile["deposit [m]"], float).sum() * 1.5 == pytest.approx(count * 0.75**2)
    assert len(read_rollout(tmp_path / "slope.h5").predicted.solids) == 5


def test_a_slide_on_a_terrain_grid_gives_rasters_in_its_coordinates(tmp_path):
    with rasterio.open(EXAMPLES / "field" / "valley.asc") as grid:
        with rasterio.open(
            tmp_path / "valley.tif", "w", **grid.profile | {"driver": "GTiff", "crs": "EPSG:32611"}
        ) as tif:
            tif.write(grid.read())
        heights = grid.read(1)
    text = (EXAMPLES / "field" / "valley.yaml").read_text().replace(".asc", ".tif") + "particles: 3000"
    assert run("rollout", scene_file(tmp_path, text), tmp_path, "--seconds=6", "--render", kind="soil-3d") == 0
    last = read_rollout(tmp_path / "scene.h5").predicted.positions[-1]
    with rasterio.open(tmp_path / "scene_answers" / "deposit.tif") as deposit:
        assert deposit.crs == "EPSG:32611"
        depth = deposit.read(1, masked=True).filled(0).astype(float)
        x, y = deposit.xy(*np.indices(depth.shape).reshape(2, -1))
        assert depth.sum() * deposit.res[0] ** 2 == pytest.approx(45 * 55 * 12, rel=0.08)
        np.testing.assert_allclose(
            np.array([x, y]) @ depth.ravel() / depth.sum(), last[:, :2].mean(0), rtol=0, atol=0.01
        )
    with rasterio.open(tmp_path / "scene_answers" / "peak_velocity.tif") as velocity:
        assert 3 < velocity.read(1).max() < (2 * 9.81 * np.ptp(heights)) ** 0.5
    assert last[:, 0].mean() > 512_050


@pytest.mark.parametrize(("size", "gravity", "density"), [(1e-2, 9.81, 1800), (1e3, 1.62, 2700)])
def test_the_same_scene_at_another_size_gives_the_same_scaled_answers(tmp_path, size, gravity, density):
    def scaled(size, gravity, density):
        stress = density * gravity * size
        text = f"""
bodies: {{a: {{polygon: {(size * np.array([[0, 0], [1.5, 0], [1, 1], [0, 1]])).tolist()}}}}}
obstacles: {{wall: {{box: {{x: [{1.7 * size}, {1.9 * size}], y: [0, {0.8 * size}]}}}}}}
gauges: {{toe: {{x: {1.62 * size}}}}}
materials: {{a: {{friction_angle: 20, cohesion: {0.005 * stress}, density: {density}}}}}
gravity: {gravity}"""
        found = answers_of(tmp_path, text, steps=60).summary()
        units = {"travel": size, "wall.peak_thrust": stress * size, "toe.arrival_time": (size / gravity) ** 0.5}
        return [found[name] / unit for name, unit in units.items()]

    assert scaled(size, gravity, density) == pytest.approx(scaled(1, 9.81, 1800), rel=2e-3)


def test_survey_coordinates_change_nothing(tmp_path):
    def travel(x, y):
        text = f"bodies: {{a: {{release: {{x: [{x + 5}, {x + 25}], depth: 6}}}}}}\n"
        text += f"obstacles: {{g: {{terrain: [[{x}, {y + 30}], [{x + 40}, {y}], [{x + 120}, {y}]]}}}}"
        return answers_of(tmp_path, text, steps=60).front.travel

    assert travel(4_130_000, 2000) == pytest.approx(travel(0, 0), rel=2e-3)


def test_a_pile_rests_on_its_weight_and_still_water_thrusts(tmp_path):
    pile = answers_of(tmp_path, "bodies: {a: {polygon: [[50, 0], [110, 0], [80, 10]]}}")
    assert -pile.loads["y_min"].force[-1, 1] == pytest.approx(1800 * 9.81 * 300, rel=0.03)
    assert abs(pile.front.travel) < 0.5
    text = "bounds: {x: [0, 20]}\nbodies: {a: {box: {y: [0, 10]}}}\nmaterials: {water: {}}"
    load = answers_of(tmp_path, text, "water-2d", seconds=3).loads["x_max"]
    assert load.thrust.mean() == pytest.approx(1000 * 9.81 * 10**2 / 2, rel=0.05)
    assert load.height.mean() == pytest.approx(10 / 3, rel=0.1)


@pytest.mark.parametrize(("share", "fails"), [(0.7, False), (1.4, True)])
def test_a_cut_stands_under_its_critical_height_and_fails_over_it(tmp_path, share, fails):
    height = share * 3.83 * 20e3 / (1800 * 9.81) * np.tan(np.radians(45 + 25 / 2))
    text = f"bodies: {{a: {{box: {{x: [0, {1.5 * height}], y: [0, {height}]}}}}}}\n"
    travel = answers_of(tmp_path, text + "materials: {a: {friction_angle: 25, cohesion: 20e3}}").front.travel
    assert travel > 0.1 * height if fails else travel < 0.02 * height


def test_the_bars_of_the_experiment_end_where_they_were_measured():
    simulator = gns_kan.load("soil-2d")
    scene = load_scene(EXAMPLES / "lab" / "bars.yaml", simulator)
    x, height = np.loadtxt(EXAMPLES / "lab" / "bar_collapse_surface.csv", delimiter=",", skiprows=1).T
    for answers in (predict(simulator, scene), solve(scene)):
        maps = answers.details.maps
        assert (
            np.sqrt(np.square(np.interp(x, maps.centres(0), np.nan_to_num(maps.surface[:, 0])) - height).mean()) < 5e-3
        )


def test_nothing_gets_into_a_solid_whatever_the_network_does(tmp_path):
    simulator = scalable_simulator()
    text = "bodies: {a: {box: {x: [1, 8], y: [9, 14]}, velocity: [25, 0]}}\nspacing: 0.5\nbounds: {x: [0, 40]}\n"
    text += "obstacles: {fence: {box: {x: [20, 20.01]}, velocity: [-3, 0]}, g: {terrain: [[0, 8], [40, 0]]}}"
    scene = load_scene(scene_file(tmp_path, text), simulator)
    frames = rollout_scene(simulator, scene, 30).numpy()
    assert (frames[..., 0] < 20 - 3 * scene.dt * np.arange(31)[:, None]).all()
    assert (frames[..., 1] >= 8 - frames[..., 0] / 5 - 1e-4).all() and frames[..., 0].min() >= 0


@pytest.mark.parametrize(
    "obstacles",
    [
        "{dam: {polygon: [[20, 0], [24, 4], [26, 4], [30, 0]]}}",
        "{g: {terrain: [[0, 0], [40, 0]]}, dam: {box: {x: [20, 30], y: [0, 4]}}}\nbounds: {y: [-5, 30]}",
    ],
)
def test_nothing_gets_into_the_seam_under_an_obstacle(tmp_path, obstacles):
    simulator = scalable_simulator("water-2d")
    text = f"bodies: {{a: {{box: {{x: [5, 19], y: [0, 2]}}, velocity: [6, 0]}}}}\nspacing: 0.25\nobstacles: {obstacles}"
    scene = load_scene(scene_file(tmp_path, text + "\nmaterials: {water: {}}"), simulator)
    for last in (predict(simulator, scene, steps=80).details.last, solve(scene, steps=80).details.last):
        assert last[:, 0].max() > 19.5
        assert not ((last[:, 0] > 21) & (last[:, 0] < 29) & (last[:, 1] < 0.5)).any()


def test_a_mirrored_scene_has_the_mirrored_motion_and_forces(tmp_path):
    right = answers_of(tmp_path, COLUMN + WALL + "bounds: {x: [0, 40]}", steps=20)
    scene = load_scene(tmp_path / "scene.yaml", gns_kan.load("soil-2d"))
    np.savetxt(
        tmp_path / "a.csv", scene.initial_particles(0).origin * [-1, 1], delimiter=",", header="x,y", comments=""
    )
    text = "bodies: {a: {points: a.csv}}\nspacing: 0.5\nbounds: {x: [-40, 0]}\n"
    left = answers_of(tmp_path, text + WALL.replace("11, 13", "-13, -11"), steps=20)
    np.testing.assert_allclose(left.details.last * [-1, 1], right.details.last, atol=1e-2)
    assert left.loads["wall"].impulse[-1] == pytest.approx(right.loads["wall"].impulse[-1], rel=0.02)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (COLUMN.replace("0.5", "0.05").replace("[0, 8]", "[0, 1]"), "200 particles thick.*fewer `particles`"),
        (COLUMN.replace("0.5", "2.5"), "4 particles thick.*more `particles`"),
        (COLUMN + "materials: {a: {friction_angle: 60}}", "tan_friction_angle is 1.73"),
        (COLUMN + "walls: {friction: 3}", "friction is 3"),
        (COLUMN + "obstacles: {g: {terrain: [[0, 0], [12, 0]]}}", "held back by the scene's edge at x = 12"),
        (COLUMN + "inlets: {tap: {box: {x: [20, 24], y: [8, 9]}, velocity: [0, -3]}}", "no inlets"),
        (COLUMN + WALL, None),
    ],
)
def test_a_scene_unlike_the_training_says_so(tmp_path, caplog, text, warning):
    answers_of(tmp_path, text, steps=20)
    assert re.search(warning, caplog.text) if warning else not caplog.text


def test_gradients_point_the_right_way(tmp_path):
    simulator = gns_kan.load("soil-2d")
    scene = load_scene(scene_file(tmp_path, COLUMN + WALL + "walls: {friction: 0.4}"), simulator)
    names = "sand.friction_angle", "sand.cohesion", "walls.friction", "wall.shift.x"
    values = torch.tensor([25, 500, 0.4, 0.0], requires_grad=True)
    rollout_scene(simulator, scene, 30, dict(zip(names, values, strict=True)))[-1, :, 0].mean().backward()
    assert values.grad.sign().tolist() == [-1, -1, -1, 1]


def test_arrays_in_the_model_s_own_units_roll_out_between_walls():
    simulator = gns_kan.load("soil-2d")
    positions = (np.indices([16, 20]).reshape(2, -1).T + 0.5)[:, None].repeat(2, axis=1)
    arguments = simulator, positions, np.full(320, 6), 60, np.tile([0.5, 0, 1], (320, 1))
    last = rollout(*arguments, bounds=[[0, 25], [0, 50]])[-1]
    assert last.min() >= 0 and 22 < last[:, 0].max() <= 25


def test_invert_fits_an_observed_answer_and_ensemble_gives_its_quantiles(tmp_path):
    text = COLUMN + "gauges: {road: {x: 16.5}}\nmaterials: {sand: {friction_angle: 24}}"
    observed = answers_of(tmp_path, text).summary()
    scene = scene_file(tmp_path, text.replace("24", "35"))
    answers = [f"{name}={observed[name]}" for name in ("travel", "road.peak_depth")]
    assert (
        run("invert", scene, tmp_path, "--vary=sand.friction_angle=15:45", "--samples=5", "--observed", *answers) == 0
    )
    assert json.loads((tmp_path / "inversion.json").read_text())["values"]["sand.friction_angle"] == pytest.approx(
        24, abs=1
    )
    assert run("ensemble", scene, tmp_path, "--vary=sand.friction_angle=18:45", "--samples=12") == 0
    ensemble = json.loads((tmp_path / "ensemble.json").read_text())
    members = sorted(ensemble["members"], key=lambda member: member["values"]["sand.friction_angle"])
    travels = [member["answers"]["travel"] for member in members]
    assert travels[0] > travels[5] > travels[-1]
    assert ensemble["answers"]["travel"]["0.5"] == pytest.approx(np.median(travels))
    arrival = ensemble["answers"]["road.arrival_time"]
    assert arrival["0.05"] > 0 and arrival["0.95"] is None
    assert (
        run("invert", scene, tmp_path / "b", "--vary=sand.friction_angle=15:45", "--observed=house.peak_depth=1") == 1
    )


def test_users_names_stay_text_and_an_earlier_result_goes(tmp_path):
    name = "=1+$x$<b>"
    scene = scene_file(tmp_path, COLUMN + WALL.replace("wall", f"'{name}'") + f"gauges: {{'{name}': {{x: 9}}}}")
    assert run("rollout", scene, tmp_path, "--steps=12") == 0
    folder = tmp_path / "scene_answers"
    assert (
        "<b>" not in (folder / "report.html").read_text() and "=1+$x$&lt;b&gt;" in (folder / "report.html").read_text()
    )
    cells = [*columns(folder / "series.csv"), *columns(folder / "summary.csv")["quantity"]]
    assert any(name in cell for cell in cells) and all(cell[0].isalpha() for cell in cells)
    assert run("rollout", scene, tmp_path, "--steps=12", "--output_format=pkl") == 1
    (folder / "deposit.tif").touch()
    (folder / "notes.txt").touch()
    assert run("rollout", scene, tmp_path, "--output_format=pkl", "--overwrite") == 0
    assert not (folder / "deposit.tif").exists() and (folder / "notes.txt").exists()
    content = pickle.loads((tmp_path / "scene.pkl").read_bytes())
    assert len(content["forces"][name]) == len(content["predicted_rollout"]) == len(content["gauges"][name]["depth"])


def test_another_model_gives_gauges_and_with_the_solver_forces(tmp_path):
    text = (EXAMPLES / "scenes" / "barrier.yaml").read_text() + "gauges: {before: {x: 0.15}}"
    assert run("rollout", scene_file(tmp_path, text), tmp_path, "--seconds=0.25", "--solver", kind="pretrained") == 0
    with h5py.File(tmp_path / "scene.h5") as file:
        assert len(file["predicted_rollout"]) == 100 and "forces" not in file
        assert file["ground_truth_forces/barrier"][:, 0].max() > 10
        arrivals = [file[f"{group}/before/arrival_time"][()] for group in ("gauges", "ground_truth_gauges")]
    assert arrivals[0] == pytest.approx(arrivals[1], rel=0.1)


def test_a_model_that_sees_solids_is_not_exported(tmp_path):
    from gns_kan.export import export

    with pytest.raises(InputError, match="sees solids"):
        export(gns_kan.load("water-2d"), tmp_path / "water.pt")
