"""Still figures. They are made without pyplot, so they need no display and leave no state."""

from collections.abc import Mapping

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from gns_kan.analysis.energy import Energies
from gns_kan.analysis.view import View
from gns_kan.data.metadata import Metadata
from gns_kan.data.trajectory import INITIAL_FRAMES, Trajectory


def snapshots(predicted: np.ndarray, truth: Trajectory, metadata: Metadata) -> Figure:
    """Five moments of the truth, above the same moments of a rollout [frames - 6, particles, dim]."""
    view = View(truth, metadata, most=5000)
    extent = view.upper - view.lower
    panel = 2 * extent / extent.max()  # inches
    figure = Figure(figsize=(5 * panel[0] + 0.4, 2 * panel[1] + 0.4), layout="constrained")
    rows = figure.subplots(2, 5)
    moments = np.linspace(0, len(predicted) - 1, 5).round().astype(int)
    size = max(0.5, (view.dot / extent.max() * 2 * 72) ** 2)
    for row, frames, label in zip(rows, (truth.positions[INITIAL_FRAMES:], predicted), ("Truth", "Model"), strict=True):
        for axes, moment in zip(row, moments, strict=True):
            axes.add_collection(LineCollection(list(view.walls), colors="0.6", linewidths=0.7))
            axes.scatter(*view.project(frames[moment]).T, s=size, c=view.colours, linewidths=0)
            axes.set(xlim=(view.lower[0], view.upper[0]), ylim=(view.lower[1], view.upper[1]))
            axes.set(aspect="equal", xticks=[], yticks=[], frame_on=False)
        row[0].set_ylabel(label)
    for axes, moment in zip(rows[0], moments, strict=True):
        axes.set_title(f"frame {moment + INITIAL_FRAMES}", fontsize=10)
    return figure


def curves(truth: Energies, models: Mapping[str, tuple[Energies, np.ndarray]]) -> Figure:
    """Energies against the truth, and position error. Each model has its energies and its error per frame."""
    figure = Figure(figsize=(10.5, 3))
    figure.subplots_adjust(left=0.06, right=0.99, bottom=0.16, top=0.86, wspace=0.25)
    titles = {"kinetic": "Kinetic energy, $E_k / E_{p0}$", "potential": "Potential energy, $E_p / E_{p0}$"}
    if truth.potential is None:
        titles = {"kinetic": "Kinetic energy over the truth's highest"}
    *energy_axes, error_axes = figure.subplots(1, len(titles) + 1)
    for axes, (kind, title) in zip(energy_axes, titles.items(), strict=True):
        axes.plot(truth.time, getattr(truth, kind), color="black", label="Truth")
        for name, (energies, _) in models.items():
            axes.plot(energies.time, getattr(energies, kind), label=name)
        axes.set_title(title, fontsize=11, pad=14)
    for energies, errors in models.values():
        error_axes.plot(energies.time[INITIAL_FRAMES:], errors)
    error_axes.set_title("Mean squared position error", fontsize=11, pad=14)
    error_axes.ticklabel_format(axis="y", scilimits=(-2, 3))
    for text in energy_axes[0].legend(frameon=False).get_texts():
        text.set_parse_math(False)
    for axes in figure.axes:
        axes.set_xlabel("frame" if truth.potential is None else r"$t / \tau_c$")
        axes.spines[["top", "right"]].set_visible(False)
    return figure
