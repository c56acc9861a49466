"""What ranks make of a cluster's launchers. The environments, GPUs and networks here are stand-ins."""

import json
import os
import pty
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch
import torch.distributed as dist

from gns_kan.runtime.devices import select_device
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.launch import adopt_mpi_job
from gns_kan.runtime.ranks import join_ranks
from gns_kan.runtime.settings import Hardware
from tests.train.runs import MPIEXEC, run, stepper_as_on_a_gpu

SCRIPTS = Path(__file__).parents[2] / "scripts"
INTERACTIVE = {"SLURM_PTY_PORT": "45000", "SLURM_STEP_NUM_TASKS": "4", "PMI_SIZE": "4"}
PRINT_RANK = """
import os
from gns_kan.runtime.launch import adopt_mpi_job
adopt_mpi_job()
os.write(1, f"{os.environ.get('RANK')}/{os.environ.get('WORLD_SIZE')} ".encode())
"""


@pytest.fixture
def environment(monkeypatch):
    """An empty one in place of the process's."""
    monkeypatch.setattr(os, "environ", {})
    return os.environ


@pytest.mark.parametrize(("visible", "expected"), [(1, 0), (4, 3)])
def test_a_rank_takes_its_one_visible_gpu_or_else_the_one_of_its_number(monkeypatch, environment, visible, expected):
    environment |= {"LOCAL_RANK": "3", "LOCAL_WORLD_SIZE": "4"}
    monkeypatch.setattr(torch.cuda, "device_count", lambda: visible)
    monkeypatch.setattr(torch.cuda, "set_device", lambda number: None)
    assert select_device(Hardware(device="cuda")) == torch.device("cuda", expected)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with pytest.raises(InputError, match="GPU 3 is wanted and 2 are visible"):
        select_device(Hardware(device="cuda"))


def test_mpiexec_in_an_interactive_allocation_starts_ranks():
    variables = [f"{name}={value}" for name, value in INTERACTIVE.items()]
    result = run("env", *variables, *MPIEXEC, "-n", "2", sys.executable, "-c", PRINT_RANK)
    assert sorted(result.stdout.split()) == ["0/2", "1/2"], result.stderr


@contextmanager
def slurm_task(name, terminal):
    """The id of a process that waits."""
    master, slave = pty.openpty()
    redirection = f"exec 3<>{os.ttyname(slave)}; " if terminal else ""  # a session's first terminal becomes its own
    words = ["bash", "-c", f"{redirection}echo; read", name]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as task:
        task.stdout.readline()
        yield task.pid
    os.close(master)
    os.close(slave)


@pytest.mark.parametrize(
    ("task", "terminal", "is_rank"),
    [("shell", True, False), ("/var/spool/job7/slurm_script", False, False), ("wrapper.sh", False, True)],
)
def test_srun_in_an_interactive_allocation_starts_ranks_and_its_shell_does_not(monkeypatch, task, terminal, is_rank):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with slurm_task(task, terminal) as task_id:
        monkeypatch.setattr(os, "environ", INTERACTIVE | {"SLURM_TASK_PID": str(task_id)})
        if not is_rank:
            adopt_mpi_job()
            assert "RANK" not in os.environ
            os.environ["SLURM_TASK_PID"] = str(os.getpid())  # srun started this very process
        with pytest.raises(InputError, match="4 tasks need mpi4py"):
            adopt_mpi_job()


