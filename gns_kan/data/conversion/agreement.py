"""What the runs of one dataset must have in common: their features, and the time between their frames."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gns_kan.data.conversion.gathered import Gathered
from gns_kan.data.conversion.settings import Conversion
from gns_kan.runtime.errors import InputError

log = logging.getLogger(__name__)


def with_same_features(gathered: Sequence[Gathered], settings: Conversion, parameters: Sequence[str]) -> list[Gathered]:
    """Features are put in one order by their names: that of --material_fields, or else that of the first source.

    The features that are `parameters` always stay.
    """
    first = gathered[0]
    wanted = list(dict.fromkeys([*(settings.material_fields or _feature_names(first)), *parameters]))
    results = []
    left_out = set()
    for item in gathered:
        names = _feature_names(item)
        if settings.material_fields and not set(wanted) <= set(names):
            raise InputError(f"--material_fields is {', '.join(wanted)}, and {item.source} has {_features(item)}")
        if not settings.material_fields and sorted(names) != sorted(wanted):
            shared = " ".join(name for name in wanted if name in names)
            advice = (
                f"pass --material_fields {shared}" if shared else "give them the same material_names in metadata.json"
            )
            raise InputError(
                f"{first.source} has {_features(first)}, and {item.source} has {_features(item)}; {advice}"
            )
        if names != wanted:
            left_out |= set(names) - set(wanted)
            material = item.trajectory.material[:, [names.index(name) for name in wanted]]
            trajectory = replace(item.trajectory, material=material)
            item = replace(item, trajectory=trajectory, fields=item.fields | {"material_names": wanted})
        results.append(item)
    if left_out:
        log.info("Features not used: %s", ", ".join(sorted(left_out)))
    return results


def require_same_frame_time(gathered: Sequence[Gathered], settings: Conversion) -> None:
    """A model learns one step of time, so --dt cannot make up for runs that were saved at different intervals."""
    skip = settings.skip or []
    timed = [item for item in gathered if isinstance(item.fields.get("dt"), int | float) and item.fields["dt"]]
    for item in timed if "time" not in skip else []:
        if abs(item.fields["dt"] / timed[0].fields["dt"] - 1) >= 1e-3:
            raise InputError(
                f"frames are {timed[0].fields['dt']:g} apart in time in {timed[0].source} and {item.fields['dt']:g} in "
                f"{item.source}; convert them separately, or if those times are wrong, pass --skip time and --dt"
            )
    counted = [item for item in gathered if item.step_gap]
    gaps = [item.step_gap or 1 for item in counted]
    for item, gap in zip(counted, gaps, strict=True):
        if abs(gap / gaps[0] - 1) >= 1e-3 and "step" not in skip:
            raise InputError(
                f"frames are {gaps[0]:g} steps apart in {counted[0].source} and {gap:g} in {item.source}; "
                "convert them separately, or if that is the same time in both, pass --skip step"
            )


def agreed(gathered: Sequence[Gathered], name: str, flag: str) -> Any:
    """The field `name`, which all sources must have alike, as its `flag` is not given."""
    first = gathered[0].fields.get(name)
    for item in gathered:
        value = item.fields.get(name)
        if value != first and not (name == "dt" and value and first and abs(value / first - 1) < 1e-3):
            names = gathered[0].trajectory.name, item.trajectory.name
            raise InputError(f"{name} is {first} in {names[0]} and {value} in {names[1]}; choose with --{flag}")
    return first


def _feature_names(item: Gathered) -> list[str]:
    names = item.fields.get("material_names") or []
    count = item.trajectory.material.shape[1]
    if names and not (isinstance(names, list) and len(names) == count and all(isinstance(name, str) for name in names)):
        raise InputError(f"{item.source}: material_names is {names!r}, expected a name for each of {count} features")
    return names


def _features(item: Gathered) -> str:
    if names := _feature_names(item):
        return f"the features {', '.join(names)}"
    return "features without names" if item.trajectory.material.size else "no features"
