"""Solids in a rollout: what the network is shown of them, how particles are kept out, and the forces on them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gns_kan.boundary.boundary import Boundary
from gns_kan.boundary.solid import Solid, walls
from gns_kan.data.metadata import Metadata
from gns_kan.data.state import State, as_array, latest_positions
from gns_kan.data.stress import pressing_forces
from gns_kan.data.trajectory import Trajectory
from gns_kan.model.simulator import Simulator
from gns_kan.nn.compiling import may_compile
from gns_kan.runtime.transfers import is_queued


def solids_before(trajectory: Trajectory, frame: int, metadata: Metadata) -> list[Solid]:
    """For predicting a trajectory from that frame on: its own solids, and then the dataset's walls."""
    own = [solid.from_frame(frame - 1) for solid in trajectory.solids]
    return own + walls(metadata.wall_positions, metadata.wall_friction)


def has_triton(device: torch.device) -> bool:
    """Whether the kernels for solids and obstacles can run there. If not, the host does their work."""
    return is_queued(device) and may_compile(device.type)


class Variations(NamedTuple):
    """Of each solid, as tensors through which a rollout has gradients. The solids have these values already."""

    shifts: Tensor
    """[solids, dim]."""
    velocities: Tensor
    """[solids, dim], per frame."""
    frictions: Tensor
    """[solids]."""


class SolidBoundary:
    """The solids of each scene of a state, for a simulator that sees them. Time is in frames since that state."""

    def __init__(
        self, simulator: Simulator, scenes: Sequence[Sequence[Solid]], variations: Variations | None = None
    ) -> None:
        assert simulator.calibration.metadata.spacing
        self.simulator = simulator
        self.boundary = Boundary(scenes, simulator.calibration.metadata.spacing)
        self.variations = variations
        self.up = simulator.calibration.metadata.down[0]
        frames = simulator.frames_per_step
        fall = np.array(simulator.calibration.gravity) * (frames * (frames + 1) / 2)
        self._fall = torch.from_numpy(fall).to(simulator.device, non_blocking=True)
        self._kernels: Any = self.boundary
        if has_triton(simulator.device):
            from gns_kan.boundary.gpu_boundary import GpuBoundary  # Triton need not be installed

            self._kernels = GpuBoundary(self.boundary, simulator.device)

    @classmethod
    def of_trajectories(
        cls, simulator: Simulator, scenes: Sequence[tuple[Trajectory, int]], metadata: Metadata
    ) -> "SolidBoundary | None":
        """For the state that `state_before` gives. None if the simulator sees no solids."""
        if not simulator.sees_solids:
            return None
        return cls(simulator, [solids_before(trajectory, frame, metadata) for trajectory, frame in scenes])

    @classmethod
    def of_walls(cls, simulator: Simulator, state: State, bounds: Tensor) -> "SolidBoundary":
        metadata = simulator.calibration.metadata.with_walls_at(as_array(bounds))
        scenes = int(state["batch"].max()) + 1 if "batch" in state else 1
        return cls(simulator, [walls(metadata.wall_positions, metadata.wall_friction)] * scenes)

    def shown(self, state: State, time: int) -> State:
        """The state with its field `boundary`."""
        frames = self.simulator.frames_per_step
        points = latest_positions(state)
        history = self._taken(state["positions"])
        moves = frames * (history[:, -1] - history[:, -2]) + self._taken(self._fall.to(points))
        batch = self._taken(state.get("batch"))
        values, nearest = self._kernels.surroundings(history[:, -1], moves, time, frames, self.up, batch)
        seen = torch.as_tensor(values, device=points.device)
        if self._has_true_gradients(points):
            dim = points.shape[1]
            owners = torch.as_tensor(nearest, device=points.device)
            relative = _change(points) - self._displacement(owners, time)
            change = torch.zeros_like(seen)
            change[:, 0] = (relative * seen[:, 3 : 3 + dim]).sum(1)
            if self.variations:
                change[:, 2] = change[:, 4 + 4 * dim] = _change(self.variations.frictions)[owners]
                change[:, 3 + 2 * dim : 3 + 3 * dim] = _change(self.variations.velocities)[owners]
            seen = seen + change
        return state | {"boundary": seen}

    def kept_out(self, state: State, positions: Tensor, time: int) -> Tensor:
        """A step's `positions` [frames, particles, dim], with the particles sliding along the solids that they meet.

        In training, gradients pass a push as if it were not there, so that the network learns to stay out by itself.
        """
        start = self._taken(latest_positions(state))
        batch = self._taken(state.get("batch"))
        pushes, normals = self._kernels.pushes(start, self._taken(positions), time, batch)
        result = positions + torch.as_tensor(pushes, device=positions.device)
        if self._has_true_gradients(positions):
            relative = _change(positions)
            if self.variations:
                ends = self._taken(result[-1])
                end_time = time + len(positions)
                nearest = self._kernels.surroundings(ends, 0 * ends, end_time, 0, self.up, batch)[1]
                relative = relative - self._displacement(torch.as_tensor(nearest, device=positions.device), end_time)
            result = result + push_gradient(relative, torch.as_tensor(normals, device=positions.device))
        return result

    def forces(self, state: State, points: Tensor, stress: Tensor, time: int) -> Tensor:
        """[solids, dim]: of the particles at `points`, with their `stress` [particles, components], on each solid."""
        batch = as_array(state["batch"]) if "batch" in state else None
        contacts = self.boundary.contacts(as_array(points), time, batch)
        particles, solids, areas = (torch.as_tensor(values, device=stress.device) for values in contacts)
        forces = pressing_forces(stress.index_select(0, particles), areas.to(stress))
        return forces.new_zeros(len(self.boundary.solids), points.shape[1]).index_add(0, solids, forces)

    def _taken(self, values: Tensor | None) -> Any:
        """As the kernels take them: an array for the host's, and a tensor for a GPU's."""
        if values is None:
            return None
        return as_array(values) if self._kernels is self.boundary else values.detach()

    def _has_true_gradients(self, values: Tensor) -> bool:
        wanted = values.requires_grad or (self.variations is not None and torch.is_grad_enabled())
        return wanted and not self.simulator.training

    def _displacement(self, owners: Tensor, time: int) -> Tensor | float:
        """[particles, dim] of zeros, with the gradient of where the solids `owners` are at that time."""
        if self.variations is None:
            return 0.0
        shifts, velocities, _ = self.variations
        times = torch.tensor([min(time, solid.until) for solid in self.boundary.solids], dtype=velocities.dtype)
        moved_for = times.to(velocities.device, non_blocking=True)
        return _change(shifts + velocities * moved_for[:, None])[owners]


def push_gradient(relative: Tensor, normals: Tensor) -> Tensor:
    """[frames, particles, dim] of zeros, with the gradient of pushes out of a solid that stay with their particles.

    `relative` has the positions less the solid's own. `normals` are 0 where there is no push.
    """
    push = torch.zeros_like(relative[0])
    pushes = []
    for change, normal in zip(_change(relative), normals, strict=True):
        push = push - ((change + push) * normal).sum(dim=1, keepdim=True) * normal
        pushes.append(push)
    return torch.stack(pushes)


def _change(values: Tensor) -> Tensor:
    """Zeros that have the gradient of `values`."""
    return values - values.detach()
