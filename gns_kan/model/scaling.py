"""A scalable simulator in the units and at the size of a scene.

Under gravity g, a flow is unchanged if lengths are multiplied by s, times by sqrt(s), and stresses by s. The network
works in cells and steps, so only the calibration around it changes.
"""

import math
from dataclasses import replace

import numpy as np
import torch

from gns_kan.data.fields import Field
from gns_kan.data.metadata import Metadata
from gns_kan.data.stress import PRESSURE, STRESS
from gns_kan.model.networks import build_simulator
from gns_kan.model.simulator import Simulator
from gns_kan.runtime.errors import InputError


def at_scale(simulator: Simulator, scene: Metadata) -> Simulator:
    """The simulator for the spacing, gravity and density of a `scene`. It shares its weights with the one given.

    One that is not scalable, or is at that scale already, is returned as it is.
    """
    calibration = simulator.calibration
    trained = calibration.metadata
    if not (trained.scalable and scene.scalable and trained.dim == scene.dim):
        return simulator
    assert scene.spacing and scene.gravity and scene.solver and trained.spacing and calibration.gravity
    metadata = trained.scaled(scene.spacing, math.hypot(*scene.gravity), scene.solver["density"])
    length = scene.spacing / trained.spacing
    stress = metadata.stress_unit / trained.stress_unit
    if np.allclose([length, stress, metadata.frame_time / trained.frame_time], 1, rtol=1e-12, atol=0):
        return simulator

    def times(values: object, factor: float = length) -> list:
        return np.multiply(values, factor).tolist()  # type: ignore[call-overload]

    def scaled_field(field: Field) -> Field:
        if field.name not in (STRESS, PRESSURE):
            raise InputError(f"the model predicts {field.name}, and it is not known how that scales")
        return replace(field, mean=times(field.mean, stress), std=times(field.std, stress))

    extent = calibration.extent
    assert extent and simulator.architecture.cell_size
    extent = replace(extent, top_speed=extent.top_speed * length, overshoot=times(extent.overshoot), spacing=None)
    calibration = replace(
        calibration,
        metadata=metadata,
        gravity=times(calibration.gravity),
        noise_std=calibration.noise_std * length,
        predicted_fields=list(map(scaled_field, calibration.predicted_fields)),
        extent=extent,
    )
    architecture = replace(simulator.architecture, cell_size=simulator.architecture.cell_size * length)
    with torch.random.fork_rng(devices=[]):
        scaled = build_simulator(architecture, calibration).to(simulator.device)
    scaled.train(simulator.training)
    for name in ("processor", "decoder"):
        setattr(scaled, name, getattr(simulator, name))
    return scaled
