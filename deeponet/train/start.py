"""The model and the examples that a run starts from."""

import logging
from dataclasses import replace

import torch
from torch import Tensor

from deeponet.data.samples import Split
from deeponet.model.calibration import calibrated_model, with_hidden
from deeponet.model.checking import matched_split, warn_if_unfamiliar
from deeponet.model.network import DeepONet
from deeponet.model.settings import Architecture
from deeponet.train.encoding import basis_for, fit_remainder, in_branch_units, modal_examples, point_examples
from deeponet.train.examples import Examples
from deeponet.train.settings import Recipe
from deeponet.train.stepper import Stepper
from gns_kan.runtime.progress import progress_bar

log = logging.getLogger(__name__)

CANDIDATES = {"mlp": ([96] * 5, [256] * 2, [256]), "kan": ([48] * 3, [24] * 2, [64])}
"""The hidden widths that are tried, for each kind of network."""
TRIAL_SHARE = 0.25
"""A trial takes this share of the run's steps. Much shorter ones favour shallow networks."""
TRIAL_STEPS = 500
"""The most steps that a trial takes."""


def new_model(
    architecture: Architecture, recipe: Recipe, train: Split, valid: Split, device: torch.device
) -> tuple[DeepONet, Tensor | None]:
    """An untrained model on the CPU, and its POD basis if it has one. `train` is as `calibrated_model` needs it."""
    torch.manual_seed(recipe.seed)
    model, basis = calibrated_model(architecture, train)
    valid = matched_split(model, valid)
    valid_basis = basis_for(valid, train, basis)
    warn_if_unfamiliar(model, valid.flat_inputs(), valid.points.coordinates, "in the validation split, ")
    if basis is not None:
        validation = modal_examples(model, valid, valid_basis)
        fit_remainder(model, modal_examples(model, train, basis), validation)
        floor = float((validation.truncation_errors.sqrt() / validation.norms).mean())
        log.info("%d modes leave an error of %.2g %% on the validation samples", model.layout.modes, 100 * floor)
    if architecture.hidden is None:
        train_examples = prepare_examples(model, train, basis, device)
        valid_examples = prepare_examples(model, valid, valid_basis, device)
        model = with_hidden(model, _best_widths(model, recipe, train_examples, valid_examples))
    return model, basis


def prepare_examples(model: DeepONet, split: Split, basis: Tensor | None, device: torch.device) -> Examples:
    """The split as the branches train on it, on `device`. `model` must be on the CPU.

    `basis` is as `basis_for` gives it.
    """
    if model.architecture.trunk == "network":
        return point_examples(model, split).to(device)
    return in_branch_units(model, modal_examples(model, split, basis)).to(device)


def _best_widths(model: DeepONet, recipe: Recipe, train: Examples, valid: Examples) -> list[int]:
    """The candidate with the lowest validation error after a short trial."""
    candidates = CANDIDATES[model.architecture.network]
    errors = []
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
