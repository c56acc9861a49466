"""One self-contained HTML page for the evaluations of one or more models on the same split."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gns_kan.data.metadata import Metadata
from gns_kan.evaluation.metrics import Evaluation, Scene
from gns_kan.pictures.figures import curves, energy_errors, kan_layers
from gns_kan.pictures.pages import png, write_page
from gns_kan.pictures.view import View

# What is drawn is capped, to keep the page at a few megabytes. The figures in its tables cover everything.
MOST_SCENES, MOST_FRAMES, MOST_PARTICLES = 12, 100, 2000


def write_report(path: Path, evaluations: Mapping[str, Evaluation]) -> None:
    first = next(iter(evaluations.values()))
    scenes = [{name: each.scenes[index] for name, each in evaluations.items()} for index in range(len(first.scenes))]
    write_page(
        path,
        "report.html",
        first=first,
        summaries={name: each.summary() for name, each in evaluations.items()},
        scenes=scenes,
        drawn=[_drawing(models, first.dataset.metadata) for models in scenes[:MOST_SCENES]],
        energy_errors=png(energy_errors({name: each.energy_errors() for name, each in evaluations.items()})),
        layers={name: png(kan_layers(each.layers)) for name, each in evaluations.items() if each.layers},
    )


def _drawing(models: Mapping[str, Scene], metadata: Metadata) -> dict[str, Any]:
    """What the page's script animates, in a square of side 65535, and the figure of curves as a PNG."""
    scene = next(iter(models.values()))
    view = View(scene.truth, metadata, MOST_PARTICLES)
    length, scale = len(scene.positions), 65535 / (view.upper - view.lower).max()
    frames = np.linspace(0, length - 1, min(length, MOST_FRAMES)).round().astype(int)

    def packed(positions: Any) -> str:
        points = (view.project(positions[frames]) - view.lower) * scale
        return base64.b64encode(points.clip(0, 65535).astype("<u2").tobytes()).decode()

    figure = curves(scene.true_curves, {name: (each.curves, each.errors) for name, each in models.items()})
    return {
        "frames": frames.tolist(),
        "size": ((view.upper - view.lower) * scale).tolist(),
        "walls": ((view.walls - view.lower) * scale).tolist(),
        "dot": float(view.dot * scale),
        "colours": view.colours.tolist(),
        "panels": [packed(scene.truth.positions), *(packed(each.positions) for each in models.values())],
        "curves": png(figure),
    }
