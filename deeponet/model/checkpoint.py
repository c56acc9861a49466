"""Model files: weights, normalisation and a record of the run, as tensors and plain values only."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from deeponet.model.network import DeepONet
from deeponet.model.settings import Architecture, Layout
from gns_kan.runtime.archives import read_torch, with_weights
from gns_kan.runtime.errors import InputError

MODEL_FILE = "model.pt"
FORMAT_VERSION = 3


def contents(model: DeepONet) -> dict[str, Any]:
    """A copy of what `restore` needs."""
    weights = {name: tensor.to("cpu", copy=True) for name, tensor in model.state_dict().items()}
    return {"architecture": asdict(model.architecture), "layout": asdict(model.layout), "weights": weights}


def restore(content: dict[str, Any], whole: dict[str, Any], path: Path) -> DeepONet:
    """The model that `content` describes. `whole` is all that the file `path` holds, and gives the format version."""
    try:
        if whole.get("format_version", 1) == 1:
            content = _from_version_1(content, whole["record"]["settings"]["points"])
        if whole.get("format_version", 1) <= 2:
            content = _from_version_2(content)
        model = DeepONet(Architecture(**content["architecture"]), Layout(**content["layout"]))
        return with_weights(model, content["weights"], path)
    except (KeyError, TypeError) as error:
        raise InputError(f"{path}: not a DeepONet model ({type(error).__name__}: {error})") from None


def _from_version_1(content: dict[str, Any], points: list[str]) -> dict[str, Any]:
    """Version 1 has the coordinates' names in its record only, and does not describe the inputs' span.

    An input that needed fewer principal components than were allowed has its span in those. For any other input,
    the check of the span is turned off.
    """
    layout = dict(content["layout"])
    layout["coordinates"] = [name.replace("{split}", "") for name in points] if len(points) == layout["dim"] else []
    layout["spans"] = [0] * len(layout["inputs"])
    weights = dict(content["weights"])
    for index, (shape, features) in enumerate(zip(layout["sensors"], layout["features"], strict=False)):
        covered = features < content["architecture"]["components"]
        weights[f"encoders.{index}.span"] = torch.zeros(math.prod(shape), 0)
        weights[f"encoders.{index}.span_gap"] = torch.tensor(0.0 if covered else math.inf)
    return content | {"layout": layout, "weights": weights}


def _from_version_2(content: dict[str, Any]) -> dict[str, Any]:
    """Version 2 has shared points only, and lacks the deviations that fill the inputs' gaps, so it refuses gaps."""
    layout = content["layout"] | {"points_layout": "shared", "points_shape": []}
    weights = dict(content["weights"])
    for index, (features, span) in enumerate(zip(layout["features"], layout["spans"], strict=False)):
        weights[f"encoders.{index}.deviations"] = torch.zeros(
            features if content["architecture"]["components"] else span
        )
        weights[f"encoders.{index}.noise"] = torch.tensor(0.0)
    return content | {"layout": layout, "weights": weights}


def model_file(path: str | Path) -> Path:
    """The file itself, or the one in a run's folder."""
    return Path(path, MODEL_FILE) if Path(path).is_dir() else Path(path)


def load_with_record(path: str | Path) -> tuple[DeepONet, dict[str, Any]]:
    """The model, and how it was trained."""
    file = model_file(path)
    content = read_torch(file, FORMAT_VERSION)
    if "record" not in content:
        raise InputError(f"{file}: not a DeepONet model, as it has no record of its training")
    return restore(content, content, file).eval().requires_grad_(False), content["record"]


def load(path: str | Path) -> DeepONet:
    """The model in a file, on the CPU. It needs no dataset, and nothing in the file is run.

    Call it as `model([f1, ...], points)`, with [samples, sensors] each and [points, dim], for
    [samples, points, fields] in physical units. Points [samples, points, dim] are each sample's own. NaN in an input
    is a gap, which is filled. The weights ask for no gradients. A call warns of gaps, and of inputs and points that
    are unlike those of training, unless `model.warns` is set to False.
    """
    model, _ = load_with_record(path)
    model.warns = True
    return model
