"""The Triton kernels: on a GPU where there is one, and in any case interpreted and compiled."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from gns_kan.nn.kernels import kan_torch, triton_trial
from gns_kan.nn.spline import basis, uniform_grid
from tests.helpers import relative_error

triton = pytest.importorskip("triton")

SHAPES = [(1, 3, 2, 5), (131, 30, 64, 5), (300, 128, 64, 5), (77, 70, 150, 11)]  # rows, inputs, outputs, grid size


def errors(rows, inputs, outputs, size, device, dtype=torch.float32):
    """Of the output and both gradients, against autograd on the definition in float64."""
    from gns_kan.nn.kernels import kan_triton

    grid = uniform_grid(size, 3, -1.0, 1.5)
    x, weight, grad = (
        1.5 * torch.randn(rows, inputs),
        torch.randn(inputs, size + 4, outputs),
        torch.randn(rows, outputs),
    )
    exact = x.double().requires_grad_(), weight.double().requires_grad_()
    y = torch.einsum("rbi,ibo->ro", basis(exact[0], *grid), exact[1])
    x, weight = x.to(device), weight.to(device, dtype)
    results = kan_triton.forward(x, weight, grid), *kan_triton.backward(x, weight, grad.to(device), grid)
    truths = y, *torch.autograd.grad(y, exact, grad.double())
    return [relative_error(*pair) for pair in zip(results, truths, strict=True)]


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [*SHAPES, (30_011, 64, 128, 5), (30_011, 128, 64, 5), (3_000, 256, 64, 5)])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("tf32", 2e-3), ("bf16", 8e-3)])
def test_on_a_gpu(shape, precision, tolerance):
    from gns_kan.runtime.devices import tensor_cores

    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    with tensor_cores(precision):
        found = errors(*shape, "cuda", dtype)
        weight = torch.empty(shape[1], shape[3] + 4, shape[2], device="cuda", dtype=dtype)
        assert triton_trial.passes_trial(weight, uniform_grid(shape[3], 3, -4.0, 4.0))
    assert all(error < tolerance for error in found), found


@pytest.mark.parametrize("fault", [1.0, 1.001, torch.nan])
@pytest.mark.parametrize("faulty", range(3))
def test_a_kernel_that_is_wrong_in_any_result_fails_its_trial(monkeypatch, caplog, fault, faulty):
    from gns_kan.nn.kernels import kan_triton

    def backward(*arguments):
        grad_x, grad_weight = kan_torch.backward(*arguments)
        return grad_x * factors[1], grad_weight * factors[2]

    factors = [fault if index == faulty else 1.0 for index in range(3)]
    monkeypatch.setattr(kan_triton, "forward", lambda *arguments: kan_torch.forward(*arguments) * factors[0])
    monkeypatch.setattr(kan_triton, "backward", backward)
    monkeypatch.setattr(triton_trial, "TRIAL_VALUES", 1)
    monkeypatch.setattr(triton_trial, "_passes", triton_trial._passes.__wrapped__)
    seed = torch.get_rng_state()
    assert triton_trial.passes_trial(torch.empty(5, 9, 3), uniform_grid(5, 3, -1.0, 1.0)) == (fault == 1)
    assert ("use the torch kernel" in caplog.text) == (fault != 1)
    assert torch.equal(torch.get_rng_state(), seed)


def test_under_the_interpreter():
    # Triton decides on import whether it interprets, so this takes a process of its own.
    code = "from tests.nn.test_triton import *; print(*(e for shape in SHAPES for e in errors(*shape, 'cpu')))"
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    output = subprocess.check_output([sys.executable, "-c", code], env=environment, cwd=Path(__file__).parents[2])
    assert [float(error) < 2e-6 for error in output.split()] == [True] * 3 * len(SHAPES)


@pytest.mark.parametrize(("capability", "weight", "instruction"), [(80, "*fp32", "mma.sync"), (90, "*bf16", "wgmma")])
@pytest.mark.parametrize("name", ["forward_kernel", "input_gradient_kernel", "weight_gradient_kernel"])
def test_compiles_to_tensor_core_code(name, capability, weight, instruction):
    from triton.backends.compiler import GPUTarget

    from gns_kan.nn.kernels import kan_triton

    kernel = getattr(kan_triton, name)
    constants = {"SPLINES": 8, "PRECISION": "tf32", "ROWS": 64, "INPUTS": 64, "OUTPUTS": 64}
    kinds = dict.fromkeys(["rows", "inputs", "outputs", "share"], "i32") | {"scale": "fp32", "shift": "fp32"}
    kinds |= dict.fromkeys(constants, "constexpr") | {"weight": weight}
    source = triton.compiler.ASTSource(kernel, {key: kinds.get(key, "*fp32") for key in kernel.arg_names}, constants)
    assert instruction in triton.compile(source, target=GPUTarget("cuda", capability, 32)).asm["ptx"]
