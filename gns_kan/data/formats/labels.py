"""A run's name and parameters, as datasets and rollout files keep them: as text under the keys `LABELS`."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gns_kan.data.trajectory import Trajectory
from gns_kan.runtime.errors import InputError

LABELS = "run", "parameters"


def labels_of(trajectory: Trajectory) -> dict[str, str]:
    """Those that it has. The parameters are a JSON object."""
    labels = {}
    if trajectory.run is not None:
        labels["run"] = trajectory.run.encode(errors="replace").decode()  # a folder's name need not be UTF-8
    if trajectory.parameters:
        labels["parameters"] = json.dumps(dict(trajectory.parameters), default=float)
    return labels


def with_labels(trajectory: Trajectory, labels: Mapping[str, Any]) -> Trajectory:
    """The `trajectory` with the run and the parameters that `labels_of` gave. Other keys are passed over."""
    run = labels.get("run")
    if not isinstance(run, str | None):
        raise InputError(f"{trajectory.name}: the name of its run must be text")
    try:
        parameters = json.loads(labels.get("parameters", "{}"))
    except (TypeError, ValueError, RecursionError):
        parameters = None
    if not isinstance(parameters, dict) or not all(
        isinstance(value, int | float | str) for value in parameters.values()
    ):
        raise InputError(f"{trajectory.name}: its parameters must be a JSON object of numbers and text")
    return replace(trajectory, run=run, parameters=parameters)
