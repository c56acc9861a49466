"""What an output field may be called, and how messages list fields."""

import re
from collections.abc import Mapping

from gns_kan.runtime.errors import InputError

PATTERN = r"[A-Za-z][A-Za-z0-9_]{0,63}"
"""Such a name is safe as an HDF5 key, as the name of a VTU array, and as a word of an export's record."""
RESERVED = frozenset(
    {
        # A trajectory's and the particle state's own entries
        *("position", "positions", "particle_type", "particle_types", "material", "material_property"),
        *("mass", "masses", "batch", "ids", "acceleration"),
        # Those of a training sample, which is a graph of PyTorch Geometric
        *("pos", "x", "y", "edge_attr", "ptr", "num_nodes"),
        *("cluster", "cluster_sizes", "coarse_edge_index", "loss_weight"),
        "has_target",
        # The other arrays of a VTU series
        *("velocity", "displacement", "type"),
    }
)


def check_field_name(source: str, name: str) -> None:
    """`source` is the file or flag that gave the name."""
    if not re.fullmatch(PATTERN, name):
        raise InputError(
            f"{source}: a field cannot be called {name[:80]!r}; "
            "a name is a letter and then at most 63 letters, digits and underscores"
        )
    if name in RESERVED or name.endswith("edge_index"):
        raise InputError(f"{source}: a field cannot be called {name}, as the simulator uses that name itself")


def describe_fields(widths: Mapping[str, int]) -> str:
    """Such as "pressure, stress (6 values)"."""
    return ", ".join(name if width == 1 else f"{name} ({width} values)" for name, width in widths.items()) or "none"
