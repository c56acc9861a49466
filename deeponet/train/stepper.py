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
def _order(seed: int, epoch: int, samples: int, device: torch.device) -> Tensor:
    return torch.from_numpy(np.random.default_rng([seed, 0, epoch]).permutation(samples)).to(device)


class Stepper:
    """A step's batch follows from the seed and the step's number alone, so a resumed run repeats an unbroken one."""

    def __init__(self, model: DeepONet, examples: Examples, recipe: Recipe) -> None:
        self.model, self.examples, self.recipe = model, examples, recipe
        self.optimizer = (
            SOAP(model.parameters(), recipe.lr_init, eps=1e-12, refresh=20)
            if recipe.optimizer == "soap"
            else torch.optim.Adam(model.parameters(), recipe.lr_init, fused=True)
        )

    def __call__(self, step: int, progress: float) -> Tensor:
        """Take the step, and return its loss."""
        examples, recipe, device = self.examples, self.recipe, self.examples.norms.device
        batches = max(1, len(examples) // recipe.batch_size)  # an epoch leaves out the few samples that are over
        epoch, start = step // batches, step % batches * recipe.batch_size
        rows, columns = _order(recipe.seed, epoch, len(examples), device)[start : start + recipe.batch_size], None
        if examples.targets.dim() > 2 and len(examples.points) > recipe.batch_points:
            drawn = np.random.default_rng([recipe.seed, 1, step]).choice(
                len(examples.points), recipe.batch_points, False
            )
            columns = torch.from_numpy(drawn).to(device)

        squares = examples.squared_errors(self.model, rows, columns)
        if recipe.loss == "mse":
            loss = squares.mean() / (len(examples.points) * len(self.model.fields))
        else:
            loss = ((squares + 1e-20).sqrt() / examples.norms[rows]).mean()
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate(recipe, step, progress, fall_from=0)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss.detach()
