"""Loss curves, and truth, prediction and error. They are made without pyplot, so they need no display."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure, SubFigure
from matplotlib.tri import Triangulation

from deeponet.analysis.errors import percent, relative_errors

MOST_POINTS = 20_000
MOST_FIELDS = 4
FEWEST_FOR_LINES = 16
"""Fewer points than this are marked."""


def loss_curves(history: Mapping[str, Sequence[float]], loss: str) -> Figure:
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    titles = {"loss": f"Training loss ({loss})", "error": "Validation error (relative L2)"}
    for axes, (name, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        axes.semilogy(history["step"], history[name], marker="." if len(history["step"]) < 30 else "")
        axes.set(title=title, xlabel="step")
        axes.grid(alpha=0.3)
    return figure


def fields_figure(points: np.ndarray, truth: np.ndarray, predicted: np.ndarray, fields: Sequence[str]) -> Figure:
    """A row for each field of the samples with the median and the largest error, where they have values.

    `points` are [points, dim], or each sample's own as [samples, points, dim].
    """
    errors = relative_errors(predicted, truth)
    order = np.argsort(errors)[: np.count_nonzero(~np.isnan(errors))]
    samples = {"median": order[len(order) // 2], "worst": order[-1]}
    measured = {kind: np.flatnonzero(~np.isnan(truth[sample]).all(axis=0)) for kind, sample in samples.items()}
    rows = [(kind, field) for kind in samples for field in measured[kind][:MOST_FIELDS]]
    shuffled = np.random.default_rng(0).permutation(truth.shape[1])

    figure = Figure(figsize=(11, 3 * len(rows)), layout="constrained")
    for subfigure, (kind, field) in zip(figure.subfigures(len(rows), 1, squeeze=False).flat, rows, strict=True):
        sample = samples[kind]
        all_points = points[sample] if points.ndim == 3 else points
        shown = shuffled[~np.isnan(truth[sample, shuffled, field])][:MOST_POINTS]
        shown = shown[np.argsort(all_points[shown, 0], kind="stable")]
        true = truth[sample, shown, field]
        prediction = predicted[sample, shown, field]
        title = f"{fields[field]} of the {kind} sample (number {sample}, error {percent(errors[sample])} %)"
        subfigure.suptitle(title, parse_math=False)
        if points.shape[-1] == 1:
            _lines(subfigure, all_points[shown, 0], true, prediction)
        else:
            _maps(subfigure, all_points[shown], true, prediction)
    return figure


def _lines(subfigure: SubFigure, x: np.ndarray, true: np.ndarray, prediction: np.ndarray) -> None:
    left, right = subfigure.subplots(1, 2)
    marker = "o" if len(x) < FEWEST_FOR_LINES else ""
    left.plot(x, true, color="0.6", linewidth=3, marker=marker, markersize=9, label="truth")
    left.plot(x, prediction, "--", marker=marker, label="prediction")
    left.legend()
    right.plot(x, prediction - true, color="C3", marker=marker, label="prediction - truth")
    right.legend()


def _maps(subfigure: SubFigure, points: np.ndarray, true: np.ndarray, prediction: np.ndarray) -> None:
    """Points of three or more coordinates are drawn as dots by their first three."""
    mesh = _triangles(points) if points.shape[1] == 2 else None
    shared = {"vmin": true.min(), "vmax": true.max()}
    signed = {"vmin": -abs(prediction - true).max(), "vmax": abs(prediction - true).max(), "cmap": "RdBu_r"}
    panels = {
        "truth": (true, shared),
        "prediction": (prediction, shared),
        "prediction - truth": (prediction - true, signed),
    }
    grid = subfigure.subplots(1, 3, subplot_kw={"projection": "3d"} if points.shape[1] > 2 else {})
    for axes, (title, (values, colours)) in zip(grid, panels.items(), strict=True):
        if mesh is None:
            drawn = axes.scatter(*points[:, :3].T, c=values, s=8, **colours)
        else:
            drawn = axes.tripcolor(mesh, values, shading="gouraud", **colours)
            axes.margins(0)
        axes.set_title(title, fontsize=10)
        subfigure.colorbar(drawn, ax=axes, pad=0.15 if points.shape[1] > 2 else 0.03)


def _triangles(points: np.ndarray) -> Triangulation | None:
    """The Delaunay triangles, with those that span a hole masked: their circumcircles are far larger than others."""
    unit = (points - points.min(axis=0)) / np.ptp(points, axis=0).clip(1e-300)
    try:
        corners = Triangulation(*unit.T).triangles
    except (RuntimeError, ValueError):  # the points lie on a line
        return None
    sides = (unit @ [1, 1j])[corners]  # as complex numbers
    sides -= np.roll(sides, 1, axis=1)
    diameters = abs(sides).prod(axis=1) / abs((sides[:, 0] * sides[:, 1].conj()).imag).clip(1e-300)
    nearby = np.full(len(points), np.inf)
    np.minimum.at(nearby, corners, diameters[:, None])
    limit = np.maximum(2 * np.median(nearby[corners], axis=1), 2 * np.quantile(diameters, 0.8))
    return Triangulation(points[:, 0], points[:, 1], corners, mask=diameters > limit)
