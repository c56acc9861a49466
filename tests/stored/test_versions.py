"""Files that released versions wrote. Never rewrite them: add a folder for each new format version."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from gns_kan.commands import main

VERSIONS = sorted(Path(__file__).parent.glob("v*"))


@pytest.mark.parametrize("stored", VERSIONS, ids=lambda path: path.name)
def test_a_stored_model_gives_its_stored_rollout_and_trains_on(stored, tmp_path):
    folder = shutil.copytree(stored, tmp_path / "copy")
    flags = [f"--data_path={folder / 'sand'}", f"--model_path={folder}", "--model_file=latest"]
    assert main(["rollout", *flags, f"--output_path={tmp_path}"]) == 0
    with h5py.File(stored / "rollout_ex0.h5") as then, h5py.File(tmp_path / "rollout_ex0.h5") as now:
        names = []
        then.visit(names.append)
        for name in (name for name in names if isinstance(then[name], h5py.Dataset)):
            largest = np.nanmax(np.abs(then[name]), initial=0)
            rounding = 2e-6  # and for positions, a few steps of float32, as kernels differ in the order of their sums
            if name == "predicted_rollout":
                rounding = max(rounding, 8 * np.spacing(np.float32(largest)))
            tolerance = 1e-3 * largest if name.startswith("predicted_fields") else rounding
            np.testing.assert_allclose(now[name], then[name], rtol=0, atol=tolerance)
    sizes = ["--preset=small", "--use_kan=1", "--latent_size=4", "--blocks=2", "--kan_hidden_dim=3"]
    if stored.name.endswith("fast"):
        sizes = ["--preset=fast", "--use_kan=1", "--latent_size=4", "--levels=2", "--mlp_hidden_dim=8"]
    assert main(["train", *flags, *sizes, "--ntraining_steps=32"]) == 0
    assert (folder / "model-32.pt").exists()
