"""What `evaluate` writes: metrics.json, loss.png and fields.png."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from deeponet.analysis.errors import percent, predict, summary
from deeponet.analysis.figures import fields_figure, loss_curves
from deeponet.analysis.studies import LOAD_FACTOR, run_studies
from deeponet.data.samples import Split
from deeponet.model.checking import matched_split, warn_if_unfamiliar
from deeponet.model.network import DeepONet
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.files import atomic_path, write_text

FORMAT_VERSION = 1
FILES = "metrics.json", "loss.png", "fields.png"


def evaluate(model: DeepONet, record: Mapping[str, Any], split: Split, folder: Path, studies: bool) -> dict[str, Any]:
    """Write the files, and return the metrics. Errors are shares, not percentages."""
    split = matched_split(model, split)
    if not (abs(split.outputs) > 0).any():
        raise InputError(f"{split.where}: the outputs are all zero or NaN, so there is no relative error")
    settings = record["settings"]
    points = split.points.coordinates
    warn_if_unfamiliar(model, split.flat_inputs(), points)
    predicted = predict(model, split.flat_inputs(), points)
    if not (np.isfinite(predicted) | np.isnan(split.outputs)).all():
        raise InputError(f"{split.where}: the predictions are not finite; the inputs are far too large for the model")
    metrics = {
        "format_version": FORMAT_VERSION,
        "data": split.where,
        **summary(predicted, split.outputs, model.fields),
        **(run_studies(model, split, predicted, settings["problem"]) if studies else {}),
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "hidden": model.architecture.hidden,
        "steps": record["step"],
        "minutes": (record["setup_seconds"] + record["seconds"]) / 60,
        "settings": settings,
    }
    figures = {
        "loss.png": loss_curves(record["history"], settings["loss"]),
        "fields.png": fields_figure(points, split.outputs, predicted, model.fields),
    }
    for name, figure in figures.items():
        with atomic_path(folder / name) as partial:
            figure.savefig(partial, format="png", dpi=110)
    write_text(folder / "metrics.json", json.dumps(metrics, indent=1))
    return metrics


def format_metrics(metrics: Mapping[str, Any]) -> str:
    mean = percent(metrics["relative_l2"])
    median = percent(metrics["median_relative_l2"])
    worst = percent(metrics["worst_relative_l2"])
    lines = [f"Relative L2 error on {metrics['samples']} samples: mean {mean} %, median {median} %, worst {worst} %"]
    lines.append(f"Of all their values together: {percent(metrics['overall_relative_l2'])} %")
    if len(metrics["fields"]) > 1:
        lines += [f"  {name}: {percent(error)} %" for name, error in metrics["fields"].items()]
    if metrics["zero_samples"]:
        lines.append(f"{metrics['zero_samples']} samples are all zero or NaN, and are left out")
    lines += [f"With {level} % input noise: {percent(error)} %" for level, error in metrics.get("noise", {}).items()]
    if "tenfold_load" in metrics:
        lines.append(f"With {LOAD_FACTOR} times the load: {percent(metrics['tenfold_load'])} %")
    if metrics.get("lipschitz", {}).get("true") is not None:
        lines.append("Lipschitz constant over pairs: {model:.4g}; true {true:.4g}".format(**metrics["lipschitz"]))
    return "\n".join(lines)
