import numpy as np
import pytest
import torch

from gns_kan.commands import main
from gns_kan.data.state import new_state
from gns_kan.train.unroll import UnrolledLoss
from tests import helpers
from tests.train.runs import TRAIN, curve, flags, run, weights


@pytest.mark.parametrize("checkpointed", [False, True])
def test_the_loss_of_a_steady_drift(checkpointed):
    """The model coasts at rest while the truth moves by 0.01 a step."""
    simulator = helpers.coasting()
    start = new_state("cpu", torch.rand(5, 1, 2).repeat(1, 3, 1), [3, 6, 6, 6, 6])
    truth = start["positions"][:, -1] + torch.arange(5)[:, None, None] * torch.tensor([0.01, 0])
    loss, end = UnrolledLoss(simulator, 4, "fp32", checkpointed)(start, {"positions": truth})
    squares = (0.01 * np.arange(1, 5)) ** 2 + (3 * 4 * 0.01) ** 2
    assert loss.item() == pytest.approx(np.hypot(np.mean(2 * np.sqrt(1 + squares / 0.2**2) - 2) ** 0.5, 0.05), rel=1e-4)
    torch.testing.assert_close(end["positions"][:, -1], torch.cat([truth[-1, :1], start["positions"][:, -1][1:]]))
    loss.backward()
    assert all(each.grad is not None for each in simulator.parameters())


def test_an_unrolled_run_resumes_exactly_and_two_ranks_equal_one(sand, tmp_path):
    recipe = [
        "--use_kan=0",
        "--unroll_steps=3",
        "--optimizer=adam",
        "--lr_init=1e-4",
        "--lr_decay=0.1",
        "--batch_size=4",
    ]
    for folder, steps in ("whole", 12), ("broken", 6), ("broken", 12):
        assert main(["train", *flags(sand, tmp_path / folder, *recipe, f"--ntraining_steps={steps}")]) == 0
    two = run(*TRAIN, *flags(sand, tmp_path / "two", *recipe, "--ntraining_steps=12", "--batch_size=2", "--n_gpus=2"))
    assert two.returncode == 0, two.stderr
    whole, broken, shared = (weights(tmp_path / name / "model-12.pt") for name in ("whole", "broken", "two"))
    torch.testing.assert_close(broken, whole, rtol=0, atol=0)
    for name in whole:
        if not name.endswith("pair_function.layers.1.bias"):  # it cancels, so its gradient is rounding error alone
            torch.testing.assert_close(shared[name], whole[name], rtol=0, atol=1e-5)
    np.testing.assert_allclose(curve(tmp_path / "two"), curve(tmp_path / "whole"), rtol=1e-3)
