"""Starting training runs, in this process and in others, and reading what they leave."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from gns_kan.data.batches import BatchSampler
from gns_kan.data.samples import Samples
from gns_kan.model.simulator import Simulator
from gns_kan.train.settings import Recipe, Run
from gns_kan.train.stepper import Stepper
from tests import helpers
from tests.helpers import TINY_FLAGS

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
TORCHRUN += ["--local-addr=127.0.0.1"]
MPIEXEC = [Path(sys.executable).with_name("mpiexec"), "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"]
TRAIN = [sys.executable, "-m", "gns_kan.train"]
LOOPBACK = os.environ | {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else os.environ


def flags(data, folder, *more):
    fixed = ["--mode", "train", "--preset=small", "--device=cpu", "--validation_interval=0", *TINY_FLAGS]
    return [*fixed, f"--data_path={data}", f"--model_path={folder}", *more]


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=300, env=LOOPBACK)


def wait_for(file, job):
    deadline = time.monotonic() + 200
    while not file.exists():
        assert job.poll() is None, job.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def started(*command, until):
    """A process that has got as far as writing the file `until`."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=LOOPBACK) as job:
        try:
            wait_for(until, job)
            yield job
        finally:
            job.terminate()


def stepper_as_on_a_gpu(monkeypatch, ranks):
    """One with the defaults that it chooses for a GPU, and its loader's options. It cannot step."""
    options = {}
    monkeypatch.setattr(Simulator, "device", torch.device("cuda"))
    monkeypatch.setattr(torch.utils.data, "DataLoader", lambda _, **given: options.update(given) or [])
    order = BatchSampler(Samples([helpers.trajectory()], helpers.metadata(), 6, 0, coarse=True), 0)
    return Stepper(helpers.simulator(), order, Recipe(), Run(cuda_graphs=False), ranks), options


def weights(path):
    return torch.load(path, weights_only=True)["weights"]


def events(folder):
    return EventAccumulator(str(folder)).Reload()


def curve(folder, tag="train/loss"):
    return [(event.step, event.value) for event in events(folder).Scalars(tag)]
