"""The CPU's kernels for narrow values on edges, against their definitions."""

from contextlib import contextmanager

import pytest
import torch

from gns_kan.model.radius_graph.pair_forces import add_pair_forces
from gns_kan.nn import use_kernel
from tests import helpers


@contextmanager
def definitions():
    use_kernel("torch")
    try:
        yield
    finally:
        use_kernel("auto")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("periodic", [[False, False], [True, False], [False, True, True]])
@pytest.mark.parametrize("moving", [True, False])
def test_edge_features(dtype, periodic, moving):
    dim = len(periodic)
    metadata = helpers.metadata(dim, periodic=periodic)
    features = helpers.simulator(metadata, relative_velocity=moving, galilean=moving).features
    points, velocity = torch.rand(2, 30, dim, dtype=dtype)
    inputs = points, velocity / 100, features.bounds.to(dtype), torch.randint(30, (2, 200))
    ours = [features.edges(*inputs, coarse) for coarse in (False, True)]
    with definitions():
        torch.testing.assert_close(ours, [features.edges(*inputs, coarse) for coarse in (False, True)])
    with pytest.raises(IndexError):
        features.edges(*inputs[:3], inputs[3] + 1)


@pytest.mark.parametrize("masses", [None, torch.linspace(0.5, 3, 30)[:, None]], ids=["equal", "unequal"])
def test_pair_forces_and_their_two_derivatives(masses):
    start = torch.randn(30, 3, requires_grad=True)
    forces = torch.randn(200, 3, requires_grad=True)
    senders, receivers = torch.randint(30, (2, 200))

    def results():
        totals = add_pair_forces(start.clone(), forces, senders, receivers, masses)
        first = torch.autograd.grad(totals.square().sum(), [start, forces], create_graph=True)
        return totals, first, torch.autograd.grad(first[1].square().sum(), [start, forces])

    ours = results()
    with definitions():
        torch.testing.assert_close(ours, results(), rtol=1e-4, atol=1e-5)
    with torch.no_grad():
        torch.testing.assert_close(add_pair_forces(start.clone(), forces, senders, receivers, masses), ours[0])
