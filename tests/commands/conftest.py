"""A model, a scene and a rollout for the commands that write results."""

from types import SimpleNamespace

import pytest
import torch

from gns_kan.commands import main
from gns_kan.data.dataset import Dataset
from gns_kan.model import checkpoint
from tests import helpers

BLOCK = "bodies: {block: {box: {x: [0.1, 0.3], y: [0, 0.2]}}}"
INLET = "inlets: {tap: {box: {x: [0.4, 0.5], y: [0.8, 0.9]}, velocity: [0, -1.3]}}"


@pytest.fixture(scope="session")
def inputs(sand, tmp_path_factory):
    """The flags of each command, less its output."""
    folder = tmp_path_factory.mktemp("inputs")
    torch.manual_seed(0)
    checkpoint.save(helpers.scene_simulator(still=True), folder / "scenes.pt", 1)
    checkpoint.save(helpers.simulator(Dataset(sand).metadata, use_kan=0), folder / "sand.pt", 1)
    model = f"--model_file={folder / 'scenes.pt'}"
    scene = [model, f"--scene={helpers.scene_file(folder, BLOCK, 'block.yaml')}", "--steps=8"]
    data = [f"--model_file={folder / 'sand.pt'}", f"--data_path={sand}"]
    vary = "--vary=sand.friction_angle=25:40"
    assert main(["rollout", *scene, f"--output_path={folder}"]) == 0
    return SimpleNamespace(
        folder=folder,
        model=model,
        scene=["rollout", *scene],
        inlet=["rollout", model, f"--scene={helpers.scene_file(folder, INLET, 'tap.yaml')}", "--steps=30"],
        rollout=["rollout", *data],
        evaluate=["evaluate", *data, "--split=valid", "--input_noise=0", "--one_step_frames=1"],
        ensemble=["ensemble", *scene, vary, "--samples=2"],
        invert=["invert", *scene, vary, "--runout=0.5", "--samples=1", "--iterations=0"],
        render=["render", str(folder / "block.h5"), "--size=64"],
        generate=["generate", "sand", "--train=1", "--valid=0", "--test=1", "--frames=8", "--cells=12"],
    )
