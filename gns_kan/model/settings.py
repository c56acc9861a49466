"""Settings of a simulator's network, and of finding a trained one."""

from dataclasses import dataclass
from typing import Any, Literal

from gns_kan.data.trajectory import INITIAL_FRAMES
from gns_kan.runtime.errors import InputError, require_at_least_zero, require_positive

EdgeUpdate = Literal["residual", "doubled"]
Activation = Literal["silu", "relu"]

PLAIN_GNS: dict[str, Any] = {
    "velocities": 5,
    "grid_range": 1.0,
    "unit_spline_scalers": False,
    "coarse_blocks": 0,
    "relative_velocity": False,
    "galilean": False,
    "pair_forces": False,
    "static_friction": False,
    "overlap_limit": False,
}
"""The network of the paper and of geoelements/gns."""

EARLIER_ARCHITECTURE: dict[str, Any] = {"static_friction": False, "overlap_limit": False}
"""What a model or a run has if its file is older than these settings."""

PRESET_SIZES: dict[str, dict[str, Any]] = {
    "small": {
        "latent_size": 32,
        "blocks": 2,
        "coarse_blocks": 3,
        "kan_hidden_dim": 16,
        "mlp_hidden_dim": 64,
        "mlp_hidden_layers": 1,
    },
    "base": {},
}

GRID_GRAPH: dict[str, Any] = {
    "network": "grid_graph",
    "latent_size": 16,
    "mlp_hidden_dim": 64,
    "mlp_hidden_layers": 1,
    "kan_hidden_layers": 0,
}
"""The network of the preset `fast`."""

NETWORK_SETTINGS = {
    "radius_graph": (
        "blocks",
        "coarse_blocks",
        "velocities",
        "relative_velocity",
        "galilean",
        "pair_forces",
        "static_friction",
        "overlap_limit",
        "edge_update",
    ),
    "grid_graph": ("levels", "coarse_latent_size", "cell_size", "frames_per_step", "exact_flight"),
}
"""The settings that only one network has."""


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """Architecture"""

    use_kan: Literal[0, 1] = 0
    """1 for KAN updaters, 0 for MLPs."""
    updater: str | None = None
    """In place of use_kan: kan, mlp, or in Python a name given to `gns_kan.register_updater`."""
    network: str = "radius_graph"
    """radius_graph passes messages among particles. grid_graph, which `fast` has, does so among grid nodes."""
    latent_size: int = 128
    """Width of the node and edge latents."""
    blocks: int = 10
    """Rounds of message passing."""
    coarse_blocks: int = 6
    """Rounds of message passing among clusters of particles, after the first block. Each reaches 5 radii."""
    kan_hidden_dim: int = 64
    """Width of each KAN's hidden layer; 0 means 2n+1 for n inputs."""
    kan_hidden_layers: int = 1
    """Hidden layers in each KAN."""
    grid_size: int = 5
    """Spline intervals on the grid."""
    grid_range: float = 4.0
    """The grid reaches this far each way from 0. Beyond it a KAN has only SiLU, which hides negative inputs."""
    unit_spline_scalers: bool = True
    """Start the splines' scalers at 1. Small random ones, as efficient-kan's, slow the splines' learning."""
    spline_order: int = 3
    """3 is cubic, which has the fastest kernels."""
    mlp_hidden_dim: int = 128
    """Width of each MLP's hidden layers."""
    mlp_hidden_layers: int = 2
    """Hidden layers in each MLP."""
    activation: Activation = "silu"
    """Of the MLPs."""
    velocities: int = 2
    """Past velocities that a particle's features hold, 1 to 5."""
    relative_velocity: bool = True
    """Add the sender's velocity less the receiver's to the edge features."""
    galilean: bool = True
    """Show a particle's own velocity only near a wall, and its history as accelerations."""
    pair_forces: bool = True
    """Decode equal and opposite forces on edges, and forces on nodes only near walls."""
    static_friction: bool = True
    """Learn a speed under which a particle that is held up against gravity stops exactly. --init_from can add it."""
    overlap_limit: bool = True
    """If a feature is named radius, push apart grains that overlap more than in training. --init_from can add it."""
    position_input: bool = False
    """Show a particle's position, for a force field. Training turns this on if the data needs it."""
    edge_update: EdgeUpdate = "residual"
    """`doubled` is a fault of some geoelements/gns versions, which their checkpoints need."""
    levels: int = 4
    """Of the grid graph: nested grids, each with nodes twice as far apart. Messages go about 2^(levels + 1) cells."""
    coarse_latent_size: int | None = None
    """Of the grid graph: the width of the levels above the finest. By default twice latent_size."""
    cell_size: float | None = None
    """Of the grid graph's finest level. By default two particle spacings."""
    frames_per_step: int | None = None
    """Of the grid graph, 2 to 64. By default the frames in which particles usually go about a cell."""
    exact_flight: bool = True
    """Of the grid graph: a body that nothing has touched flies freely. Training turns this off if the data's do not."""

    @property
    def updater_name(self) -> str:
        return self.updater or ("kan" if self.use_kan else "mlp")

    def __post_init__(self) -> None:
        if self.updater is not None:  # one way to say each thing, so that settings compare
            object.__setattr__(self, "use_kan", int(self.updater == "kan"))
        if self.updater in ("kan", "mlp"):
            object.__setattr__(self, "updater", None)
        require_positive(self, "latent_size", "blocks", "grid_size", "grid_range", "spline_order", "mlp_hidden_dim")
        require_at_least_zero(self, "coarse_blocks", "kan_hidden_dim", "kan_hidden_layers", "mlp_hidden_layers")
        require_positive(self, "cell_size", "coarse_latent_size")
        if not 1 <= self.levels <= 10:
            raise InputError(f"--levels must be 1 to 10, got {self.levels}")
        if self.frames_per_step is not None and not 2 <= self.frames_per_step <= 64:
            raise InputError(f"--frames_per_step must be 2 to 64, got {self.frames_per_step}")
        if self.galilean and not self.relative_velocity:
            raise InputError("without --relative_velocity the network would see no motion; pass --galilean false too")
        if not 1 <= self.velocities < INITIAL_FRAMES:
            raise InputError(f"--velocities must be 1 to {INITIAL_FRAMES - 1}, got {self.velocities}")


@dataclass(frozen=True, kw_only=True)
class ModelSource:
    """Model"""

    model_path: str = "models"
    """The folder of checkpoints."""
    model_file: str | None = None
    """latest (the default), best, or a file: ours or a geoelements/gns one, by path or in model_path. Or one in the
    package: soil-2d, soil-3d, water-2d or pretrained."""
    data_path: str | None = None
    """The dataset folder."""
    edge_update: EdgeUpdate | None = None
    """For a bare state dict: whether its edge latents were doubled. By default the data decides, if it can."""
    noise_std: float | None = None
    """For a bare state dict: the noise that it was trained with. By default 6.7e-4."""
    activation: Activation | None = None
    """For a bare MLP state dict: its activation. By default relu."""
