"""Static friction. A sum of learned forces is never exactly 0, so without it a deposit creeps for ever."""

import math

import torch
from torch import Tensor, nn

from gns_kan.model.calibration import Calibration
from gns_kan.model.settings import Architecture
from gns_kan.model.updaters import updater


class StaticFriction(nn.Module):
    """Stops a particle whose new speed is under a threshold, and leaves alone one at twice that speed or more.

    As in Coulomb's law, the threshold is a learned coefficient times the share of the particle's weight that its
    contacts bear. Pair forces add up to 0 over a body in flight, which therefore cannot hang in the air.
    """

    gravity: Tensor

    def __init__(self, architecture: Architecture, calibration: Calibration) -> None:
        super().__init__()
        assert calibration.gravity is not None
        self.function = updater(architecture, architecture.latent_size, 1)
        self.highest_threshold = 4.0  # in the speed that gravity gives in a frame
        self.gravity_size = math.hypot(*calibration.gravity) or 1.0
        self.register_buffer("gravity", torch.tensor(calibration.gravity, dtype=torch.float64), persistent=False)

    def forward(self, nodes: Tensor, contact: Tensor, new_velocity: Tensor) -> Tensor:
        """[particles, 1]: the share of `new_velocity` that is left. `contact` is the learned part of the acceleration.

        Both are [particles, dim], in the data's length and in frames.
        """
        down = (self.gravity / self.gravity_size).to(nodes)
        borne = (-(contact / self.gravity_size * down).sum(dim=1, keepdim=True)).clamp(0, 1)
        threshold = self.highest_threshold * torch.sigmoid(2 * self.function.on_rows(nodes).to(nodes) - 2) * borne
        squared_speed = (new_velocity / self.gravity_size).to(nodes).square().sum(dim=1, keepdim=True)
        speed = (squared_speed + 1e-12).sqrt()  # which has a gradient at rest too
        return (2 - 2 * threshold / speed).clamp(0, 1)
