"""One self-contained HTML page for the evaluations of one or more models on the same split."""

import base64
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from gns_kan.data.metadata import Metadata
from gns_kan.data.run_names import describe_parameters, with_run
from gns_kan.evaluation.metrics import Evaluation, Scene
from gns_kan.evaluation.overlap import DEEP
from gns_kan.pictures.figures import SCORE_TITLES, ReusedPanels, curves, energy_errors, field_scatter, kan_layers
from gns_kan.pictures.pages import LABELS, OPTIONAL_LABELS, png, write_page
from gns_kan.pictures.view import View

# What is drawn is capped, to keep the page at a few megabytes. The figures in its tables cover everything.
MOST_SCENES = 12
MOST_FRAMES = 100
MOST_PARTICLES = 2000
MOST_FIELDS = 8


def write_report(path: Path, evaluations: Mapping[str, Evaluation]) -> None:
    first = next(iter(evaluations.values()))
    scenes = [
        {name: evaluation.scenes[index] for name, evaluation in evaluations.items()}
        for index in range(len(first.scenes))
    ]
    bands = {name: evaluation.energy_errors() for name, evaluation in evaluations.items()}
    fields = {name: scores for name, evaluation in evaluations.items() if (scores := evaluation.field_scores())}
    summaries = {name: evaluation.summary() for name, evaluation in evaluations.items()}
    known = {key for summary in summaries.values() for key, value in summary.items() if value is not None}
    truths = [scene.truth for scene in first.scenes]
    panels = ReusedPanels()
    write_page(
        path,
        "report.html",
        first=first,
        LABELS=LABELS | {key: label for key, label in OPTIONAL_LABELS.items() if key in known},
        DEEP=DEEP,
        summaries=summaries,
        titles=[with_run(str(index), truth) for index, truth in enumerate(truths)],
        runs=[truth.run or "" for truth in truths],
        parameters=[describe_parameters(truth) for truth in truths],
        scenes=scenes,
        drawn=[_drawing(models, first.dataset.metadata, panels) for models in scenes[:MOST_SCENES]],
        energy_errors=png(energy_errors(bands)),
        fields=fields,
        field_images={
            name: {field: png(field_scatter(field, scores)) for field, scores in islice(own.items(), MOST_FIELDS)}
            for name, own in fields.items()
        },
        SCORE_TITLES=SCORE_TITLES,
        layers={
            name: png(kan_layers(evaluation.layers)) for name, evaluation in evaluations.items() if evaluation.layers
        },
    )


def _drawing(models: Mapping[str, Scene], metadata: Metadata, empty_panels: ReusedPanels) -> dict[str, Any]:
    """What the page's script animates, in a square of side 65535, and the figure of curves as a PNG.

    A panel has the points that are present in each frame, and for each particle the frames in which it is.
    """
    scene = next(iter(models.values()))
    view = View(scene.truth, metadata, MOST_PARTICLES)
    length = len(scene.positions)
    scale = 65535 / (view.upper - view.lower).max()
    frames = np.linspace(0, length - 1, min(length, MOST_FRAMES)).round().astype(int)

    panels = []
    lifetimes = []
    for positions in (scene.truth.positions, *(model.positions for model in models.values())):
        points = (view.project(positions[frames]) - view.lower) * scale
        present = ~np.isnan(points[..., 0])
        first = present.argmax(axis=0)
        panels.append(_packed(points[present].clip(0, 65535)))
        lifetimes.append(_packed(np.column_stack([first, first + present.sum(axis=0)])))
    of_models = {name: (model.curves, model.errors) for name, model in models.items()}
    figure = curves(scene.true_curves, of_models, empty_panels)
    return {
        "frames": frames.tolist(),
        "size": ((view.upper - view.lower) * scale).tolist(),
        "walls": ((view.walls - view.lower) * scale).tolist(),
        "dot": float(view.dot * scale),
        "colours": view.colours.tolist(),
        "panels": panels,
        "lifetimes": lifetimes,
        "curves": png(figure),
    }


def _packed(values: np.ndarray) -> str:
    return base64.b64encode(values.astype("<u2").tobytes()).decode()
