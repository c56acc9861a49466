"""Still figures. They are made without pyplot, so they need no display and leave no state."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from gns_kan.data.metadata import Metadata
from gns_kan.data.trajectory import INITIAL_FRAMES, Trajectory
from gns_kan.evaluation.diagnostics import Diagnostics
from gns_kan.evaluation.field_scores import FieldScore
from gns_kan.pictures.view import View

if TYPE_CHECKING:  # it needs torch, which the pictures of a dataset do not
    from gns_kan.evaluation.splines import LayerCurves

TITLES = {
    "kinetic": "Kinetic energy, $E_k / E_{p0}$",
    "potential": "Potential energy, $E_p / E_{p0}$",
    "dissipated": "Dissipated energy, $E_d / E_{p0}$",
    "runout": "Runout, $(L - L_0) / L_0$",
    "height": "Height, $H / H(0)$",
    "mass": "Mass present, $m / m_{max}$",
}
TIME = r"$t / \tau_c$"
SCORE_TITLES = {"one_step": "One step from the truth", "rollout": "Along the rollout"}
MOST_DOTS = 8000


def snapshots(rows: Mapping[str, Trajectory], metadata: Metadata) -> Figure:
    """Five moments of each trajectory, in a row."""
    views = [View(trajectory, metadata, most=5000) for trajectory in rows.values()]
    extent = views[0].upper - views[0].lower
    panel = np.maximum(2 * extent / extent.max(), 0.8)  # inches
    figure = Figure(figsize=(5 * panel[0] + 0.4, len(rows) * (panel[1] + 0.3)))
    figure.subplots_adjust(0.04, 0.01, 1, 1 - 0.3 / figure.get_figheight(), wspace=0.02, hspace=0.3 / panel[1])
    grid = figure.subplots(len(rows), 5, squeeze=False)
    for row, view, (label, trajectory) in zip(grid, views, rows.items(), strict=True):
        size = np.clip((view.dot / extent.max() * 2 * 72) ** 2, 0.5, 40)
        for axes, frame in zip(row, np.linspace(0, len(trajectory.positions) - 1, 5).round().astype(int), strict=True):
            axes.add_collection(LineCollection(list(view.walls - view.lower), colors="0.6", linewidths=0.7))
            axes.scatter(
                *(view.project(trajectory.positions[frame]) - view.lower).T, s=size, c=view.colours, linewidths=0
            )
            axes.set(xlim=(0, extent[0]), ylim=(0, extent[1]), aspect="equal", xticks=[], yticks=[], frame_on=False)
            axes.set_title(f"frame {frame}", fontsize=9, y=0.96)
        row[0].set_ylabel(label)
    return figure


def panels(titles: Sequence[str], x_label: str, columns: int = 3) -> tuple[Figure, list[Any]]:
    """A figure as wide as the page, with fixed margins, which draw several times faster than fitted ones."""
    rows = -(-len(titles) // columns)
    figure = Figure(figsize=(10.5, 2.7 * rows))
    figure.subplots_adjust(0.06, 0.18 / rows, 0.99, 1 - 0.15 / rows, wspace=0.28, hspace=0.55)
    axes = [figure.add_subplot(rows, columns, index + 1, xlabel=x_label) for index in range(len(titles))]
    for panel, title in zip(axes, titles, strict=True):
        panel.set_title(title, fontsize=11, y=1.06)
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def legend(axes: Any) -> None:
    """Names are users' text, and are shown as they are."""
    lines = [line for line in axes.lines if line.get_gid()]
    scale = axes.yaxis.get_transform()
    low, high = scale.transform(axes.get_ylim())
    axes.set_ylim(scale.inverted().transform([low, high + 0.14 * len(lines) * (high - low)]))  # room above the curves
    for text in axes.legend(lines, [line.get_gid() for line in lines], frameon=False, fontsize=9).get_texts():
        text.set_parse_math(False)


class ReusedPanels:
    """`panels` for one picture after another. Making axes and their ticks takes longer than drawing them."""

    def __init__(self) -> None:
        self._made: dict[tuple[Any, ...], tuple[Figure, list[Any]]] = {}

    def __call__(self, titles: Sequence[str], x_label: str, columns: int) -> tuple[Figure, list[Any]]:
        """The figure that was last given for these arguments, with its curves taken off; or else a new one."""
        key = *titles, x_label, columns
        if key not in self._made:
            self._made[key] = panels(titles, x_label, columns)
        figure, axes = self._made[key]
        for panel in axes:
            for line in list(panel.lines):
                line.remove()
            panel.relim()
            panel.set(xlim=(0, 1), ylim=(0, 1), autoscale_on=True)
        return figure, axes


