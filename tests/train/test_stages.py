"""One-step training and then training on rollouts, within one budget."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import gns_kan
from gns_kan.commands import main
from gns_kan.mpm.generation import generate
from gns_kan.train import stepper
from gns_kan.train.settings import Recipe, Run
from gns_kan.train.stages import stage_at
from tests.helpers import TINY
from tests.train.runs import TRAIN, curve, flags, run, weights

SHORT = TINY | {"use_kan": 0, "validation_interval": 0, "device": "cpu", "ntraining_steps": 12}
HALVES = {"unroll_steps": 3, "one_step_share": 0.5}
"""Of 12 steps, 9 are one-step training, which is the work of the other 3."""


class StopAt(gns_kan.Callback):
    def __init__(self, *steps):
        self.steps = steps

    def on_step(self, trainer, step, loss):
        if step in self.steps:
            trainer.stop()


def recorded(folder):
    return json.loads((folder / "run.json").read_text())["starts"][-1]["settings"]


def test_the_stages_share_steps_by_their_work_and_minutes_by_the_clock():
    recipe = Recipe(unroll_steps=9, one_step_share=0.5, lr_init=1, unroll_lr_ratio=0.1)
    by_steps = [stage_at(recipe, Run(ntraining_steps=10_000), step, 0) for step in (180, 4590, 8999, 9000, 9020, 9510)]
    timed = Run(ntraining_steps=10**12, max_minutes=10)
    by_time = [stage_at(recipe, timed, 100, seconds) for seconds in (6, 153, 299.99, 300, 306, 453)]
    for stages in (by_steps, by_time):
        assert [stage.on_rollouts for stage in stages] == [False] * 3 + [True] * 3
        np.testing.assert_allclose([stage.learning_rate for stage in stages], [1, 0.5, 0, 0, 0.1, 0.05], atol=2e-3)


def test_a_run_goes_on_exactly_from_before_at_and_after_the_switch(sand, tmp_path):
    gns_kan.Trainer(sand, tmp_path / "whole", **SHORT, **HALVES).fit()
    for _ in range(4):
        gns_kan.Trainer(sand, tmp_path / "broken", callbacks=[StopAt(8, 9, 10)], **SHORT, **HALVES).fit()
    whole, broken = (weights(tmp_path / name / "model-12.pt") for name in ("whole", "broken"))
    torch.testing.assert_close(broken, whole, rtol=0, atol=0)
    for tag, steps in {"train/loss": range(1, 10), "train_on_rollouts/loss": range(10, 13)}.items():
        assert curve(tmp_path / "broken", tag) == curve(tmp_path / "whole", tag)
        assert [step for step, _ in curve(tmp_path / "whole", tag)] == list(steps)


def test_two_ranks_switch_as_one_does(sand, tmp_path):
    recipe = ["--use_kan=0", "--unroll_steps=3", "--one_step_share=0.5", "--ntraining_steps=12", "--optimizer=adam"]
    recipe += ["--lr_init=1e-4"]
    assert main(["train", *flags(sand, tmp_path / "one", *recipe, "--batch_size=4")]) == 0
    two = run(*TRAIN, *flags(sand, tmp_path / "two", *recipe, "--batch_size=1", "--accumulate=2", "--n_gpus=2"))
    assert two.returncode == 0, two.stderr
    for tag in ("train_on_rollouts/loss", "train_on_rollouts/gradient_norm"):
        np.testing.assert_allclose(curve(tmp_path / "two", tag), curve(tmp_path / "one", tag), rtol=1e-2)


def test_a_large_second_stage_saves_memory_and_learns_the_same(sand, tmp_path, monkeypatch):
    plain = gns_kan.Trainer(sand, tmp_path / "plain", **SHORT, **HALVES).fit()
    monkeypatch.setattr(stepper, "MOST_LATENTS", 1000)
    wrapped = []
    wrap = gns_kan.train.unroll.checkpointed_step
    monkeypatch.setattr("gns_kan.train.unroll.checkpointed_step", lambda model: wrapped.append(model) or wrap(model))
    saving = gns_kan.Trainer(sand, tmp_path / "saving", **SHORT, **HALVES).fit()
    assert len(wrapped) == 1
    torch.testing.assert_close(saving.node_encoder.state_dict(), plain.node_encoder.state_dict(), rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("given", "unroll_steps"),
    [({}, 10), ({"loss": torch.nn.HuberLoss()}, 0), ({"lr_decay": 0.5}, 0), ({"preset": "mlp-128"}, 0)],
)
def test_what_trains_on_rollouts_by_default(sand, tmp_path, given, unroll_steps):
    gns_kan.Trainer(sand, tmp_path, **SHORT | {"ntraining_steps": 1} | given).fit()
    assert recorded(tmp_path)["unroll_steps"] == unroll_steps


def test_short_trajectories_shorten_the_default_and_refuse_a_request_at_once(tmp_path):
    generate(tmp_path / "data", train=2, valid=0, test=0, frames=8, cells=12, dt=0.01)
    gns_kan.Trainer(tmp_path / "data", tmp_path / "run", **SHORT).fit()
    assert recorded(tmp_path / "run")["unroll_steps"] == 5
    assert curve(tmp_path / "run", "train_on_rollouts/loss")
    with pytest.raises(ValueError, match="has 8 frames, too few for --unroll_steps 6"):
        gns_kan.Trainer(tmp_path / "data", tmp_path / "refused", unroll_steps=6, **SHORT).fit()
    assert not list((tmp_path / "refused").glob("*.pt"))


def test_a_run_from_before_the_stages_stays_as_it_was_and_its_model_can_gain_static_friction(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "stored" / "v2", tmp_path / "old")
    sizes = {"use_kan": 1, "latent_size": 4, "blocks": 2, "kan_hidden_dim": 3, "validation_interval": 0}
    old = gns_kan.Trainer(folder / "sand", folder, ntraining_steps=33, **sizes).fit()
    assert [step for step, _ in curve(folder)] == [31, 32, 33]
    assert old.static_friction is None

    more = {"static_friction": True, "unroll_steps": 2, "ntraining_steps": 1, "lr_init": 1e-12}
    new = gns_kan.Trainer(folder / "sand", tmp_path / "new", init_from=old, **sizes, **more).fit()
    assert recorded(tmp_path / "new")["one_step_share"] == 0
    assert new.static_friction is not None
    torch.testing.assert_close(new.decoder.state_dict(), old.decoder.state_dict())
