"""The processes of one job, as torchrun describes them in the environment."""

import json
import os
import socket
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cache
from typing import Any

import torch
import torch.distributed as dist

from gns_kan.runtime.errors import InputError, first_line
from gns_kan.runtime.launch import allowed_cores, has_process_group, usable_cores
from gns_kan.runtime.placement import Placement, cores_of, gradient_backend, network_interface, own_placement

TIMEOUT = timedelta(hours=1)
"""Long enough for rank 0 to read the data. A dead rank is noticed at once."""


@dataclass(frozen=True)
class Ranks:
    """This process among the others. All methods but `all_to_all` work on CPUs, so that they wait for no GPU."""

    rank: int = 0
    size: int = 1
    group: Any = None
    """A gloo process group; a lone process needs none."""
    cores: int = field(default_factory=usable_cores)
    """How many this rank has to itself."""

    @property
    def leader(self) -> bool:
        return self.rank == 0

    def all_reduce(self, values: torch.Tensor, how: str = "SUM") -> torch.Tensor:
        """The "SUM" or the "MAX" over ranks, on the CPU."""
        total = values.to("cpu", copy=True)
        if self.size > 1:
            dist.all_reduce(total, getattr(dist.ReduceOp, how), self.group)
        return total

    def all_to_all(self, rows: torch.Tensor, sent: list[int], taken: list[int]) -> torch.Tensor:
        """Send each rank in turn so many of `rows`, and return what each sends. GPUs send straight to each other."""
        result = rows.new_empty(sum(taken), *rows.shape[1:])
        dist.all_to_all_single(result, rows.contiguous(), taken, sent, None if rows.is_cuda else self.group)
        return result

    def on_leader[Item](self, work: Callable[[], Item]) -> Item:
        """Rank 0 does the work, and all get its result, or its error."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None, None]
        if self.leader:
            try:
                outcome[0] = work()
            except (InputError, OSError) as error:
                outcome[1] = first_line(error)
        dist.broadcast_object_list(outcome, 0, self.group)
        if outcome[1] is not None:
            raise InputError(outcome[1])
        return outcome[0]

    def map_balanced[Item](
        self, work: Callable[[list[int]], Sequence[Item]], costs: Sequence[float]
    ) -> list[Item | None]:
        """Each rank does `work` on some of the jobs, of about equal cost in all. All get the results, in order.

        A job for which its rank returned nothing has None.
        """
        owners = [0] * len(costs)
        loads = [0.0] * self.size
        for job in sorted(range(len(costs)), key=lambda job: -costs[job]):
            owners[job] = loads.index(min(loads))
            loads[owners[job]] += costs[job]
        own = [job for job, owner in enumerate(owners) if owner == self.rank]
        done = [dict(zip(own, work(own) if own else [], strict=False))] * self.size
        if self.size > 1:
            dist.all_gather_object(done, done[0], self.group)
        return [done[owner].get(job) for job, owner in enumerate(owners)]


@contextmanager
def join_ranks(device: torch.device) -> Iterator[Ranks]:
    """Join the job's other ranks, if there are any. A process group that the caller has made is used, and kept."""
    if has_process_group():
        joining = _in_existing_group()
    elif "RANK" in os.environ:
        joining = _in_new_group(device)
    else:
        yield Ranks()
        return
    with joining as ranks:
        yield ranks
        ranks.all_reduce(torch.zeros(1))  # no rank closes its connections while another still uses them


@contextmanager
def _in_existing_group() -> Iterator[Ranks]:
    with _threads_that_wait_their_turn():
        group = dist.new_group(backend="gloo", timeout=TIMEOUT)
    try:
        own = Placement(socket.gethostname(), allowed_cores(), gpu=None, master_address="")
        placements = [own] * dist.get_world_size()
        dist.all_gather_object(placements, own, group)
        yield Ranks(dist.get_rank(), len(placements), group, cores_of(own, placements))
    finally:
        dist.destroy_process_group(group)


@contextmanager
def _in_new_group(device: torch.device) -> Iterator[Ranks]:
    """Gradients go by NCCL between GPUs, and else by gloo."""
    store, rank, size = _rendezvous()
    # The store still holds the addresses of an earlier group, as after an elastic restart or a first `fit`.
    store = dist.PrefixStore(f"attempt {_attempt(store, rank, size)}", store)
    store.set(f"placement {rank}", json.dumps(own_placement(device)))
    placements = [Placement(*json.loads(store.get(f"placement {other}"))) for other in range(size)]
    if "GLOO_SOCKET_IFNAME" not in os.environ and (interface := network_interface(placements)):
        os.environ["GLOO_SOCKET_IFNAME"] = interface
    excepthook = sys.excepthook
    with _threads_that_wait_their_turn():
        dist.init_process_group(gradient_backend(placements), None, TIMEOUT, size, rank, store)
    try:
        with _threads_that_wait_their_turn():
            group = dist.new_group(backend="gloo", timeout=TIMEOUT)
        yield Ranks(rank, size, group, cores_of(placements[rank], placements))
    finally:
        dist.destroy_process_group()
        sys.excepthook = excepthook  # torch wraps it once more for each group


@contextmanager
def _threads_that_wait_their_turn() -> Iterator[None]:
    """On Linux, threads that start here do not push a running thread off its core when they wake.

    Where every core has a rank, gloo's threads otherwise hold each other up for a time slice, which is milliseconds.
    """
    changed = False
    if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
        with suppress(OSError):  # a sandbox may forbid it
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            changed = True
    try:
        yield
    finally:
        if changed:
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


@cache
def _rendezvous() -> tuple[dist.Store, int, int]:
    """The job's store, this rank and the number of ranks.

    The store is kept, as a rank that joins again could otherwise reach rank 0's old one just before it closes.
    """
    return next(dist.rendezvous("env://"))


def _attempt(store: dist.Store, rank: int, size: int) -> str:
    """A name that all ranks of this start agree on, and no earlier start used.

    Agents count restarts differently, so each rank leaves a fresh token until rank 0 has answered it.
    """
    token = uuid.uuid4().hex
    if rank > 0:
        store.set(f"token {rank}", token)
        name = store.get(f"name for {token}").decode()
        store.add(f"joined {name}", 1)
        return name
    while store.add(f"joined {token}", 0) < size - 1:
        for other in range(1, size):
            store.set(f"name for {store.get(f'token {other}').decode()}", token)
        time.sleep(0.02)
    return token
