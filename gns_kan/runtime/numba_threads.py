"""Numba's threads, kept to as many as torch has."""

import threading

import numba
import torch

_last = threading.local()


def share_among_threads(most_parts: int) -> int:
    """Into how many parts to split work. If that is over 1, Numba's next parallel loop has a thread for each."""
    torch_threads = torch.get_num_threads()
    threads = min(torch_threads, numba.config.NUMBA_NUM_THREADS)
    if getattr(_last, "threads", None) != threads:
        numba.set_num_threads(threads)  # the first call starts Numba's pool, which resets the count that torch shares
        torch.set_num_threads(torch_threads)
        _last.threads = threads
    return max(1, min(threads, most_parts))
