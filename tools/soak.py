"""Checks of training that take too long for the tests. Each prints what it found, and fails if that is wrong.

python tools/soak.py kills      # SIGKILL at 20 random moments, half of them in a save, against an unbroken run
python tools/soak.py starts     # 30 two-rank starts and exits in a row
python tools/soak.py nodes      # two network namespaces, with a rank killed; needs root and iproute2
python tools/soak.py scaling    # samples a second of one and of two one-thread ranks, on kan-64
python tools/soak.py busy       # default threads against one thread, alone and beside programs that fill the cores
"""

import itertools
import os
import random
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import torch

sys.path.insert(0, str(Path(__file__).parents[1]))

from gns_kan.model.folder import read_record, saved_steps
from gns_kan.mpm.generation import generate
from gns_kan.runtime.launch import usable_cores
from tests.train.runs import LOOPBACK, TORCHRUN, TRAIN, curve, flags, run, started, weights

TWO_RANKS = [*TORCHRUN, "--nproc_per_node=2", "-m", "gns_kan.train"]


def require(result: subprocess.CompletedProcess[str]) -> None:
    assert result.returncode == 0 and "terminate called" not in result.stderr, result.stderr


def kills(data: Path, folder: Path) -> None:
    more, broken, chance, unfinished = (
        ["--ntraining_steps=400", "--nsave_steps=5"],
        folder / "broken",
        random.Random(0),
        0,
    )
    for kill in range(20):
        reached = (saved_steps(broken) or [0])[-1] + 5
        with started(*TRAIN, *flags(data, broken, *more), until=broken / f"model-{reached}.pt") as job:
            time.sleep(chance.uniform(0, 0.15))
            while kill % 2 and not any(broken.glob(f".{chance.choice(['model', 'train_state'])}*.partial")):
                assert job.poll() is None
            job.kill()
        unfinished += any(broken.glob(".*.partial"))
    for name in ("broken", "whole"):
        require(run(*TRAIN, *flags(data, folder / name, *more)))
    torch.testing.assert_close(weights(broken / "model-400.pt"), weights(folder / "whole/model-400.pt"), rtol=0, atol=0)
    assert curve(broken) == curve(folder / "whole")
    steps = [start["step"] for start in read_record(broken / "run.json")["starts"]]
    print(f"Weights and loss curve are equal bit for bit. {unfinished} kills cut a file short. Starts: {steps}")


def starts(data: Path, folder: Path) -> None:
    for step in range(1, 31):
        require(run(*TWO_RANKS, *flags(data, folder, f"--ntraining_steps={step}")))
    print(f"{len(saved_steps(folder))} starts and exits, with no abort or hang")


