"""Settings of a training run, and the presets."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from gns_kan.model.settings import GRID_GRAPH, NETWORK_SETTINGS, PLAIN_GNS, PRESET_SIZES, Architecture
from gns_kan.runtime.errors import InputError, require_at_least_zero, require_positive
from gns_kan.runtime.keywords import flag_types
from gns_kan.runtime.settings import Hardware, Launch, build

Preset = Literal["base", "small", "fast", "kan-64", "mlp-128", "mlp-256", "mlp-128-128"]


@dataclass(frozen=True, kw_only=True)
class Job:
    """Job"""

    mode: Literal["train", "valid", "rollout"] = "train"
    """`valid` prints the rollout error on the valid split; `rollout` writes the test split's rollouts."""
    preset: Preset = "base"
    """The defaults of the other flags; those shown are of `base`. `small` and `fast` learn in minutes on a CPU."""


@dataclass(frozen=True, kw_only=True)
class Run:
    """Run"""

    data_path: str | None = None
    """The dataset folder. Without one, `small` trains on generated sand."""
    model_path: str = "models"
    """The folder for checkpoints and TensorBoard events."""
    model_file: str | None = None
    """The checkpoint to go on from. By default the latest in model_path, if there is one."""
    train_state_file: str | None = None
    """The optimiser state to go on from, or `latest`. By default the one saved with model_file."""
    init_from: str | None = None
    """Fine-tune: start a new run from the network in this file (ours or a geoelements/gns one), or `pretrained`."""
    ntraining_steps: int = 100_000
    """The step to stop at."""
    max_minutes: float | None = None
    """Stop after this long instead, or sooner if ntraining_steps is given too."""
    nsave_steps: int = 5000
    """Steps between checkpoints. The last step is always saved."""
    keep_checkpoints: int | None = None
    """Delete all but this many of the last checkpoints, and the best. By default none is deleted."""
    validation_interval: int | None = None
    """Steps between validation rollouts; by default nsave_steps. 0 turns them off."""
    validation_rollouts: int = 8
    """How many trajectories of the valid split are rolled out."""
    seed: int = 0
    """Decides the first weights, the order of samples and the noise."""
    loader_workers: int | None = None
    """Processes that build graphs ahead of each rank. By default none on a CPU, and up to 8 for a GPU."""
    cuda_graphs: bool = True
    """On a GPU, pad small batches and replay their forward and backward pass as a CUDA graph."""
    checkpoint_activations: bool = False
    """Recompute each block in the backward pass: a third more time, for much less memory."""

    def __post_init__(self) -> None:
        require_positive(
            self, "ntraining_steps", "max_minutes", "nsave_steps", "keep_checkpoints", "validation_rollouts"
        )
        require_at_least_zero(self, "seed", "validation_interval", "loader_workers")

    @property
    def steps_between_validations(self) -> int:
        return self.nsave_steps if self.validation_interval is None else self.validation_interval


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Recipe"""

    batch_size: int = 4
    """Samples in each rank's batch, on average: they are dealt so that ranks get similar numbers of particles."""
    batch_particles: int | None = None
    """In place of batch_size, fill each rank's batch up to about this many particles."""
    accumulate: int = 1
    """Batches whose gradients each rank adds up for one step."""
    frame_stride: int = 1
    """Learn to step over this many frames at once; rollouts hold every such frame. --init_from brings its own."""
    radius: float | None = None
    """In place of the metadata's default_connectivity_radius."""
    recompute_statistics: bool = False
    """Take the statistics from the training positions, and not from the metadata."""
    noise_std: float | None = None
    """Of the noise on the last input velocity, in length per frame. By default from the data's acc_std."""
    optimizer: Literal["soap", "adam"] = "soap"
    """SOAP is Adam in the eigenbasis of the gradients' covariance."""
    soap_refresh: int = 10
    """Steps between updates of that eigenbasis. A run that goes on keeps its own, unless this is given."""
    lr_init: float = 1e-3
    """The highest learning rate."""
    lr_schedule: Literal["fitted", "exponential"] = "fitted"
    """`fitted` warms up, then falls to 0 at the end of the run. `exponential` follows lr_decay."""
    lr_decay: float = 0.1
    """The exponential schedule multiplies the rate by this over each lr_decay_steps. Giving either selects it."""
    lr_decay_steps: int = 5_000_000
    """See lr_decay."""
    favour_impacts: bool = True
    """Draw frames far more often the stronger their acceleration, and not evenly."""
    robust_loss: bool = True
    """Minimise the length of each particle's error, and not its square."""
    field_weight: float = 0.5
    """Of each predicted field's error in the loss, beside that of the acceleration."""
    unroll_steps: int = 10
    """End by training on the model's own rollouts, with gradients through this many steps. 0 leaves that out."""
    one_step_share: float = 0.4
    """The share of the work that one-step training has before that. It is 0 with --init_from and --unroll_steps."""
    unroll_lr_ratio: float = 0.05
    """The highest learning rate on rollouts that follow one-step training, over lr_init."""
    look_ahead: float = 3.0
    """On rollouts, an error in velocity counts as the distance that it makes in this many times unroll_steps."""
    density_weight: float = 1.0
    """Of the error of the density in the grid graph's loss. It keeps particles from clumping."""
    spread_weight: float = 0.0
    """For grains: of the error of the sorted coordinates in the loss on rollouts. It keeps the front from lagging."""
    feature_noise: float = 0.0
    """For grains: shift a training rollout's features by this share of their spread over runs, and shuffle radii."""
    weight_decay: float = 0.0
    """For grains: each step shrinks the weights by this times the learning rate. Not with an optimiser of your own."""
    restart_rate: float = 0.0
    """The chance that a training rollout gives way to a new one from true frames, at each of its segments."""
    mirror: bool = False
    """Train on mirror images of rollouts too; the grid graph ties its weights instead. Not if the side walls differ."""
    hold_at_rest: bool = True
    """Take training rollouts past the end of a trajectory that has come to rest, and penalise any motion there."""
    known_gravity: bool = True
    """Learn only what adds to gravity, where the metadata gives it or free flight shows it."""
    outside_forces: bool = True
    """Where the data shows a drag or a force field, add a law that fits it, or let the network see what it needs."""
    wall_limit: bool = True
    """Keep rollouts within the bounds plus the overshoot seen in training."""

    def __post_init__(self) -> None:
        require_positive(
            self,
            "batch_size",
            "batch_particles",
            "accumulate",
            "frame_stride",
            "radius",
            "soap_refresh",
            "field_weight",
            "lr_init",
            "unroll_lr_ratio",
            "lr_decay",
            "lr_decay_steps",
        )
        require_at_least_zero(self, "noise_std", "unroll_steps", "look_ahead", "restart_rate")
        require_at_least_zero(self, "density_weight", "spread_weight", "feature_noise", "weight_decay")
        if not 0 <= self.one_step_share < 1:
            raise InputError(
                f"--one_step_share must be 0 or more and under 1, got {self.one_step_share}; "
                "for one-step training alone, pass --unroll_steps 0"
            )

    @property
    def has_two_stages(self) -> bool:
        """Whether one-step training comes first, and training on rollouts follows it."""
        return self.unroll_steps > 0 and self.one_step_share > 0


