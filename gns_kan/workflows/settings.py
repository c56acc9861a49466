"""Settings of the workflows that train several models: a comparison, and the demo."""

from dataclasses import dataclass

from gns_kan.runtime.errors import InputError, require_at_least_zero, require_positive


@dataclass(frozen=True, kw_only=True)
class Study:
    """Study"""

    data_path: str | None = None
    """The dataset. Models are chosen on its valid split, and reported on its test split."""
    models: list[str] | None = None
    """To train: presets, with :kan or :mlp to switch the updater, or YAML files. To load: run folders or files."""
    output_path: str = "comparison"
    """The folder for the runs, compare.html and compare.json. The same command goes on where it stopped."""
    ntraining_steps: int | None = None
    """Train each model for this many steps."""
    max_minutes: float | None = None
    """Train each model, anew, for this long."""
    seeds: int = 3
    """Runs of each model at each budget."""
    validation_interval: int | None = None
    """As for train. With 0, each run's last checkpoint is reported and not its best."""
    input_noise: float = 0.0
    """As for evaluate."""
    overwrite: bool = False
    """Replace an earlier compare.html and compare.json. Runs are never replaced."""

    def __post_init__(self) -> None:
        require_positive(self, "ntraining_steps", "max_minutes", "seeds")
        require_at_least_zero(self, "input_noise")
        if not self.data_path or not self.models:
            raise InputError("compare needs --data_path and --models, such as --models small:kan small:mlp")


@dataclass(frozen=True, kw_only=True)
class Demo:
    """Demo"""

    output_path: str | None = None
    """A new folder for everything. By default demo, or demo-2 and so on if that exists."""
    max_minutes: float = 3.0
    """Of training, for both models together."""
    pretrained: bool = False
    """Train nothing: show the sand model that comes with the package, on five new scenes."""

    def __post_init__(self) -> None:
        require_positive(self, "max_minutes")
