import numpy as np
import pytest
import torch
from scipy.interpolate import RBFInterpolator
from torch.autograd import forward_ad

from deeponet.model.many_points import FEWEST_POINTS, are_many, spline_in_blocks
from deeponet.model.network import DeepONet
from deeponet.model.settings import Architecture, Layout
from deeponet.model.spline import fit_spline

RANDOM = np.random.default_rng(0)
EVEN = RANDOM.uniform(-1, 1, (20_000, 3))
CLOUDS = {
    "on a line": EVEN[:, :1],
    "on a plane": EVEN[:, :2],
    "in space": EVEN,
    "crowded at a spot, and far outside": 3 * EVEN[:, :2] ** 9,
    "along one axis of a plane": EVEN[:, :2] * [1, 0] + [0, 0.3],
    "all the same": np.full((5000, 2), 0.25),
}


def lattice(count, dim):
    """About so many points that fill the box from -1 to 1."""
    side = np.linspace(-1, 1, round(count ** (1 / dim)))
    return np.stack(np.meshgrid(*[side] * dim), axis=-1).reshape(-1, dim)


@pytest.mark.parametrize("columns", [2, 20])
@pytest.mark.parametrize("cloud", CLOUDS)
def test_each_point_comes_once_with_the_value_of_scipys_spline(cloud, columns):
    points = CLOUDS[cloud]
    dim = points.shape[1]
    sites = lattice(100 if dim == 1 else 900, dim)
    values = np.sin(sites @ np.random.default_rng(1).normal(0, 4, (dim, columns)))
    centres, weights = fit_spline(torch.tensor(sites), torch.tensor(values), len(sites))
    rows, found = map(torch.cat, zip(*spline_in_blocks(torch.tensor(points), centres, weights), strict=True))
    assert sorted(rows.tolist()) == list(range(len(points)))
    wanted = RBFInterpolator(sites, values, kernel="cubic")(points[rows])
    np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-8 * np.abs(wanted).max())


def random_model(dim):
    """With two fields, three modes and 300 centres."""
    torch.manual_seed(0)
    sizes = {"sensors": [[4]], "features": [4], "spans": [0], "dim": dim, "modes": 3, "centres": 300}
    names = {"inputs": ["f"], "fields": ["u", "v"], "coordinates": []}
    layout = Layout(**sizes, **names, from_axes=False, points_layout="shared", points_shape=[])
    model = DeepONet(Architecture(hidden=[8], components=0), layout).requires_grad_(False)
    for buffer in model.buffers():
        buffer.uniform_(0.5, 1)
    model.trunk.centres.uniform_(-1, 1)
    model.trunk.weights.normal_()
    return model


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("samples", [2, 9])
def test_a_model_gives_many_points_the_values_and_input_gradients_of_its_export(dim, samples):
    model = random_model(dim)
    points = 2 * torch.rand(FEWEST_POINTS, dim, dtype=torch.float64)
    inputs = torch.rand(samples, 4, dtype=torch.float64, requires_grad=True)
    assert are_many(points, model.trunk.centres)
    found = model([inputs], points)
    wanted = torch.jit.script(model)([inputs], points)
    torch.testing.assert_close(found, wanted, rtol=1e-9, atol=1e-9)
    gradients = [torch.autograd.grad(values.square().mean(), inputs)[0] for values in (found, wanted)]
    torch.testing.assert_close(*gradients, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("dim", [2, 3])
def test_many_points_can_be_differentiated_batched_and_absent(dim):
    model = random_model(dim)
    points = 2 * torch.rand(FEWEST_POINTS, dim, dtype=torch.float64)
    inputs = [torch.rand(1, 4, dtype=torch.float64)]
    values = model(inputs, points)
    slopes = (model(inputs, points + 1e-4) - model(inputs, points - 1e-4)) / 2e-4

    tracked = points.clone().requires_grad_()
    [gradient] = torch.autograd.grad(model(inputs, tracked)[..., 0].sum(), tracked)
    torch.testing.assert_close(gradient.sum(dim=1), slopes[0, :, 0], rtol=1e-4, atol=1e-3)
    with forward_ad.dual_level():
        dual = model(inputs, forward_ad.make_dual(points, torch.ones_like(points)))
        torch.testing.assert_close(forward_ad.unpack_dual(dual).tangent, slopes, rtol=1e-4, atol=1e-3)
    torch.testing.assert_close(torch.vmap(lambda batch: model([batch], points))(inputs[0][None])[0], values)

    points[0] = torch.nan
    values[:, 0] = torch.nan
    torch.testing.assert_close(model(inputs, points), values, equal_nan=True)
