"""What a rollout warned of. Reading it from a file needs no torch, unlike the monitor that finds it."""

from typing import NamedTuple


class RolloutWarnings(NamedTuple):
    wall_escapes: int
    """Particles that got as far past a wall as any did in training: held there, or gone further."""
    wall_limit_hits: int
    """How often the wall limit held a particle back, summed over frames."""
    warnings: list[str]
