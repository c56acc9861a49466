import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from gns_kan.commands import main
from tests.helpers import TINY_FLAGS

pytest.importorskip("jsonargparse")  # scripts/gpu_check.sh runs with whatever is installed


def flags(data, folder, *more):
    return [
        "--mode",
        "train",
        "--preset=small",
        "--device=cpu",
        f"--data_path={data}",
        f"--model_path={folder}",
        *TINY_FLAGS,
        *more,
    ]


def torchrun(ranks, *arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    subprocess.run(
        [*launcher, "--local-addr=127.0.0.1", f"--nproc_per_node={ranks}", *arguments], check=True, timeout=300
    )


def weights(path):
    return torch.load(path, weights_only=True)["weights"]


def events(folder):
    return EventAccumulator(str(folder)).Reload()


EACH_RANK_SAVES = """
import os, sys, torch
from gns_kan.commands import main
from gns_kan.train.loop import Training

def finish(self, finish=Training.finish):
    finish(self)
    torch.save(self.simulator.state_dict(), self.folder / f"rank{os.environ['RANK']}.weights")

Training.finish = finish
sys.exit(main(["train", *sys.argv[1:]]))
"""


@pytest.mark.parametrize("recipe", [["--optimizer=adam", "--lr_init=1e-4", "--lr_decay=0.1"], []], ids=["adam", "soap"])
def test_two_ranks_equal_one_process_on_the_joined_batches(sand, tmp_path, recipe):
    common = ["--ntraining_steps=15", "--validation_interval=0", *recipe]
    (tmp_path / "script.py").write_text(EACH_RANK_SAVES)
    torchrun(2, tmp_path / "script.py", *flags(sand, tmp_path / "two", "--batch_size=2", *common))
    assert main(["train", *flags(sand, tmp_path / "one", "--batch_size=4", *common)]) == 0
    first, second = (torch.load(tmp_path / "two" / f"rank{rank}.weights") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, weights(tmp_path / "one" / "model-15.pt"), rtol=0, atol=1e-5)
    losses = ([event.value for event in events(tmp_path / name).Scalars("train/loss")] for name in ("one", "two"))
    assert next(losses) == pytest.approx(next(losses), rel=1e-4)


def test_torchrun_with_one_rank_learns_and_logs(sand, tmp_path, device):
    torchrun(
        1,
        "-m",
        "gns_kan.train",
        *flags(sand, tmp_path, "--ntraining_steps=150", "--nsave_steps=100", f"--device={device}"),
    )
    assert {path.name for path in tmp_path.glob("*.pt")} == {
        f"{stem}-{step}.pt" for stem in ("model", "train_state") for step in (100, 150)
    }
    board = events(tmp_path)
    losses = [event.value for event in board.Scalars("train/loss")]
    assert np.median(losses[-50:]) < 0.6 * np.median(losses[:50])  # the rare impacts decide a mean
    assert [event.step for event in board.Scalars("valid/rollout_mse")] == [100, 150]
    assert {"train/learning_rate", "train/steps_per_second"} < set(board.Tags()["scalars"])
    assert 0 < board.Scalars("off_grid/blocks.0.edge_function.layers.0")[0].value < 1
    assert board.Images("valid/rollout_0")[0].width > 500


def test_a_resumed_run_is_the_unbroken_one(sand, tmp_path, capsys):
    data, run = shutil.copytree(sand, tmp_path / "data"), tmp_path / "run"
    command = ["train", *flags(data, run, "--ntraining_steps=24", "--nsave_steps=12", "--validation_interval=0")]
    assert main(command) == 0
    assert main(command) == 1
    assert "--model_file latest" in capsys.readouterr().err
    assert main([*command, "--model_file=model-12.pt"]) == 1

    unbroken = weights((run / "model-24.pt").rename(tmp_path / "unbroken.pt"))
    assert main([*command, "--model_file=latest", "--train_state_file=latest"]) == 0
    torch.testing.assert_close(weights(run / "model-24.pt"), unbroken, rtol=0, atol=0)
    assert [event.step for event in events(run).Scalars("train/loss")] == list(range(1, 25))

    fields = json.loads((data / "metadata.json").read_text())
    (data / "metadata.json").write_text(json.dumps(fields | {"default_connectivity_radius": 0.05}))
    assert main([*command, "--model_file=latest"]) == 1
    assert "default_connectivity_radius was 0.04, is 0.05" in capsys.readouterr().err


def test_a_loss_that_is_not_finite_stops_the_run_and_is_not_saved(sand, tmp_path, capsys):
    command = flags(sand, tmp_path, "--optimizer=adam", "--lr_init=1e30", "--lr_decay=1", "--nsave_steps=10")
    assert main(["train", *command]) == 1
    assert "at step 2" in capsys.readouterr().err
    assert not list(tmp_path.glob("*.pt"))


def test_without_data_it_trains_small_on_generated_sand_and_needs_no_compiler(tmp_path):
    command = [
        sys.executable,
        "-m",
        "gns_kan.train",
        "--ntraining_steps",
        "3",
        "--validation_interval",
        "0",
        "--device",
        "cpu",
    ]
    output = subprocess.check_output(command, cwd=tmp_path, text=True, env=os.environ | {"PATH": "", "CXX": "none"})
    assert "training the small preset on generated sand" in output
    assert torch.load(tmp_path / "models" / "model-3.pt")["architecture"]["latent_size"] == 32
