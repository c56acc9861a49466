"""What a simulator's KAN layers have learned, and where their inputs lie."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from gns_kan.data.metadata import Metadata
from gns_kan.data.trajectory import INITIAL_FRAMES, Trajectory
from gns_kan.model.scoring import step_once
from gns_kan.model.simulator import Simulator
from gns_kan.nn import KANLinear, record_off_grid
from gns_kan.nn.spline import basis

MOST_CURVES = 8


@dataclass(frozen=True)
class LayerCurves:
    name: str
    grid_range: tuple[float, float]
    off_grid: float | None
    """The share of the layer's inputs outside that range."""
    x: np.ndarray
    curves: np.ndarray
    """[curves, len(x)]: the functions from one input to one output that vary most on the grid."""


def off_grid_shares(simulator: Simulator, trajectories: Sequence[Trajectory], metadata: Metadata) -> dict[str, float]:
    """For each KAN layer, on the middle frames of the trajectories."""
    with record_off_grid(simulator) as shares:
        for trajectory in trajectories if simulator.architecture.use_kan else []:
            middle = (INITIAL_FRAMES + len(trajectory.positions)) // 2
            if trajectory.present(middle - 1).any():
                step_once(simulator, [(trajectory, middle)], metadata)
    return shares


def layer_curves(simulator: Simulator, shares: Mapping[str, float] | None = None) -> list[LayerCurves]:
    """Of each KAN layer, with its share from `off_grid_shares` if those are given."""
    layers = {name: layer for name, layer in simulator.named_modules() if isinstance(layer, KANLinear)}
    return [_curves(name, layer, (shares or {}).get(name)) for name, layer in layers.items()]


def _curves(name: str, layer: KANLinear, off_grid: float | None) -> LayerCurves:
    width = layer.upper - layer.lower
    x = torch.linspace(layer.lower - width, layer.upper + width, 91)
    values = basis(x[:, None], layer.grid_size, layer.spline_order, layer.scale, layer.shift)[:, :, 0]
    curves = np.einsum("xb,ibo->iox", values.numpy(), layer.weight().detach().cpu().numpy(), optimize=True)
    curves = curves.reshape(-1, len(x))
    strongest = np.argsort(-np.ptp(curves[:, 30:61], axis=1))[:MOST_CURVES]
    return LayerCurves(name, (layer.lower, layer.upper), off_grid, x.numpy(), curves[strongest])
