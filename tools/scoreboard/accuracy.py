"""Error against CPU time: models, our solver, and our solver made cheaper."""

import argparse
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from figure import draw
from measuring import load_model, print_table, rounded
from scores import Score, best_front, densities, model_trial, score, seconds_at, solver_trial, yardstick
from solvers import Cheapening
from truth import KnownScene, dataset_scenes, enlarged

from gns_kan.data.dataset import Dataset
from gns_kan.model.matching import check_conditions
from gns_kan.model.simulator import Simulator
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.progress import progress_bar

RESOLUTIONS = 1.0, 0.875, 0.75, 0.625, 0.5, 0.375, 0.25, 0.15
STIFFNESSES = 1.0, 0.5, 0.25, 0.1, 0.03, 0.01
CHEAPENINGS = [Cheapening(resolution, stiffness) for resolution in RESOLUTIONS for stiffness in STIFFNESSES]
ALWAYS_LISTED = Cheapening(), Cheapening(resolution=0.5), Cheapening(stiffness=0.1), Cheapening(0.5, 0.1)


def run(flags: argparse.Namespace) -> None:
    dataset = Dataset(flags.data)
    scenes = dataset_scenes(dataset, flags.split)[: flags.scenes]
    simulators = {}
    for given in flags.models:
        name, _, file = given.rpartition("=")
        simulators[name or file] = load_model(file)
        check_conditions(simulators[name or file].calibration, dataset.metadata, str(flags.data))
    if not 1 <= flags.enlarge <= 64:
        raise InputError(f"--enlarge must be from 1 to 64, got {flags.enlarge}")
    if flags.enlarge > 1:
        scenes = [enlarged(scene, flags.enlarge, flags.split, index, flags.cache) for index, scene in enumerate(scenes)]

    models, solvers = all_scores(simulators, scenes, flags)
    front = best_front(solvers)
    particles = np.mean([scene.problem.count for scene in scenes])
    title = f"{flags.data.name}: {len(scenes)} scenes of {particles:,.0f} particles and {len(scenes[0].frames)} frames"
    print(
        f"{title}, on average. All start from the same frames, which show no stress. A cheapened solver's time leaves "
        "out the interpolation to every particle and frame. The density is that around the particles of the last "
        "frame, in particles to a square or cube of the spacing.\n"
    )
    listed = {point.name for point in front} | set(map(str, CHEAPENINGS if flags.all else ALWAYS_LISTED))
    deposits = np.concatenate([densities(scene.frames[-1], scene.problem.spacing) for scene in scenes])
    rows = [["The truth", "", "", *quantiles(deposits), ""]]
    rows += [[*cells(model), advantage(model, front)] for model in models]
    slowest_first = sorted(solvers, key=lambda solver: -solver.seconds)
    rows += [[*cells(solver), ""] for solver in slowest_first if solver.name in listed]
    headings = ["", "Rollout MSE", "CPU ms a scene", "Density, median", "99th percentile"]
    print_table([*headings, "Times faster than the cheapest solver of equal error"], rows)
    if flags.figure:
        draw(flags.figure, title, models, solvers)


def all_scores(
    simulators: dict[str, Simulator], scenes: Sequence[KnownScene], flags: argparse.Namespace
) -> tuple[list[Score], list[Score]]:
    """Those of the models, and those of the solvers. They take turns on each scene."""
    trials = defaultdict(list)
    yardsticks = []
    yardstick(scenes[0])  # compiles the solver
    with progress_bar("Scoring", total=len(scenes)) as bar:
        for scene in scenes:
            yardsticks.append(yardstick(scene))
            for name, simulator in simulators.items():
                trials[name].append(model_trial(simulator, scene))
            for cheapening in CHEAPENINGS:
                trials[cheapening].append(solver_trial(cheapening, scene, flags.cache))
            bar.update()
    models = [score(name, trials[name], yardsticks) for name in simulators]
    return models, [score(str(cheapening), trials[cheapening], yardsticks) for cheapening in CHEAPENINGS]


def cells(result: Score) -> list[str]:
    return [result.name, f"{result.error:.1e}", rounded(result.seconds * 1e3), *quantiles(result.densities)]


def quantiles(values: np.ndarray) -> list[str]:
    return [f"{value:.2f}" for value in np.quantile(values, [0.5, 0.99])]


def advantage(model: Score, front: Sequence[Score]) -> str:
    ratio = rounded(seconds_at(front, model.error) / model.seconds)
    if model.error > front[0].error:
        return f"at most {ratio}"
    return f"at least {ratio}" if model.error < front[-1].error else ratio
