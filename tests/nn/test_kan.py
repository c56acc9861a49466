import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import BSpline

from gns_kan.nn import KAN, MLP, KANLinear, frozen, record_off_grid, use_kernel
from gns_kan.nn.kernels import kan_torch
from gns_kan.nn.spline import basis, basis_backward, uniform_grid
from tests import reference
from tests.helpers import relative_error


@pytest.fixture(params=["auto", "torch"])
def kernel(request):
    use_kernel(request.param)
    yield
    use_kernel("auto")


def lively(layer):
    """With splines as large as the base term, so that an error in either shows."""
    torch.nn.init.normal_(layer.spline_weight)
    return layer


def outputs_and_gradients(layer, x, grad):
    x = x.clone().requires_grad_()
    y = layer(x)
    return y, *torch.autograd.grad(y, (x, layer.base_weight, layer.spline_weight, layer.spline_scaler), grad)


@given(size=st.integers(1, 12), order=st.integers(0, 7), lower=st.floats(-3, 3), width=st.floats(0.1, 5))
def test_basis_and_slopes_are_scipys(size, order, lower, width):
    grid = uniform_grid(size, order, lower, lower + width)
    knots = lower + np.arange(-order, size + order + 1) * width / size
    x = torch.tensor(np.random.default_rng(0).uniform(knots[0] - 1, knots[-1] + 1, (200, 1)))
    for j in range(size + order):
        spline = BSpline.basis_element(knots[j : j + order + 2], extrapolate=False)
        only_j = torch.eye(size + order + 1, dtype=x.dtype)[j].expand(200, -1)[:, :, None]
        np.testing.assert_allclose(basis(x, *grid)[:, j], np.nan_to_num(spline(x)), atol=1e-11)
        np.testing.assert_allclose(basis_backward(x, only_j, *grid), np.nan_to_num(spline(x, nu=1)), atol=1e-9)


@pytest.mark.parametrize(("name", "size", "order"), [("default", 5, 3), ("grid20", 20, 3), ("quadratic", 7, 2)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-11), (torch.float32, 1e-5)])
def test_matches_efficient_kan(shared, kernel, device, name, size, order, dtype, tolerance):
    with np.load(shared / "parity" / "kan_layer.npz") as file:
        saved = {key.split("/")[1]: torch.tensor(file[key]) for key in file if key.startswith(name)}
    layer = KANLinear(7, 5, size, order).to(device, dtype)
    layer.load_state_dict({key: saved[key] for key in layer.state_dict()})
    results = outputs_and_gradients(layer, saved["x"].to(device, dtype), saved["grad_y"].to(device, dtype))
    for result, key in zip(
        results, ["y", "grad_x", "grad_base_weight", "grad_spline_weight", "grad_spline_scaler"], strict=True
    ):
        assert relative_error(result, saved[key]) < tolerance, key


@given(
    rows=st.integers(1, 150),
    n_in=st.integers(1, 21),
    n_out=st.sampled_from([1, 2, 16, 17, 40, 64, 131]),
    size=st.integers(1, 9),
    order=st.sampled_from([1, 2, 3, 3, 3, 4]),
)
def test_any_shape_matches_the_recursion(rows, n_in, n_out, size, order):
    layer, plain = lively(KANLinear(n_in, n_out, size, order)), reference.KANLinear(n_in, n_out, size, order)
    plain.load_state_dict(layer.state_dict())
    x, grad = 1.5 * torch.randn(rows, n_in), torch.randn(rows, n_out)
    expected = outputs_and_gradients(plain.double(), x.double(), grad.double())
    for actual, truth in zip(outputs_and_gradients(layer, x, grad), expected, strict=True):
        torch.testing.assert_close(actual.double(), truth, rtol=0, atol=2e-5 * max(1, truth.abs().max().item()))


def test_compiled_blocks_match_the_recursion_and_compile_once():
    use_kernel("torch")
    try:
        for rows, n_in, stance in ((9001, 20, "default"), (5003, 33, "fail_on_recompile")):
            layer, plain = lively(KANLinear(n_in, 7)), reference.KANLinear(n_in, 7)
            plain.load_state_dict(layer.state_dict())
            x, grad = torch.randn(rows, n_in), torch.randn(rows, 7)
            assert x.numel() * 9 > kan_torch.COMPILE_FROM
            assert rows > kan_torch.block_rows(x, layer.weight())
            with torch.compiler.set_stance(stance):
                actual = outputs_and_gradients(layer, x, grad)
            for pair in zip(actual, outputs_and_gradients(plain, x, grad), strict=True):
                assert relative_error(*pair) < 1e-5
    finally:
        use_kernel("auto")


