"""One optimiser step after another: loader, loss, gradient averaging and optimiser."""

from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from gns_kan.data.batches import Batches, BatchSampler
from gns_kan.model.simulator import Simulator
from gns_kan.nn.compiling import explaining_compile_errors
from gns_kan.optim.soap import SOAP
from gns_kan.runtime.devices import tensor_cores
from gns_kan.runtime.ranks import Ranks
from gns_kan.runtime.signals import follow_rank
from gns_kan.train.loss import CudaGraphLoss, Loss, collate
from gns_kan.train.settings import Recipe, Run
from gns_kan.train.unroll import RolloutBuffer, UnrolledLoss


class Stepper:
    """Trains `simulator` where it lies, on the samples after the first `drawn`. A step never waits for the GPU."""

    def __init__(
        self,
        simulator: Simulator,
        order: BatchSampler,
        recipe: Recipe,
        run: Run,
        ranks: Ranks,
        precision: str = "auto",
        samples_seen: int = 0,
    ) -> None:
        gpu = simulator.embedding.weight.is_cuda
        replayed = gpu and run.cuda_graphs and not recipe.unroll_steps
        self.order, self.samples_seen, self.parameters = order, samples_seen, list(simulator.parameters())
        self.precision = precision if precision != "auto" else "tf32" if gpu else "fp32"
        loss = Loss(simulator, self.precision, run.checkpoint_activations, recipe.robust_loss)
        with torch.cuda.device_of(self.parameters[0]):  # which need not be the current GPU
            self.loss: nn.Module = CudaGraphLoss(loss) if replayed else loss
        self.pool, self.count = None, recipe.batch_size * ranks.size
        if steps := recipe.unroll_steps:
            self.loss = UnrolledLoss(simulator, steps, self.precision, run.checkpoint_activations)
            self.pool = RolloutBuffer(order, steps, ranks, self.parameters[0].device)
        self.unshared: Any = nullcontext
        if ranks.group is not None:
            option = "forward_sync_buffers" if torch.__version__ >= "2.13" else "broadcast_buffers"
            constant_buffers: dict[str, Any] = {option: False}
            self.loss = DistributedDataParallel(self.loss, **constant_buffers)
            self.unshared = self.loss.no_sync
        self.optimizer: Any = (
            SOAP(self.parameters, recipe.lr_init, refresh=recipe.soap_refresh)
            if recipe.optimizer == "soap"
            else torch.optim.Adam(self.parameters, recipe.lr_init, fused=True)
        )
        shares = order.shares(
            recipe.batch_size, samples_seen, ranks.rank, ranks.size, recipe.accumulate, recipe.batch_particles
        )
        workers = _default_workers(gpu, ranks) if run.loader_workers is None else run.loader_workers
        self.batches: Any = iter(
            torch.utils.data.DataLoader(
                Batches(order.samples, order.seed),
                batch_size=None,
                sampler=shares,
                collate_fn=partial(collate, replayed=replayed),
                num_workers=0 if self.pool else workers,
                worker_init_fn=follow_rank,
                pin_memory=gpu,
            )
        )

    def step(self, learning_rate: float) -> Tensor:
        """Returns this rank's loss and the gradient's norm. The mean over ranks is the loss of the joined batch.

        If the norm is not finite, which all ranks see alike, the weights stay as they are.
        """
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        self.optimizer.zero_grad()
        with tensor_cores(self.precision), explaining_compile_errors():
            loss = self._backward()
        gradients = [each.grad for each in self.parameters if each.grad is not None]
        norm = nn.utils.get_total_norm(gradients, foreach=True)
        if self.pool:  # gradients through many steps have spikes, which would silence the optimiser for long
            torch._foreach_div_(gradients, norm.clamp(min=1e-20))
        self.optimizer.found_inf = (~norm.isfinite()).float()  # as torch's gradient scaler tells a fused optimiser
        self.optimizer.step()
        return torch.stack([loss, norm])

    def _backward(self) -> Tensor:
        if self.pool:
            self.samples_seen += self.count
            return self.pool.backward(self.loss, self.samples_seen, self.count)
        (passes, self.samples_seen), losses = next(self.batches), []
        for inputs in passes:
            with nullcontext() if inputs is passes[-1] else self.unshared():
                loss = self.loss(*inputs)
                loss.backward()
            losses.append(loss.detach())
        return torch.stack(losses).sum()

    def state(self) -> dict[str, Any]:
        """What `restore` takes."""
        return {
            "drawn": self.samples_seen,
            "optimizer": self.optimizer.state_dict(),
            "pool": self.pool and self.pool.slots,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state["optimizer"])
        if self.pool:
            self.pool.slots = state.get("pool") or {}

    def close(self) -> None:
        """End the loader's workers."""
        getattr(self.batches, "_shutdown_workers", lambda: None)()


def _default_workers(gpu: bool, ranks: Ranks) -> int:
    """For a GPU, one loader worker on each of the rank's cores but the one that it needs itself, and at most 8."""
    return min(8, ranks.cores - 1) if gpu else 0
