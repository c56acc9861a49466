"""The bare state dicts that geoelements/gns saves, from its main or its KAN branch."""

import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from gns_kan.data.dataset import Dataset
from gns_kan.data.statistics import gravity_per_frame
from gns_kan.data.trajectory import PARTICLE_TYPES, Trajectory
from gns_kan.model.calibration import Calibration
from gns_kan.model.matching import matched_dataset
from gns_kan.model.noise_estimate import output_scale
from gns_kan.model.radius_graph.simulator import EMBEDDING_SIZE, RadiusGraphSimulator
from gns_kan.model.scoring import one_step_mse
from gns_kan.model.settings import PLAIN_GNS, Activation, Architecture, EdgeUpdate
from gns_kan.model.simulator import Simulator
from gns_kan.runtime.archives import with_weights
from gns_kan.runtime.errors import InputError

log = logging.getLogger(__name__)

NOISE_STD = 6.7e-4
SCALE_MARGIN = 1.25
"""Accelerations that are so many times too large or too small contradict that noise."""
CLEAR_MARGIN = 3.0
"""How many times larger the one-step error of the other edge update must be."""

_RENAMES = {
    r"^(module\.)?_particle_type_embedding": "embedding",
    r"^(module\.)?_encode_process_decode\._": "",
    r"^encoder\.(node|edge)_fn\.0": r"\1_encoder.function",
    r"^encoder\.(node|edge)_fn\.1": r"\1_encoder.norm",
    r"^processor\.gnn_stacks\.(\d+)\.(node|edge)_fn\.0": r"blocks.\1.\2_function",
    r"^processor\.gnn_stacks\.(\d+)\.(node|edge)_fn\.1": r"blocks.\1.\2_norm",
    r"^decoder\.node_fn": "decoder.function",
    r"NN-(\d+)": r"layers.\1",
}


def is_state_dict(content: dict[str, Any]) -> bool:
    return any(str(name).endswith("_particle_type_embedding.weight") for name in content)


def convert(
    state: dict[str, Any],
    path: Path,
    dataset: Dataset,
    edge_update: EdgeUpdate | None,
    noise_std: float | None,
    activation: Activation | None,
) -> Simulator:
    """A simulator with the sizes that the shapes imply and the statistics of `dataset`."""
    weights = {_renamed(name): tensor for name, tensor in state.items()}
    architecture, node_inputs, dim = read_shapes(state, path, activation or "relu")
    material_features = node_inputs - (architecture.velocities + 2) * dim - EMBEDDING_SIZE
    if dim != dataset.metadata.dim:
        raise InputError(f"{path}: the model is {dim}D, and bounds in {dataset.path} are {dataset.metadata.dim}D")
    if material_features < 0:
        raise InputError(f"{path}: has {node_inputs} node inputs, expected {node_inputs - material_features} or more")
    noise_is_assumed = noise_std is None
    noise_std = NOISE_STD if noise_std is None else noise_std
    gravity = gravity_per_frame([], dataset.metadata)
    calibration = Calibration(
        metadata=dataset.metadata,
        noise_std=noise_std,
        material_features=material_features,
        gravity=None if gravity is None else gravity.tolist(),
    )
    assumed = "" if architecture.use_kan else f" and --activation {architecture.activation}"
    log.info(
        "%s is a bare state dict: using the statistics of %s, --noise_std %g%s", path, dataset.path, noise_std, assumed
    )

    if architecture.blocks == 1:  # no later block reads the edges
        edge_update = "residual"
    candidates = {
        update: with_weights(
            RadiusGraphSimulator(replace(architecture, edge_update=update), calibration), weights, path
        )
        for update in ([edge_update] if edge_update else get_args(EdgeUpdate))
    }
    if edge_update and not noise_is_assumed:
        return candidates[edge_update]
    trajectories = _trial_trajectories(calibration, dataset)
    simulator = candidates[edge_update or _better_edge_update(candidates, trajectories, dataset, path)]
    if noise_is_assumed and trajectories:
        _refuse_other_noise(simulator, trajectories, dataset, path)
    return simulator


def _trial_trajectories(calibration: Calibration, dataset: Dataset) -> list[Trajectory]:
    """A few on which to try what the file does not say; none, if the dataset has only its metadata."""
    split = next((split for split in ("valid", "test", "train") if dataset.has(split)), None)
    return matched_dataset(dataset, calibration).split(split)[:3] if split else []


