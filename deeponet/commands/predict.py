"""`python -m deeponet predict`."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from deeponet.commands.common import Device, Model, device_of, refuse_output
from deeponet.data.settings import Data
from gns_kan.runtime.settings import build

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Predict:
    """Prediction"""

    points_path: str | None = None
    """A file with the points. By default they are read beside the inputs."""
    output_file: str = "prediction.npz"
    """A .npz, .mat or .h5 file for the points and each field, [samples, points...]."""
    overwrite: bool = False
    """Replace a file of that name."""


GROUPS = Model, Predict, Data, Device


def run(given: dict[str, Any]) -> None:
    from deeponet.analysis.errors import predict
    from deeponet.data.arrays import check_size, check_suffix, write_arrays
    from deeponet.data.queries import read_query
    from deeponet.model.checking import check_inputs, check_names, warn_if_unfamiliar
    from deeponet.model.checkpoint import load_with_record

    job = build(Predict, given)
    target = Path(job.output_file)
    check_suffix(target)
    model, record = load_with_record(build(Model, given).model_path)
    data, layout = build(Data, record["settings"] | given), model.layout
    check_names(record["settings"]["inputs"], data.inputs, "inputs")
    inputs, points, where = read_query(data, job.points_path, layout.sensors, layout.dim, layout.from_axes)
    refuse_output(target, job.overwrite, where, job.points_path)
    check_inputs(model, inputs, where)
    arrays = [each.reshape(len(each), -1) for each in inputs.values()]
    samples, count = len(arrays[0]), len(points.coordinates)
    check_size(samples * count * len(model.fields), "predict fewer samples or points at a time")
    warn_if_unfamiliar(model, arrays, points.coordinates)

    predicted = predict(model.to(device_of(given)), arrays, points.coordinates).reshape(samples, *points.shape, -1)
    fields = {re.sub(r"\W", "_", name): predicted[..., index] for index, name in enumerate(model.fields)}
    write_arrays(target, {"points": points.coordinates.reshape(*points.shape, -1)} | fields)
    log.info("Wrote %s for %d samples at %d points to %s", ", ".join(fields), samples, count, target)
