"""How a new or a fine-tuned simulator accounts for outside forces: not at all, by a fitted law, or by learning."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from gns_kan.data.outside_forces import find_outside_forces
from gns_kan.data.trajectory import Trajectory
from gns_kan.model.calibration import Calibration
from gns_kan.model.features import Features
from gns_kan.model.force_law import fit_force_law
from gns_kan.model.settings import Architecture

log = logging.getLogger(__name__)

SYMMETRIES = ("galilean", "pair_forces")
"""Settings that, if the user asks for them, rule out outside forces."""


def with_outside_forces(
    architecture: Architecture, calibration: Calibration, trajectories: Sequence[Trajectory], given: Mapping[str, Any]
) -> tuple[Architecture, Calibration]:
    """Settle `outside_forces` by the data, if it is `auto`. `given` has the settings that the user chose.

    A `force_law` that the calibration comes with stays only if the data has too little free flight to judge it.
    """
    features = Features(architecture, calibration)
    gravity = features.acceleration_mean.numpy()
    evidence = find_outside_forces(trajectories, calibration.metadata, gravity)
    law = None if evidence.representative else calibration.force_law
    calibration = replace(calibration, outside_forces_seen=evidence.shown or law is not None, force_law=law)
    if architecture.outside_forces != "auto":
        return architecture, calibration
    learning_none = replace(architecture, outside_forces="none")
    if asked := [name for name in SYMMETRIES if given.get(name)]:
        if evidence.shown:
            log.warning("Warning: the data shows outside forces, such as a drag, which --%s true rules out", asked[0])
        return learning_none, calibration

    def standardise(material: torch.Tensor) -> torch.Tensor:
        return features.standard_material(material, torch.ones(len(material), dtype=torch.bool))

    if evidence.shown and (law := fit_force_law(trajectories, calibration.metadata, gravity, standardise)):
        log.info("Free flight shows outside forces, such as a drag; a law is fitted to them and added")
        calibration = replace(calibration, force_law=law)
        if evidence.representative:
            return learning_none, calibration
    if evidence.depends_on != "none":
        cause = "shows" if evidence.shown else "has too little free flight to rule out"
        log.info("The data %s outside forces, so they are learned from each particle's %s", cause, evidence.depends_on)
    return replace(architecture, outside_forces=evidence.depends_on), calibration


def reach(outside_forces: str) -> int:
    """Each setting learns all that those with a lower number do."""
    return {"velocity": 1, "position": 2}.get(outside_forces, 0)
