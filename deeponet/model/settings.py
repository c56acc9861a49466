"""The shape of a DeepONet."""

from dataclasses import dataclass
from typing import Literal

from gns_kan.runtime.errors import InputError, require_at_least_zero, require_positive

MOST_CENTRES = 8192


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """Architecture"""

    network: Literal["mlp", "kan"] = "mlp"
    """The kind of network in the branches, and in the trunk if that is a network."""
    hidden: list[int] | None = None
    """The widths of the hidden layers; 0 means 2n+1. By default short trial runs choose them, on validation data."""
    modes: int = 128
    """p, the number of terms in the sum. A POD trunk drops those that the data does not need."""
    trunk: Literal["pod", "network"] = "pod"
    """`pod` is the training outputs' principal modes, with a spline between the points. `network` is trained,
    and is the default for samples with too few points of their own."""
    centres: int = 4096
    """A POD trunk's spline goes through all points if there are at most this many, and is else a least-squares fit."""
    linear: bool = True
    """With a POD trunk, fit a linear map first, so that the branches learn only what it leaves."""
    components: int = 128
    """Reduce each input to at most this many principal components. 0 gives the branches all sensors."""
    combine: Literal["product", "sum"] = "product"
    """How the branches of several inputs are joined. A product is followed by a linear layer."""
    product_width: int = 256
    """The number of outputs of branches that are multiplied."""
    normalise: bool = True
    """Scale each input, each field and the points to about 1."""
    grid_size: int = 5
    """Spline intervals of a KAN branch."""
    trunk_grid_size: int = 5
    """Spline intervals of a KAN trunk."""

    def __post_init__(self) -> None:
        require_positive(self, "modes", "centres", "product_width", "grid_size", "trunk_grid_size")
        require_at_least_zero(self, "components")
        if min(self.hidden or [0]) < 0:
            raise InputError(f"--hidden must be widths of 0 or more, got {self.hidden}")
        if self.centres > MOST_CENTRES:
            raise InputError(f"--centres can be at most {MOST_CENTRES}, got {self.centres}")


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The sizes and names that come from the training data."""

    inputs: list[str]
    sensors: list[list[int]]
    """The shape of one sample of each input."""
    features: list[int]
    """How many numbers each branch takes."""
    fields: list[str]
    dim: int
    coordinates: list[str]
    """The names of the points' columns; empty if they were one array's, without names."""
    from_axes: bool
    """Whether the points were given as a grid's axes."""
    points_layout: str
    """How the training data had them: `shared`, `own` or `rows`."""
    points_shape: list[int]
    """The shape in the training data of one sample of one field."""
    modes: int
    centres: int
    spans: list[int]
    """How many directions of its training span each input keeps, where its components do not give them."""
