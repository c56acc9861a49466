"""The features that a conversion adds to those of the sources: the grains' radii, and the runs' parameters."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gns_kan.data.contacts import GRAIN_RADIUS
from gns_kan.data.conversion.gathered import Gathered
from gns_kan.data.conversion.settings import Conversion
from gns_kan.runtime.errors import InputError

log = logging.getLogger(__name__)


def with_radii(gathered: Sequence[Gathered], settings: Conversion) -> Sequence[Gathered]:
    """Grains of different sizes touch at different distances, which a network cannot learn without their radii."""
    radii = [item.trajectory.radius for item in gathered]
    if (
        settings.material_fields
        or GRAIN_RADIUS in gathered[0].trajectory.parameters
        or not all(item.from_frames for item in gathered)
    ):
        return gathered
    known = [radius for radius in radii if radius is not None]
    if len(known) < len(radii) or max(map(np.max, known)) <= 1.01 * min(map(np.min, known)):
        return gathered
    log.info("The radii differ, so the network is given them as the feature radius")
    return [_with_feature(item, GRAIN_RADIUS, radius) for item, radius in zip(gathered, known, strict=True)]


def with_parameters(gathered: Sequence[Gathered], names: Sequence[str]) -> Sequence[Gathered]:
    """Each particle gets its run's parameters of those `names`."""
    for name in names:
        gathered = [_with_feature(item, name, item.trajectory.parameters[name]) for item in gathered]
    if names:
        log.info("Features from --parameters: %s; --skip leaves one out", ", ".join(names))
    return gathered


def _with_feature(item: Gathered, name: str, values: np.ndarray | float | str) -> Gathered:
    material = item.trajectory.material
    names = item.fields.get("material_names") or [f"feature_{index + 1}" for index in range(material.shape[1])]
    if name in names:
        raise InputError(f"{item.source} has the feature {name} already; rename that column of --parameters")
    column = np.broadcast_to(np.asarray(values, np.float32), len(material))
    trajectory = replace(item.trajectory, material=np.column_stack([material, column]))
    return replace(item, trajectory=trajectory, fields=item.fields | {"material_names": [*names, name]})
