"""Settings of the rollout command."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from gns_kan.runtime.errors import InputError, require_positive


@dataclass(frozen=True, kw_only=True)
class Output:
    """Rollouts"""

    split: Literal["train", "valid", "test"] = "test"
    """The trajectories to predict."""
    output_path: str = "rollouts"
    """The folder for the files."""
    output_filename: str | None = None
    """Trajectory k goes to <output_filename>_ex<k>; by default rollout_ex<k>. A scene goes to its own file's name."""
    output_format: Literal["h5", "pkl", "vtu"] = "h5"
    """pkl is the pickle of geoelements/gns, and the default of `train --mode rollout`. vtu is h5 and a series."""
    render: bool = False
    """Also write a GIF of each rollout beside the truth."""
    overwrite: bool = False
    """Replace the earlier rollouts of this name, and delete their renderings and other formats."""
    split_scene: bool = False
    """Divide each scene among the ranks by space. Otherwise each rank takes whole trajectories."""

    @property
    def renderings(self) -> list[str]:
        """The formats in which each rollout is rendered."""
        wanted = {"gif": self.render, "vtu": self.output_format == "vtu"}
        return [kind for kind in wanted if wanted[kind]]

    def path(self, name: str) -> Path:
        return Path(self.output_path, f"{name}.{self.output_format.replace('vtu', 'h5')}")


@dataclass(frozen=True, kw_only=True)
class NewScene:
    """A new scene"""

    scene: str | None = None
    """A YAML file of bodies, obstacles, inlets and outlets, to roll out in place of a dataset."""
    steps: int | None = None
    """The frames to roll it out for. With neither this nor --seconds, it runs until the flow rests."""
    seconds: float | None = None
    """The time to roll it out for."""
    solver: bool = False
    """Run our MPM solver on it too, as the truth."""

    def __post_init__(self) -> None:
        check_duration(self)
        if self.scene is None and (self.steps or self.seconds or self.solver):
            raise InputError("--steps, --seconds and --solver need a --scene")


def check_duration(settings: Any) -> None:
    require_positive(settings, "steps", "seconds")
    if settings.steps and settings.seconds:
        raise InputError("give --steps or --seconds, not both")
