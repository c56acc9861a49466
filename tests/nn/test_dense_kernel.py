import numpy as np
import pytest
import torch
from scipy.interpolate import BSpline

from gns_kan.nn.kernels.kan_numba_dense import dense_spline_product

CUBIC = BSpline.basis_element([-2, -1, 0, 1, 2], extrapolate=False)


@pytest.mark.parametrize(("rows", "inputs", "count"), [(1, 1, 8), (9, 5, 8), (40, 3, 23)])
def test_values_and_gradients_are_those_of_scipys_splines(rows, inputs, count):
    rng = np.random.default_rng(0)
    u = rng.uniform(-3, count + 2, (inputs, rows)).T  # beyond the outer knots too, and not contiguous
    weight = rng.normal(size=(4, inputs, count))
    scaler = rng.normal(size=(4, inputs))
    grad = rng.normal(size=(rows, 4))
    offsets = u[..., None] - np.arange(count)
    splines = np.nan_to_num(CUBIC(offsets))
    slopes = np.nan_to_num(CUBIC(offsets, nu=1))
    expected = [
        np.einsum("rij,oij,oi->ro", splines, weight, scaler),
        np.einsum("rij,oij,oi,ro->ri", slopes, weight, scaler, grad),
        np.einsum("rij,oi,ro->oij", splines, scaler, grad),
        np.einsum("rij,oij,ro->oi", splines, weight, grad),
    ]

    arguments = [torch.from_numpy(array).float().requires_grad_() for array in (u, weight, scaler)]
    result = dense_spline_product(*arguments)
    gradients = torch.autograd.grad(result, arguments, torch.from_numpy(grad).float())
    for ours, wanted in zip([result.detach(), *gradients], expected, strict=True):
        np.testing.assert_allclose(ours, wanted, atol=2e-5)
