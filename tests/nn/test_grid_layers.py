import numpy as np
import pytest
import torch
from scipy.interpolate import RegularGridInterpolator

from gns_kan.nn import KAN, use_kernel
from gns_kan.nn.grid_layers import GridLayer, along_cubic, to_nodes


def lattice(dim, particles):
    """Random points in a full grid of 4 nodes a side, their fractions, and their corners."""
    points = torch.rand(dim, particles, generator=torch.Generator().manual_seed(particles)) * 3
    offsets = np.indices([2] * dim).reshape(dim, 1, -1)
    corners = np.ravel_multi_index(tuple(points.long().numpy()[:, :, None] + offsets), [4] * dim)
    return points, points.frac(), torch.tensor(corners, dtype=torch.int32)


def assert_kernel_matches_definition(layer, function, *inputs):
    """The kernels take float32, and the definition is run in float64."""
    results = []
    for dtype in (torch.float32, torch.float64):
        leaves = [value.to(dtype).requires_grad_() for value in map(torch.clone, inputs)]
        weights = list(layer.to(dtype).parameters())
        output = function(*leaves)
        assert ("Kernel" in output.grad_fn.name()) == (dtype == torch.float32) or getattr(layer, "updater", None)
        probe = torch.randn(output.shape, generator=torch.Generator().manual_seed(0)).to(dtype)
        results.append([output, *torch.autograd.grad(output, leaves + weights, probe)])
    for fast, exact in zip(*results, strict=True):
        torch.testing.assert_close(fast.double(), exact, rtol=0, atol=2e-6 * float(exact.detach().abs().max()))


@pytest.mark.parametrize("dim", [2, 3])
def test_spreading_is_the_transpose_of_scipys_interpolation(dim):
    points, fractions, corners = lattice(dim, 50)
    shares = RegularGridInterpolator([range(4)] * dim, np.eye(4**dim).reshape(*[4] * dim, -1))(points.T.numpy())
    values = torch.randn(16, 50)
    np.testing.assert_allclose(to_nodes(values, fractions, corners, 4**dim), shares.T @ values.T.numpy(), atol=1e-5)

    layer = GridLayer(32, 16, 16, torch.nn.Identity())
    nodes = torch.randn(4**dim, 16)
    inputs = np.c_[shares @ nodes.numpy(), values.T, np.ones(50)]
    with torch.no_grad():
        found = layer.on_particles(nodes, values, fractions, corners)
        np.testing.assert_allclose(found.T, inputs @ layer.first.numpy(), atol=1e-5)


@pytest.mark.parametrize(("dim", "particles", "width"), [(2, 1, 16), (2, 77, 32), (3, 64, 16)])
def test_the_spreading_kernel(dim, particles, width):
    _, fractions, corners = lattice(dim, particles)
    spread = lambda values, fractions: to_nodes(values, fractions, corners, 4**dim)  # noqa: E731
    assert_kernel_matches_definition(torch.nn.Identity(), spread, torch.randn(width, particles), fractions)


@pytest.mark.parametrize("kan", [False, True])
@pytest.mark.parametrize(
    ("rows", "slots", "width", "residual"), [(1, 5, 16, True), (70, 7, 32, True), (33, 4, 16, False)]
)
def test_the_kernel_among_nodes(rows, slots, width, residual, kan):
    torch.manual_seed(rows)
    count = rows if residual else 90
    table = torch.randint(count + 1, (rows, slots), dtype=torch.int32)
    layer = GridLayer(slots * width, 48, width, KAN([48, width]) if kan else None)
    assert_kernel_matches_definition(layer, lambda nodes: layer(nodes, table, residual), 3 * torch.randn(count, width))


@pytest.mark.parametrize("kan", [False, True])
@pytest.mark.parametrize(("dim", "particles"), [(2, 5), (3, 100)])
def test_the_kernel_on_particles(dim, particles, kan):
    torch.manual_seed(dim)
    _, fractions, corners = lattice(dim, particles)
    layer = GridLayer(48, 32, 16, KAN([32, 16]) if kan else None)
    inputs = torch.randn(4**dim, 32), torch.randn(16, particles), fractions
    assert_kernel_matches_definition(layer, lambda *values: layer.on_particles(*values, corners), *inputs)


def test_silu_holds_far_from_zero_and_passes_on_nan():
    layer = GridLayer(16, 16, 16)
    with torch.no_grad():
        layer.first.copy_(torch.eye(17, 16))
        layer.second.copy_(torch.eye(17, 16))
        values = torch.cat([torch.linspace(-200, 200, 16)[None], torch.full((1, 16), torch.nan)])
        found = layer(values, torch.tensor([[0], [1]], dtype=torch.int32))
    torch.testing.assert_close(found, torch.nn.functional.silu(values), equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_kernel_for_frames(dtype):
    torch.manual_seed(0)
    leaves = [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in [(3, 1500), (3, 1500), (2, 3, 1500)]]
    limits = torch.tensor([[-1, 1], [0, torch.inf], [-torch.inf, 9]], dtype=dtype)
    constants = torch.randn(3, 1, dtype=dtype), torch.randn(5, 4, dtype=dtype), limits
    probe = torch.randn(5, 3, 1500, dtype=dtype)
    results = []
    for kernel in ("torch", "auto"):
        use_kernel(kernel)
        frames = along_cubic(*leaves, *constants)
        assert ("Kernel" in frames.grad_fn.name()) == (kernel == "auto")
        results.append([frames, *torch.autograd.grad(frames, leaves, probe)])
    torch.testing.assert_close(*results)
