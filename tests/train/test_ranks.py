"""Real processes, on loopback."""

import json
import os
import re
import signal
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from gns_kan.commands import main
from gns_kan.model.folder import saved_steps
from tests.helpers import TINY
from tests.train.runs import MPIEXEC, TORCHRUN, TRAIN, curve, events, flags, run, started, weights

TRAIN_WITHOUT_FLAGS = "import json, sys; from gns_kan.commands import train; train.run(json.loads(sys.argv[1]))"

EACH_RANK_SAVES = """
import os, sys, torch
from gns_kan.commands import main
from gns_kan.data.batches import Batches
from gns_kan.train.trainer import Training

def finish(self, finish=Training.finish):
    finish(self)
    torch.save(self.simulator.state_dict(), self.folder / f"rank{self.ranks.rank}.weights")

def batches(self, share, batches=Batches.__getitem__):
    result = batches(self, share)
    if share.samples_seen == 24 and os.environ.get("RANK", "1") == "1":
        result[0][0].acceleration[0] = torch.inf
    return result

Training.finish, Batches.__getitem__ = finish, batches
sys.exit(main(["train", *sys.argv[1:]]))
"""


@pytest.mark.parametrize(
    ("launcher", "recipe"),
    [
        ([*MPIEXEC, "-n", "2", sys.executable], ["--optimizer=adam", "--lr_init=1e-4", "--lr_decay=0.1"]),
        ([*TORCHRUN, "--nproc_per_node=2"], []),
    ],
    ids=["mpiexec-adam", "torchrun-soap"],
)
def test_two_ranks_equal_one_process_and_skip_an_infinite_batch_together(sand, tmp_path, launcher, recipe):
    script, common = tmp_path / "script.py", ["--ntraining_steps=15", "--validation_interval=15", *recipe]
    script.write_text(EACH_RANK_SAVES)
    two = run(*launcher, script, *flags(sand, tmp_path / "two", "--batch_size=1", "--accumulate=2", *common))
    one = run(sys.executable, script, *flags(sand, tmp_path / "one", "--batch_size=4", *common))
    assert (two.returncode, one.returncode) == (0, 0), two.stderr + one.stderr
    assert re.findall(r"Step (\d+) is skipped", two.stdout) == ["6"]
    first, second = (torch.load(tmp_path / "two" / f"rank{rank}.weights") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, weights(tmp_path / "one" / "model-15.pt"), rtol=0, atol=1e-5)
    for tag in ("train/loss", "valid/rollout_mse"):
        np.testing.assert_allclose(curve(tmp_path / "one", tag), curve(tmp_path / "two", tag), rtol=1e-3)


def test_torchrun_with_one_rank_logs(sand, tmp_path, device):
    """It parses no flags, as scripts/gpu_check.sh may run where jsonargparse is missing."""
    given = TINY | {"preset": "small", "data_path": str(sand), "model_path": str(tmp_path), "device": device.type}
    given |= {"ntraining_steps": 30, "nsave_steps": 20, "validation_interval": 20}
    given["grid_range"] = 1.0  # narrow enough for some inputs to leave it
    program = [sys.executable, "-c", TRAIN_WITHOUT_FLAGS, json.dumps(given)]
    result = run(*TORCHRUN, "--nproc_per_node=1", "--no-python", *program)
    assert result.returncode == 0, result.stderr
    assert {path.name for path in tmp_path.glob("*.pt")} == {
        f"{stem}-{step}.pt" for stem in ("model", "train_state") for step in (20, 30)
    }
    board = events(tmp_path)
    assert [event.step for event in board.Scalars("valid/rollout_mse")] == [20, 30]
    assert {"train/learning_rate", "train/steps_per_second"} < set(board.Tags()["scalars"])
    assert 0 < board.Scalars("off_grid/blocks.0.edge_function.layers.0")[0].value < 1
    assert board.Images("valid/rollout_0")[0].width > 500
    assert b"lr_init" in board.SummaryMetadata("_hparams_/session_start_info").plugin_data.content


def test_a_signal_to_one_rank_saves_and_stops_all_and_a_dead_rank_ends_the_job(sand, tmp_path):
    command = flags(sand, tmp_path, "--nsave_steps=10", "--ntraining_steps=100000", "--loader_workers=1")
    with started(*TRAIN, *command, "--n_gpus=2", until=tmp_path / "model-10.pt") as job:
        psutil.Process(job.pid).children()[1].send_signal(signal.SIGUSR1)
        output = job.communicate(timeout=60)[0]
    step = saved_steps(tmp_path)[-1]
    assert (job.returncode, f"Stopped at step {step}," in output, "Traceback" in output) == (138, True, False), output

    with started(*TRAIN, *command, "--n_gpus=2", until=tmp_path / f"model-{step // 10 * 10 + 10}.pt") as job:
        psutil.Process(job.pid).children()[1].kill()
        output = job.communicate(timeout=60)[0]
    assert (job.returncode, "was killed by SIGKILL" in output, "Traceback" in output) == (1, True, False), output

    last = saved_steps(tmp_path)[-1] + 5  # and one process goes on where two stopped
    assert main(["train", *command, f"--ntraining_steps={last}", "--batch_size=4", "--loader_workers=0"]) == 0
    assert [step for step, _ in curve(tmp_path)] == list(range(1, last + 1))
    assert torch.load(tmp_path / f"train_state-{last}.pt")["drawn"] == 4 * last