def test_first_and_second_derivatives_match_finite_differences():
    layer, x = lively(KANLinear(3, 2)).double(), torch.randn(5, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(layer, x)
    assert torch.autograd.gradgradcheck(layer, x)


def test_leading_axes_strides_and_no_rows():
    network, x = KAN([4, 6, 3]), torch.randn(4, 5, 2).permute(2, 1, 0)
    torch.testing.assert_close(network(x)[1, 3], network(x[1, 3]))
    assert network(x[:0]).shape == (0, 5, 3)
    with pytest.raises(ValueError, match="4 inputs got 5"):
        network(torch.randn(4, 5))


@pytest.mark.parametrize("scale", [1, 3, 100, 1e30])
def test_inputs_off_the_grid_stay_finite_and_are_counted(kernel, scale):
    layer, x = lively(KANLinear(8, 4)), torch.linspace(-scale, scale, 2400).view(-1, 8)
    with record_off_grid(layer) as shares:
        results = outputs_and_gradients(layer, x, torch.ones(300, 4))
    assert all(result.isfinite().all() for result in results)
    assert shares[""] == pytest.approx(1 - 1 / scale, abs=1e-3)


def test_nan_spoils_its_own_row_only(kernel):
    x = torch.randn(40, 8)
    x[3, 2] = torch.nan
    y, grad_x, *_ = outputs_and_gradients(KANLinear(8, 4), x, torch.ones(40, 4))
    assert y.isnan().any(1).nonzero().tolist() == grad_x.isnan().any(1).nonzero().tolist() == [[3]]


def test_a_refined_grid_keeps_the_function_and_trains_on():
    coarse, x = lively(KANLinear(3, 2)), torch.rand(500, 3) * 2 - 1
    fine = coarse.refined(10).refined(20)
    torch.testing.assert_close(fine(x), coarse(x))
    target, optimizer, losses = (9 * x[:, :2]).sin(), torch.optim.Adam(fine.parameters(), 0.05), []
    for _ in range(150):
        optimizer.zero_grad()
        losses.append((fine(x) - target).square().mean())
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.02 * losses[0]


def test_a_grid_that_is_not_uniform_is_refused_by_name():
    state = KAN([3, 4, 2]).state_dict()
    state["layers.1.grid"][2, 5] += 0.01
    with pytest.raises(ValueError, match=r"layers\.1\.grid is not one uniform grid"):
        KAN([3, 4, 2]).load_state_dict(state)


def test_a_state_dict_brings_its_range_and_may_lack_the_scaler():
    source, target, x = lively(KANLinear(3, 2, grid_range=(-2, 5))), KANLinear(3, 2), 3 * torch.randn(50, 3)
    torch.nn.init.ones_(source.spline_scaler)
    target.load_state_dict({key: value for key, value in source.state_dict().items() if key != "spline_scaler"})
    torch.testing.assert_close(target(x), source(x))


@pytest.mark.parametrize("kind", [KAN, MLP])
def test_on_pairs_is_the_network_on_joined_inputs(kind):
    network, table, own = kind([13, 7, 6, 4]), torch.randn(9, 5), torch.randn(40, 3)
    left, right = torch.randint(9, (2, 40))
    expected = network(torch.cat([table[left], table[right], own], dim=1))
    torch.testing.assert_close(network.edge_messages(network.project_nodes(table), left, right, own), expected)
    with pytest.raises((ValueError, RuntimeError), match="40"):
        network.edge_messages(network.project_nodes(table), left, right, own[:, :2])


def test_frozen_weights_end_with_the_block():
    layer, x = KANLinear(3, 2), torch.randn(5, 3)
    with frozen(layer):
        before = layer(x)
    torch.testing.assert_close(layer(x), before)
    torch.nn.init.zeros_(layer.base_weight)
    assert not torch.allclose(layer(x), before)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_runs_in_a_forked_loader_worker():
    layer, x = KANLinear(8, 4), torch.randn(500, 8)
    expected = layer(x)
    options = {"collate_fn": lambda rows: layer(rows).detach(), "multiprocessing_context": "fork", "timeout": 60}
    [actual] = torch.utils.data.DataLoader([x], batch_size=None, num_workers=1, **options)
    torch.testing.assert_close(actual, expected)


def test_compiled_code_calls_the_kernels_and_not_an_exports_plain_operators():
    operators = []

    def backend(graph, inputs):
        operators.extend(str(node.target) for node in graph.graph.nodes)
        return graph

    torch.compile(KAN([4, 6, 3]), backend=backend, fullgraph=True)(torch.randn(9, 4))
    assert operators.count("gns_kan.kan_forward.default") == 2


def test_compiles_as_one_graph():
    network, x = KAN([4, 6, 3]), torch.randn(9, 4, requires_grad=True)
    traced = torch.compile(network, backend="aot_eager", fullgraph=True, dynamic=True)
    torch.testing.assert_close(
        *(torch.autograd.grad(each(x).sum(), (x, *network.parameters())) for each in (traced, network))
    )


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_within_twice_a_linear_layers():
    code = """
import re, torch, gns_kan.nn
def kilobytes(name): return int(re.search(name + r":\\s+(\\d+)", open("/proc/self/status").read())[1])
for layer in torch.nn.Linear(128, 128), gns_kan.nn.KANLinear(128, 128):
    layer(torch.randn(64, 128)).sum().backward()
    open("/proc/self/clear_refs", "w").write("5")
    before = kilobytes("VmRSS")
    layer(torch.randn(200_000, 128, requires_grad=True)).backward(torch.randn(200_000, 128))
    print(kilobytes("VmHWM") - before)
"""
    linear, kan = map(int, subprocess.check_output([sys.executable, "-c", code]).split())
    assert 3 * 100_000 < linear < kan < 2 * linear


def test_without_a_compiler_layers_run_and_say_so_once(tmp_path):
    code = """
import torch, gns_kan.nn
network = gns_kan.nn.KAN([64, 64, 2], spline_order=2)
for _ in range(2):
    network(torch.randn(2000, 64)).sum().backward()
print(network.layers[0].spline_weight.grad.isfinite().all().item())
"""
    environment = os.environ | {"PATH": str(tmp_path), "CXX": "none", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert result.stdout == "True\n", result.stderr
    assert result.stderr.count("run uncompiled") == 1


def test_two_threads_give_what_one_does():
    layer, x, before = KANLinear(20, 70), torch.randn(333, 20, requires_grad=True), torch.get_num_threads()
    results = []
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            y = layer(x)
            results.append([y, *torch.autograd.grad(y.square().sum(), [x, *layer.parameters()])])
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
