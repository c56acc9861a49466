"""Refusing a generated dataset that could not be held in memory, or would never be finished."""

import math
import os
from decimal import Decimal

from gns_kan.data.formats.npz import MAX_BYTES
from gns_kan.mpm.material import wave_speed
from gns_kan.mpm.scenes import G
from gns_kan.mpm.settings import Material, Scenes
from gns_kan.mpm.solver import COURANT
from gns_kan.runtime.errors import InputError

FILLED_SHARE = {2: 0.085, 3: 0.023}
"""Of the box, by a scene's material, on average."""
MOST_UPDATES = 1e13
"""Particles times substeps. That many take weeks on one core."""


def refuse_oversized(scenes: Scenes, material: Material) -> None:
    """Estimate the dataset's size and the solver's work from the settings alone."""
    trajectories = scenes.train + scenes.valid + scenes.test
    particles = round(FILLED_SHARE[scenes.dim] * (2 * scenes.cells) ** scenes.dim)
    particle_frames = trajectories * scenes.frames * particles
    size = 4 * (scenes.dim + len(set(scenes.output_fields or []))) * particle_frames
    if size > (limit := _most_bytes()):
        raise InputError(
            f"{trajectories:,} trajectories of {scenes.frames:,} frames and about {particles:,} particles take "
            f"{Decimal(size) / 10**9:,.1f} GB of memory, and the limit here is {limit / 1e9:,.1f} GB; "
            "lower --frames, --train, --valid, --test or --cells"
        )
    speed = wave_speed(material, scenes.dim) + math.sqrt(2 * G * scenes.box_size)
    substeps = scenes.dt * speed * scenes.cells / scenes.box_size / COURANT
    if (updates := particle_frames * substeps) > MOST_UPDATES:
        raise InputError(
            f"the solver would take {substeps:.3g} substeps a frame and {updates:.3g} particle updates in all, and "
            f"the limit is {MOST_UPDATES:g}; lower --dt, --frames or --youngs_modulus, or raise --box_size or "
            "--density (the units are s, Pa, m and kg/m^3)"
        )


def _most_bytes() -> int:
    """This machine's memory, and no more than can be read back."""
    if not hasattr(os, "sysconf"):
        return MAX_BYTES
    return min(MAX_BYTES, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