@pytest.fixture
def join(monkeypatch, environment):
    """Joins as rank 0 of GPU ranks, each given as (host, cores, GPU). Returns the `Ranks` and the backend."""

    def join(*layout, master_seen_by_others="127.0.0.1"):
        host, cores, gpu = layout[0]
        local = sum(other_host == host for other_host, _, _ in layout)
        environment.update(RANK="0", LOCAL_WORLD_SIZE=str(local), MASTER_ADDR="127.0.1.1", MASTER_PORT="1")
        store = dist.HashStore()
        for rank, (other_host, other_cores, other_gpu) in enumerate(layout):
            placement = [other_host, list(other_cores), other_gpu, master_seen_by_others]
            store.set(f"attempt first/placement {rank}", json.dumps(placement))
        backends = []
        monkeypatch.setattr("gns_kan.runtime.ranks._attempt", lambda *_: "first")
        monkeypatch.setattr("gns_kan.runtime.ranks._rendezvous", lambda: (store, 0, len(layout)))
        monkeypatch.setattr(dist, "init_process_group", lambda backend, *_: backends.append(backend))
        for name in ("new_group", "all_reduce", "destroy_process_group"):
            monkeypatch.setattr(dist, name, lambda *_, **__: None)
        monkeypatch.setattr(socket, "gethostname", lambda: host)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(cores), raising=False)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(uuid=gpu))
        with join_ranks(torch.device("cuda", 0)) as ranks:
            return ranks, backends[0]

    return join


@pytest.mark.parametrize(
    ("cores", "workers"),
    [
        ([range(8 * rank, 8 * rank + 8) for rank in range(4)], 7),
        ([range(8)] * 4, 1),
        ([range(12), range(12), range(12, 24), range(12, 24)], 5),
        ([range(2)] * 4, 0),
    ],
    ids=["bound to cores", "sharing the job's cores", "bound to sockets", "too few cores"],
)
def test_loader_workers_fill_a_ranks_own_cores(join, monkeypatch, cores, workers):
    ranks, _ = join(*[("a", own, f"GPU-{rank}") for rank, own in enumerate(cores)], ("b", range(8), "GPU-4"))
    assert stepper_as_on_a_gpu(monkeypatch, ranks)[1]["num_workers"] == workers


def test_ranks_that_share_a_gpu_do_without_nccl_and_are_refused_under_torchrun(join, environment):
    assert join(("a", [0], "GPU-0"), ("a", [1], "GPU-1"))[1] == "nccl"
    assert join(("a", [0], "GPU-0"), ("a", [1], "GPU-0"))[1] == "gloo"
    environment["TORCHELASTIC_RUN_ID"] = "none"
    with pytest.raises(InputError, match="2 ranks have 1 GPUs among them; lower --n_gpus"):
        join(("a", [0], "GPU-0"), ("a", [1], "GPU-0"))


@pytest.mark.parametrize(
    ("other_host", "given", "expected"), [("b", None, "ib0"), ("b", "em1", "em1"), ("a", None, None)]
)
def test_gloo_takes_the_interface_between_the_hosts(join, monkeypatch, environment, other_host, given, expected):
    class Routes:
        """In place of a socket, with a route to one address."""

        def connect(self, address):
            self.getsockname = lambda: ({"192.0.2.1": "192.0.2.1"}[address[0]], 0)

    addresses = {"lo": "127.0.0.1", "docker0": "198.51.100.1", "ib0": "192.0.2.1"}
    interfaces = {name: [SimpleNamespace(address=address)] for name, address in addresses.items()}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: interfaces)
    monkeypatch.setattr(socket, "socket", contextmanager(lambda *_: (yield Routes())))
    if given:
        environment["GLOO_SOCKET_IFNAME"] = given
    join(("a", [0], "GPU-0"), (other_host, [1], "GPU-1"), master_seen_by_others="192.0.2.1")
    assert environment.get("GLOO_SOCKET_IFNAME") == expected


def test_the_slurm_job_file_passes_its_cores_on(tmp_path):
    for name, body in {"srun": 'echo "$@"', "scontrol": "echo node1"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    variables = [f"PATH={tmp_path}{os.pathsep}{os.environ['PATH']}", "SLURM_CPUS_PER_TASK=24", "SLURM_NNODES=2"]
    words = run("env", *variables, "bash", SCRIPTS / "slurm.sbatch", "--data_path", "sand").stdout.split()
    assert words[:4] == ["--cpus-per-task=24", "torchrun", "--nnodes", "2"]
    assert words[-2:] == ["--data_path", "sand"]
