"""One-step training: a loader of samples, and their loss."""

import sys
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch_geometric.data import Batch

from gns_kan.data.batches import Batches, BatchSampler
from gns_kan.data.state import State
from gns_kan.model.simulator import Simulator
from gns_kan.runtime.ranks import Ranks
from gns_kan.runtime.signals import init_loader_worker
from gns_kan.train.cuda_graph_loss import CudaGraphLoss, is_small, padded
from gns_kan.train.loss import Loss, loss_inputs
from gns_kan.train.settings import Recipe, Run

MOST_DEFAULT_WORKERS = 8


class Objective(Protocol):
    """What a run minimises, together with the data that it does so on."""

    samples_seen: int
    """By all ranks, since the run began."""

    def backward(self) -> Tensor:
        """Set the gradients for the next step, and return this rank's loss."""

    def state(self) -> dict[int, Any] | None:
        """What resuming needs beside `samples_seen`."""

    def close(self) -> None: ...


def distributed(loss: nn.Module, simulator: Simulator, ranks: Ranks) -> nn.Module:
    """`loss`, with its gradients averaged over the ranks."""
    if ranks.group is None:
        return loss
    option = "forward_sync_buffers" if torch.__version__ >= "2.13" else "broadcast_buffers"
    constant_buffers: dict[str, Any] = {option: False}
    has_own_updater = simulator.architecture.updater is not None
    return DistributedDataParallel(loss, find_unused_parameters=has_own_updater, **constant_buffers)


def gradient_pass(loss: nn.Module, last: bool) -> AbstractContextManager[None]:
    """For one forward and backward pass of a step. The ranks average their gradients only in the `last`."""
    return loss.no_sync() if isinstance(loss, DistributedDataParallel) and not last else nullcontext()


class OneStepObjective:
    """The loss on the samples after the first `samples_seen`. On a GPU it never waits for the device."""

    def __init__(
        self, loss: Loss, sampler: BatchSampler, recipe: Recipe, run: Run, ranks: Ranks, samples_seen: int
    ) -> None:
        self.samples_seen = samples_seen
        simulator = loss.simulator
        gpu = simulator.device.type == "cuda"
        # A user's own function takes the moving particles alone, whose number a recording cannot follow.
        replayed = gpu and run.cuda_graphs and simulator.replayable and loss.function is None
        with torch.cuda.device_of(simulator.known_types):  # which need not be the current GPU
            self.loss = distributed(CudaGraphLoss(loss) if replayed else loss, simulator, ranks)
        workers = run.loader_workers
        if workers is None:  # for a GPU, one on each of the rank's cores but the one that it needs itself
            workers = min(MOST_DEFAULT_WORKERS, ranks.cores - 1) if gpu else 0
        rank_batches = sampler.rank_batches(
            recipe.batch_size, samples_seen, ranks.rank, ranks.size, recipe.accumulate, recipe.batch_particles
        )
        loader = torch.utils.data.DataLoader(
            Batches(sampler.samples, sampler.seed),
            batch_size=None,
            sampler=rank_batches,
            collate_fn=partial(_collate, replayed=replayed),
            num_workers=workers,
            # A forked worker shares the data, starts at once, and sees its rank end. Python's own default does none.
            multiprocessing_context="fork" if workers and sys.platform == "linux" else None,
            worker_init_fn=init_loader_worker,
            pin_memory=gpu,
        )
        self.batches = iter(loader)

    def backward(self) -> Tensor:
        passes, self.samples_seen = next(self.batches)
        losses = []
        for batch in passes:
            with gradient_pass(self.loss, last=batch is passes[-1]):
                loss = self.loss(batch)
                loss.backward()
            losses.append(loss.detach())
        return torch.stack(losses).sum()

    def state(self) -> None:
        return None

    def close(self) -> None:
        """End the loader's workers."""
        getattr(self.batches, "_shutdown_workers", lambda: None)()


def _collate(loaded: tuple[list[Batch], int], replayed: bool) -> tuple[list[State], int]:
    """Each batch as the loss takes it, padded if it will be replayed."""
    batches, samples_seen = loaded
    passes = map(loss_inputs, batches)
    return [padded(batch) if replayed and is_small(batch) else batch for batch in passes], samples_seen
