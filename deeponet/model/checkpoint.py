"""Model files: weights, normalisation and a record of the run, as tensors and plain values only."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from deeponet.model.network import DeepONet
from deeponet.model.settings import Architecture, Layout
from gns_kan.runtime.archives import read_torch, with_weights
from gns_kan.runtime.errors import InputError

MODEL_FILE = "model.pt"


def contents(model: DeepONet) -> dict[str, Any]:
    """A copy of what `restore` needs."""
    weights = {name: tensor.to("cpu", copy=True) for name, tensor in model.state_dict().items()}
    return {"architecture": asdict(model.architecture), "layout": asdict(model.layout), "weights": weights}


def restore(content: dict[str, Any], path: Path) -> DeepONet:
    try:
        model = DeepONet(Architecture(**content["architecture"]), Layout(**content["layout"]))
        return with_weights(model, content["weights"], path)
    except (KeyError, TypeError) as error:
        raise InputError(f"{path}: not a DeepONet model ({type(error).__name__}: {error})") from None


def model_file(path: str | Path) -> Path:
    """The file itself, or the one in a run's folder."""
    return Path(path, MODEL_FILE) if Path(path).is_dir() else Path(path)


def load_with_record(path: str | Path) -> tuple[DeepONet, dict[str, Any]]:
    """The model, and how it was trained."""
    file = model_file(path)
    content = read_torch(file)
    model = restore(content, file).eval().requires_grad_(False)
    if "record" not in content:
        raise InputError(f"{file}: not a DeepONet model, as it has no record of its training")
    return model, content["record"]


def load(path: str | Path) -> DeepONet:
    """The model in a file, on the CPU. It needs no dataset, and nothing in the file is run.

    Call it as `model([f1, ...], points)`, with [samples, sensors] each and [points, dim], for
    [samples, points, fields] in physical units. Its weights ask for no gradients.
    """
    return load_with_record(path)[0]
