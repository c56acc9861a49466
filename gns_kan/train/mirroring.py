"""The axes along which a scene's mirror image obeys the same physics."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gns_kan.data.fields import Field
from gns_kan.data.metadata import Metadata
from gns_kan.data.stress import STRESS
from gns_kan.model.calibration import Calibration


def mirror_axes(calibration: Calibration) -> list[int]:
    """The axes across gravity that have both walls or neither. There is none where other outside forces act."""
    if calibration.outside_forces_seen:
        return []
    walled = np.isfinite(calibration.metadata.wall_positions)
    return np.flatnonzero(calibration.across_gravity & (walled[:, 0] == walled[:, 1])).tolist()


def mirror_image(positions: np.ndarray, axes: Sequence[int], metadata: Metadata) -> np.ndarray:
    """A copy of `positions` [..., dim], reflected in the middle of the box along `axes`."""
    image = np.array(positions)
    for axis in axes:
        image[..., axis] = sum(metadata.bounds[axis]) - image[..., axis]
    return image


def with_mirrored_extent(calibration: Calibration) -> Calibration:
    """What the data does at one wall, its mirror image does at the other."""
    extent = calibration.extent
    assert extent and extent.walls_met
    overshoot = list(extent.overshoot)
    walls_met = list(extent.walls_met)
    for axis in mirror_axes(calibration):
        overshoot[axis] = [max(overshoot[axis])] * 2
        walls_met[axis] = [any(walls_met[axis])] * 2
    fields = calibration.predicted_fields
    if calibration.metadata.has_solids:
        fields = [_without_mean_shear(field) if field.name == STRESS else field for field in fields]
    extent = replace(extent, overshoot=overshoot, walls_met=walls_met)
    return replace(calibration, extent=extent, predicted_fields=fields)


def _without_mean_shear(stress: Field) -> Field:
    """A mirror changes the sign of shear stresses, which are the last components."""
    is_shear = np.arange(stress.width) >= (2 if stress.width == 3 else 3)
    std = np.hypot(stress.std, is_shear * stress.mean)
    return replace(stress, mean=np.where(is_shear, 0, stress.mean).tolist(), std=std.tolist())
