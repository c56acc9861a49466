"""From `mpiexec`, `srun` or `--n_gpus` to the environment that torchrun gives its ranks."""

import logging
import os
import socket
import sys
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from itertools import chain

from gns_kan.runtime.errors import InputError, first_line


def allowed_cores() -> list[int]:
    """The cores that this process may run on."""
    return sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def usable_cores() -> int:
    return len(allowed_cores())


def share_of_cores(own: Sequence[int], on_host: Sequence[Sequence[int]]) -> int:
    """A rank's number of cores, given those that each rank on its host may use. Ranks divide what they share."""
    users = Counter(chain.from_iterable(on_host))
    return max(1, int(sum(Fraction(1, users[core]) for core in own)))


def has_process_group() -> bool:
    """Whether `torch.distributed` is set up in this process. This does not import torch."""
    distributed = sys.modules.get("torch.distributed")
    return distributed is not None and distributed.is_available() and distributed.is_initialized()


def own_rank() -> int:
    """This process's rank, or 0 if it is alone."""
    if has_process_group():
        return sys.modules["torch.distributed"].get_rank()
    return int(os.environ.get("RANK", 0))


def launched_tasks() -> int:
    """How many of this process `mpiexec` or `srun` started."""
    if "OMPI_COMM_WORLD_SIZE" in os.environ:
        return int(os.environ["OMPI_COMM_WORLD_SIZE"])
    # Both srun and the mpiexec of MPICH and Intel MPI set PMI_SIZE. Only they set MPI_LOCALNRANKS.
    if "MPI_LOCALNRANKS" not in os.environ and _only_inherits_slurm_step():
        return 1
    return int(os.environ.get("PMI_SIZE") or os.environ.get("SLURM_STEP_NUM_TASKS") or 1)


def _only_inherits_slurm_step() -> bool:
    """Whether the task count is that of an `srun --pty bash`, whose shell started this process without a launcher.

    Everything that such a shell starts inherits SLURM_PTY_PORT, a further `srun` too. But Slurm sets SLURM_TASK_PID
    anew for each task, and the tasks of a further `srun` have no terminal.
    """
    if "SLURM_PTY_PORT" not in os.environ:
        return False
    if "SLURM_TASK_PID" not in os.environ:
        return True
    task_id = int(os.environ["SLURM_TASK_PID"])
    if task_id == os.getpid():
        return False
    import psutil

    task = psutil.Process(task_id if psutil.pid_exists(task_id) else None)  # a container may hide the task
    is_batch_script = any(word.endswith("/slurm_script") for word in task.cmdline())  # by sbatch, from that shell
    return is_batch_script or task.terminal() is not None


def adopt_mpi_job() -> None:
    """If `mpiexec` or `srun` started several of this process, find the ranks and a place for them to meet."""
    if "RANK" in os.environ or has_process_group() or (tasks := launched_tasks()) == 1:
        return
    caller_uses_mpi = "mpi4py.MPI" in sys.modules
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise InputError(
            f"{tasks} tasks need mpi4py and an MPI library to find each other: {first_line(error)}"
        ) from None
    world = MPI.COMM_WORLD
    if world.size != tasks:
        raise InputError(
            f"{tasks} tasks were started, and mpi4py sees {world.size}; "
            "use the mpiexec of the MPI that mpi4py loads, or give srun its --mpi=pmix or --mpi=pmi2"
        )
    node = world.Split_type(MPI.COMM_TYPE_SHARED)
    host = os.environ.get("MASTER_ADDR", "127.0.0.1" if node.size == world.size else socket.gethostname())
    with socket.socket() as probe:
        probe.bind(("", 0))
        host, port = world.bcast((host, os.environ.get("MASTER_PORT", probe.getsockname()[1])))
    variables = {
        "RANK": world.rank,
        "WORLD_SIZE": world.size,
        "LOCAL_RANK": node.rank,
        "LOCAL_WORLD_SIZE": node.size,
        "MASTER_ADDR": host,
        "MASTER_PORT": port,
    }
    os.environ.update({name: str(value) for name, value in variables.items()})
    cores = allowed_cores()
    _default_threads(share_of_cores(cores, node.allgather(cores)))
    if not caller_uses_mpi:
        MPI.Finalize()  # now, since at exit a rank that failed would wait in it for the others


def _default_threads(threads: int) -> None:
    """Use that many threads, unless OMP_NUM_THREADS says otherwise."""
    if "OMP_NUM_THREADS" not in os.environ:
        os.environ["OMP_NUM_THREADS"] = str(threads)
        if torch := sys.modules.get("torch"):  # which has read the variable already
            torch.set_num_threads(min(threads, torch.get_num_threads()))


def run_local_ranks(ranks: int, words: Sequence[str]) -> int:
    """Run `gns-kan *words` under torchrun's agent, and return the exit status. The ranks print their own errors."""
    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, usable_cores() // ranks)))
    logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    signals = "--signals-to-handle=SIGTERM,SIGINT,SIGHUP,SIGQUIT,SIGUSR1"
    try:
        run.main([*meeting, signals, f"--nproc-per-node={ranks}", "-m", "--", "gns_kan", *words])
    except SignalException as stop:
        return 128 + stop.sigval
    except ChildFailedError as error:
        rank, failure = error.get_first_failure()
        if failure.exitcode < 0:
            raise InputError(
                f"rank {rank} was killed by {failure.signal_name()}; it may have run out of memory"
            ) from None
        return failure.exitcode
    return 0
