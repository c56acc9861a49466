"""The processes of one job, as torchrun describes them in the environment."""

import json
import os
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from gns_kan.runtime.errors import InputError, first_line
from gns_kan.runtime.launch import usable_cores
from gns_kan.runtime.placement import Placement, cores_of, gradient_backend, network_interface, own_placement

Item = TypeVar("Item")


@dataclass(frozen=True)
class Ranks:
    """This process among the others. All but `all_to_all` goes between CPUs, so no GPU is waited for."""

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

    def on_leader(self, work: Callable[[], Item]) -> Item:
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

    def map_balanced(self, work: Callable[[list[int]], Sequence[Item]], costs: Sequence[float]) -> list[Item | None]:
        """Each rank does `work` on some of the jobs, of about equal cost in all. All get the results, in order.

        A job for which its rank returned nothing has None.
        """
        owners, loads = [0] * len(costs), [0.0] * self.size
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
    """Join the job's process group, if there is one. Gradients go by NCCL between GPUs, and else by gloo."""
    if "RANK" not in os.environ:
        yield Ranks()
        return
    patience = timedelta(hours=1)  # for rank 0 to read the data; a dead rank is noticed at once
    store, rank, size = next(dist.rendezvous("env://"))
    # After an elastic restart the agent's store still holds the addresses of the ranks that died.
    store = dist.PrefixStore(f"attempt {_attempt(store, rank, size)}", store)
    store.set(f"placement {rank}", json.dumps(own_placement(device)))
    placements = [Placement(*json.loads(store.get(f"placement {other}"))) for other in range(size)]
    if "GLOO_SOCKET_IFNAME" not in os.environ and (interface := network_interface(placements)):
        os.environ["GLOO_SOCKET_IFNAME"] = interface
    dist.init_process_group(gradient_backend(placements), None, patience, size, rank, store)
    try:
        group = dist.new_group(backend="gloo", timeout=patience)
        ranks = Ranks(rank, size, group, cores_of(placements[rank], placements))
        yield ranks
        ranks.all_reduce(torch.zeros(1))  # no rank closes its connections while another still uses them
    finally:
        dist.destroy_process_group()


def _attempt(store: Any, rank: int, size: int) -> str:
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
