"""Three experiments, by the model and by the solver."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from typed import EXAMPLES, model, scene_of

from gns_kan.answers import predict, solve
from gns_kan.answers.observer import Answers
from gns_kan.rollout import load_scene
from gns_kan.scene.scene import Scene

STYLES = {"model": {"color": "C0"}, "solver": {"color": "black", "linestyle": "--", "linewidth": 1}}
MEASURED = {"color": "C3", "marker": "o", "linestyle": "", "markersize": 4, "label": "experiment"}
ASPECTS = np.array([0.5, 0.75, 1, 1.5, 3, 4, 6, 8])


def report(figures: Path) -> None:
    figure = Figure(figsize=(10, 6.2), layout="constrained")
    panels = figure.subplot_mosaic([["bars", "bars"], ["dam", "columns"]], height_ratios=[1, 1.35])
    _bars(panels["bars"])
    _dam_break(panels["dam"])
    _columns(panels["columns"])
    for axes in panels.values():
        axes.legend(frameon=False)
    figure.savefig(figures / "experiments.png", dpi=90)


def _both(kind: str, scene: Scene, **duration: float) -> dict[str, Answers]:
    return {"model": predict(model(kind), scene, **duration), "solver": solve(scene, **duration)}


def _measured(name: str) -> np.ndarray:
    return np.loadtxt(EXAMPLES / "lab" / name, delimiter=",", skiprows=1).T


def _bars(axes: Any) -> None:
    x, height = _measured("bar_collapse_surface.csv")
    for name, answers in _both("soil-2d", load_scene(EXAMPLES / "lab" / "bars.yaml", model("soil-2d"))).items():
        maps = answers.details.maps
        surface = maps.centres(0), np.nan_to_num(maps.surface[:, 0])
        error = np.sqrt(np.square(np.interp(x, *surface) - height).mean())
        print(f"The bars' surface, {name}: RMS {1000 * error:.1f} mm")
        axes.plot(*surface, label=name, **STYLES[name])
    axes.plot([0, 0.2, 0.2], [0.1, 0.1, 0], color="0.7", linewidth=0.8)
    axes.plot(x, height, **MEASURED)
    axes.set(title="Aluminium bars: the final surface", xlabel="x [m]", ylabel="y [m]", xlim=(0, 0.52), aspect="equal")


def _dam_break(axes: Any) -> None:
    width = 0.057
    time, front = _measured("dam_break_front.csv")
    scene = load_scene(EXAMPLES / "lab" / "dam_break.yaml", model("water-2d"))
    fronts = {}
    for name, answers in _both("water-2d", scene, seconds=0.29).items():
        curve = answers.time * math.sqrt(2 * 9.81 / width), (answers.front.first + answers.details.front_travel) / width
        fronts[name] = np.interp(time, *curve)
        print(
            f"The dam break's front, {name}: at most {np.abs(fronts[name] / front - 1).max():.1%} from the experiment"
        )
        axes.plot(*curve, label=name, **STYLES[name])
    print(f"  the model is at most {np.abs(fronts['model'] / fronts['solver'] - 1).max():.1%} from the solver")
    axes.plot(time, front, **MEASURED)
    axes.set(title="Dam break: the front", xlabel=r"$t \sqrt{2 g / a}$", ylabel="$x / a$")


def _columns(axes: Any) -> None:
    runouts: dict[str, list[float]] = {name: [] for name in STYLES}
    for aspect in ASPECTS:
        text = f"materials: {{a: {{friction_angle: 31}}}}\nbodies: {{a: {{box: {{x: [0, 1], y: [0, {aspect}]}}}}}}\n"
        scene = scene_of("soil-2d", text + f"spacing: {1 / round(math.sqrt(1200 / aspect))}")
        for name, answers in _both("soil-2d", scene).items():
            runouts[name].append(answers.front.travel)
    for name, values in runouts.items():
        for label, part in {"under 1.8": ASPECTS < 1.8, "over 2.8": ASPECTS > 2.8}.items():
            exponent, logarithm = np.polyfit(np.log(ASPECTS[part]), np.log(np.array(values)[part]), 1)
            print(f"Columns with aspect ratios {label}, {name}: {math.exp(logarithm):.2f} a^{exponent:.2f}")
        axes.loglog(ASPECTS, values, marker=".", label=name, **STYLES[name])
    axes.plot([0.5, 1.8], [0.6, 1.2 * 1.8], color="C3", label="Lube et al.")
    axes.plot([2.8, 8], 1.9 * np.array([2.8, 8]) ** (2 / 3), color="C3")
    axes.set(title="Granular columns: the runout", xlabel="aspect ratio $a$", ylabel="$(L - L_0) / L_0$")
    axes.minorticks_off()
    axes.set_xticks([0.5, 1, 2, 4, 8], ["0.5", "1", "2", "4", "8"])
    axes.set_yticks([0.5, 1, 2, 4, 8], ["0.5", "1", "2", "4", "8"])
