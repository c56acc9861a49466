"""The figures of a scene's report: where the material went, and its forces and gauges over time."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.colors import LightSource
from matplotlib.figure import Figure

from gns_kan.answers.observer import Answers
from gns_kan.answers.tables import MODEL, SOLVER, Sources, gauge_unit, unit_of
from gns_kan.boundary.boundary import Boundary
from gns_kan.data.trajectory import Trajectory
from gns_kan.pictures.figures import panels
from gns_kan.pictures.outlines import section
from gns_kan.scene.scene import Scene

MOST_DOTS = 20_000
MOST_PANELS = 12
GROUND_SAMPLES = 200
STYLES: dict[str, dict[str, Any]] = {
    MODEL: {"color": "C0"},
    SOLVER: {"color": "black", "linewidth": 0.9, "linestyle": "--"},
}
GAUGE_COLOUR = "#0b7a4b"


def labelled(name: str, unit: str) -> str:
    return f"{name} [{unit}]" if unit else name


def side_view(scene: Scene, start: Trajectory, sources: Sources, interval: tuple[float, float] | None) -> Figure:
    """In 2D: the deposit, coloured by the highest speed that each particle had."""
    metadata = scene.metadata
    answers = sources[MODEL]
    details = answers.details
    assert details
    ends = [points for own in sources.values() if own.details for points in (own.details.first, own.details.last)]
    points = np.concatenate([*ends, *([place] for place in scene.gauges.values())])
    box = np.column_stack([np.nanmin(points, axis=0), np.nanmax(points, axis=0)])
    box += np.outer([0.05, 0.04], [-1, 1]) * np.ptp(box, axis=1).max()
    shape = float(np.clip(np.ptp(box[1]) / np.ptp(box[0]), 0.12, 0.55))
    figure = Figure(figsize=(10.5, 8.8 * shape + 1))
    axes = figure.add_axes((0.07, 0.5 / figure.get_figheight(), 0.83, 1 - 0.9 / figure.get_figheight()))
    if start.solids:
        grid = section(start.solids, box, [0, 1], scene.spacing, len(answers.time))
        axes.contourf(*grid, [-np.inf, 0], colors="0.78")
    axes.plot(*start.positions[0][~start.moving].T, ".", color="0.5", markersize=2)
    shown = slice(None, None, len(details.first) // MOST_DOTS + 1)
    size = (scene.spacing * 620 / max(np.ptp(box[0]), np.ptp(box[1]) / shape)) ** 2 * shown.step
    first = details.first[shown]
    last = details.last[shown]
    axes.scatter(first[:, 0], first[:, 1], 1.3 * size, "#e4ecf5", marker="s", linewidths=0, label="at the start")
    dots = axes.scatter(last[:, 0], last[:, 1], 1.6 * size, details.peak_speeds[shown], cmap="YlOrBr", linewidths=0)
    dots.set_clim(-0.3 * details.peak_speeds.max(), None)
    scale = figure.colorbar(dots, axes.inset_axes((1.015, 0, 0.015, 1)))
    scale.set_label(labelled("highest speed", unit_of("velocity", metadata)))
    scale.ax.set_ylim(bottom=0)
    if SOLVER in sources and (solved := sources[SOLVER].details):
        axes.plot(solved.maps.centres(0), solved.maps.surface[:, 0], **STYLES[SOLVER], label="the solver's surface")
    sign = answers.front.direction[0]
    if interval:
        reach = sign * (answers.front.first + np.array(interval))
        axes.axvspan(*reach, color="C0", alpha=0.15, linewidth=0, label="the front's 90 % interval")
    if np.isfinite(answers.front.last):
        axes.axvline(sign * answers.front.last, color="C0", linewidth=0.9, label="front")
    for name, place in scene.gauges.items():
        axes.axvline(place[0], color=GAUGE_COLOUR, linewidth=0.8, linestyle=":")
        axes.annotate(name, (place[0], 1.01), xycoords=("data", "axes fraction"), **_NAME)
    length = unit_of("x", metadata)
    axes.set(xlim=box[0], ylim=box[1], aspect="equal", xlabel=labelled("x", length), ylabel=labelled("y", length))
    axes.ticklabel_format(useOffset=False, style="plain")
    legend = axes.legend(loc="upper right" if sign > 0 else "upper left", fontsize=9, framealpha=0.85)
    legend.legend_handles[0].set_sizes([80])  # type: ignore[union-attr]
    return figure


_NAME: dict[str, Any] = {"color": GAUGE_COLOUR, "ha": "center", "va": "bottom", "fontsize": 9, "parse_math": False}


def plan_view(scene: Scene, start: Trajectory, sources: Sources) -> Figure:
    """In 3D: the three maps over the shaded ground."""
    metadata = scene.metadata
    details = sources[MODEL].details
    assert details
    maps = details.maps
    level = [axis for axis in range(3) if axis != metadata.down[0]]
    corners = [corner for own in sources.values() if own.details for corner in own.details.maps.corners()]
    corners += [place[level] + sign * 3 * maps.cell for place in scene.gauges.values() for sign in (-1, 1)]
    box = np.column_stack([np.nanmin(corners, axis=0), np.nanmax(corners, axis=0)])
    extent = box.ravel()
    shape = float(np.clip(np.ptp(box[1]) / np.ptp(box[0]), 0.3, 1.4))
    figure = Figure(figsize=(10.5, 3 * shape + 1.5), layout="constrained")
    step = max(maps.cell, np.ptp(box, axis=1).max() / GROUND_SAMPLES)
    along_x, along_y = (np.arange(lowest, highest + step, step) for lowest, highest in box)
    ground = _ground(scene, start, along_x, along_y, len(sources[MODEL].time)) if start.solids else np.zeros(1)
    colours = {"peak_depth": "Blues", "peak_velocity": "YlOrRd", "deposit": "YlOrBr"}
    for axes, (name, colour) in zip(figure.subplots(1, 3, sharey=True), colours.items(), strict=True):
        if np.ptp(ground) > scene.spacing:
            shade = LightSource().hillshade(ground.T, dx=step, dy=-step)
            axes.pcolormesh(along_x, along_y, shade, cmap="gray", vmin=-1, vmax=1.1)
            axes.contour(along_x, along_y, ground.T, 10, colors="0.45", linewidths=0.4)
        values = np.ma.masked_less_equal(getattr(maps, name).T, 0.0 if "velocity" in name else scene.spacing / 4)
        image = axes.imshow(values, cmap=colour, vmin=0, extent=maps.corners().T.ravel(), origin="lower", zorder=2.5)
        label = labelled(name.replace("_", " "), unit_of(name, metadata))
        figure.colorbar(image, ax=axes, location="top", label=label, shrink=0.8)
        if name == "deposit" and SOLVER in sources and (solved := sources[SOLVER].details):
            grid = solved.maps.centres(0), solved.maps.centres(1), solved.maps.deposit.T
            axes.contour(*grid, [scene.spacing / 4], colors="black", linewidths=0.8, linestyles="--", zorder=3)
        for gauge, place in scene.gauges.items():
            _mark_gauge(axes, gauge, place[level], extent)
        axes.set(xlim=extent[:2], ylim=extent[2:], xlabel=labelled("xyz"[level[0]], unit_of("x", metadata)))
        axes.ticklabel_format(useOffset=False, style="plain")
        axes.locator_params(nbins=3)
    figure.axes[0].set_ylabel(labelled("xyz"[level[1]], unit_of("x", metadata)))
    return figure


def _mark_gauge(axes: Any, name: str, place: np.ndarray, extent: np.ndarray) -> None:
    ends = np.where(np.isnan(place)[:, None], extent.reshape(2, 2), place[:, None])
    axes.plot(
        *ends, color=GAUGE_COLOUR, linestyle=":", marker="" if np.isnan(place).any() else "o", markersize=4, zorder=3
    )
    axes.annotate(name, ends @ [0.12, 0.88], (0, 3), textcoords="offset points", **_NAME)


def _ground(scene: Scene, start: Trajectory, along_x: np.ndarray, along_y: np.ndarray, time: float) -> np.ndarray:
    """The height of the highest solid at each node of a level grid, by stepping down towards it."""
    up = scene.metadata.down[0]
    floor, top = scene.metadata.bounds[up]
    solids = [solid for solid in start.solids if not solid.is_wall]
    points = np.insert(np.stack(np.meshgrid(along_x, along_y, indexing="ij"), axis=-1).reshape(-1, 2), up, top, axis=1)
    boundary = Boundary([solids], scene.spacing)
    falling = np.arange(len(points))
    while len(falling):
        distances = boundary.distances(points[falling], time)
        points[falling, up] -= np.where(distances > 0, np.maximum(distances, scene.spacing / 2), distances)
        falling = falling[(distances > 0) & (points[falling, up] > floor)]
    return points[:, up].clip(min=floor).reshape(len(along_x), -1)


def histories(scene: Scene, sources: Sources, loaded: list[str]) -> Figure:
    """The front, the thrust on each of the `loaded` solids, and each gauge's depth and velocity."""
    metadata = scene.metadata

    def curves(answers: Answers) -> Mapping[str, np.ndarray]:
        assert answers.details
        found = {labelled("Travel of the front", unit_of("travel", metadata)): answers.details.front_travel}
        for name in (name for name in loaded if name in answers.loads):
            found[labelled(f"Thrust on {name}", unit_of("thrust", metadata))] = answers.loads[name].thrust
        for name, reading in answers.gauges.items():
            for quantity in ("depth", "velocity"):
                unit = gauge_unit(quantity, scene.gauges[name], metadata)
                found[labelled(f"{quantity.capitalize()} at {name}", unit)] = getattr(reading, quantity)
        return found

    by_source = {source: curves(answers) for source, answers in sources.items()}
    titles = list(list(by_source.values())[-1])[:MOST_PANELS]
    columns = 4 if len(titles) in (4, 7, 8, 10, 11, 12) else 3
    figure, all_axes = panels([""] * len(titles), labelled("time", unit_of("time", metadata)), columns)
    for axes, title in zip(all_axes, titles, strict=True):
        axes.set_title(title, fontsize=10, y=1.08, parse_math=False)
        axes.ticklabel_format(axis="y", scilimits=(-3, 4), useMathText=True)
        for source, own in by_source.items():
            if title in own:
                axes.plot(sources[source].time, own[title], label=source, **STYLES[source])
    if len(sources) > 1:
        all_axes[0].legend(frameon=False, fontsize=9)
    return figure
