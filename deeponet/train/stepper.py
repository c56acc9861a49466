"""One optimiser step."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from deeponet.model.network import DeepONet
from deeponet.train.examples import Examples
from deeponet.train.settings import Recipe
from gns_kan.optim.schedule import learning_rate
from gns_kan.optim.soap import SOAP


@lru_cache(maxsize=1)
def _epoch_order(seed: int, epoch: int, samples: int, device: torch.device) -> Tensor:
    return torch.from_numpy(np.random.default_rng([seed, 0, epoch]).permutation(samples)).to(device)


class Stepper:
    """A step's batch follows from the seed and the step's number alone, so a resumed run repeats an unbroken one."""

    def __init__(self, model: DeepONet, examples: Examples, recipe: Recipe) -> None:
        self.model = model
        self.examples = examples
        self.recipe = recipe
        self.device = examples.norms.device
        self.optimizer = (
            SOAP(model.parameters(), recipe.lr_init, eps=1e-12, refresh=20)
            if recipe.optimizer == "soap"
            else torch.optim.Adam(model.parameters(), recipe.lr_init, fused=True)
        )

    def __call__(self, step: int, progress: float) -> Tensor:
        """Take the step, which starts when the share `progress` of the budget is used, and return its loss."""
        rows = self._batch_samples(step)
        columns = self.examples.draw_points(rows, self.recipe.batch_points, [self.recipe.seed, 1, step])
        squares = self.examples.squared_errors(self.model, rows, columns)
        if self.recipe.loss == "mse":
            loss = squares.mean() / self.examples.values_per_sample
        else:
            loss = ((squares + 1e-20).sqrt() / self.examples.norms[rows]).mean()
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate(self.recipe, step, progress, fall_from=0)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def _batch_samples(self, step: int) -> Tensor:
        """The indices of the step's samples. An epoch drops its last batch if that is incomplete."""
        size = self.recipe.batch_size
        epoch, batch = divmod(step, max(1, len(self.examples) // size))
        order = _epoch_order(self.recipe.seed, epoch, len(self.examples), self.device)
        return order[batch * size : (batch + 1) * size]
