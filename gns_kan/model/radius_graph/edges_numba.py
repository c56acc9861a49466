"""The narrow operations on edges as loops in Numba, for a CPU. Torch would pass over all edges many times for each."""

from typing import Any

import numpy as np
from numba import njit

from gns_kan.graph.periodic import nearest_image


@njit(cache=True, nogil=True, error_model="numpy")
def edge_features(
    features: Any, points: Any, velocity: Any, ends: Any, periods: Any, reach: float, per_usual: Any
) -> None:
    """Fill `features` as `GraphFeatures.edges` defines them. They have the velocities if they are wide enough."""
    count, dim = points.shape
    senders, receivers = ends
    per_reach = 1 / reach
    for edge in range(len(features)):
        sender = np.uint64(senders[edge])
        receiver = np.uint64(receivers[edge])
        if sender >= count or receiver >= count:
            raise IndexError("an edge joins a node that does not exist")
        square = 0.0
        for axis in range(dim):
            offset = nearest_image(points[sender, axis] - points[receiver, axis], periods[axis]) * per_reach
            features[edge, axis] = offset
            square += offset * offset
        features[edge, dim] = np.sqrt(square)
        for axis in range(features.shape[1] - dim - 1):
            features[edge, dim + 1 + axis] = (velocity[sender, axis] - velocity[receiver, axis]) * per_usual[axis]


@njit(cache=True, nogil=True, error_model="numpy")
def share_forces(totals: Any, forces: Any, ends: Any, masses: Any, scale: float, backward: bool) -> None:
    """Add `forces` to `totals` as `add_pair_forces` defines it. `masses` may be empty.

    That is linear in the forces. With `backward`, they are overwritten by their gradient, given that of the totals.
    """
    count, dim = totals.shape
    senders, receivers = ends
    for edge in range(len(forces)):
        sender = np.uint64(senders[edge])
        receiver = np.uint64(receivers[edge])
        if sender >= count or receiver >= count:
            raise IndexError("an edge joins a node that does not exist")
        share = 2 * masses[sender] / (masses[sender] + masses[receiver]) if len(masses) else 1.0
        given = np.float32(scale * share)
        taken = np.float32(scale * (share - 2))
        for axis in range(dim):
            if backward:
                forces[edge, axis] = given * totals[receiver, axis] + taken * totals[sender, axis]
            elif sender != receiver:  # a node's force on itself cancels
                totals[receiver, axis] += given * forces[edge, axis]
                totals[sender, axis] += taken * forces[edge, axis]
