from dataclasses import replace

import numpy as np
import pytest
import torch

from gns_kan.commands import main
from gns_kan.data.batches import BatchSampler
from gns_kan.data.state import new_state
from gns_kan.runtime.ranks import Ranks
from gns_kan.train import stepper
from gns_kan.train.rest import ends_at_rest
from gns_kan.train.rollout_buffer import RolloutBuffer
from gns_kan.train.settings import Recipe, Run
from gns_kan.train.unroll import UnrolledLoss
from tests import helpers
from tests.train.runs import TRAIN, curve, flags, run, weights


@pytest.mark.parametrize("checkpointed", [False, True])
def test_the_loss_of_a_steady_drift(checkpointed):
    """The model coasts at rest while the truth moves by 0.01 a step."""
    simulator = helpers.coasting()
    start = new_state("cpu", torch.rand(5, 1, 2).repeat(1, 3, 1), [3, 6, 6, 6, 6])
    truth = start["positions"][:, -1] + torch.arange(5)[:, None, None] * torch.tensor([0.01, 0])
    loss, end = UnrolledLoss(simulator, Recipe(unroll_steps=4), "fp32", checkpointed)(start, {"positions": truth})
    squares = (0.01 * np.arange(1, 5)) ** 2 + (3 * 4 * 0.01) ** 2
    assert loss.item() == pytest.approx(np.hypot(np.mean(2 * np.sqrt(1 + squares / 0.2**2) - 2) ** 0.5, 0.05), rel=1e-4)
    torch.testing.assert_close(end["positions"][:, -1], torch.cat([truth[-1, :1], start["positions"][:, -1][1:]]))
    loss.backward()
    assert all(each.grad is not None for each in simulator.parameters())


def test_an_unrolled_run_resumes_exactly_and_two_ranks_equal_one(sand, tmp_path):
    recipe = [
        "--use_kan=0",
        "--unroll_steps=3",
        "--one_step_share=0",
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


def sampler_of(simulator, trajectories):
    return BatchSampler(simulator.samples(trajectories, 0), seed=0)


def gradients(**recipe):
    """Of the first step on rollouts."""
    torch.manual_seed(0)
    simulator = helpers.simulator(use_kan=0)
    sampler = sampler_of(simulator, [helpers.trajectory(seed=seed) for seed in range(3)])
    recipe = Recipe(**{"unroll_steps": 2, "one_step_share": 0} | recipe)
    stepper.Stepper(simulator, sampler, recipe, Run(), Ranks()).step(0)
    return [parameter.grad for parameter in simulator.parameters()]


@pytest.mark.parametrize("recipe", [{"batch_size": 2, "accumulate": 2}, {"batch_particles": 250}])
def test_other_ways_to_give_the_batch_have_the_same_gradient(recipe):
    torch.testing.assert_close(gradients(**recipe), gradients(batch_size=4))


def stopping(frames=40, **scene):
    """A trajectory that stands still after its first 10 frames."""
    trajectory = helpers.trajectory(frames=frames, **scene)
    return replace(trajectory, positions=trajectory.positions[np.minimum(np.arange(frames), 9)])


def test_a_mirrored_rollout_and_its_truth_are_the_trajectorys_image():
    simulator = helpers.simulator(helpers.metadata(bounds=[[-1, 3], [0, 1]]), {"gravity": [0, -1e-4]})
    true = helpers.trajectory(frames=30)
    buffer = RolloutBuffer(simulator, sampler_of(simulator, [true]), Recipe(unroll_steps=4, mirror=True), {})
    random = np.random.default_rng(0)
    rollouts = [buffer.take(0, random) for _ in range(10)]
    assert {rollout.mirrored for rollout in rollouts} == {(), (0,)}
    for rollout in rollouts:
        start, truth = buffer.segment(rollout)
        expected = true.positions[rollout.frame - 2 : rollout.frame + 4]
        expected = expected * [-1, 1] + [2, 0] if rollout.mirrored else expected
        np.testing.assert_allclose(
            torch.cat([start["positions"][None, :, -2], truth["positions"]]), expected, atol=1e-6
        )


def test_which_trajectories_end_at_rest():
    stirred = stopping(kinematic=1)
    stirred.positions[:, 0, 0] += np.linspace(0, 0.1, 40, dtype="f4")
    turning = helpers.trajectory(frames=40)
    turning.positions[-1] = turning.positions[-2]
    trajectories = [stopping(), stopping(kinematic=1), helpers.trajectory(frames=40), stirred, turning]
    assert ends_at_rest(trajectories, helpers.metadata()) == [True, True, False, False, False]


@pytest.mark.parametrize(
    ("trajectory", "hold", "last"), [(stopping, True, 50), (stopping, False, 40), (helpers.trajectory, True, 40)]
)
def test_a_rollout_goes_on_past_an_end_at_rest_and_must_stay_where_it_is(trajectory, hold, last):
    simulator = helpers.simulator()
    buffer = RolloutBuffer(
        simulator, sampler_of(simulator, [trajectory(frames=40)]), Recipe(unroll_steps=5, hold_at_rest=hold), {}
    )
    own = torch.rand(60, 3, 2)
    rollout = buffer.take(0, np.random.default_rng(0))._replace(frame=30)
    ends = []
    while rollout.frame >= 30:
        truth = buffer.segment(rollout)[1]["positions"]
        assert torch.equal(truth, own[:, -1].expand(6, -1, -1)) == (rollout.frame >= 40)
        ends.append(rollout.frame + 5)
        buffer.put_back(0, rollout, {"positions": own})
        rollout = buffer.take(0, np.random.default_rng(0))
    assert ends[-1] == last
