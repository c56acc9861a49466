"""The learning rate over a run."""

from gns_kan.train.settings import Recipe

WARM_UP = 0.02
"""The share of a run over which the fitted schedule rises."""


def learning_rate(recipe: Recipe, step: int, progress: float) -> float:
    """The rate for `step`, which starts when `progress` (0 to 1) of the run's steps or minutes are used."""
    if recipe.lr_schedule == "exponential":
        return recipe.lr_init * recipe.lr_decay ** (step / recipe.lr_decay_steps)
    rise = min(0.01 + progress / WARM_UP, (step + 1) / 20)  # compiling can use up the first share of the minutes
    return recipe.lr_init * min(rise, 1.0, (1 - progress) / (1 - WARM_UP))
