"""Letting torch's idle threads sleep, in place of spinning, while other programs want the cores.

Between two operations an OpenMP thread spins, which is fastest on a quiet machine. On a busy one it uses up its turn
on a core, and every operation then waits for its next turn. Fewer threads would avoid that, but would sum in another
order, so that results would depend on the load. Here the threads and their work stay the same.

GNU OpenMP reads its spin count only once. But it all but stops spinning while the process has more OpenMP threads than
cores (see GOMP_SPINCOUNT in its manual). So a team of spare threads, which only sleep, serves as the switch.

A thread that wakes on another busy core must still wait for its turn there. So where operations are short, and at most
about one core is left for this process anyway, the threads are kept on the main thread's core and share its turn.
"""

import ctypes
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache

import psutil

from gns_kan.runtime.launch import allowed_cores, usable_cores

INTERVAL = 0.25
"""Seconds over which the load is measured."""
TOLERATED_LOAD = 0.3
"""The load of other programs that is ignored, in cores. One that competes with our threads gets at least 0.5."""
SHORT_OPERATION = 5e-4
"""Seconds. Less work than this between two sleeps is a short operation. A time slice is several times as long."""
_OMP_PAUSE_SOFT = 1  # from omp.h


@cache
def watch_load() -> None:
    """From now on, follow the load in the background. Needs Linux."""
    threading.Thread(target=_follow_load, name="load watcher", daemon=True).start()


def _follow_load() -> None:
    while "torch" not in sys.modules:
        time.sleep(INTERVAL)
    import torch

    threads = torch.get_num_threads()
    spare_cores = usable_cores() - threads
    has_gnu_openmp = any("libgomp" in mapped.path for mapped in psutil.Process().memory_maps())
    while has_gnu_openmp and threads > 1 and spare_cores >= 0:
        if _load_of_others() > spare_cores + TOLERATED_LOAD:
            with _without_spinning(spare_cores), closing(_Workers()) as workers:
                while (load := _load_of_others()) > spare_cores + TOLERATED_LOAD:
                    workers.place(crowded=usable_cores() - load < 1 + TOLERATED_LOAD)


def _load_of_others() -> float:
    """Wait for one interval, and return how many of this process's cores other processes used in it."""
    cores = allowed_cores()
    start = time.monotonic()
    own_start = time.process_time()
    percentages = psutil.cpu_percent(INTERVAL, percpu=True)
    own_load = (time.process_time() - own_start) / (time.monotonic() - start)
    return sum(percentage / 100 for core, percentage in enumerate(percentages) if core in cores) - own_load


@contextmanager
def _without_spinning(spare_cores: int) -> Iterator[None]:
    """Keep one more OpenMP thread than there are cores, of which torch's threads leave `spare_cores` over."""
    import torch

    libraries = ctypes.CDLL(torch._C.__file__)  # symbols are also looked up in all that it links
    team = spare_cores + 2  # the thread that starts a team is not counted
    libraries.GOMP_parallel(libraries.getpid, None, team, 0)
    try:
        yield
    finally:
        libraries.omp_pause_resource_all(_OMP_PAUSE_SOFT)  # GNU OpenMP ends the calling thread's team only


class _Workers:
    """OpenMP's threads. The main thread is never bound, as libraries and child processes count its cores."""

    def __init__(self) -> None:
        self.process = psutil.Process()
        self.usage: dict[int, tuple[float, int]] = {}
        """Each thread's seconds of work and number of sleeps, at the last look."""
        self.bound: set[int] = set()

    def place(self, crowded: bool) -> None:
        """If `crowded`, bind those that did short operations since the last call to the main thread's core."""
        threads = self.process.threads()
        python_threads = {thread.native_id for thread in threading.enumerate()}
        for thread in threads:
            with suppress(psutil.NoSuchProcess, ProcessLookupError):
                task = psutil.Process(thread.id)
                if thread.id in python_threads or task.name() != self.process.name():  # torch names its other threads
                    continue
                seconds = thread.user_time + thread.system_time
                sleeps = task.num_ctx_switches().voluntary
                earlier_seconds, earlier_sleeps = self.usage.get(thread.id, (0.0, 0))
                self.usage[thread.id] = seconds, sleeps
                if crowded and seconds - earlier_seconds < SHORT_OPERATION * (sleeps - earlier_sleeps):
                    os.sched_setaffinity(thread.id, [self.process.cpu_num()])
                    self.bound.add(thread.id)
                elif thread.id in self.bound:
                    os.sched_setaffinity(thread.id, allowed_cores())
                    self.bound.remove(thread.id)

    def close(self) -> None:
        self.place(crowded=False)
