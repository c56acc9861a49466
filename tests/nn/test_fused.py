"""The CPU's kernels for whole networks, against the definition in float64, which they do not take."""

import copy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import forward_ad

from gns_kan.model.radius_graph.layers import Block, Encoder, pure_update
from gns_kan.model.settings import Architecture
from gns_kan.nn import KAN, MLP, frozen, use_compiler
from tests.helpers import relative_error

WIDTHS = st.sampled_from([7, 8, 16, 19, 32, 48, 64, 80])


@pytest.fixture(autouse=True, scope="module")
def uncompiled_definition():
    use_compiler(False)
    yield
    use_compiler(True)


@pytest.fixture
def in_three_parts(monkeypatch):
    monkeypatch.setattr("gns_kan.nn.kernels.tiles.stack.share_among_threads", lambda most: 3)


def shaken(module):
    """With no weight at 0 or 1, where a fault would hide."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return module


def architecture(kind, latent=16, hidden=12, depth=1, **more):
    sizes = {"kan_hidden_dim": hidden, "mlp_hidden_dim": hidden, "kan_hidden_layers": depth, "mlp_hidden_layers": depth}
    activation = "relu" if kind == "relu" else "silu"
    return Architecture(use_kan=int(kind == "kan"), activation=activation, latent_size=latent, **sizes, **more)


def graph(latent, nodes, edges, ordered=True):
    senders, receivers = torch.randint(nodes, (2, edges))
    return (
        torch.randn(nodes, latent),
        torch.randn(edges, latent),
        senders,
        receivers.sort()[0] if ordered else receivers,
    )


def results(module, function, inputs, dtype, order=1):
    """The outputs, and their derivatives for the inputs and the weights."""
    module = copy.deepcopy(module).to(dtype)
    inputs = [value.to(dtype).clone().requires_grad_() if value.is_floating_point() else value for value in inputs]
    wanted = [value for value in [*inputs, *module.parameters()] if value.requires_grad]
    found = outputs = list(function(module, *inputs))
    assert ("_On" in outputs[0].grad_fn.name()) == (dtype == torch.float32)
    for level in range(order):
        weights = [torch.arange(value.numel()).sin().view(value.shape) for value in outputs]
        total = sum((value * weight).sum() for value, weight in zip(outputs, weights, strict=True))
        outputs = torch.autograd.grad(total, wanted, create_graph=level < order - 1, materialize_grads=True)
        found += outputs
    return found


def assert_as_defined(module, function, inputs, order=1):
    pairs = zip(
        *(results(module, function, inputs, dtype, order) for dtype in (torch.float32, torch.float64)), strict=True
    )
    for ours, defined in pairs:
        assert (ours - defined).norm() <= 1e-4 * defined.norm() + 1e-5


@given(
    kind=st.sampled_from(["silu", "relu", "kan"]),
    latent=WIDTHS,
    hidden=WIDTHS,
    depth=st.integers(0, 2),
    grid=st.sampled_from([(1, 1.0), (5, 1.0), (5, 4.0), (30, 9.0)]),
    edges=st.sampled_from([1, 5, 96, 97, 431]),
    ordered=st.booleans(),
)
def test_a_block_of_any_size(kind, latent, hidden, depth, grid, edges, ordered):
    torch.manual_seed(0)
    block = shaken(Block(architecture(kind, latent, hidden, depth, grid_size=grid[0], grid_range=grid[1])))
    assert_as_defined(block, pure_update, graph(latent, 1 + edges // 4, edges, ordered))


@given(kan=st.booleans(), widths=st.lists(st.integers(1, 70), min_size=2, max_size=4), rows=st.integers(1, 300))
def test_a_network_of_any_size(kan, widths, rows):
    torch.manual_seed(0)
    network = shaken(KAN(widths) if kan else MLP(widths))
    assert_as_defined(network, lambda network, x: [network.on_rows(x)], [torch.randn(rows, widths[0])])


@pytest.mark.parametrize("kind", ["silu", "kan"])
@pytest.mark.parametrize(("nodes", "edges"), [(1, 200), (2, 2), (150, 1000)])
def test_threads_share_the_edges_whatever_their_receivers(in_three_parts, kind, nodes, edges):
    assert_as_defined(shaken(Block(architecture(kind))), pure_update, graph(16, nodes, edges))


@pytest.mark.parametrize("kind", ["silu", "kan"])
def test_second_derivatives(kind):
    assert_as_defined(shaken(Block(architecture(kind))), pure_update, graph(16, 9, 40), order=2)
    encoder = shaken(Encoder(architecture(kind), 5))
    assert_as_defined(encoder, lambda encoder, x: [encoder(x)], [torch.randn(30, 5)], order=2)


@pytest.mark.parametrize("used", [0, 1])
def test_a_block_whose_nodes_or_edges_go_unused(used):
    block = shaken(Block(architecture("silu")))
    assert_as_defined(block, lambda *inputs: [pure_update(*inputs)[used]], graph(16, 9, 40))


@pytest.mark.parametrize("kind", ["silu", "kan"])
def test_a_row_comes_out_the_same_in_any_piece_with_or_without_gradients(kind):
    block = shaken(Block(architecture(kind)))
    nodes, *of_edges = graph(16, 50, 500)
    expected = pure_update(block, nodes, *of_edges)
    for gradients in (True, False):
        edges, senders, receivers = (list(values.clone().split(77)) for values in of_edges)
        with torch.set_grad_enabled(gradients):
            updated = block(nodes, edges, senders, receivers)
        assert torch.equal(torch.cat(edges), expected[1])
        torch.testing.assert_close(updated, expected[0])


def test_silu_keeps_its_digits_at_any_size():
    network = MLP([1, 1, 1])
    for layer in network.layers:
        torch.nn.init.ones_(layer.weight)
        torch.nn.init.zeros_(layer.bias)
    x = torch.cat([torch.linspace(-60, 60, 20001), torch.tensor([1e-30, 1e3, 1e30, -1e3])])[:, None]
    expected = torch.nn.functional.silu(x.double())
    torch.testing.assert_close(network.on_rows(x).double(), expected, rtol=1e-6, atol=1e-14)


def test_a_graph_that_does_not_fit_is_refused():
    block = Block(architecture("silu"))
    nodes, edges, senders, receivers = graph(16, 9, 40)
    for wrong in (9, -1):
        with pytest.raises(IndexError, match="not among the 9 nodes"):
            pure_update(block, nodes, edges, senders.index_fill(0, torch.tensor(7), wrong), receivers)
    with pytest.raises(ValueError, match="do not fit together"):
        pure_update(block, nodes, edges, senders[:-1], receivers[:-1])
    block.edge_function.layers[1] = torch.nn.Linear(13, 16)
    with pytest.raises(ValueError, match="do not follow"):
        pure_update(block, nodes, edges, senders, receivers)


def test_weights_are_kept_only_within_frozen_and_only_for_its_module():
    inside, outside, x = KAN([4, 6, 3]), KAN([4, 6, 3]), torch.randn(9, 4)
    with torch.no_grad():
        with frozen(inside):
            before = inside(x), outside(x)
            outside.layers[1].base_weight.data += 1
            assert relative_error(outside(x), before[1]) > 0.1
        inside.layers[1].base_weight.data += 1
        assert relative_error(inside(x), before[0]) > 0.1


def test_hooks_and_function_transforms_still_work():
    encoder, x, seen = Encoder(architecture("silu"), 5), torch.randn(4, 5), []
    torch.testing.assert_close(torch.func.jacrev(encoder)(x), torch.autograd.functional.jacobian(encoder, x))
    with torch.no_grad(), forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(encoder(forward_ad.make_dual(x, x))).tangent
    torch.testing.assert_close(tangent, torch.func.jvp(encoder, (x,), (x,))[1])
    encoder.norm.register_forward_hook(lambda module, inputs, output: seen.append(output))
    assert torch.equal(encoder(x), *seen)


def test_several_python_threads_at_once(in_three_parts):
    network, x = KAN([16, 16, 16]), torch.randn(2000, 16)
    with ThreadPoolExecutor(4) as pool:
        assert all(torch.equal(y, network(x)) for y in pool.map(network, [x] * 8))


@pytest.mark.slow
def test_the_panels_for_avx512_on_any_cpu(tmp_path, monkeypatch):
    """LLVM splits a vector that is wider than the CPU's."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    code = "import sys, pytest, gns_kan.runtime.numba_matrix as m; m.HAS_AVX512 = True; sys.exit(pytest.main())"
    assert subprocess.run([sys.executable, "-c", code, __file__, "-k", "any_size"], check=False).returncode == 0
