"""Settings of a back-analysis and of an ensemble."""

from dataclasses import dataclass
from typing import Literal

from gns_kan.rollout.settings import check_duration
from gns_kan.runtime.errors import InputError, require_at_least_zero, require_positive

MOST_SAMPLES = 100_000


@dataclass(frozen=True, kw_only=True)
class Inversion:
    """Back-analysis"""

    vary: list[str] | None = None
    """The parameters to fit and their bounds, such as sand.friction_angle=20:45 or barrier.shift.x=-0.05:0.1."""
    scene: str | None = None
    """The scene file. Without one, a trajectory of --data_path gives both the start and the observation."""
    steps: int | None = None
    """The step at which the scene's runout or deposit was observed. By default it is when the flow rests."""
    seconds: float | None = None
    """The same as a time."""
    observed: list[str] | None = None
    """Answers that were observed, such as travel=41 road.arrival_time=6.2 wall.peak_thrust=4e5."""
    runout: float | None = None
    """The observed (L - L0) / L0."""
    deposit: str | None = None
    """A file of points that fill the observed deposit evenly."""
    surface: str | None = None
    """In 2D, a file of points along the observed deposit's surface."""
    trajectory: str | None = None
    """A rollout file of the scene, whose truth, or else its prediction, was observed."""
    split: Literal["train", "valid", "test"] = "test"
    """Of --data_path."""
    index: int = 0
    """The trajectory in that split."""
    fit: Literal["trajectory", "deposit", "runout"] = "trajectory"
    """What to match of that trajectory."""
    samples: int | None = None
    """Rollouts spread over the bounds; as many again follow near the best. By default 10 for each parameter."""
    iterations: int | None = None
    """Rollouts with gradients after those, at most. By default 6; or none, for one parameter of a model of any size."""
    seed: int = 0
    """Decides the samples."""
    output_path: str = "inversion"
    """The folder for inversion.json and convergence.png."""
    overwrite: bool = False
    """Replace files of those names."""

    def __post_init__(self) -> None:
        check_duration(self)
        require_positive(self, "samples")
        require_at_least_zero(self, "index", "iterations", "seed")
        kinds = self.observed, self.runout, self.deposit, self.surface, self.trajectory
        observations = sum(value is not None for value in kinds)
        if not self.vary:
            raise InputError("--vary is missing: it names the parameters to fit, as in sand.friction_angle=20:45")
        if observations != (1 if self.scene else 0):
            raise InputError("--scene goes with one of --observed, --runout, --deposit, --surface and --trajectory")
        if self.runout is not None and not -1 < self.runout < float("inf"):
            raise InputError(f"--runout is (L - L0) / L0, so above -1; got {self.runout}")


@dataclass(frozen=True, kw_only=True)
class Members:
    """Ensemble"""

    scene: list[str] | None = None
    """One scene file, or several with the same bounds."""
    steps: int | None = None
    """The frames to roll each out for. With neither this nor --seconds, each runs until its flow rests."""
    seconds: float | None = None
    """The time to roll each out for."""
    vary: list[str] | None = None
    """Parameters to draw, such as sand.friction_angle=25:40 (uniform) or block.velocity.x=1+-0.2 (normal)."""
    samples: int = 32
    """Draws for each scene, with --vary."""
    seed: int = 0
    """Decides the draws."""
    output_path: str = "ensemble"
    """The folder for ensemble.json, reach.npz and reach.png."""
    overwrite: bool = False
    """Replace files of those names."""

    def __post_init__(self) -> None:
        check_duration(self)
        require_positive(self, "samples")
        require_at_least_zero(self, "seed")
        if not self.scene:
            raise InputError("--scene is missing")
        if len(self.scene) == 1 and not self.vary:
            raise InputError("an ensemble needs several scenes, or parameters to --vary")
        if self.samples > MOST_SAMPLES:
            raise InputError(f"--samples must be at most {MOST_SAMPLES:,}, got {self.samples}")