TRAINING_GROUPS = Job, Run, Recipe, Architecture, Hardware, Launch

_PAPER = {
    **PLAIN_GNS,
    "ntraining_steps": 2_000_000,
    "batch_size": 2,
    "noise_std": 6.7e-4,
    "optimizer": "adam",
    "lr_init": 1e-4,
    "lr_schedule": "exponential",
    "favour_impacts": False,
    "robust_loss": False,
    "unroll_steps": 0,
    "known_gravity": False,
    "outside_forces": False,
    "wall_limit": False,
}

PRESETS: dict[str, dict[str, Any]] = {
    "base": {},
    "small": {**PRESET_SIZES["small"], "batch_size": 2, "lr_init": 5e-3, "ntraining_steps": 6000, "nsave_steps": 2000},
    "fast": {
        **GRID_GRAPH,
        "batch_size": 8,
        "lr_init": 7e-3,
        "soap_refresh": 20,
        "unroll_steps": 2,
        "one_step_share": 0.0,
        "look_ahead": 1.0,
        "restart_rate": 0.3,
        "spread_weight": 0.15,
        "feature_noise": 0.4,
        "weight_decay": 0.1,
        "mirror": True,
        "ntraining_steps": 20_000,
    },
    "kan-64": {**_PAPER, "use_kan": 1},
    "mlp-128": {**_PAPER, "use_kan": 0, "mlp_hidden_layers": 1},
    "mlp-256": {**_PAPER, "use_kan": 0, "mlp_hidden_layers": 1, "mlp_hidden_dim": 256},
    "mlp-128-128": {**_PAPER, "use_kan": 0},
}


