"""Real processes, on loopback."""

import json
import sys

import numpy as np
import torch

from gns_kan.commands import main
from gns_kan.model import checkpoint
from gns_kan.rollout.domain_decomposition import slabs
from gns_kan.rollout.files import read_rollout
from tests import helpers
from tests.train.runs import MPIEXEC, TORCHRUN, run

COMPARE = """
import json, sys, numpy as np, torch, torch.distributed as dist
from gns_kan.data.fields import Field
from gns_kan.model.grains import Grains
from gns_kan.rollout import rollout_fields
from gns_kan.data.state import new_state
from gns_kan.rollout.loop import states
from gns_kan.rollout.domain_decomposition import split_among
from gns_kan.runtime.ranks import Ranks, join_ranks
from tests import helpers

CASES = {  # periodic axes, particles, their spread, architecture
    "2D": ([False, False], 900, 1, {}),
    "3D": ([False] * 3, 900, [1, 0.2, 0.2], {"use_kan": 0}),
    "periodic": ([True, False], 900, [1, 0.3], {"use_kan": 0}),
    "plain periodic": ([False, True], 900, [0.3, 1], {"coarse_blocks": 0, "pair_forces": False}),
    "grains": ([True, False], 900, [1, 0.3], {"use_kan": 0, "coarse_blocks": 0}),
    "an empty rank": ([False, False], 9, 0.01, {"use_kan": 0}),
    "grid": ([False, False], 900, [1, 0.05], helpers.GRID | {"cell_size": 0.01, "levels": 2}),
    "periodic grid": ([True, False, False], 900, [1, 0.04, 0.04], helpers.GRID | {"cell_size": 0.011, "levels": 2}),
}
stress = Field("stress", "predicted", 2, [0.0, 1.0], [1e-3, 2e-3])
with join_ranks(torch.device("cpu")) as three:
    pair, gaps = dist.new_group([0, 1]), {}
    for name, (periodic, count, spread, architecture) in CASES.items():
        torch.manual_seed(0)
        dim, random = len(periodic), np.random.default_rng(0)
        metadata = helpers.metadata(dim, radius=0.03, periodic=periodic, acc_std=[5e-4] * dim)
        calibration = {"material_features": 1, "predicted_fields": [stress]}
        if name == "periodic":  # for static friction
            calibration |= {"gravity": [0.0, -1e-3], "known_gravity": True}
        material_scale = 1
        if name == "grains":  # whose radius is the material feature
            calibration["grains"] = Grains(0, 0.02, 1.0)
            material_scale = 0.012
        simulator = helpers.simulator(metadata, calibration, **architecture)
        positions = random.random((count, 1, dim)) * spread + 0.004 * np.arange(-5, 1)[:, None]
        scene = simulator, positions, np.where(np.arange(count) % 7, 6, 3), 10, material_scale * random.random(count)
        whole = rollout_fields(*scene)
        for ranks in [three] + [Ranks(three.rank, 2, pair)] * (three.rank < 2):
            start = new_state("cpu", positions, scene[2], scene[4][:, None])
            later = list(states(simulator, split_among(simulator, ranks), start, 10))
            split = torch.stack([state["positions"][:, -1] for state in later])
            field_gap = (later[-1]["stress"] - whole["stress"][-1]).abs().max()
            gaps[f"{name} on {ranks.size}"] = float(max((split - whole["positions"]).abs().max(), field_gap))
    if three.leader:
        print(json.dumps(gaps))
"""


def test_two_and_three_ranks_match_one_process(tmp_path):
    (tmp_path / "compare.py").write_text(f"import sys; sys.path[:] = {sys.path!r}" + COMPARE)
    result = run(*TORCHRUN, "--nproc_per_node=3", tmp_path / "compare.py")
    assert result.returncode == 0, result.stderr
    gaps = json.loads(result.stdout)
    assert len(gaps) == 16
    assert max(gaps.values()) < 1e-6, gaps


def test_slabs_follow_the_material_and_are_a_part_of_it():
    for stretch in ([1, 0.2], [0.1, 0.9]):
        points = torch.rand(20_000, 2).square() * torch.tensor(stretch)
        owner, needs = slabs(np.floor(points.numpy() / 0.004) * 0.004, np.zeros(2), 0.014, 3)
        assert (owner.bincount() - 20_000 / 3).abs().max() < 400
        assert max(int(each.sum()) for each in needs) < 8_500


def test_the_commands_share_a_scene_and_an_ensemble(tmp_path):
    checkpoint.save(helpers.scene_simulator(), tmp_path / "model.pt")
    text = "bodies: {a: {box: {y: [0, 0.1]}}}\ninlets: {b: {box: {x: [0.4, 0.5], y: [0.8, 0.9]}, velocity: [0, -1]}}"
    flags = [f"--model_file={tmp_path / 'model.pt'}", f"--scene={helpers.scene_file(tmp_path, text)}", "--steps=10"]
    for command in (
        ["rollout", *flags, "--split_scene=true"],
        ["ensemble", *flags, "--vary=a.velocity.y=0:1", "--samples=3"],
    ):
        result = run(
            *MPIEXEC, "-n", "2", sys.executable, "-m", "gns_kan", *command, f"--output_path={tmp_path / 'two'}"
        )
        assert result.returncode == main([*command, f"--output_path={tmp_path / 'one'}"]) == 0, result.stderr
    one, two = (tmp_path / name for name in ("one", "two"))
    assert sorted(path.name for path in two.iterdir()) == ["ensemble.json", "reach.npz", "reach.png", "scene.h5"]
    np.testing.assert_allclose(
        *(read_rollout(each / "scene.h5").predicted.positions[:] for each in (one, two)), atol=1e-6
    )
    np.testing.assert_array_equal(*(np.load(each / "reach.npz")["probability"] for each in (one, two)))
