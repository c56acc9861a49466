"""What the grid graph knows of a particle, and where the grid lies. Values on particles are [width, particles]."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gns_kan.boundary.solid import SIGHT
from gns_kan.data.metadata import FRICTION
from gns_kan.data.trajectory import KINEMATIC
from gns_kan.graph.grid import UNBOUNDED
from gns_kan.model.calibration import Calibration
from gns_kan.model.features import Features
from gns_kan.model.grid_graph.scales import usual_speed
from gns_kan.model.settings import Architecture
from gns_kan.nn.grid_layers import padded_width

MEMORY = 4
"""Numbers that each particle carries from step to step."""
WALL_REACH = 3.0
"""In cells."""
RIGID = 0.01
"""In usual speeds: particles whose velocities deviate by less than this move as one."""
SLOW = 0.1
"""In usual speeds: under about this, sliding friction fades."""
USUAL_DEPTH = 12.0
"""In cells. The network is shown the depth of material above a node as a multiple of this."""


class Placement(NamedTuple):
    """Of particles in the finest grid."""

    cells: Tensor
    """[dim, particles], whole numbers."""
    fractions: Tensor
    """[dim, particles]: how far into its cell each one is."""
    sizes: Tensor
    """[dim]: the nodes after which each axis wraps round."""


class GridFeatures(Features):
    """`channels` names each of a particle's inputs. Zeros follow, up to the `width`."""

    anchor_weights: Tensor
    anchor_offset: Tensor
    training_bounds: Tensor
    unbounded: Tensor
    wall_slopes: Tensor
    wall_mixing: Tensor
    moving_types: Tensor
    divisor: Tensor
    divisor_per_mass: Tensor
    rigid_weights: Tensor
    contact_weights: Tensor
    overburden_weights: Tensor

    def __init__(self, architecture: Architecture, calibration: Calibration) -> None:
        super().__init__(architecture, calibration)
        assert architecture.cell_size
        metadata = calibration.metadata
        dim = metadata.dim
        self.cell = architecture.cell_size
        self.speed = usual_speed(calibration)
        self.square_scale = 8.0  # divides the square speed, which would otherwise dwarf the other inputs
        self.spacing = metadata.spacing or self.cell / 2
        self.sight = SIGHT * self.spacing
        self.slow = SLOW
        self.up = metadata.down[0]
        names = calibration.material_names
        self.friction_column = names.index(FRICTION) if FRICTION in names else -1
        self.has_kinematic = KINEMATIC in calibration.particle_types
        moving_types = [kind for kind in calibration.particle_types if kind != KINEMATIC]
        moving_types = moving_types if len(moving_types) > 1 else []

        def vector(name: str) -> list[str]:
            return [f"{name} {axis}" for axis in "xyz"[:dim]]

        self.channels = ["mass", *vector("velocity"), "square speed"]
        self.channels += [f"memory {index}" for index in range(MEMORY)]
        self.channels += ["wall nearness", *vector("wall normal"), *vector("wall normal ahead")]
        if metadata.has_solids:
            self.channels += ["wall friction", *vector("wall velocity"), *vector("wall deflection")]
            self.channels += ["bed nearness", "bed friction", *vector("bed support"), "overburden"]
        self.channels += [f"feature {name}" for name in calibration.material_names]
        self.channels += [f"type {kind}" for kind in moving_types]
        self.channels += vector("position") if architecture.position_input else []
        self.channels += ["kinematic", *vector("kinematic velocity")] if self.has_kinematic else []
        self.width = padded_width(len(self.channels))

        # A node has the sums of some channels, of order 1 in a full cell, and the means of the others.
        summed = self._mask("mass", "kinematic")
        # Across gravity, the grid is symmetric in the box, so that it is the same for a mirrored scene.
        upright = ~calibration.across_gravity
        normals = np.kron(np.eye(2 * dim), [1, -1])
        precise = {
            "anchor_weights": np.where(upright[:, None], [1.0, 0.0], [0.5, 0.5]),
            "anchor_offset": np.where(upright, 2.0, -0.5)[:, None],
            "training_bounds": np.array(metadata.bounds, dtype=np.float64),
            "unbounded": np.full(dim, UNBOUNDED[dim]),
            "moving_types": np.array(moving_types, dtype=np.int64)[:, None],
        }
        single = {
            "wall_slopes": np.array([[-1.0], [1.0]]) / (WALL_REACH * self.cell),
            "wall_mixing": np.vstack([np.ones(4 * dim), normals]),
            "divisor": np.where(summed, 2**dim, 0.05),
            "divisor_per_mass": 1 - summed,
            "rigid_weights": self._mask("velocity") + RIGID**2 * self._mask("mass"),
            "contact_weights": self._mask("memory", "wall", "kinematic"),
            "overburden_weights": self._mask("overburden") / (2**dim * USUAL_DEPTH),
        }
        for name, value in precise.items():
            self.register_buffer(name, torch.tensor(value), persistent=False)
        for name, value in single.items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.get_default_dtype()), persistent=False)

    def _mask(self, *names: str) -> np.ndarray:
        """[width]: 1 for the channels whose names begin with one of `names`."""
        mask = np.zeros(self.width)
        mask[: len(self.channels)] = [channel.startswith(names) for channel in self.channels]
        return mask

    def placement(self, points: Tensor, bounds: Tensor, shift: Tensor | None = None) -> Placement:
        """Of `points` [dim, particles]. A periodic axis has a whole number of cells. `shift` moves the grid."""
        finite = torch.where(bounds.abs() < self.open_beyond, bounds, self.training_bounds)
        offsets = points - (finite * self.anchor_weights).sum(1, keepdim=True).to(points.dtype)
        if shift is not None:
            offsets = offsets + shift
        sizes = self.unbounded
        box = self.box(bounds)
        if box is None:
            in_cells = torch.add(self.anchor_offset.to(points.dtype), offsets, alpha=1 / self.cell)
        else:
            sizes = torch.where(self.periodic, (box / self.cell).round().long().clamp(min=1).minimum(sizes), sizes)
            sides = torch.where(box > 0, box / sizes, self.cell)
            in_cells = self.anchor_offset.to(points.dtype) + offsets / sides[:, None]
        cells = in_cells.detach().floor()
        return Placement(cells, (in_cells - cells).to(self.divisor.dtype), sizes)

    def walls(self, points: Tensor, ahead: Tensor, bounds: Tensor) -> Tensor:
        """[1 + 2 dim, particles]: the nearness to all walls, and each one's normal times its nearness, summed.

        The normals are given at `points` [dim, particles], and `ahead` of them. Nearness is 1 on a wall.
        """
        if self.any_periodic:
            bounds = torch.where(self.periodic[:, None], self.wall_slopes.t().to(bounds.dtype) * float("inf"), bounds)
        offsets = torch.stack([points, ahead])[:, :, None] - bounds[:, :, None]
        nearness = (offsets.to(self.wall_slopes.dtype) * self.wall_slopes + 1).clamp(0.0, 2.0)
        return self.wall_mixing @ nearness.flatten(0, 2)

    def solids(self, boundary: Tensor, velocity: Tensor, material: Tensor, frames: int) -> Tensor:
        """The channels from "wall nearness" to "overburden", from a state's `boundary`.

        `velocity` [dim, particles] is in usual speeds. The bed is the solid under a particle. Its support is the
        acceleration, over gravity's, that it would give a block that slid on it.
        """
        dim = velocity.shape[0]
        columns = boundary.t().contiguous().split([2, 1, 2 * dim, dim, dim, 1, 1, dim])
        distances, friction, normals, solid_velocity, deflection, height, bed_friction, bed_normal = columns
        nearness = (1 - distances / self.sight).clamp(0.0, 1.0)
        near = nearness[:1]
        parts = [near, (nearness[:, None] * normals.unflatten(0, [2, dim])).flatten(0, 1), near * friction]
        parts += [solid_velocity * (near / self.speed), deflection / (frames * self.speed)]

        least_friction = bed_friction
        if self.friction_column >= 0:
            least_friction = torch.minimum(bed_friction, material[:, self.friction_column].to(bed_friction.dtype))
        slip = velocity - (velocity * bed_normal).sum(0) * bed_normal
        slip = slip * (slip.square().sum(0) + self.slow**2).rsqrt()
        support = bed_normal[self.up] * (bed_normal - least_friction * slip)
        bed_nearness = 2 / (1 + height.relu() / (2 * self.sight))
        return torch.cat(parts + [bed_nearness, 2 * bed_friction, support, torch.zeros_like(near)])  # noqa: RUF005

    def overburden(self, sums: Tensor, neighbours: Tensor) -> Tensor:
        """[nodes, width]: in its channel, the mass that lies above each node without a gap, up to 64 cells of it."""
        own = nn.functional.pad(sums[:, 0].detach(), [0, 1])
        above = torch.cat([neighbours[:, 2 + 2 * self.up], neighbours.new_full([1], neighbours.shape[0])])
        total = own
        for _ in range(6):  # each round doubles the nodes that are added up
            total = total + total.index_select(0, above)
            above = above.index_select(0, above)
        return (total - own / 2)[:-1, None] * self.overburden_weights

    def node_features(self, sums: Tensor) -> Tensor:
        """[nodes, width], from the sums of the particles' inputs."""
        return sums / torch.addcmul(self.divisor, sums[:, :1], self.divisor_per_mass)
