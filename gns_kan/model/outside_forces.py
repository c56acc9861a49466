"""Forces that neither walls nor other particles exert, such as a drag or those of a rotating frame."""

import torch
from torch import Tensor, nn

from gns_kan.data.metadata import Metadata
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
        self.linear = nn.Linear(state_width, metadata.dim, bias=False)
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
        state = velocity.to(properties)
        if self.with_position:
            place = (position - self.centre.to(position)) / self.half_size.to(position)
            state = torch.cat([state, place.to(properties)], dim=1)
        return self.linear(state).to(properties) + self.function(torch.cat([state, properties], dim=1)).to(properties)
