"""From `mpiexec`, `srun` or `--n_gpus` to the environment that torchrun gives its ranks."""

import logging
import os
import socket
from collections.abc import Sequence

from gns_kan.runtime.errors import InputError, first_line


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def adopt_mpi_job() -> None:
    """If `mpiexec` or `srun` started several of this process, find the ranks and a place for them to meet."""
    sizes = (os.environ.get(name) for name in ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"))
    tasks = int(next(filter(None, sizes), 1))
    if "RANK" in os.environ or tasks == 1 or "SLURM_PTY_PORT" in os.environ:  # the last is a shell from srun --pty
        return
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
    found = {"RANK": world.rank, "WORLD_SIZE": world.size, "LOCAL_RANK": node.rank, "LOCAL_WORLD_SIZE": node.size}
    os.environ.update(
        {name: str(value) for name, value in (found | {"MASTER_ADDR": host, "MASTER_PORT": port}).items()}
    )
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, min(usable_cores(), (os.cpu_count() or 1) // node.size))))
    MPI.Finalize()  # now, since at exit a rank that failed would wait in it for the others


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
