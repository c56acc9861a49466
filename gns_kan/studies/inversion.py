"""Back-analysis: the parameters with which a rollout comes closest to what was observed."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.optimize import minimize
from torch import Tensor
from tqdm import tqdm

from gns_kan.data.metadata import Metadata
from gns_kan.evaluation.diagnostics import STRAYS, runout_axis
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.progress import progress_bar
from gns_kan.studies.ranges import Range, samples

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
LEVELS = 100
DIRECTIONS = 24
"""Point clouds are compared by `LEVELS` quantiles along each of this many directions."""
CLOSER_ROUNDS = 2
RESOLUTION = 5e-4
"""The descent ends at a step under this share of the ranges."""

Frames = Mapping[Any, Tensor]
"""The moving particles [particles, dim] at some frames, by number; and any answers [1] of the rollout, by name."""
Predict = Callable[[Sequence[Mapping[str, Any]], Sequence[int]], Iterable[Frames]]
"""For each set of values, the frames of those numbers."""


class Observation(NamedTuple):
    frames: list[int]
    """Those that the misfit reads."""
    misfit: Callable[[Frames], Tensor]
    """A square, which is 0 for a perfect fit."""
    label: str
    deposit: np.ndarray | None = None
    has_gradient: bool = True


def observed_answers(values: Mapping[str, float], steps: int, duration: float) -> Observation:
    """The misfit is the mean square of the relative errors. A flow that never arrives does so after `duration`."""

    def misfit(frames: Frames) -> Tensor:
        for name in values.keys() - frames.keys():
            known = ", ".join(key for key in frames if isinstance(key, str))
            raise InputError(f"--observed {name}: the scene has no such answer, only {known}")
        found = [frames[name].nan_to_num(duration if name.endswith("arrival_time") else 0) for name in values]
        return (torch.cat(found) / torch.tensor(list(values.values())) - 1).square().mean()

    return Observation([steps], misfit, "Relative error of the answers", has_gradient=False)


def observed_runout(value: float, steps: int, metadata: Metadata) -> Observation:
    def misfit(frames: Frames) -> Tensor:
        first = frames[0]
        last = frames[steps]
        axis = runout_axis(first.detach().cpu().numpy(), last.detach().cpu().numpy(), metadata.down[0], metadata)
        if axis is None:
            raise InputError("the scene has no runout, as it has no length along any level axis")
        ends = torch.tensor([STRAYS, 1 - STRAYS]).to(last)
        before, after = (points[:, axis].quantile(ends).diff()[0] for points in (first, last))
        return (after / before - 1 - value) ** 2

    return Observation([0, steps], misfit, "Error in runout")


def observed_points(observed: Mapping[int, np.ndarray]) -> Observation:
    """The misfit compares quantiles along several directions (a sliced Wasserstein distance).

    So it needs no pairing of particles, and any number of points that fill the material evenly will do.
    """
    last = observed[max(observed)]
    dim = last.shape[1]
    turn = (np.arange(DIRECTIONS) + 0.5) / DIRECTIONS
    directions = np.stack([np.cos(np.pi * turn), np.sin(np.pi * turn)])
    if dim == 3:  # a spiral over half of the sphere
        around = np.arange(DIRECTIONS) * np.pi * (3 - np.sqrt(5))
        directions = np.stack([np.cos(around), np.sin(around), turn / np.sqrt(1 - turn**2)]) * np.sqrt(1 - turn**2)

    def profile(points: Tensor) -> Tensor:
        along = _sorted_columns(points.double() @ torch.tensor(directions, device=points.device))
        # Means of equal shares, which every particle moves smoothly.
        total = torch.cat([torch.zeros_like(along[:1]), (along - along[0].detach()).cumsum(0)]) / len(along)
        cuts = torch.nn.functional.interpolate(total.T[None], LEVELS + 1, mode="linear", align_corners=True)[0].T
        return (cuts.diff(dim=0) * LEVELS + along[0].detach()).cpu()

    targets = {number: profile(torch.tensor(points)) for number, points in observed.items()}

    def misfit(frames: Frames) -> Tensor:
        return torch.stack([(profile(frames[k]) - target).square().mean() for k, target in targets.items()]).mean()

    return Observation(list(observed), misfit, "Distance from the observation", last)


def _sorted_columns(values: Tensor) -> Tensor:
    """NumPy's sort is vectorised, and finds no indices, which only a gradient needs."""
    if values.is_cpu and not values.requires_grad:
        return torch.from_numpy(np.sort(values.numpy(), axis=0))
    return values.sort(dim=0)[0]


class Trial(NamedTuple):
    values: dict[str, float]
    misfit: float
    """The square root of the observation's misfit, so a length or a runout."""


