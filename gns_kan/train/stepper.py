"""One optimiser step after another: loader, loss, gradient averaging and optimiser."""

import os
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from gns_kan.data.samples import Batches, Samples
from gns_kan.model.simulator import Simulator
from gns_kan.runtime.devices import tensor_cores
from gns_kan.runtime.ranks import Ranks
from gns_kan.train.loss import Loss, ReplayedLoss, collate
from gns_kan.train.settings import Recipe, Run
from gns_kan.train.soap import SOAP


class Stepper:
    """Trains `simulator` where it lies, from step `first_step` of the run. A step never waits for the GPU."""

    def __init__(
        self,
        simulator: Simulator,
        samples: Samples,
        recipe: Recipe,
        run: Run,
        ranks: Ranks,
        precision: str = "auto",
        first_step: int = 0,
    ) -> None:
        gpu = simulator.embedding.weight.is_cuda
        replayed = gpu and run.cuda_graphs
        self.precision = precision if precision != "auto" else "tf32" if gpu else "fp32"
        loss = Loss(simulator, self.precision, run.checkpoint_activations)
        self.loss: nn.Module = ReplayedLoss(loss) if replayed else loss
        if ranks.distributed:
            option = "forward_sync_buffers" if torch.__version__ >= "2.13" else "broadcast_buffers"
            constant_buffers: dict[str, Any] = {option: False}
            self.loss = DistributedDataParallel(self.loss, **constant_buffers)
        self.optimizer: torch.optim.Optimizer = (
            SOAP(simulator.parameters(), recipe.lr_init, refresh=50 if gpu else 10)
            if recipe.optimizer == "soap"
            else torch.optim.Adam(simulator.parameters(), recipe.lr_init, fused=True)
        )
        self.batches = iter(
            torch.utils.data.DataLoader(
                Batches(samples, recipe.batch_size, run.seed, ranks.rank, ranks.size, recipe.favour_impacts),
                batch_size=None,
                sampler=range(first_step, 2**62),
                collate_fn=partial(collate, replayed=replayed),
                num_workers=_default_workers(gpu) if run.loader_workers is None else run.loader_workers,
                pin_memory=gpu,
            )
        )

    def step(self, learning_rate: float) -> Tensor:
        """Returns this rank's loss. The mean over ranks is the loss of the joined batch."""
        batch = next(self.batches)
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        self.optimizer.zero_grad()
        with tensor_cores(self.precision):
            loss = self.loss(*batch)
            loss.backward()
        self.optimizer.step()
        return loss.detach()


def _default_workers(gpu: bool) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(0, min(8, cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) - 1)) if gpu else 0