def curves(
    truth: Diagnostics, models: Mapping[str, tuple[Diagnostics, np.ndarray]], empty_panels: ReusedPanels
) -> Figure:
    """Diagnostics against the truth, and position error. Each model has its curves and its error per frame."""
    titles = {name: title for name, title in TITLES.items() if getattr(truth, name) is not None}
    if truth.potential is None:
        titles["kinetic"] = "Kinetic energy over the truth's highest"
    momenta = [f"Momentum along {axis}" for axis in "xyz"[: truth.momentum.shape[1]]]
    figure, axes = empty_panels(
        [*titles.values(), *momenta, "Mean squared position error"],
        "frame" if truth.potential is None else TIME,
        columns=4 if len(momenta) == 2 else 3,
    )
    lines = [("Truth", "black", truth)]
    for index, (name, (diagnostics, errors)) in enumerate(models.items()):
        lines.append((name, f"C{index}", diagnostics))
        axes[-1].plot(diagnostics.time[INITIAL_FRAMES:], errors, color=f"C{index}")
    for name, colour, diagnostics in lines:
        drawn = [*(getattr(diagnostics, kind) for kind in titles), *diagnostics.momentum.T]
        for panel, curve in zip(axes, drawn, strict=False):
            panel.plot(diagnostics.time, curve, color=colour, gid=name)
    axes[-1].ticklabel_format(axis="y", scilimits=(-2, 3))
    legend(axes[0])
    return figure


def energy_errors(models: Mapping[str, Mapping[str, Mapping[str, Any]]]) -> Figure:
    """Each model's `Evaluation.energy_errors`: a line for the mean, and a band up to the 99th percentile."""
    kinds = list(next(iter(models.values())))
    figure, axes = panels([f"Error in {kind} energy" for kind in kinds], TIME if len(kinds) == 2 else "frame", 2)
    for index, (name, bands) in enumerate(models.items()):
        for panel, band in zip(axes, bands.values(), strict=True):
            panel.plot(band["time"], band["mean"], color=f"C{index}", gid=name)
            panel.fill_between(band["time"], band["mean"], band["p99"], color=f"C{index}", alpha=0.15, linewidth=0)
    legend(axes[0])
    return figure


def field_scatter(name: str, scores: Mapping[str, FieldScore]) -> Figure:
    """Predicted against true values of one field, in a panel for each of its scores.

    Where a few values are far larger than the rest, as pressures are in an impact, the axes turn logarithmic.
    """
    figure = Figure(figsize=(10.5, 4.4))
    figure.subplots_adjust(0.06, 0.12, 0.98, 0.92, wspace=0.1)
    samples = [score.sample[:: len(score.sample) // MOST_DOTS + 1] for score in scores.values()]
    values = np.concatenate(samples)
    sizes = np.abs(values[:, 0])
    typical = np.median(sizes) or np.mean(sizes) or 1
    linear_range = 1.001 * 10 ** np.ceil(np.log10(typical))  # just past a power of ten, so that no tick crowds 0
    ends = values.min(), values.max()
    for index, (kind, sample) in enumerate(zip(scores, samples, strict=True)):
        axes = figure.add_subplot(1, len(scores), index + 1, xlabel=f"true {name}", ylabel=f"predicted {name}")
        if sizes.max() > 10 * linear_range:
            axes.set_xscale("symlog", linthresh=linear_range)
            axes.set_yscale("symlog", linthresh=linear_range)
        axes.plot(ends, ends, color="0.3", linewidth=0.8)
        axes.scatter(sample[:, 0], sample[:, 1], s=4, alpha=0.25, linewidths=0)
        axes.set_box_aspect(1)
        axes.set_title(SCORE_TITLES[kind], fontsize=11)
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def kan_layers(layers: Sequence["LayerCurves"]) -> Figure:
    """Each layer's strongest curves, with its grid range shaded."""
    rows = -(-len(layers) // 6)
    figure = Figure(figsize=(10.5, 1.6 * rows))
    figure.subplots_adjust(0.04, 0.16 / rows, 0.99, 1 - 0.22 / rows, wspace=0.32, hspace=0.62)
    for index, layer in enumerate(layers):
        axes = figure.add_subplot(rows, 6, index + 1, xticks=layer.grid_range)
        axes.axvspan(*layer.grid_range, color="0.92")
        axes.plot(layer.x, layer.curves.T, linewidth=0.9)
        name = layer.name.replace(".function", "").replace("_function", "").replace(".layers.", ", layer ")
        share = "" if layer.off_grid is None else f"\n{layer.off_grid:.0%} off the grid"
        axes.set_title(name + share, fontsize=7.5, y=1)
        axes.locator_params(axis="y", nbins=3)
        axes.tick_params(labelsize=7)
    return figure
