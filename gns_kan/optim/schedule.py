"""The learning rate over a run."""

from typing import Protocol

WARM_UP = 0.02
"""The share of a run over which the fitted schedule rises."""
FEWEST_WARM_UP_STEPS = 20
"""The rise takes at least so many steps, as compiling alone can use up the first share of a run's minutes."""


class ScheduleSettings(Protocol):
    """The part of a training recipe that sets the learning rate."""

    @property
    def lr_init(self) -> float: ...
    @property
    def lr_schedule(self) -> str: ...
    @property
    def lr_decay(self) -> float: ...
    @property
    def lr_decay_steps(self) -> int: ...


def learning_rate(settings: ScheduleSettings, step: int, progress: float, *, fall_from: float = WARM_UP) -> float:
    """The rate for `step`, which starts when the share `progress` (0 to 1) of the run's budget is used.

    The exponential schedule multiplies `lr_init` by `lr_decay` over every `lr_decay_steps`. The fitted one warms up,
    and then follows the line that falls from `lr_init` at the share `fall_from` of the run to 0 at its end.
    """
    if settings.lr_schedule == "exponential":
        return settings.lr_init * settings.lr_decay ** (step / settings.lr_decay_steps)
    rise = min(0.01 + progress / WARM_UP, (step + 1) / FEWEST_WARM_UP_STEPS)
    fall = (1 - progress) / (1 - fall_from)
    return settings.lr_init * min(rise, 1.0, fall)
