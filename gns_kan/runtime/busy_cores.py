"""Letting torch's idle threads sleep, in place of spinning, while other programs want the cores.

Between two operations an OpenMP thread spins, which is fastest on a quiet machine. On a busy one it uses up its turn
on a core, and every operation then waits for its next turn. Fewer threads would avoid that, but would sum in another
order, so that results would depend on the load. Here the threads and their work stay the same.

GNU OpenMP reads its spin count only once. But it all but stops spinning while the process has more OpenMP threads than
cores (see GOMP_SPINCOUNT in its manual). So a team of spare threads, which only sleep, serves as the switch.
"""

import ctypes
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from gns_kan.runtime.launch import allowed_cores, usable_cores

INTERVAL = 0.25
"""Seconds over which the load is measured."""
TOLERATED_LOAD = 0.3
"""In cores. A program that competes with one of our threads gets at least half of one."""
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
    while torch.backends.openmp.is_available() and threads > 1 and spare_cores >= 0:
        if _load_of_others() > spare_cores + TOLERATED_LOAD:
            with without_spinning(spare_cores):
                while _load_of_others() > spare_cores + TOLERATED_LOAD:
                    pass


def _load_of_others() -> float:
    """Wait for one interval, and return how many of this process's cores other processes used in it."""
    import psutil

    cores = allowed_cores()
    start = time.monotonic()
    own_start = time.process_time()
    percentages = psutil.cpu_percent(INTERVAL, percpu=True)
    own_load = (time.process_time() - own_start) / (time.monotonic() - start)
    return sum(percentage / 100 for core, percentage in enumerate(percentages) if core in cores) - own_load


@contextmanager
def without_spinning(spare_cores: int) -> Iterator[None]:
    """Keep one more OpenMP thread than there are cores, of which torch's threads leave `spare_cores` over."""
    import torch

    libraries = ctypes.CDLL(torch._C.__file__)  # symbols are also looked up in all that it links
    team = spare_cores + 2  # the thread that starts a team is not counted
    libraries.GOMP_parallel(libraries.getpid, None, team, 0)
    try:
        yield
    finally:
        libraries.omp_pause_resource_all(_OMP_PAUSE_SOFT)  # GNU OpenMP ends the calling thread's team only