@dataclass
class Fit:
    ranges: Sequence[Range]
    observation: Observation
    sample_count: int
    """How many of the trials are samples. The rest follow gradients."""
    trials: list[Trial] = field(default_factory=list)
    deposit: np.ndarray | None = None
    """[particles, dim]: the last frame of the best trial."""

    @property
    def best(self) -> Trial:
        return min(self.trials, key=lambda trial: trial.misfit)

    def add_trial(self, values: Mapping[str, Any], frames: Frames) -> Tensor:
        """Record a rollout, and return its squared misfit."""
        if not all(map(len, frames.values())):
            raise InputError("no particles are in the scene at a frame that is compared")
        square = self.observation.misfit(frames)
        numbers = {name: torch.as_tensor(value, dtype=torch.float64).item() for name, value in values.items()}
        self.trials.append(Trial(numbers, math.sqrt(square.item())))
        if self.best is self.trials[-1]:
            self.deposit = frames[max(self.observation.frames)].detach().cpu().numpy()
        return square

    def to_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **self.best._asdict(), "trials": [t._asdict() for t in self.trials]}

    def figure(self, up: int) -> Figure:
        rows = 1 + (len(self.ranges) + 1) // 2
        figure = Figure(figsize=(10.5, 3.1 * rows), layout="constrained")
        history, picture, *others = figure.subplots(rows, 2).flat
        misfits = np.array([trial.misfit for trial in self.trials])
        numbers = np.arange(len(self.trials)) + 1
        stages = {"samples": slice(self.sample_count), "gradient steps": slice(self.sample_count, None)}
        history.step(numbers, np.minimum.accumulate(misfits), where="post", color="black", label="best so far")
        for label, stage in stages.items():
            history.semilogy(numbers[stage], misfits[stage], "o", markersize=4, label=label)
        history.set(xlabel="rollout", title=self.observation.label)
        history.xaxis.set_major_locator(MaxNLocator(integer=True))
        history.legend(frameon=False)
        for label, points, colour in ("observed", self.observation.deposit, "0.6"), ("fitted", self.deposit, "C3"):
            if points is not None:
                picture.plot(
                    *points[:: len(points) // 5000 + 1, [int(up == 0), up]].T,
                    ".",
                    markersize=3,
                    color=colour,
                    label=label,
                )
        picture.set_aspect("equal", "datalim")
        picture.set_title("Last frame")
        picture.legend(frameon=False)
        for axes, parameter in zip(others, self.ranges, strict=False):
            values = np.array([trial.values[parameter.name] for trial in self.trials])
            for stage in stages.values():
                axes.plot(values[stage], misfits[stage], "o", markersize=4)
            axes.axvline(self.best.values[parameter.name], color="black", linewidth=0.8)
            axes.set(xlim=(parameter.lowest, parameter.highest), ylim=(0, None), ylabel="misfit")
            axes.set_xlabel(parameter.name, parse_math=False)
        for axes in others[len(self.ranges) :]:
            axes.remove()
        return figure


def invert(
    predict: Predict, ranges: Sequence[Range], observation: Observation, first_samples: int, iterations: int, seed: int
) -> Fit:
    """Sample the ranges, then ever closer around the best sample; then descend from there.

    A misfit may have several valleys, and a gradient may mislead, as it does not see edges come and go.
    """
    iterations *= observation.has_gradient
    counts = [first_samples, *[(first_samples + 1) // 2] * (CLOSER_ROUNDS + 2 * (not observation.has_gradient))]
    fit = Fit(ranges, observation, sum(counts))
    region = [parameter._replace(normal=False) for parameter in ranges]
    width = 1.0
    with progress_bar(
        "Inverting", total=fit.sample_count + 5 * iterations
    ) as bar:  # a gradient costs about five samples
        for index, count in enumerate(counts):
            starts = samples(region, count, seed + index)
            for values, frames in zip(starts, predict(starts, observation.frames), strict=True):
                fit.add_trial(values, frames)
                bar.update()
            width *= min(1, 2 * count ** (-1 / len(ranges)))  # to about the next sample on either side
            region = [parameter.around(fit.best.values[parameter.name], width) for parameter in ranges]
        if iterations:
            _descend(fit, predict, iterations, width / 4, bar)
    for parameter in ranges:
        if not parameter.at(0.01) < fit.best.values[parameter.name] < parameter.at(0.99):
            log.warning("Warning: %s is at an end of its range, so the best value may lie beyond it", parameter.name)
    return fit


def _descend(fit: Fit, predict: Predict, iterations: int, reach: float, bar: "tqdm[Any]") -> None:
    """L-BFGS-B on each parameter's share of its range."""
    ranges = fit.ranges
    points: list[np.ndarray] = []
    scale = 0.0

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal scale
        if len(points) == iterations or any(np.abs(point - earlier).max() < RESOLUTION for earlier in points):
            raise StopIteration
        points.append(point.copy())
        shares = torch.tensor(point, requires_grad=True)
        values = {parameter.name: parameter.at(share) for parameter, share in zip(ranges, shares, strict=True)}
        [frames] = predict([values], fit.observation.frames)
        square = fit.add_trial(values, frames)
        gradient = torch.autograd.grad(square, shares)[0].nan_to_num().numpy()
        bar.update(5)
        if not scale:  # the first step is the scaled gradient: as long as `reach`, or to a perfect fit
            slope = float(np.linalg.norm(gradient)) or 1.0
            scale = min(reach, 2 * square.item() / slope) / slope
        return square.item() * scale, gradient * scale

    best = fit.best.values
    first = [(best[name] - lowest) / (highest - lowest) for name, lowest, highest, _ in ranges]
    with suppress(StopIteration):
        options = {"ftol": 0, "gtol": 0}
        minimize(objective, first, jac=True, method="L-BFGS-B", bounds=[(0, 1)] * len(ranges), options=options)
