"""The error, the time and the deposit's density of a model or a solver on known scenes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from measuring import rolled_out, timed
from problems import Problem
from scipy.spatial import KDTree
from solvers import Cheapening, CheapSolver, solution
from truth import KnownScene, cached

from gns_kan.data.position_errors import rollout_mse
from gns_kan.model.simulator import Simulator

Trial = dict[str, np.ndarray]
"""Of one scene: `error`, `densities` [particles], `seconds`, and the `yardstick` that was timed beside them."""


class Score(NamedTuple):
    name: str
    seconds: float
    """For a scene, on average."""
    error: float
    densities: np.ndarray
    """[particles of all scenes]."""


def densities(points: np.ndarray, spacing: float) -> np.ndarray:
    """[particles]: the particles to a square or cube of side `spacing`, in a ball around each."""
    dim = points.shape[1]
    neighbours = 2 ** (dim + 1)
    radii = KDTree(points).query(points, [neighbours + 1])[0][:, 0] / spacing
    unit_ball = math.pi ** (dim / 2) / math.gamma(dim / 2 + 1)
    return neighbours / (unit_ball * radii.clip(1e-6) ** dim)


def yardstick(scene: KnownScene) -> float:
    """The seconds of the solver's first frame. The machine's speed drifts, and a cached time is scaled by this."""
    return timed(lambda: list(islice(solution(scene.problem), 2)), 0.03)[1]


def model_trial(simulator: Simulator, scene: KnownScene) -> Trial:
    rolled_out(simulator, scene.problem, simulator.frames_per_step)  # to warm up
    return _trial(scene, *timed(lambda: rolled_out(simulator, scene.problem, len(scene.frames)), 0.3))


def solver_trial(cheapening: Cheapening, scene: KnownScene, cache: Path) -> Trial:
    def solve() -> Trial:
        solver = CheapSolver(_under_low_ceiling(scene), cheapening, len(scene.frames))
        solved, seconds = timed(solver.solve, 0.03)
        if not np.isfinite(solved[-1]).all():
            return _trial(scene, scene.frames, seconds) | {"error": np.inf, "densities": np.array([np.nan])}
        return _trial(scene, solver.frames_of(solved), seconds)

    key = repr((cheapening, scene.problem)).encode() + scene.frames.tobytes() + Path(__file__).read_bytes()
    return cached(cache, key, solve)


def _under_low_ceiling(scene: KnownScene) -> Problem:
    """Without the empty cells over the material, which would only slow the solver."""
    bounds = scene.problem.bounds.copy()
    highest = max(scene.problem.history[..., 1].max(), scene.frames[..., 1].max())
    bounds[1, 1] = min(bounds[1, 1], highest + 0.2 * np.ptp(bounds[1]))
    return replace(scene.problem, bounds=bounds)


def _trial(scene: KnownScene, frames: np.ndarray, seconds: float) -> Trial:
    return {
        "error": rollout_mse(frames, scene.frames),
        "densities": densities(frames[-1], scene.problem.spacing),
        "seconds": seconds,
        "yardstick": yardstick(scene),
    }


def score(name: str, trials: Sequence[Trial], yardsticks: Sequence[float]) -> Score:
    """Over all scenes. Times are for the machine as it was when `yardsticks` were timed on those scenes."""
    drift = np.median([now / trial["yardstick"] for now, trial in zip(yardsticks, trials, strict=True)])
    seconds = np.mean([trial["seconds"] for trial in trials]) * drift
    error = np.mean([trial["error"] for trial in trials])
    return Score(name, float(seconds), float(error), np.concatenate([trial["densities"] for trial in trials]))


def best_front(scores: Sequence[Score]) -> list[Score]:
    """Those that no other beats in both time and error, fastest first."""
    front: list[Score] = []
    for candidate in sorted(scores, key=lambda candidate: candidate.seconds):
        if candidate.error < (front[-1].error if front else math.inf):
            front.append(candidate)
    return front


def seconds_at(front: Sequence[Score], error: float) -> float:
    """Interpolated between the front's points on logarithmic axes. Beyond the front, that of its nearer end."""
    errors, seconds = np.log([[point.error, point.seconds] for point in reversed(front)]).T
    return math.exp(np.interp(math.log(error), errors, seconds))
