"""The model and the examples that a run starts from."""

import logging
from dataclasses import replace

import torch
from torch import Tensor

from deeponet.data.splits import Split
from deeponet.model.calibration import calibrated, with_hidden
from deeponet.model.checking import matched_split, warn_if_unfamiliar
from deeponet.model.network import DeepONet
from deeponet.model.settings import Architecture
from deeponet.train.examples import Examples, examples_of, fit_remainder, for_branches
from deeponet.train.settings import Recipe
from deeponet.train.stepper import Stepper
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.progress import progress_bar

log = logging.getLogger(__name__)

CANDIDATES = {"mlp": ([96] * 5, [256] * 2, [256]), "kan": ([48] * 3, [24] * 2, [64])}
TRIAL_SHARE, TRIAL_STEPS = 0.25, 500
"""A trial takes this share of the run's steps, but at most so many. Much shorter ones favour shallow networks."""


def new_model(
    architecture: Architecture, recipe: Recipe, train: Split, valid: Split, device: torch.device
) -> tuple[DeepONet, Tensor | None]:
    """An untrained model on the CPU, and its POD basis if it has one."""
    torch.manual_seed(recipe.seed)
    model, basis = calibrated(architecture, train)
    valid = matched_split(model, valid)
    if not torch.equal(*[torch.tensor(each.points.coordinates) for each in (train, valid)]):
        raise InputError(f"{valid.where}: the points differ from those of {train.where}; training needs the same")
    warn_if_unfamiliar(model, valid.flat_inputs(), valid.points.coordinates, "in the validation split, ")
    if basis is not None:
        training, validation = (examples_of(model, each, basis) for each in (train, valid))
        fit_remainder(model, training, validation)
        floor = float((validation.leftovers.sqrt() / validation.norms).mean())
        log.info("%d modes leave an error of %.2g %% on the validation samples", model.layout.modes, 100 * floor)
    if architecture.hidden is None:
        hidden = _best_widths(model, recipe, *(ready(model, each, basis, device) for each in (train, valid)))
        model = with_hidden(model, hidden)
    return model, basis


def ready(model: DeepONet, split: Split, basis: Tensor | None, device: torch.device) -> Examples:
    """The split for `model`, which is on the CPU, to train on `device`."""
    return for_branches(model, examples_of(model, split, basis)).to(device)


def _best_widths(model: DeepONet, recipe: Recipe, train: Examples, valid: Examples) -> list[int]:
    candidates, errors = CANDIDATES[model.architecture.network], []
    steps = min(TRIAL_STEPS, max(1, round(TRIAL_SHARE * recipe.ntraining_steps)))
    with progress_bar("Trying widths", steps * len(candidates)) as bar:
        for hidden in candidates:
            trial = with_hidden(model, hidden).to(train.norms.device)
            stepper = Stepper(trial, train, replace(recipe, lr_schedule="fitted"))
            for step in range(steps):
                stepper(step, step / steps)
                bar.update()
            errors.append(valid.relative_error(trial))
            log.info("Hidden layers %s reach %.3g %% in %d steps", hidden, 100 * errors[-1], steps)
    return candidates[int(torch.tensor(errors).nan_to_num(torch.inf).argmin())]
