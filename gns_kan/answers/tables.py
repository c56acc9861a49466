"""The answers as arrays for the rollout file, as CSV tables, and as rasters for a GIS."""

import csv
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from gns_kan.answers.observer import Answers
from gns_kan.data.metadata import Metadata

MODEL = "model"
SOLVER = "solver"
Sources = Mapping[str, Answers]
"""The model's answers, and with `--solver` the solver's."""

RASTERS = "peak_depth", "peak_velocity", "deposit"
NO_DATA = -9999.0


def unit_of(quantity: str, metadata: Metadata) -> str:
    """Of a quantity such as "peak_force". It is empty unless the model is scalable, and so works in SI."""
    per_width = "/m" if metadata.dim == 2 else ""
    units = {
        "time": "s",
        "force": f"N{per_width}",
        "thrust": f"N{per_width}",
        "impulse": f"N s{per_width}",
        "velocity": "m/s",
        "discharge": "m2/s" if metadata.dim == 2 else "m3/s",
    }
    return next((unit for word, unit in units.items() if word in quantity), "m") if metadata.scalable else ""


def gauge_unit(quantity: str, place: np.ndarray, metadata: Metadata) -> str:
    """A point in 3D has a discharge for a unit of width."""
    is_point = np.count_nonzero(~np.isnan(place)) == metadata.dim - 1
    return unit_of(quantity, metadata).replace("m3", "m2" if is_point else "m3")


def units_of_summary(answers: Answers, metadata: Metadata, gauges: Mapping[str, np.ndarray]) -> dict[str, str]:
    units = {}
    for name in answers.summary():
        owner, _, quantity = name.rpartition(".")
        is_gauge = owner in gauges and quantity in answers.gauges[owner].summary()
        units[name] = gauge_unit(quantity, gauges[owner], metadata) if is_gauge else unit_of(quantity, metadata)
    return units


def arrays(sources: Sources) -> dict[str, np.ndarray]:
    """By their keys in a rollout file."""
    found: dict[str, np.ndarray] = {}
    for source, answers in sources.items():
        own = {"runout/direction": answers.front.direction, "runout/travel": np.array(answers.front.travel)}
        for name, load in answers.loads.items():
            own |= {f"forces/{name}": load.force, f"impulses/{name}": load.impulse}
            own[f"heights_of_action/{name}"] = load.height
        for name, reading in answers.gauges.items():
            own |= {f"gauges/{name}/{quantity}": np.array(values) for quantity, values in reading._asdict().items()}
        if answers.details:
            maps = answers.details.maps
            own |= {f"maps/{name}": getattr(maps, name) for name in (*RASTERS, "surface", "corner")}
            own["maps/cell"] = np.array(maps.cell)
        found |= {("ground_truth_" if source == SOLVER else "") + key: values for key, values in own.items()}
    return found


def write_summary(
    path: Path, sources: Sources, units: Mapping[str, str], interval: tuple[float, float] | None = None
) -> None:
    """A row for each answer that is one number. Users' names never begin a cell, so none is taken for a formula."""
    summaries = [answers.summary() for answers in sources.values()]
    rows = [["quantity", "unit", *sources]]
    for name in summaries[-1]:
        owner, _, quantity = name.rpartition(".")
        label = f"{quantity} of {owner}" if owner else quantity
        rows.append([label, units[name], *(_number(summary.get(name, np.nan)) for summary in summaries)])
    for label, value in zip(("travel, lower bound", "travel, upper bound"), interval or (), strict=False):
        rows.append([label, units["travel"], _number(value), *[""] * (len(sources) - 1)])
    _write_rows(path, rows)


def write_series(path: Path, sources: Sources, metadata: Metadata, gauges: Mapping[str, np.ndarray]) -> None:
    """A row for each frame."""

    def columns(answers: Answers) -> Iterator[tuple[str, str, np.ndarray]]:
        if answers.details:
            yield "travel", unit_of("travel", metadata), answers.details.front_travel
        for name, load in answers.loads.items():
            for axis, values in zip("xyz", load.force.T, strict=False):
                yield f"force_{axis} of {name}", unit_of("force", metadata), values
            yield f"impulse of {name}", unit_of("impulse", metadata), load.impulse
            yield f"height_of_action of {name}", unit_of("height", metadata), load.height
        for name, reading in answers.gauges.items():
            for quantity in ("depth", "velocity", "discharge"):
                yield f"{quantity} of {name}", gauge_unit(quantity, gauges[name], metadata), getattr(reading, quantity)

    table = {_heading("time", unit_of("time", metadata)): sources[MODEL].time}
    for source, answers in sources.items():
        table |= {_heading(label, unit, source): values for label, unit, values in columns(answers)}
    _write_columns(path, table)


def write_profile(path: Path, sources: Sources, metadata: Metadata) -> None:
    """In 2D: a row for each cell of the maps."""
    all_maps = {source: answers.details.maps for source, answers in sources.items() if answers.details}
    cell = all_maps[MODEL].cell
    first = min(maps.corner[0] for maps in all_maps.values())
    starts = {source: round((maps.corner[0] - first) / cell) for source, maps in all_maps.items()}
    count = max(starts[source] + len(maps.deposit) for source, maps in all_maps.items())
    table = {_heading("x", unit_of("x", metadata)): first + cell * (np.arange(count) + 0.5)}
    for source, maps in all_maps.items():
        for name in ("surface", *RASTERS):
            values = np.full(count, np.nan if name == "surface" else 0.0)
            values[starts[source] :][: len(maps.deposit)] = getattr(maps, name)[:, 0]
            table[_heading(name, unit_of(name, metadata), source)] = values
    _write_columns(path, table)


def write_raster(path: Path, answers: Answers, name: str, crs: str | None) -> None:
    """In 3D: one of the `RASTERS` as a GeoTIFF, with north up, and no data where the flow has not been."""
    import rasterio  # which takes a while

    assert answers.details
    maps = answers.details.maps
    values = getattr(maps, name)
    columns, rows = values.shape
    place = rasterio.Affine(maps.cell, 0, maps.corner[0], 0, -maps.cell, maps.corner[1] + rows * maps.cell)
    layout = {"width": columns, "height": rows, "count": 1, "dtype": "float32", "nodata": NO_DATA}
    with rasterio.MemoryFile() as memory:  # so that a full disk is an OSError
        with memory.open(driver="GTiff", crs=crs, transform=place, compress="deflate", **layout) as file:
            file.write(np.where(values > 0, values, NO_DATA).T[::-1].astype(np.float32), 1)
        path.write_bytes(memory.read())


def _heading(label: str, unit: str, source: str = MODEL) -> str:
    return ("" if source == MODEL else f"{source} ") + label + (f" [{unit}]" if unit else "")


def _number(value: float) -> str:
    return f"{value + 0.0:.10g}" if np.isfinite(value) else ""


def _write_columns(path: Path, table: Mapping[str, np.ndarray]) -> None:
    _write_rows(path, [list(table), *(list(map(_number, row)) for row in zip(*table.values(), strict=True))])


def _write_rows(path: Path, rows: list[list[str]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
