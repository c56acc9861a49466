"""How particles are laid out on a page: one projection and one colouring for all pictures."""

from itertools import product

import numpy as np

from gns_kan.data.metadata import Metadata
from gns_kan.data.trajectory import KINEMATIC, WATER, Trajectory
from gns_kan.pictures.outlines import outlines

LAYERS = ("#8c5a2b", "#d9a85f", "#b07a3a", "#e8c788")
WATER_LAYERS = ("#1f5f9e", "#6fb1e6", "#3a83c4", "#a3d0f2")
KINEMATIC_COLOUR = "#3b4252"
MOST_TURNOVER = 10
"""Where particles come and go, a view holds up to so many times the particles that it shows at a time."""


class View:
    """Of one trajectory. About `most` of its particles are shown at a time at most, far ones first."""

    def __init__(self, truth: Trajectory, metadata: Metadata, most: int) -> None:
        up = metadata.down[0] if metadata.dim == 3 else 1
        across = [axis for axis in range(metadata.dim) if axis != up]
        self.matrix = np.zeros((metadata.dim, 2))
        self.matrix[across[0], 0] = self.matrix[up, 1] = 1
        self.matrix[across[1:]] = 0.4, 0.3  # depth runs up and to the right

        first = np.where(np.isnan(truth.positions[0]), np.mean(metadata.bounds, axis=1), truth.positions[0])
        turnover = min(MOST_TURNOVER, len(first) / max(1, truth.most_present()))
        shown = np.random.default_rng(0).permutation(len(first))[: int(most * turnover)]
        self.shown = shown[np.argsort(-first[shown, across[-1]])]
        height = first[self.shown, up]
        layer = (8 * (height - height.min()) / (np.ptp(height) * 1.0001 or 1)).astype(int) % len(LAYERS)
        later = np.isnan(truth.positions[0][self.shown, 0])  # an inlet's particles are banded in their order
        layer[later] = 24 * self.shown[later] // len(first) % len(LAYERS)
        self.colours = np.array(LAYERS)[layer]
        types = truth.particle_types[self.shown]
        self.colours = np.select(
            [types == KINEMATIC, types == WATER], [KINEMATIC_COLOUR, np.array(WATER_LAYERS)[layer]], self.colours
        )

        self.solids = truth.solids
        self.metadata = metadata
        self.box = _around_the_flow(truth) if truth.solids else np.array(metadata.bounds)
        sides = np.array(list(product((0, 1), repeat=metadata.dim)))
        corners = np.array(list(product(*self.box))) @ self.matrix
        edges = np.argwhere(np.triu(np.abs(sides[:, None] - sides).sum(axis=2) == 1))
        on_wall = np.isfinite(metadata.wall_positions)[np.arange(metadata.dim), sides]  # [corners, dim]
        along_wall = on_wall[edges[:, 0]] & (sides[edges[:, 0]] == sides[edges[:, 1]])
        self.walls = self.solids_at(0) if truth.solids else corners[edges[along_wall.any(axis=1)]]
        """[edges, 2, 2]: the ends of each edge of the bounds that is on a wall, or of the solids' outlines."""
        margin = 0.04 * np.ptp(corners, axis=0).max()
        self.lower = corners.min(axis=0) - margin
        self.upper = corners.max(axis=0) + margin
        self.dot = 0.5 * metadata.radius * np.sqrt(len(first) / len(shown))
        """The diameter of a particle's dot, in the data's unit."""

    def project(self, positions: np.ndarray) -> np.ndarray:
        """[..., particles, dim] -> [..., shown, 2]."""
        return positions.take(self.shown, axis=-2) @ self.matrix

    def solids_at(self, frame: int) -> np.ndarray:
        """[segments, 2, 2]: their outlines."""
        metadata = self.metadata
        return (
            outlines(self.solids, self.box, metadata.down[0], metadata.spacing or metadata.radius, frame) @ self.matrix
        )


def _around_the_flow(trajectory: Trajectory) -> np.ndarray:
    """[dim, 2], from a few frames."""
    frames = np.linspace(0, len(trajectory.positions) - 1, 8).astype(int)
    points = np.concatenate([trajectory.positions[frame] for frame in frames], dtype=np.float64)
    box = np.column_stack([np.nanmin(points, axis=0), np.nanmax(points, axis=0)])
    return box + 0.05 * (np.ptp(box, axis=1).max() or 1) * np.array([-1, 1])
