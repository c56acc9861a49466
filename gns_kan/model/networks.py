"""The architectures, each of which is a folder here with a subclass of `Simulator`."""

from collections.abc import Callable

from gns_kan.model.calibration import Calibration
from gns_kan.model.grid_graph.simulator import GridGraphSimulator
from gns_kan.model.radius_graph.simulator import RadiusGraphSimulator
from gns_kan.model.settings import Architecture
from gns_kan.model.simulator import Simulator
from gns_kan.runtime.errors import InputError

NETWORKS: dict[str, Callable[[Architecture, Calibration], Simulator]] = {
    "radius_graph": RadiusGraphSimulator,
    "grid_graph": GridGraphSimulator,
}


def build_simulator(architecture: Architecture, calibration: Calibration) -> Simulator:
    """A simulator with random weights."""
    if architecture.network not in NETWORKS:
        raise InputError(f"the network {architecture.network!r} is unknown; there are: {', '.join(NETWORKS)}")
    return NETWORKS[architecture.network](architecture, calibration)