def nodes(data: Path, folder: Path) -> None:
    names, command = [f"gnskan{os.getpid()}{node}" for node in "ab"], flags(data, folder, "--ntraining_steps=150")
    with ExitStack() as stack:
        for name in names:
            subprocess.run(["ip", "netns", "add", name], check=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", name])
        links = [["link", "add", "wire", "type", "veth", "peer", "wire", "netns", names[1]]]
        jobs = []
        for node, name in enumerate(names):
            address = f"10.77.0.{node + 1}"
            links += [
                ["address", "add", f"{address}/24", "dev", "wire"],
                *(["link", "set", n, "up"] for n in ("wire", "lo")),
            ]
            while links:
                subprocess.run(["ip", "-n", name, *links.pop(0)], check=True)
            agent = [*TORCHRUN[:4], "--rdzv-endpoint=10.77.0.1:29400", f"--rdzv-conf=is_host={int(not node)}"]
            agent += ["--nnodes=2", "--max-restarts=2", f"--local-addr={address}", "-m", "gns_kan.train"]
            environment = os.environ | {"OMP_NUM_THREADS": "1"}  # the ranks find their interface themselves
            words = ["ip", "netns", "exec", name, *agent, *command, "--nsave_steps=20"]
            jobs.append(stack.enter_context(subprocess.Popen(words, env=environment)))
            stack.callback(jobs[-1].terminate)
        while not (folder / "model-40.pt").exists():
            assert all(job.poll() is None for job in jobs)
            time.sleep(0.05)
        psutil.Process(jobs[1].pid).children()[0].kill()
        assert [job.wait(300) for job in jobs] == [0, 0]
    assert [step for step, _ in curve(folder) + curve(folder, "train_on_rollouts/loss")] == list(range(1, 151))
    print(
        "Finished; (step, ranks) of the starts:",
        [(s["step"], s["ranks"]) for s in read_record(folder / "run.json")["starts"]],
    )


def scaling(_: Path, folder: Path) -> None:
    generate(folder / "sand", train=12, valid=0, test=0, frames=20)
    LOOPBACK["OMP_NUM_THREADS"], speeds = "1", []
    for index, launcher in enumerate([TRAIN, TWO_RANKS]):
        words = [f"--data_path={folder / 'sand'}", f"--model_path={folder / str(index)}", "--preset=kan-64"]
        require(run(*launcher, *words, "--ntraining_steps=60", "--unroll_steps=0"))
        speeds.append(
            statistics.harmonic_mean([value for _, value in curve(folder / str(index), "train/samples_per_second")[1:]])
        )
    print(f"One rank {speeds[0]:.2f} and two ranks {speeds[1]:.2f} samples a second: {speeds[1] / speeds[0]:.2f} times")


def timed(words: list[str], variables: dict[str, str]) -> float:
    """The seconds that a command takes, with no settings for its threads but `variables`."""
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name} | variables
    start = time.monotonic()
    require(subprocess.run([sys.executable, "-m", "gns_kan", *words], capture_output=True, text=True, env=environment))
    return time.monotonic() - start


def busy(_: Path, folder: Path) -> None:
    """Needs an otherwise quiet machine. The contenders take turns, and the median of three rounds counts."""
    generate(folder / "sand", train=4, valid=0, test=8)
    common = [f"--data_path={folder / 'sand'}", "--device=cpu"]
    contenders = {"default": {}, "one thread": {"OMP_NUM_THREADS": "1"}}
    ratios, trained = [], []
    for programs in (0, usable_cores()):
        seconds: dict[tuple[str, str], list[float]] = defaultdict(list)
        with ExitStack() as stack:
            for _program in range(programs):
                stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"])).kill)
            for turn, (name, variables) in itertools.product(range(3), contenders.items()):
                path = folder / f"{name}-{programs}-{turn}"
                train = ["train", *common, f"--model_path={path}", "--preset=small", "--ntraining_steps=400"]
                rollout = ["rollout", *common, f"--model_path={path}", f"--output_path={path / 'rollouts'}"]
                seconds["Training", name].append(timed(train, variables))
                seconds["Rollouts", name].append(timed(rollout, variables))
                if name == "default":
                    trained.append(weights(path / "model-400.pt"))
        for task in ("Training", "Rollouts"):
            default = statistics.median(seconds[task, "default"])
            single = statistics.median(seconds[task, "one thread"])
            ratios.append(default / single)
            print(f"{task} beside {programs} busy programs: {default:.1f} s, and {single:.1f} s with one thread")
    for other in trained[1:]:
        torch.testing.assert_close(trained[0], other, rtol=0, atol=0)
    print(f"The weights do not depend on the load. The default takes at most {max(ratios):.2f} times one thread's time")
    assert max(ratios) <= 1.3


if __name__ == "__main__":
    checks = {check.__name__: check for check in (kills, starts, nodes, scaling, busy)}
    if len(sys.argv) != 2 or sys.argv[1] not in checks:
        sys.exit(__doc__)
    with TemporaryDirectory() as scratch:
        generate(Path(scratch, "data"), train=4, valid=0, test=0, frames=24, cells=12, dt=0.01)
        checks[sys.argv[1]](Path(scratch, "data"), Path(scratch, "run"))