def test_a_killed_or_interrupted_run_ends_as_an_unbroken_one_and_its_folder_is_held(
    sand, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr("gns_kan.train.folder.LOCK_PATIENCE", 0)
    command = flags(sand, tmp_path / "broken", "--ntraining_steps=90", "--nsave_steps=7")
    with started(*TRAIN, *command, until=tmp_path / "broken" / "train_state-14.pt") as job:
        job.send_signal(signal.SIGSTOP)
        refused = main(["train", *command])
        job.kill()
    assert (refused, "in use by another run" in capsys.readouterr().err) == (1, True)
    with started(*TRAIN, *command, until=tmp_path / "broken" / "model-35.pt") as job:
        os.kill(job.pid, signal.SIGINT)
        assert job.wait(60) == 130
    assert main(["train", *command]) == main(["train", *command, f"--model_path={tmp_path / 'whole'}"]) == 0
    ends = [weights(tmp_path / name / "model-90.pt") for name in ("broken", "whole")]
    torch.testing.assert_close(*ends, rtol=0, atol=0)
    assert curve(tmp_path / "broken") == curve(tmp_path / "whole")


def test_ranks_share_test_rollouts_and_all_hear_of_an_error(sand, tmp_path, capsys):
    assert main(["train", *flags(sand, tmp_path, "--ntraining_steps=2")]) == 0
    command = [*flags(sand, tmp_path), "--mode=rollout", f"--output_path={tmp_path / 'two'}"]
    shared = run(*MPIEXEC, "-n", "2", *TRAIN, *command)
    assert main(["train", *command, f"--output_path={tmp_path / 'one'}"]) == shared.returncode == 0, shared.stderr
    assert shared.stdout.splitlines()[-1] == capsys.readouterr().out.splitlines()[-1]
    assert len(list((tmp_path / "two").iterdir())) == 2
    refused = run(*MPIEXEC, "-n", "2", *TRAIN, *flags(sand, tmp_path, "--seed=5"))
    assert (refused.stderr.count("seed was 0, is 5"), "Traceback" in refused.stderr) == (2, False)


def test_the_mpi_job_file_saves_under_a_launcher_that_kills_on_sigterm(sand, tmp_path):
    """The launcher takes signals as Open MPI's does, and has MPICH's start the ranks."""
    launcher = tmp_path / "mpiexec"
    launcher.write_text(f"""#!{sys.executable}
import signal, subprocess, sys
job = subprocess.Popen([*{list(map(str, MPIEXEC))}, *sys.argv[1:]])
signal.signal(signal.SIGUSR1, lambda *_: job.send_signal(signal.SIGUSR1))
def kill(*_):
    import psutil
    for process in psutil.Process().children(recursive=True):
        process.kill()
signal.signal(signal.SIGTERM, kill)
sys.exit(job.wait())
""")
    launcher.chmod(0o755)
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    job_file = ["env", f"PATH={path}", "bash", Path(__file__).parents[2] / "scripts" / "mpi.sh", "2"]
    command = flags(sand, tmp_path / "run", "--nsave_steps=10", "--ntraining_steps=100000", "--use_kan=0")
    with started(*job_file, *command, until=tmp_path / "run" / "model-10.pt") as job:
        job.terminate()
        output = job.communicate(timeout=60)[0]
    assert f"Stopped at step {saved_steps(tmp_path / 'run')[-1]}," in output
    assert job.returncode == 138


def test_an_interim_checkpoint_is_there_until_the_next_one(sand, tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr("gns_kan.train.trainer.INTERIM_SECONDS", 0)
    monkeypatch.setattr("gns_kan.train.trainer.LOG_STEPS", 1)
    monkeypatch.setattr("gns_kan.train.trainer.learning_rate", lambda *_: seen.append(saved_steps(tmp_path)) or 1e-3)
    assert main(["train", *flags(sand, tmp_path, "--use_kan=0", "--ntraining_steps=6", "--nsave_steps=3")]) == 0
    assert seen == [[], [1], [2], [3], [3, 4], [3, 5]]
    assert saved_steps(tmp_path) == [3, 6]
