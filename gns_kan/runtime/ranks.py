"""The processes of one job, as torchrun describes them in the environment."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist


def rank_and_size() -> tuple[int, int]:
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


@dataclass(frozen=True)
class Ranks:
    """This process among the others. A lone process needs no process group."""

    rank: int = 0
    size: int = 1
    distributed: bool = False

    @property
    def leader(self) -> bool:
        return self.rank == 0

    def from_leader(self, value: float) -> float:
        """Rank 0's `value`. It goes between CPUs, so no GPU is waited for."""
        if self.size == 1:
            return value
        tensor = torch.tensor(value, dtype=torch.float64)
        dist.broadcast(tensor, 0)
        return float(tensor)

    def wait(self) -> None:
        """Until all ranks are here."""
        self.mean(torch.zeros(1))

    def mean(self, tensor: torch.Tensor) -> torch.Tensor:
        """The mean over ranks, on the CPU."""
        total = tensor.to("cpu", copy=True)
        if self.size > 1:
            dist.all_reduce(total)
        return total / self.size


@contextmanager
def join_ranks(device: torch.device) -> Iterator[Ranks]:
    """Join the job's process group, if torchrun started this process: NCCL for GPU tensors, gloo for CPU ones."""
    if "RANK" not in os.environ:
        yield Ranks()
        return
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, timeout=timedelta(hours=1))  # the others wait while rank 0 validates
    try:
        ranks = Ranks(dist.get_rank(), dist.get_world_size(), distributed=True)
        yield ranks
        ranks.wait()  # no rank closes its connections while another still uses them
    finally:
        dist.destroy_process_group()
