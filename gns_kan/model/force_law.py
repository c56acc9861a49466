"""Outside forces as a formula that is fitted to free flight, where it is seen without noise and without contacts.

Like gravity, it is added to the network's output and not trained. So the network keeps its symmetries, and need not
learn a weak force beside impacts that are far stronger.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from gns_kan.data.metadata import Metadata
from gns_kan.data.outside_forces import MOST_GROUPS, negligible_acceleration, percentile_95, robust_fit, sampled_frames
from gns_kan.data.trajectory import PARTICLE_TYPES, Trajectory

Standardise = Callable[[Tensor], Tensor]
BODIES_PER_COEFFICIENT = 3


@dataclass(frozen=True, kw_only=True)
class ForceLaw:
    """An acceleration per frame squared: a sum of products of a property and a term of the motion.

    The properties are a 1 for the particle's type, then each standardised material feature and its square.
    The terms are 1, v, |v| v and x, which make Stokes drag, quadratic drag and a rotating frame exact.
    """

    centre: list[float]
    length: float
    """x is the offset from `centre`, over this."""
    speed: float
    """v is the velocity over this."""
    coefficients: list[list[list[float]]]
    """[properties, terms, dim]."""

    def without_support(self, gravity: np.ndarray) -> "ForceLaw":
        """Less a constant force that cancels `gravity` [dim], which is that of a floor and does not act in flight."""
        coefficients = np.array(self.coefficients)
        constants = coefficients[:PARTICLE_TYPES, 0]
        constants[np.abs(constants @ gravity + gravity @ gravity) < 0.05 * gravity @ gravity] += gravity
        return replace(self, coefficients=coefficients.tolist())


class FittedForces(nn.Module):
    centre: Tensor
    coefficients: Tensor

    def __init__(self, law: ForceLaw) -> None:
        super().__init__()
        self.length = law.length
        self.speed = law.speed
        self.types = PARTICLE_TYPES
        self.register_buffer("centre", torch.tensor(law.centre, dtype=torch.float64), persistent=False)
        self.register_buffer("coefficients", torch.tensor(law.coefficients, dtype=torch.float64), persistent=False)

    def forward(self, position: Tensor, velocity: Tensor, particle_types: Tensor, material: Tensor) -> Tensor:
        """[particles, dim], from the standardised `material` [particles, features]."""
        return self.products(position, velocity, particle_types, material).flatten(1) @ self.coefficients.flatten(0, 1)

    def products(self, position: Tensor, velocity: Tensor, particle_types: Tensor, material: Tensor) -> Tensor:
        """[particles, properties, terms]."""
        v = velocity.to(self.centre) / self.speed
        x = (position - self.centre) / self.length
        speed = torch.linalg.vector_norm(v, dim=1, keepdim=True)
        terms = torch.cat([torch.ones_like(speed), v, speed * v, x], dim=1)
        of_type = particle_types[:, None] == torch.arange(self.types, device=particle_types.device)
        powers = torch.stack([material, material**2], dim=2).flatten(1)
        properties = torch.cat([of_type.to(v), powers.to(v)], dim=1)
        return properties[:, : self.coefficients.shape[0], None] * terms[:, None]


def fit_force_law(
    trajectories: Sequence[Trajectory], metadata: Metadata, gravity: np.ndarray, standardise: Standardise, flying: bool
) -> ForceLaw | None:
    """The simplest law that explains what free bodies do beside `gravity` [dim], if there is one.

    If none are `flying`, it must explain the cells of the flow instead.
    `standardise` scales the material [particles, features] of moving particles as the model does.
    """
    bounds = np.array(metadata.bounds)
    dim = metadata.dim
    shape = PARTICLE_TYPES + 2 * trajectories[0].material.shape[1], 1 + 3 * dim
    blank = ForceLaw(
        centre=bounds.mean(axis=1).tolist(),
        length=float(max(np.diff(bounds).max() / 2, metadata.radius)),
        speed=float(np.linalg.norm(np.append(metadata.vel_std, metadata.vel_mean))),
        coefficients=np.zeros((*shape, dim)).tolist(),
    )
    forces = FittedForces(blank)
    products = []
    accelerations = []
    counts = []
    for motion in sampled_frames(trajectories, metadata):
        averaging = motion.free_bodies if flying else motion.cells
        rows, shares = averaging
        if len(rows):
            position = torch.tensor(motion.position[rows])
            velocity = torch.tensor(motion.velocity[rows])
            material = standardise(torch.tensor(motion.trajectory.material[rows]))
            types = torch.tensor(motion.trajectory.particle_types[rows])
            products.append(shares @ forces.products(position, velocity, types, material).flatten(1).numpy())
            accelerations.append(shares @ motion.acceleration[rows] - gravity)
            counts.append(averaging.sizes)
    step = sum(map(len, products)) // MOST_GROUPS + 1
    inputs, targets, sizes = (np.concatenate(parts)[::step] for parts in (products, accelerations, counts))
    moving_types = np.unique(np.concatenate([run.particle_types[run.moving] for run in trajectories]))
    if not inputs.reshape(-1, *shape)[:, moving_types, 0].any(axis=0).all():
        return None  # some type never flies
    for used in _simplest_first(shape, dim):
        used = used.ravel() & inputs.any(axis=0)
        if len(inputs) >= BODIES_PER_COEFFICIENT * used.sum():
            coefficients = np.zeros((len(used), dim))
            coefficients[used] = robust_fit(inputs[:, used], targets, cutoff=1e-4)
            misfit = np.linalg.norm(inputs @ coefficients - targets, axis=1)
            if percentile_95(misfit, sizes) <= negligible_acceleration(metadata, gravity):
                return replace(blank, coefficients=coefficients.reshape(*shape, dim).tolist())
    return None


def _simplest_first(shape: tuple[int, int], dim: int) -> Iterator[np.ndarray]:
    """Which coefficients [properties, terms] a law has: first without the material, and with ever more terms."""
    term_kinds = np.repeat(["1", "v", "|v| v", "x"], [1, dim, dim, dim])
    for properties in dict.fromkeys([PARTICLE_TYPES, shape[0]]):
        for kinds in (["1"], ["1", "v"], ["1", "v", "|v| v"], ["1", "v", "x"], ["1", "v", "|v| v", "x"]):
            yield np.outer(np.arange(shape[0]) < properties, np.isin(term_kinds, kinds))
