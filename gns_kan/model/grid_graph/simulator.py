"""The grid graph as a simulator: a step corrects free flight over several frames."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gns_kan.data.fields import Field
from gns_kan.data.state import Frames, State
from gns_kan.graph.grid import Grid, build_grid
from gns_kan.graph.radius import nearest_image
from gns_kan.model.calibration import Calibration
from gns_kan.model.features import PositionScaling
from gns_kan.model.force_law import FittedForces
from gns_kan.model.grid_graph.features import MEMORY, GridFeatures, Placement
from gns_kan.model.grid_graph.layers import Level, grid_layer
from gns_kan.model.grid_graph.scales import with_scales
from gns_kan.model.settings import Architecture
from gns_kan.model.simulator import Simulator
from gns_kan.nn.grid_layers import along_cubic, padded_width, to_nodes
from gns_kan.runtime.errors import InputError

CONTACT_REACH = 5
"""In nodes of the second coarsest level: about as far as messages go in a step."""


class Encoded(NamedTuple):
    """Particles and their grid at the start of a step. Time is in frames."""

    points: Tensor
    """[dim, particles]."""
    velocity: Tensor
    """[dim, particles], over the last frame."""
    flight: Tensor
    """[2, dim, particles]: the mean velocity over the step, and that over its last frame, in free flight."""
    inputs: Tensor
    """[width, particles]."""
    fractions: Tensor
    grid: Grid
    sums: Tensor
    """[nodes, width]: of the inputs."""


class GridGraphSimulator(Simulator):
    """Encodes particles to grid nodes, passes messages among those, and decodes each particle's motion.

    The motion is that of free flight, plus a correction, times a gate that can close, so that rest is exact. A body
    that nothing has touched gets no correction, so that its flight is exact too. The frames within a step lie on the
    cubic through its last two frames and the two before it, but for a cut where that would overshoot.
    """

    falls: Tensor
    half_fall: Tensor
    cubic: Tensor
    field_times: Tensor

    def __init__(self, architecture: Architecture, calibration: Calibration) -> None:
        architecture = with_scales(architecture, calibration)
        assert architecture.frames_per_step
        frames = architecture.frames_per_step
        features = GridFeatures(architecture, calibration)
        super().__init__(architecture, calibration, features, 2, frames, [Field("memory", "carried", MEMORY)])
        self.features: GridFeatures
        self.exact_flight = architecture.exact_flight
        self.contact_level = max(0, architecture.levels - 2)
        self.contact_reach = CONTACT_REACH
        self.levels = architecture.levels
        self.coarsest_cell = features.cell * 2 ** (self.levels - 1)
        self.field_names = [field.name for field in self.predicted_fields] or [""]  # TorchScript cannot type []
        # Two velocities, their gates, the memory's change, and with solids the share of the bed's support that acts.
        self.change_widths = [2 * self.dim, 2, MEMORY, int(self.sees_solids)]
        self.support_row = features.channels.index("bed support x") if self.sees_solids else 0
        # Then come the fields at the step's first frame, those at its last, and padding.
        self.output_widths = [sum(self.change_widths), 2 * sum(field.width for field in self.predicted_fields)]
        n_out = padded_width(sum(self.output_widths))
        self.output_widths.append(n_out - sum(self.output_widths))

        self.position_scaling = PositionScaling(calibration.metadata) if architecture.position_input else None
        self.fitted_forces = FittedForces(calibration.force_law) if calibration.force_law else None
        self.processor = Level(architecture, self.dim, 0, features.width)
        n_in = architecture.latent_size + 2 * features.width
        self.decoder = grid_layer(architecture, n_in, architecture.mlp_hidden_dim, n_out)
        self.decoder.start_at_zero()

        times = torch.arange(1, frames + 1, dtype=torch.float64)
        gravity = features.acceleration_mean[:, None]
        self.register_buffer("falls", torch.stack([gravity * (frames + 1) / 2, gravity * frames]), persistent=False)
        self.register_buffer("half_fall", gravity * frames / 2, persistent=False)
        self.register_buffer("cubic", torch.tensor(_cubic_weights(frames)), persistent=False)
        self.register_buffer("field_times", ((times - 1) / (frames - 1))[:, None, None], persistent=False)

    def step(self, state: State, bounds: Tensor) -> Frames:
        return self.step_on_grid(state, bounds, None)

    def step_on_grid(self, state: State, bounds: Tensor, grid: Grid | None) -> Frames:
        """`step`, on a grid of the state's `placement` if one is given."""
        if not torch.jit.is_scripting() and self._under_autocast():
            return self._in_full_precision(state, bounds, grid)
        features = self.features
        encoded = self.encode(state, bounds, grid)
        nodes = features.node_features(encoded.sums)
        if self.sees_solids:
            nodes = nodes + features.overburden(encoded.sums, encoded.grid.neighbours[0])
        latents = torch.cat([self.processor(nodes, encoded.grid), nodes], dim=1)
        outputs = self.decoder.on_particles(latents, encoded.inputs, encoded.fractions, encoded.grid.corners)
        changes, fields, _ = outputs.split(self.output_widths)
        if self.exact_flight:
            changes = changes * self.touched(encoded)
        corrections, gates, memory_change, supported = changes.split(self.change_widths)

        motion = torch.add(encoded.flight, corrections.view(2, self.dim, -1), alpha=features.speed / 4)
        if self.sees_solids:
            support = encoded.inputs[self.support_row : self.support_row + self.dim] * supported.clamp(max=1.0)
            motion = torch.addcmul(motion, self.falls.norm(2, 1, True).to(motion.dtype), support.to(motion.dtype))
        motion = motion * (1 - gates).relu()[:, None]
        cubic = self.cubic.to(motion.dtype)
        fall = self.half_fall.to(motion.dtype)
        positions = along_cubic(encoded.points, encoded.velocity, motion, fall, cubic, features.wall_limits(bounds))
        if features.has_kinematic:
            coasting = torch.addcmul(encoded.points, cubic[:, :3].sum(1)[:, None, None], encoded.velocity)
            positions = torch.where(self._moving(state), positions, coasting)
        memory = (state["memory"].t() + memory_change).tanh().t()
        frames = {
            "positions": features.wrapped(positions.transpose(1, 2), bounds),
            "memory": memory.expand(self.frames_per_step, -1, -1),
        }
        if self.training:  # a gate that is closed has no gradient, so the loss must be able to open it
            frames["closure"] = (gates - 1).relu().t()[None]
        if fields.shape[0]:
            first, last = fields.t().chunk(2, dim=1)
            standard = torch.lerp(first, last, self.field_times.to(first.dtype))
            for name in self.field_names:
                begin, end = features.field_columns[name]
                frames[name] = features.field_in_units(name, standard[:, :, begin:end], self._moving(state)).to(motion)
        return frames

    @torch.jit.unused
    def _under_autocast(self) -> bool:
        return torch.is_autocast_enabled(self.device.type)

    @torch.jit.unused
    def _in_full_precision(self, state: State, bounds: Tensor, grid: Grid | None) -> Frames:
        """The layers are too narrow to gain from bf16, and telling free flight needs the digits."""
        with torch.autocast(self.device.type, enabled=False):
            return self.step_on_grid(state, bounds, grid)

    def training_outputs(self, batch: State, bounds: Tensor, checkpoint: bool = False) -> dict[str, Tensor]:
        raise InputError("the grid graph has no one-step loss; train it with gns_kan.Trainer, or on a rollout's frames")

    def reach(self) -> int:
        """In cells: particles that are further apart along any axis do not affect each other within a step."""
        return 5 * 2 ** (self.levels - 1) + 1

    def placement(self, state: State, points: Tensor, bounds: Tensor) -> Placement:
        """Of the state's latest positions, `points` [dim, particles]."""
        shift = state.get("grid_shift")
        return self.features.placement(points, bounds, None if shift is None else shift.t())

    def encode(self, state: State, bounds: Tensor, grid: Grid | None = None) -> Encoded:
        features = self.features
        before, points = state["positions"][:, -2:].permute(1, 2, 0).contiguous().unbind()
        box = features.box(bounds)
        velocity = nearest_image(points - before, None if box is None else box[:, None])
        flight = self._free_flight(state, points, velocity)
        if self.sees_solids:
            if "boundary" not in state:
                raise ValueError("this network needs the solids around each particle; use gns_kan.rollout.rollout")
            boundary = state["boundary"].to(features.divisor.dtype)
            usual_speeds = velocity.to(boundary.dtype) / features.speed
            walls = features.solids(boundary, usual_speeds, state["material"], self.frames_per_step)
        else:
            walls = features.walls(points, torch.add(points, flight[0], alpha=self.frames_per_step), bounds)
        inputs = self._inputs(state, points, velocity, walls)
        cells, fractions, sizes = self.placement(state, points, bounds)
        if grid is None:
            grid = build_grid(cells, sizes, self.levels, state.get("batch"))
        weighted = inputs
        if features.mass_column >= 0:
            masses = features.masses(state["material"], self._moving(state))
            assert masses is not None
            weighted = inputs * masses.t().to(inputs.dtype)
        sums = to_nodes(weighted, fractions, grid.corners, grid.neighbours[0].shape[0])
        return Encoded(points, velocity, flight, inputs, fractions, grid, sums)

    def touched(self, encoded: Encoded) -> Tensor:
        """[particles]: 1 within reach of a wall, an obstacle, relative motion or a memory of those, and else 0.

        Motion is compared among a coarse node and its neighbours, so that two bodies are seen before they meet.
        """
        grid = encoded.grid
        dim = self.dim
        table = grid.neighbours[self.contact_level]
        count = table.shape[0]
        table = torch.cat([table, table.new_full([1, table.shape[1]], count)])  # a row for the node that is absent
        ancestors = grid.neighbours[0][:, 0]
        for places in grid.places[: self.contact_level]:
            ancestors = (places >> dim).index_select(0, ancestors)
        sums = encoded.sums.detach()
        sums = sums.new_zeros([count + 1, sums.shape[1]]).scatter_add(
            0, ancestors.long()[:, None].expand_as(sums), sums
        )
        sums = nn.functional.embedding(table, sums).sum(1)
        # Mass times the sum of square speeds, less the square of momentum, is 0 where all move alike.
        squares = sums.square()
        spread = sums[:, 0] * sums[:, dim + 1] * (self.features.square_scale * (1 - 2e-5))
        near = (spread - squares @ self.features.rigid_weights).relu() + squares @ self.features.contact_weights
        for _ in range(self.contact_reach):
            near = near[table].sum(1)
        return near.sign().index_select(0, ancestors).index_select(0, grid.corners[:, 0])

    def _moving(self, state: State) -> Tensor:
        return state["particle_types"] != self.kinematic_type

    def _free_flight(self, state: State, points: Tensor, velocity: Tensor) -> Tensor:
        if self.fitted_forces is not None:
            types = state["particle_types"]
            material = self.features.standard_material(state["material"], self._moving(state))
            travel = torch.zeros_like(points)
            for _ in range(self.frames_per_step):
                fitted = self.fitted_forces((points + travel).t(), velocity.t(), types, material)
                velocity = velocity + (fitted + self.features.acceleration_mean).t().to(velocity.dtype)
                travel = travel + velocity
            return torch.stack([travel / self.frames_per_step, velocity])
        else:
            return velocity + self.falls.to(velocity.dtype)

    def _inputs(self, state: State, points: Tensor, velocity: Tensor, walls: Tensor) -> Tensor:
        """[width, particles], in the order of `GridFeatures.channels`."""
        features = self.features
        types = state["particle_types"]
        velocity = velocity.to(walls.dtype) / features.speed
        square = velocity.square().sum(0, keepdim=True) / features.square_scale
        parts = [torch.ones_like(square), velocity, square, state["memory"].t().to(walls.dtype), walls]
        if self.material_features:
            parts.append(features.standard_material(state["material"], self._moving(state)).t().to(walls.dtype))
        if features.moving_types.shape[0]:
            parts.append((types == features.moving_types).to(walls.dtype))
        if self.position_scaling is not None:
            parts.append(self.position_scaling(points.t()).t().to(walls.dtype))
        if features.has_kinematic:
            kinematic = (types == self.kinematic_type).to(walls.dtype)[None]
            parts = [torch.cat(parts) * (1 - kinematic), kinematic, kinematic * velocity]
        parts.append(walls.new_zeros([features.width - len(features.channels), points.shape[1]]))
        return torch.cat(parts)


def _cubic_weights(frames: int) -> np.ndarray:
    """[frames, 4]: the distance gone at each frame, for a unit of each of four velocities.

    They are that over the frame before the step, the mean over the step, that over its last frame, and a cut from
    that one which moves only the frames before the last two.
    """
    known = np.array([-1, 0, frames - 1, frames])
    distances = np.array([[-1, 0, 0, 0], [0, 0, frames, frames], [0, 0, -1, 0]])
    times = np.arange(1, frames + 1)
    lagrange = [
        np.prod([(times - other) / (time - other) for other in known if other != time], axis=0) for time in known
    ]
    before, mean, last = distances @ np.array(lagrange)
    cut = np.where(times < frames - 1, -last - mean / frames, 0)
    return np.column_stack([before, mean, last, cut])
