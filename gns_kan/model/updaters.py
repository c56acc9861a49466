"""The learned functions of a network: KANs, MLPs, or a kind that a user has registered."""

from collections.abc import Callable

from torch import nn

from gns_kan.model.settings import Architecture
from gns_kan.nn import KAN, MLP
from gns_kan.nn.network import Network, PlainNetwork
from gns_kan.runtime.errors import InputError


def _kan(architecture: Architecture, n_in: int, n_out: int) -> KAN:
    hidden = [architecture.kan_hidden_dim or 2 * n_in + 1] * architecture.kan_hidden_layers
    reach = architecture.grid_range
    network = KAN([n_in, *hidden, n_out], architecture.grid_size, architecture.spline_order, (-reach, reach))
    for name, parameter in network.named_parameters():
        if architecture.unit_spline_scalers and name.endswith("spline_scaler"):
            nn.init.ones_(parameter)
    return network


def _mlp(architecture: Architecture, n_in: int, n_out: int) -> MLP:
    hidden = [architecture.mlp_hidden_dim] * architecture.mlp_hidden_layers
    return MLP([n_in, *hidden, n_out], architecture.activation)


_UPDATERS: dict[str, Callable[[Architecture, int, int], Network]] = {"kan": _kan, "mlp": _mlp}


def register_updater[Factory: Callable[[int, int], nn.Module]](name: str) -> Callable[[Factory], Factory]:
    """A decorator that makes a module available as `updater=name`.

    The class, or the function that makes the module, is called with `(n_in, n_out)`. The module's `forward` takes
    [rows, n_in] and returns [rows, n_out]. A checkpoint holds only the name, so register it before loading one too.
    """
    if not isinstance(name, str) or name in ("", "kan", "mlp"):
        raise ValueError(f"an updater needs a name of its own, as in @register_updater('mine'); got {name!r}")

    def register(factory: Factory) -> Factory:
        _UPDATERS[name] = lambda architecture, n_in, n_out: PlainNetwork(factory(n_in, n_out))
        return factory

    return register


def activation_and_later_layers(architecture: Architecture, n_in: int, n_out: int) -> nn.Module:
    """What follows a linear layer that gives `n_in` values: the rest of an MLP, or a whole updater of another kind."""
    if architecture.updater_name != "mlp":
        return updater(architecture, n_in, n_out)
    later = MLP([n_in] * max(1, architecture.mlp_hidden_layers) + [n_out], architecture.activation)
    return nn.Sequential(later.activation, later) if architecture.mlp_hidden_layers else later


def updater(architecture: Architecture, n_in: int, n_out: int) -> Network:
    """A new function from [rows, n_in] to [rows, n_out], of the architecture's kind."""
    name = architecture.updater_name
    if name not in _UPDATERS:
        raise InputError(
            f"the updater {name!r} is unknown, and only {', '.join(_UPDATERS)} are; "
            "in Python, register it with gns_kan.register_updater first"
        )
    return _UPDATERS[name](architecture, n_in, n_out)