def _refuse_other_noise(
    simulator: RadiusGraphSimulator, trajectories: list[Trajectory], dataset: Dataset, path: Path
) -> None:
    scale = output_scale(simulator, trajectories, dataset.metadata)
    if scale is not None and not 1 / SCALE_MARGIN < scale < SCALE_MARGIN:
        raise InputError(
            f"{path} does not record its training noise, and with the usual {NOISE_STD:g} its accelerations are "
            f"{1 / scale:.2g} times those of {dataset.path}; pass the --noise_std that it was trained with, "
            f"which seems to be {'larger' if scale > 1 else 'smaller'}"
        )


def _renamed(name: str) -> str:
    for pattern, replacement in _RENAMES.items():
        name = re.sub(pattern, replacement, str(name))
    return name


def read_shapes(state: dict[str, Any], path: Path, activation: Activation = "relu") -> tuple[Architecture, int, int]:
    """The architecture, the number of node inputs and the dimension. Refuses the shapes of a changed network."""
    weights = {_renamed(name): tensor for name, tensor in state.items()}
    try:
        architecture, node_inputs, outputs = _shapes(weights, activation)
        matrix = "base_weight" if architecture.use_kan else "weight"
        _, edge_inputs = weights[f"edge_encoder.function.layers.0.{matrix}"].shape
        types, embedding_size = weights["embedding.weight"].shape
    except (KeyError, AttributeError, ValueError) as error:
        raise InputError(f"{path}: not a complete geoelements/gns state dict (at {error})") from None
    dim = edge_inputs - 1  # an edge has a displacement and its length
    differences = []
    if outputs != dim:
        differences.append(f"{outputs} outputs for {dim} axes (going by its {edge_inputs} edge inputs)")
    if (types, embedding_size) != (PARTICLE_TYPES, EMBEDDING_SIZE):
        differences.append(
            f"an embedding of {types} particle types by {embedding_size}, not {PARTICLE_TYPES} by {EMBEDDING_SIZE}"
        )
    if differences:
        raise InputError(
            f"{path}: has {', and '.join(differences)}, so it is from a changed geoelements/gns; "
            "run it with the code that trained it, or train a new model on its data"
        )
    return architecture, node_inputs, dim


def _shapes(weights: dict[str, Any], activation: Activation) -> tuple[Architecture, int, int]:
    def count(pattern: str) -> int:
        return len({match[1] for name in weights if (match := re.match(pattern, name))})

    use_kan = "decoder.function.layers.0.base_weight" in weights
    matrix = "base_weight" if use_kan else "weight"
    hidden_layers = count(r"decoder\.function\.layers\.(\d+)") - 1
    hidden, node_inputs = weights[f"node_encoder.function.layers.0.{matrix}"].shape
    sizes: dict[str, Any] = {"use_kan": 0, "mlp_hidden_dim": hidden, "mlp_hidden_layers": hidden_layers}
    if use_kan:
        splines = weights["decoder.function.layers.0.spline_weight"].shape[-1]
        order = weights["decoder.function.layers.0.grid"].shape[-1] - splines - 1
        if hidden != len(weights["edge_encoder.function.layers.0.base_weight"]):
            hidden = 0
        sizes = {"kan_hidden_dim": hidden, "kan_hidden_layers": hidden_layers}
        sizes |= {"use_kan": 1, "grid_size": splines - order, "spline_order": order}
    architecture = Architecture(
        latent_size=len(weights["node_encoder.norm.weight"]),
        blocks=count(r"blocks\.(\d+)"),
        activation=activation,
        **sizes,
        **PLAIN_GNS,
    )
    return architecture, node_inputs, len(weights[f"decoder.function.layers.{hidden_layers}.{matrix}"])


def _better_edge_update(
    candidates: dict[Any, RadiusGraphSimulator], trajectories: list[Trajectory], dataset: Dataset, path: Path
) -> EdgeUpdate:
    ask = (
        f"{path} does not say whether its edge latents were doubled, and {{}}. Pass --edge_update doubled (the KAN "
        "branch of geoelements/gns, and its main before December 2024) or --edge_update residual"
    )
    if not trajectories:
        raise InputError(ask.format(f"{dataset.path} has no trajectories to decide by"))
    errors = {
        update: np.mean([one_step_mse(simulator, run, dataset.metadata, 5) for run in trajectories])
        for update, simulator in candidates.items()
    }
    found = ", ".join(f"{update} {error:.2e}" for update, error in errors.items())
    best, other = sorted(errors, key=lambda update: errors[update])
    untrained = float(candidates[best].features.acceleration_std.square().mean())
    if not CLEAR_MARGIN * errors[best] < min(errors[other], untrained):
        raise InputError(ask.format(f"its one-step errors do not decide it ({found})"))
    log.info("Chose --edge_update %s by one-step error (%s)", best, found)
    return best
