"""How a simulator accounts for the outside forces in its data: by a fitted law, or by a network that can see them."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from gns_kan.data.outside_forces import find_outside_forces, starts_in_flight
from gns_kan.data.trajectory import Trajectory
from gns_kan.model.calibration import Calibration
from gns_kan.model.features import Features
from gns_kan.model.force_law import fit_force_law
from gns_kan.model.settings import Architecture

log = logging.getLogger(__name__)

SYMMETRIES = ("galilean", "pair_forces")
"""Settings with which the network itself cannot learn outside forces."""
DECIDED_BY_DATA = (*SYMMETRIES, "position_input", "cell_size", "frames_per_step", "exact_flight")


def with_outside_forces(
    architecture: Architecture, calibration: Calibration, trajectories: Sequence[Trajectory], given: Mapping[str, Any]
) -> tuple[Architecture, Calibration]:
    """Both, changed as the data needs. `given` has the settings that the user chose, which stay.

    A `force_law` that the calibration comes with stays only if the data has too little free flight to judge it.
    """
    if calibration.metadata.has_solids:  # our solver has none, and the search would take the solids for some
        return architecture, calibration
    features = Features(architecture, calibration)
    gravity = features.acceleration_mean.numpy()
    evidence = find_outside_forces(trajectories, calibration.metadata, gravity)
    if not evidence.shown:
        law = None if evidence.in_free_flight else calibration.force_law
        knows_flight = calibration.known_gravity or evidence.in_free_flight or law is not None
        knows_flight = knows_flight or any(starts_in_flight(run, calibration.metadata) for run in trajectories)
        if architecture.pair_forces and not knows_flight:
            log.info("The data neither gives gravity nor shows it, so the model will refuse a start in free flight")
            calibration = replace(calibration, knows_flight=False)
        return architecture, replace(calibration, outside_forces_seen=law is not None, force_law=law)
    calibration = replace(calibration, outside_forces_seen=True, force_law=None)
    if asked := [name for name in SYMMETRIES if given.get(name)]:
        log.warning("Warning: the data shows outside forces, such as a drag, which --%s true rules out", asked[0])
        return architecture, calibration

    def standardise(material: torch.Tensor) -> torch.Tensor:
        return features.standard_material(material, torch.ones(len(material), dtype=torch.bool))

    if law := fit_force_law(trajectories, calibration.metadata, gravity, standardise, evidence.in_free_flight):
        log.info("The data shows outside forces, such as a drag; a law that fits them is added to the network's output")
        if calibration.known_gravity and not evidence.in_free_flight:
            law = law.without_support(gravity)
        return architecture, replace(calibration, force_law=law)
    position_input = given.get("position_input", architecture.position_input or evidence.depends_on == "position")
    log.info(
        "The data shows outside forces that follow no simple law: no pair forces, and the network sees each %s",
        "velocity and position" if position_input else "velocity",
    )
    return replace(architecture, galilean=False, pair_forces=False, position_input=position_input), calibration