def with_preset(preset: str, given: dict[str, Any]) -> dict[str, Any]:
    """The given settings over the preset's, and over what they imply."""
    implied: dict[str, Any] = {}
    if "lr_decay" in given or "lr_decay_steps" in given:
        implied["lr_schedule"] = "exponential"
    if preset == "small" and given.get("updater", "kan" if given.get("use_kan") else "mlp") == "kan":
        implied["lr_init"] = 3e-3
    if given.get("unroll_steps") and given.get("init_from"):
        implied["one_step_share"] = 0.0
    if preset == "small" and given.get("unroll_steps") != 0 and (implied | given).get("one_step_share") == 0:
        implied |= {"lr_init": 4e-4, "batch_size": 3, "ntraining_steps": 600, "nsave_steps": 200}
    if given.get("max_minutes") is not None:
        implied["ntraining_steps"] = 10**12
    values = PRESETS[preset] | implied | given
    _refuse_other_network(preset, given, values)
    return values


def _refuse_other_network(preset: str, given: Mapping[str, Any], values: Mapping[str, Any]) -> None:
    """Settings that would have no effect, or that would train the network badly."""
    network = values.get("network", Architecture.network)
    if (network == "grid_graph") != (preset == "fast"):
        raise InputError(f"--preset {preset} does not go with --network {network}; --preset fast has the grid graph")
    if preset != "fast":
        for name in sorted(given.keys() & {*NETWORK_SETTINGS["grid_graph"], "density_weight"}):
            raise InputError(f"--{name} is a setting of the grid graph; pass --preset fast, or leave it out")
        return
    for name in sorted(given.keys() & {*NETWORK_SETTINGS["radius_graph"], "noise_std"}):
        raise InputError(f"--{name} is a setting of the radius graph, and --preset fast has none; leave it out")
    if values["one_step_share"] or not values["unroll_steps"]:
        raise InputError("--preset fast trains on rollouts alone, so it takes no --one_step_share or --unroll_steps 0")


def earlier_settings(given: Mapping[str, Any]) -> tuple[Recipe, Run]:
    """What these flags gave before runs had two stages. A run that was begun then goes on with that."""
    earlier = {"unroll_steps": 0, "one_step_share": 0.0, "hold_at_rest": False}
    values = with_preset(given.get("preset", "small"), earlier | dict(given))
    return build(Recipe, values), build(Run, values)


def trainer_arguments(given: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `Trainer` for the train command's flags. Bad values are refused before torch is imported."""
    names = flag_types(TRAINING_GROUPS)
    flags = {name: value for name, value in given.items() if name in names}
    data_path = flags.pop("data_path", None)
    flags.setdefault("model_path", Run.model_path)
    flags.setdefault("preset", "small" if data_path is None else Job.preset)
    for group in TRAINING_GROUPS:
        build(group, with_preset(flags["preset"], flags))
    return flags | {"data": data_path}
