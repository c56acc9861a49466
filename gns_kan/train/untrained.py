"""`gns_kan.new_simulator`."""

from pathlib import Path
from typing import Any

import torch

from gns_kan.data.dataset import Dataset
from gns_kan.model.settings import Architecture
from gns_kan.model.simulator import Simulator
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.keywords import checked_flags, flag_types
from gns_kan.runtime.progress import printing_log
from gns_kan.runtime.settings import build
from gns_kan.train.calibrate import calibrated_simulator, validate_dataset
from gns_kan.train.plan import with_data_flags
from gns_kan.train.settings import Preset, Recipe, Run, with_preset


def new_simulator(data: Dataset | Path | str, preset: Preset = "small", **flags: Any) -> Simulator:
    """The untrained simulator that `Trainer` would begin with: on the CPU, and calibrated on the training split.

    `flags` are `seed`, and those under Architecture and Recipe in `gns-kan train --help`.
    """
    types = flag_types([Architecture, Recipe]) | {"seed": int, "preset": Preset, "data_path": str}
    given = checked_flags("new_simulator", types, with_data_flags(data, flags | {"preset": preset}))
    if "data_path" not in given:
        raise InputError("new_simulator needs a dataset, from which the model takes its scales")
    values = with_preset(given.get("preset", "small"), given)
    architecture = build(Architecture, values)
    recipe = build(Recipe, values)
    seed = build(Run, values).seed
    dataset = Dataset(given["data_path"], "train", recipe.frame_stride)
    with printing_log("gns_kan"), torch.random.fork_rng(devices=[]):
        validate_dataset(dataset, recipe)
        return calibrated_simulator(dataset, architecture, recipe, seed, given)
