"""How long a run may take: a number of steps, and perhaps a number of minutes."""

from typing import Protocol


class Budget(Protocol):
    """The settings that end a run, whichever is reached first."""

    @property
    def ntraining_steps(self) -> int: ...
    @property
    def max_minutes(self) -> float | None: ...


def share_used(budget: Budget, steps: int, seconds: float) -> float:
    """The share of the budget that so many steps and seconds use. It is exactly 1 once the run is over."""
    share_of_steps = steps / budget.ntraining_steps
    share_of_time = seconds / 60 / budget.max_minutes if budget.max_minutes else 0.0
    return min(1.0, max(share_of_steps, share_of_time))
