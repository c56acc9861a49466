"""The force of the material on each solid, over time."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gns_kan.boundary.boundary import Boundary
from gns_kan.boundary.solid import Solid
from gns_kan.data.metadata import Metadata
from gns_kan.data.stress import STRESS, pressing_forces

SLIGHT = 0.02
"""Under this share of its peak, a thrust has no height of action."""


class Load(NamedTuple):
    """On one solid. Each row is a mean over the frame that ends then."""

    force: np.ndarray
    """[frames, dim]."""
    thrust: np.ndarray
    """[frames]: the size of its level part."""
    impulse: np.ndarray
    """[frames]: the size of the level force's integral so far."""
    height: np.ndarray
    """[frames]: where the thrust acts, above the lowest place at which the material ever touches the solid."""

    def summary(self) -> dict[str, float]:
        sizes = np.linalg.norm(self.force, axis=1)
        return {
            "peak_force": sizes.max(),
            "final_force": sizes[-1],
            "peak_thrust": self.thrust.max(),
            "final_thrust": self.thrust[-1],
            "impulse": self.impulse[-1],
            "height_of_action": self.height[self.thrust.argmax()],
        }


class LoadRecorder:
    """Takes the solver's forces as they are. A model's come from its stress, and are made to balance its motion.

    `masses` [particles] are None where particles come and go, so that there is no balance.
    """

    def __init__(
        self, solids: Sequence[Solid], metadata: Metadata, masses: np.ndarray | None, first: np.ndarray
    ) -> None:
        assert metadata.spacing
        self.boundary = Boundary([solids], metadata.spacing)
        self.metadata = metadata
        self.up = metadata.down[0]
        self.masses = masses
        self.first = first
        self.feet = np.full(len(solids), np.inf)
        self.sums: list[np.ndarray] = []
        """For each frame, [3, solids, dim]: of the forces, of the same times their height, and of their sizes."""
        self.mass_moments = [np.zeros(metadata.dim)]
        self.is_exact = False

    def see(self, frame: Mapping[str, np.ndarray]) -> None:
        """The next frame, with only the particles that are there."""
        points = frame["positions"]
        particles, solids, areas = self.boundary.contacts(points, len(self.sums) + 1)
        heights = points[particles, self.up]
        np.minimum.at(self.feet, solids, heights)
        if "forces" in frame:
            self.is_exact = True
            self.sums.append(np.stack([frame["forces"], frame["moments"][:, self.up], frame["forces"]]))
            return
        forces = np.nan_to_num(pressing_forces(frame[STRESS][particles], areas))
        of_solid = (solids == np.arange(len(self.feet))[:, None]).astype(forces.dtype)
        self.sums.append(of_solid @ np.stack([forces, forces * heights[:, None], np.abs(forces)]))
        if self.masses is not None:
            self.mass_moments.append(self.masses @ (points - self.first))

    def loads(self) -> dict[str, Load]:
        forces, moments, sizes = np.stack(self.sums, axis=1)
        level = np.arange(forces.shape[2]) != self.up
        squares = np.square(forces[..., level]).sum(axis=2)
        with np.errstate(invalid="ignore", divide="ignore"):
            elevations = (moments * forces)[..., level].sum(axis=2) / squares
        if self.masses is not None and not self.is_exact and len(forces) > 1:
            forces = forces + self._balancing(forces, sizes, self.masses.sum())
        thrusts = np.linalg.norm(forces[..., level], axis=2)
        impulses = np.linalg.norm(forces[..., level].cumsum(axis=0), axis=2) * self.metadata.frame_time
        assert self.metadata.spacing
        heights = elevations - (self.feet - self.metadata.spacing / 4)
        heights[(squares <= SLIGHT**2 * squares.max(axis=0)) | ~np.isfinite(heights)] = np.nan
        columns = (values.swapaxes(0, 1) for values in (forces, thrusts, impulses, heights))
        return {solid.name: Load(*own) for solid, *own in zip(self.boundary.solids, *columns, strict=True)}

    def _balancing(self, forces: np.ndarray, sizes: np.ndarray, mass: float) -> np.ndarray:
        """What makes the forces add up to the weight less the change of momentum, which the positions give well.

        That is known between each two frames. Along each axis, solids share the remainder as they share the force.
        """
        accelerations = np.diff(self.mass_moments, 2, axis=0) / self.metadata.frame_time**2
        totals = forces.sum(axis=1)
        remainders = mass * np.array(self.metadata.gravity) - accelerations - (totals[1:] + totals[:-1]) / 2
        remainders = np.pad(remainders, [(1, 1), (0, 0)], mode="edge")
        shares = sizes / np.maximum(sizes.sum(axis=1, keepdims=True), 1e-300)
        return shares * (remainders[1:] + remainders[:-1])[:, None] / 2
