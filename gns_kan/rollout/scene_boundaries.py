"""What acts on a scene's particles beside the network: its obstacles, its inlets and its outlets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gns_kan.data.state import Frames, State, advanced, joined, latest_positions, rows
from gns_kan.data.trajectory import KINEMATIC
from gns_kan.graph.radius import radius_graph
from gns_kan.model.simulator import Simulator
from gns_kan.model.solid_boundary import has_triton
from gns_kan.rollout.contacts import Contacts
from gns_kan.rollout.loop import Block, absent_frames, among_absent
from gns_kan.scene.obstacles import MAX_PENETRATION
from gns_kan.scene.scene import Scene
from gns_kan.scene.shapes import Box, Line, Polygon, Shape

if TYPE_CHECKING:
    from gns_kan.rollout.gpu_contacts import GpuContacts

ROOM = 0.55
"""An inlet lets a particle in only if none is within this many spacings of its place."""


@dataclass(frozen=True)
class SceneParticles:
    """Of one scene or several. Tensors have a row for every particle that there will be, scene after scene.

    Time is in frames. A particle is `born` at its `origin`, and a kinematic one moves at its `velocity` `until` a time.
    `batch` numbers its scene, and `part` its body, obstacle or inlet in that scene.
    """

    simulator: Simulator
    scenes: Sequence[Scene]
    origin: Tensor
    velocity: Tensor
    particle_types: Tensor
    material: Tensor
    batch: Tensor
    born: Tensor
    until: Tensor
    part: Tensor

    def driven(self, ids: Tensor, frames: Tensor) -> Tensor:
        """[frames, ids, dim]: where these kinematic particles are at those frames."""
        return self.origin[ids] + self.velocity[ids] * torch.minimum(self.until[ids], frames[:, None])[:, :, None]

    def in_flight(self, ids: Tensor, ages: Tensor) -> Tensor:
        """[frames, ids, dim]: where free flight has these particles, at `ages` [frames, ids] from their birth."""
        times = ages.to(self.origin)[:, :, None]
        gravity = self.origin.new_tensor(self.simulator.calibration.gravity or 0.0)
        fall = (self.particle_types[ids] != KINEMATIC)[:, None] * gravity * times**2 / 2
        return self.origin[ids] + self.velocity[ids] * times + fall

    def appearing(self, ids: Tensor, frame: int) -> State:
        """The state of these particles at a frame. Their history is their free flight."""
        frames = torch.arange(frame + 1 - self.simulator.history, frame + 1, device=ids.device)
        state = {
            "positions": self.in_flight(ids, frames[:, None] - self.born[ids]).transpose(0, 1).contiguous(),
            "particle_types": self.particle_types[ids],
            "material": self.material[ids],
        }
        if len(self.scenes) > 1:
            state["batch"] = self.batch[ids]
        return self.simulator.step_inputs(state) | {"ids": ids}


class _Obstacle(NamedTuple):
    contacts: "Contacts | GpuContacts"
    particle: Tensor
    """[1]: the number of its first particle."""
    site: Tensor
    """[dim]: where the scene file has that particle."""


def _obstacle_contacts(shape: Shape, allowed: float, concerned: Tensor, dim: int) -> "Contacts | GpuContacts":
    """The distance to a mesh, to terrain in 3D or to a cloud of points is known only to the host."""
    if isinstance(shape, Box | Line | Polygon) and has_triton(concerned.device):
        from gns_kan.rollout.gpu_contacts import GpuContacts  # Triton need not be installed

        return GpuContacts(shape, allowed, concerned)
    return Contacts(shape, allowed, concerned.cpu().numpy(), dim)


class SceneBoundaries:
    """The `BoundaryUpdate` and the `Exchange` of one rollout of these particles."""

    def __init__(self, particles: SceneParticles) -> None:
        self.particles = particles
        self._obstacles: list[_Obstacle] = []
        self._outlets: list[Contacts] = []
        kinematic = particles.particle_types == KINEMATIC
        self._any_kinematic = bool(kinematic.any())
        self._known_ids: Tensor | None = None
        self._kinematic_rows = torch.empty(0)  # among those
        self._birth_order = particles.born.argsort(stable=True)
        self._births = particles.born[self._birth_order].cpu().numpy()
        dim = particles.simulator.dim
        for index, scene in enumerate(particles.scenes):
            own = particles.batch == index
            free = own & ~kinematic
            for number, part in enumerate(scene.parts):
                if part.solid and not particles.simulator.sees_solids:
                    contacts = _obstacle_contacts(part.shape, MAX_PENETRATION * scene.spacing, free, dim)
                    first = torch.nonzero(own & (particles.part == number))[0]
                    site = particles.origin.new_tensor(scene.sites[part.name][0])
                    self._obstacles.append(_Obstacle(contacts, first, site))
                elif part.role == "outlet":
                    self._outlets.append(Contacts(part.shape, 0.0, free.cpu().numpy(), dim))

    def first_block(self) -> Block:
        """The frame and the state at time 0."""
        state = self.particles.appearing(self._born_in(-1, 0), 0)
        frames = absent_frames(self.particles.simulator, 1, self.particles.origin)
        frames["positions"][0, state["ids"]] = latest_positions(state)
        return Block(frames, state)

    def update(self, done: int, state: State, positions: Tensor) -> Tensor:
        """Move the obstacles, and push the other particles out of them."""
        if not self._any_kinematic:
            return positions
        ids = state["ids"]
        frames = self._frames_after(done, len(positions))
        if ids is not self._known_ids:  # to find them takes a wait for a GPU
            self._known_ids = ids
            self._kinematic_rows = torch.nonzero(state["particle_types"] == KINEMATIC)[:, 0]
        kinematic = self._kinematic_rows
        positions = positions.index_copy(1, kinematic, self.particles.driven(ids[kinematic], frames))
        return self._pushed_out(positions, ids, frames)

    def exchange(self, done: int, block: Block) -> Block:
        """Let particles out and in, each at its own frame. The frames get a row for every particle."""
        count = len(block.frames["positions"])
        frames = among_absent(self.particles.simulator, block, self.particles.origin)
        state = self._drained(block, frames)
        ids = self._with_room(self._born_in(done, done + count), done, frames["positions"].detach())
        if len(ids):
            state = joined([state, self._drained(self._inflow(ids, done, frames), frames)])
        return Block(frames, state)

    def _with_room(self, ids: Tensor, done: int, positions: Tensor) -> Tensor:
        """Those of the particles `ids` whose place is free at their birth, in a step's `positions` of all particles."""
        if not len(ids):
            return ids
        particles = self.particles
        room = ROOM * particles.scenes[0].spacing
        places = particles.origin[ids].detach()
        lowest = places.amin(dim=0) - 2 * room
        highest = places.amax(dim=0) + 2 * room
        thinnest = int((highest - lowest).argmin())
        coordinates = positions[:, :, thinnest].contiguous()
        frame, other = torch.nonzero((coordinates > lowest[thinnest]) & (coordinates < highest[thinnest])).T
        points = torch.cat([places, positions[frame, other]])
        moments = torch.cat([particles.born[ids] - done - 1, frame])
        groups = particles.batch[torch.cat([ids, other])] * len(positions) + moments
        senders, receivers = radius_graph(points, room, groups)
        blocked = receivers[(senders >= len(ids)) & (receivers < len(ids))]
        return ids[torch.ones_like(ids, dtype=torch.bool).index_fill(0, blocked, False)]

    def _inflow(self, ids: Tensor, done: int, frames: Frames) -> Block:
        """The particles `ids` over the step of their birth. They are written into its `frames` from their birth on.

        The network has them only from the next step. Until then they fly freely, within the walls and obstacles.
        """
        particles = self.particles
        numbers = self._frames_after(done, len(frames["positions"]))
        ages = numbers[:, None] - particles.born[ids]
        path = particles.in_flight(ids, ages.clamp(min=0))
        flight = particles.in_flight(ids, ages)
        if len(numbers) > 1:
            path = self._pushed_out(self._within_walls(path), ids, numbers)
            flight = torch.where(ages[:, :, None] > 0, path, flight)
        frames["positions"][:, ids] = flight.masked_fill(ages[:, :, None] < 0, torch.nan)
        return Block({"positions": path}, advanced(particles.appearing(ids, done), flight))

    def _drained(self, block: Block, frames: Frames) -> State:
        """The block's state without the particles that reach an outlet. They are erased from `frames` from then on."""
        if not self._outlets:
            return block.state
        positions = block.frames["positions"].detach().cpu().numpy()
        ids = block.state["ids"].cpu().numpy()
        stays = np.ones(len(ids), dtype=bool)
        for outlet in self._outlets:
            leaving, inside = outlet.inside(positions, ids, np.zeros((len(positions), positions.shape[2])))
            stays[leaving] = False
            frame, column = np.nonzero(np.logical_or.accumulate(inside))
            for values in frames.values():
                values[frame, ids[leaving[column]]] = torch.nan
        if stays.all():
            return block.state
        return rows(block.state, torch.as_tensor(np.flatnonzero(stays), device=self.particles.origin.device))

    def _pushed_out(self, positions: Tensor, ids: Tensor, frames: Tensor) -> Tensor:
        """The network sees only an obstacle's outline, and would let loose grains seep through it."""
        for contacts, particle, site in self._obstacles:
            positions = contacts.pushed_out(positions, ids, self.particles.driven(particle, frames)[:, 0] - site)
        return positions

    def _within_walls(self, positions: Tensor) -> Tensor:
        metadata = self.particles.scenes[0].metadata
        walls = np.where(np.array(metadata.periodic)[:, None], [-np.inf, np.inf], metadata.wall_positions)
        return positions.clamp(*positions.new_tensor(walls).T)

    def _born_in(self, after: int, until: int) -> Tensor:
        """The numbers of the particles that are born after one frame and by another, in order."""
        first, end = np.searchsorted(self._births, [after, until], side="right")
        return self._birth_order[first:end].sort().values

    def _frames_after(self, done: int, count: int) -> Tensor:
        return torch.arange(done + 1, done + count + 1, device=self.particles.origin.device)
