"""`python -m deeponet predict`."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from deeponet.commands.common import Device, Model, device_of
from deeponet.data.settings import Data, data_to_predict
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.imports import lasting_imports
from gns_kan.runtime.results import result_file
from gns_kan.runtime.settings import build

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Predict:
    """Prediction"""

    points_path: str | None = None
    """A file with the points. By default they are read beside the inputs."""
    output_file: str = "prediction.npz"
    """A .npz, .mat or .h5 file for the points and each field, [samples, points...]. --outputs chooses fields."""
    overwrite: bool = False
    """Replace a file of that name."""


GROUPS = Model, Predict, Data, Device


def run(given: dict[str, Any]) -> None:
    with lasting_imports():
        from deeponet.analysis.errors import predict
        from deeponet.data.arrays import check_size, check_suffix, storable_names, write_arrays
        from deeponet.model.checking import check_inputs, matched_points, warn_if_unfamiliar
        from deeponet.model.checkpoint import load_with_record
        from deeponet.model.queries import read_query

    job = build(Predict, given)
    target = Path(job.output_file)
    check_suffix(target)
    model, record = load_with_record(build(Model, given).model_path)
    data = data_to_predict(record["settings"], given)
    fields = _chosen_fields(model.fields, record["settings"]["outputs"], data.outputs)
    inputs, points, where = read_query(data, job.points_path, model.layout)
    check_inputs(model, inputs, where)
    coordinates = matched_points(model, points, where).coordinates
    arrays = [values.reshape(len(values), -1) for values in inputs.values()]
    samples = len(arrays[0])
    count = coordinates.shape[-2]
    check_size(samples * count * len(model.fields), "predict fewer samples or points at a time")
    warn_if_unfamiliar(model, arrays, coordinates)

    names = storable_names(target, model.fields, taken=["points"])
    with result_file(target, job.overwrite, inputs=[where, job.points_path]) as staged:
        predicted = predict(model.to(device_of(given)), arrays, coordinates).reshape(samples, *points.shape, -1)
        content = {names[field]: predicted[..., model.fields.index(field)] for field in fields}
        leading = [samples] if points.own else []
        write_arrays(staged, {"points": points.coordinates.reshape(*leading, *points.shape, -1)} | content)
    written = ", ".join(field if names[field] == field else f"{field} (as {names[field]})" for field in fields)
    log.info("Wrote %s for %d samples at %d points to %s", written, samples, count, target)


def _chosen_fields(fields: list[str], trained_outputs: list[str], outputs: list[str]) -> list[str]:
    """The fields that --outputs names, or all of them if it names the same arrays as in training."""
    if sorted(outputs) == sorted(trained_outputs):
        return fields
    if not set(outputs) <= set(fields):
        raise InputError(f"the model has the fields {fields}, and --outputs gives {outputs}; leave it out to write all")
    return outputs
