"""Forces that neither walls nor other particles exert, such as a drag or those of a rotating frame."""

import torch
from torch import Tensor, nn

from gns_kan.data.metadata import Metadata
from gns_kan.data.outside_forces import robust_fit
from gns_kan.model.network import updater
from gns_kan.model.settings import Architecture


class OutsideForces(nn.Module):
    """A particle's normalised acceleration from its own velocity, its type and material, and perhaps its position.

    It sees no other particle, so what the particles do to each other is left to the pair forces. It starts at zero.
    """

    centre: Tensor
    half_size: Tensor

    def __init__(self, architecture: Architecture, metadata: Metadata, property_width: int) -> None:
        super().__init__()
        self.with_position = architecture.outside_forces == "position"
        state_width = metadata.dim * (2 if self.with_position else 1)
        self.linear = nn.Linear(state_width, metadata.dim)
        self.function = updater(architecture, state_width + property_width, metadata.dim)
        for name, parameter in [*self.linear.named_parameters(), *self.function.layers[-1].named_parameters()]:
            if name != "spline_scaler":  # it multiplies the spline's weights, which would get no gradient
                nn.init.zeros_(parameter)
        # Saved with the weights, so that a force field stays where it is when the walls are moved.
        bounds = torch.tensor(metadata.bounds, dtype=torch.float64)
        self.register_buffer("centre", bounds.mean(dim=1))
        self.register_buffer("half_size", (bounds.diff(dim=1)[:, 0] / 2).clamp(min=metadata.radius))

    def forward(self, position: Tensor, velocity: Tensor, properties: Tensor) -> Tensor:
        """`position` and the normalised `velocity` are [particles, dim], and `properties` [particles, width]."""
        state = self._state(position, velocity).to(properties)
        return self.linear(state).to(properties) + self.function(torch.cat([state, properties], dim=1)).to(properties)

    def fit_linear_part(self, position: Tensor, velocity: Tensor, acceleration: Tensor) -> None:
        """Start from the best linear law, which is exact for Stokes drag and for a rotating frame.

        All are [samples, dim], and the last two normalised.
        """
        inputs = torch.cat([self._state(position, velocity), torch.ones_like(velocity[:, :1])], dim=1)
        fit = torch.from_numpy(robust_fit(inputs.numpy(), acceleration.numpy(), cutoff=1e-3))
        self.linear.load_state_dict({"weight": fit[:-1].T, "bias": fit[-1]})

    def _state(self, position: Tensor, velocity: Tensor) -> Tensor:
        if not self.with_position:
            return velocity
        return torch.cat([velocity, (position - self.centre.to(position)) / self.half_size.to(position)], dim=1)
