"""Several models side by side, each with the spread over its seeds."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.ticker import LogFormatter
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from gns_kan.pictures.figures import energy_errors, legend, panels
from gns_kan.pictures.pages import LABELS, png, write_page
from gns_kan.runtime.files import write_text

FORMAT_VERSION = 1
COSTS = {"parameters": "Parameters", "steps": "Steps", "seconds_per_1000_steps": "Seconds per 1,000 steps"}

Runs = Mapping[str, Sequence[Mapping[str, Any]]]
"""For each model, each seed's `Evaluation.to_json` joined with its `training_history` and parameter count."""


def training_history(folder: Path) -> dict[str, Any]:
    """From a run's TensorBoard events, if it has any: its length, its speed, and its loss in 100 stretches.

    The speed and the loss are those of its first stage.
    """
    events = EventAccumulator(str(folder), {"scalars": 20_000, "images": 1}).Reload()
    if not {"train/loss", "train/steps_per_second"} <= set(events.Tags()["scalars"]):
        return {"steps": None, "seconds_per_1000_steps": None, "loss": []}
    losses = np.array([(event.step, event.value) for event in events.Scalars("train/loss")])
    speed = np.median([event.value for event in events.Scalars("train/steps_per_second")])
    last_stage = "train_on_rollouts" if "train_on_rollouts/loss" in events.Tags()["scalars"] else "train"
    return {
        "steps": events.Scalars(f"{last_stage}/loss")[-1].step,
        "seconds_per_1000_steps": float(1000 / speed),
        "loss": [part.mean(axis=0).tolist() for part in np.array_split(losses, min(100, -(-len(losses) // 20)))],
    }


def spreads(runs: Runs) -> dict[str, dict[str, Any]]:
    """For each model and figure, the median, lowest and highest over its seeds."""

    def spread(values: list[float]) -> dict[str, float] | None:
        return {"median": float(np.median(values)), "min": min(values), "max": max(values)} if values else None

    return {
        name: {key: spread([run[key] for run in seeds if run[key] is not None]) for key in LABELS | COSTS}
        | {"seeds": len(seeds)}
        for name, seeds in runs.items()
    }


def write_comparison(folder: Path, about: str, budgets: Mapping[str, Runs]) -> None:
    """Write compare.html and compare.json, with a section for each budget."""
    tables = {budget: spreads(runs) for budget, runs in budgets.items()}
    write_text(folder / "compare.json", json.dumps({"format_version": FORMAT_VERSION, "budgets": tables}, indent=1))
    images = {budget: _images(runs) for budget, runs in budgets.items()}
    write_page(folder / "compare.html", "compare.html", about=about, tables=tables, images=images, COSTS=COSTS)


def _images(runs: Runs) -> list[str]:
    figure, (by_step, by_time) = panels(["Training loss"] * 2, "step", columns=2)
    by_time.set_xlabel("minutes of stepping")
    for axes in (by_step, by_time):
        axes.set_yscale("log")
        axes.yaxis.set_minor_formatter(LogFormatter())  # "2 x 10^-1" is too wide for the margin
    for index, (name, seeds) in enumerate(runs.items()):
        for seed, run in enumerate(run for run in seeds if run["loss"]):
            steps, loss = np.transpose(run["loss"])
            style = {"color": f"C{index}", "linewidth": 1, "marker": "." if len(steps) < 3 else None}
            by_step.plot(steps, loss, gid=None if seed else name, **style)
            by_time.plot(steps * run["seconds_per_1000_steps"] / 60_000, loss, **style)
    if by_step.lines:
        legend(by_step)

    def mean_band(seeds: Sequence[Mapping[str, Any]], kind: str) -> dict[str, np.ndarray]:
        bands = [run["energy_errors"][kind] for run in seeds]
        return {key: np.mean([band[key] for band in bands], axis=0) for key in bands[0]}

    bands = {name: {kind: mean_band(seeds, kind) for kind in seeds[0]["energy_errors"]} for name, seeds in runs.items()}
    pictures = [png(figure)] if by_step.lines else []
    return [*pictures, png(energy_errors(bands))]
