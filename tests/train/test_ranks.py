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

import gns_kan
from gns_kan.commands import main
from gns_kan.model.folder import saved_steps
from tests.helpers import TINY
from tests.train.runs import MPIEXEC, TORCHRUN, TRAIN, curve, events, flags, run, started, weights

EACH_RANK_SAVES = """
import os, sys, torch, gns_kan
from gns_kan.data.batches import Batches
from gns_kan.runtime.flags import parse_flags
from gns_kan.train.settings import TRAINING_GROUPS

class SaveWeights(gns_kan.Callback):
    def on_checkpoint(self, trainer, step, path):
        torch.save(trainer.simulator.state_dict(), path.with_name(f"rank{int(not trainer.is_leader)}.weights"))

def batches(self, share, batches=Batches.__getitem__):
    result = batches(self, share)
    if share.samples_seen == 24 and os.environ.get("RANK", "1") == "1":
        result[0][0].acceleration[0] = torch.inf
    return result

Batches.__getitem__ = batches
flags = parse_flags("script", None, TRAINING_GROUPS, sys.argv[1:])
gns_kan.Trainer(flags.pop("data_path"), callbacks=[SaveWeights()], **flags).fit()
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
    more = [f"--device={device.type}", "--ntraining_steps=30", "--nsave_steps=20", "--validation_interval=20"]
    more.append("--grid_range=1")  # narrow enough for some inputs to leave it
    result = run(*TORCHRUN, "--nproc_per_node=1", "-m", "gns_kan.train", *flags(sand, tmp_path, *more))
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
    both_stages = curve(tmp_path) + curve(tmp_path, "train_on_rollouts/loss")
    assert [step for step, _ in both_stages] == list(range(1, last + 1))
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

    class ListCheckpoints(gns_kan.Callback):
        def on_step(self, trainer, step, loss):
            seen.append(saved_steps(tmp_path))

    monkeypatch.setattr("gns_kan.train.loop.INTERIM_SECONDS", 0)
    monkeypatch.setattr("gns_kan.train.loop.LOG_STEPS", 1)
    settings = TINY | {"use_kan": 0, "ntraining_steps": 6, "nsave_steps": 3, "validation_interval": 0}
    gns_kan.Trainer(sand, tmp_path, callbacks=[ListCheckpoints()], **settings).fit()
    assert seen == [[], [1], [2], [3], [3, 4], [3, 5]]
    assert saved_steps(tmp_path) == [3, 6]


WHOLE_SCRIPT = """
import json, os, sys, torch, gns_kan
import torch.distributed as dist

data, folder, own_group, flags = sys.argv[1], sys.argv[2], sys.argv[3] == "True", json.loads(sys.argv[4])
if own_group:
    dist.init_process_group("gloo")
losses = []

class StopOnSecondRank(gns_kan.Callback):
    def on_step(self, trainer, step, loss):
        losses.append(loss)
        if step == 3 and not trainer.is_leader:
            trainer.stop()

trainer = gns_kan.Trainer(data, folder, callbacks=[StopOnSecondRank()], **flags)
trainer.fit()
stopped_at = len(losses)
simulator = trainer.fit()
error = gns_kan.evaluate(simulator, data, "valid").summary()["rollout_mse"]
if trainer.is_leader:
    gns_kan.evaluate(simulator, data, "valid")
    gns_kan.save(simulator, f"{folder}/leader.pt")
assert dist.is_initialized() == own_group
gns_kan.save(torch.nn.parallel.DistributedDataParallel(simulator) if own_group else simulator, f"{folder}/all.pt")
torch.testing.assert_close(gns_kan.load(f"{folder}/all.pt").state_dict(), simulator.state_dict(), rtol=0, atol=0)
with open(f"{folder}/rank{os.environ['RANK']}.json", "w") as file:
    json.dump({"stopped_at": stopped_at, "losses": losses, "error": error}, file)
if own_group:
    dist.barrier()
    dist.destroy_process_group()
"""


@pytest.mark.parametrize(
    ("launcher", "own_group"),
    [([*MPIEXEC, "-n", "2", sys.executable], False), ([*TORCHRUN, "--nproc_per_node=2"], True)],
    ids=["mpiexec", "torchrun with the script's own group"],
)
def test_a_script_stops_fits_again_evaluates_and_saves_on_every_rank(sand, tmp_path, launcher, own_group):
    script = tmp_path / "script.py"
    script.write_text(WHOLE_SCRIPT)
    settings = TINY | {"use_kan": 0, "ntraining_steps": 6, "validation_interval": 0, "device": "cpu"}
    result = run(*launcher, script, sand, tmp_path / "two", str(own_group), json.dumps(settings | {"batch_size": 1}))
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("A callback stopped the run at step 3") == 1
    first, second = (json.loads((tmp_path / "two" / f"rank{rank}.json").read_text()) for rank in range(2))
    assert first == second
    assert (first["stopped_at"], saved_steps(tmp_path / "two")) == (3, [3, 6])

    alone = gns_kan.Trainer(sand, tmp_path / "one", batch_size=2, **settings).fit()
    np.testing.assert_allclose(first["losses"], [loss for _, loss in curve(tmp_path / "one")], rtol=1e-3)
    assert first["error"] == pytest.approx(gns_kan.evaluate(alone, sand, "valid").summary()["rollout_mse"], rel=1e-2)
    torch.testing.assert_close(weights(tmp_path / "two" / "leader.pt"), weights(tmp_path / "two" / "model-6.pt"))
