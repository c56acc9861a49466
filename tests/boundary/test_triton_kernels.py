"""The kernels for solids and obstacles against the host's: on a GPU where there is one, interpreted, and compiled."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from gns_kan.boundary.boundary import Boundary
from gns_kan.boundary.solid import walls
from gns_kan.rollout.contacts import Contacts
from gns_kan.scene.obstacles import Obstacle
from gns_kan.scene.sampling import sampled
from gns_kan.scene.shapes import Box, Line, Polygon
from gns_kan.scene.terrain import Raster

triton = pytest.importorskip("triton")

WEDGE = np.array([[2, 3], [17, 2], [17, 9], [9, 8], [5, 16.0]])
SHAPES = [
    (2, Box(np.array([[15, 4], [3, 12.0]]))),
    (2, Polygon(WEDGE)),
    (2, Line(np.array([[9, 9], [9, 9.0]]), 6.0)),
    (3, Box(np.array([[3, 4, 2], [15, 16, 17.0]]))),
    (3, Polygon(WEDGE, (0, 3, 18))),
    (3, Polygon(WEDGE, (1, 3, 18))),
    (3, Line(np.array([[3, 3, 3], [9, 12, 9], [17, 9, 12.0]]), 5.0)),
]


def paths(count, dim, frames):
    random = np.random.default_rng(dim)
    return random.uniform(0, 20, (count, dim)) + random.normal(0, 1.2, (1 + frames, count, dim)).cumsum(0)


def check_solids(dim, count, device, dtype=np.float64):
    from gns_kan.boundary.gpu_boundary import GpuBoundary

    bounds = np.array([[0, 20.0]] * dim)
    ball = Obstacle(Line(np.full((2, dim), 10.0), 4.0), velocity=np.eye(dim)[0] * 0.7, until=4)
    slope = Polygon(np.array([[-30, -30], [50, -30], [50, -8], [-30, 18.0]]))
    if dim == 3:
        slope = Raster(np.zeros(2), np.full(2, 20.0), np.array([[6, 3], [2, 1.0]]), up=1)
    solids = [sampled(obstacle, "", 0.3, 1.0, bounds, 1.0) for obstacle in (ball, Obstacle(slope))]
    on_host = Boundary([solids + walls(bounds, 0.6), [], solids[:1], []], 1.0)
    on_device = GpuBoundary(on_host, torch.device(device))
    path = paths(count, dim, 2).astype(dtype)
    batch = np.array([0, 0, 0, 1, 0, 2, 0, 3])[np.arange(count) % 8]
    for method, arguments in [
        ("surroundings", (path[0], path[-1] - path[0], 3, 2, 1, batch)),
        ("pushes", (path[0], path[1:], 3, batch)),
    ]:
        expected = getattr(on_host, method)(*arguments)
        tensors = [torch.tensor(value, device=device) if np.ndim(value) else value for value in arguments]
        for ours, theirs in zip(getattr(on_device, method)(*tensors), expected, strict=True):
            np.testing.assert_allclose(ours.cpu(), theirs, rtol=1e-5, atol=1e-5 if dtype == np.float64 else 1e-3)
    assert 0.1 < expected[1].any(axis=2).mean() < 0.9


def check_obstacle(dim, shape, count, device):
    from gns_kan.rollout.gpu_contacts import GpuContacts

    path = paths(count, dim, 2)
    concerned = np.arange(count + 5) % 7 > 0
    results = []
    for contacts, place in [
        (Contacts(shape, 0.5, concerned, dim), "cpu"),
        (GpuContacts(shape, 0.5, torch.tensor(concerned, device=device)), device),
    ]:
        positions = torch.tensor(path, device=place, requires_grad=True)
        shifts = torch.tensor(np.linspace(0, 1, 3 * dim).reshape(3, dim), device=place, requires_grad=True)
        pushed = contacts.pushed_out(positions, torch.arange(5, count + 5, device=place), shifts)
        results.append([pushed, *torch.autograd.grad(pushed.square().sum(), [positions, shifts])])
    torch.testing.assert_close(*results, check_device=False, rtol=1e-6, atol=1e-6)
    assert (results[0][0].detach().numpy() != path).any()


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("dim", [2, 3])
def test_solids_on_a_gpu(dim, dtype):
    check_solids(dim, 1001, "cuda", dtype)


@pytest.mark.gpu
@pytest.mark.parametrize(("dim", "shape"), SHAPES)
def test_obstacles_on_a_gpu(dim, shape):
    check_obstacle(dim, shape, 1001, "cuda")


def interpreted():
    for dim in (2, 3):
        check_solids(dim, 29, "cpu")
    for dim, shape in SHAPES:
        check_obstacle(dim, shape, 29, "cpu")


def test_under_the_interpreter():
    # Triton decides on import whether it interprets, so this takes a process of its own.
    code = "from tests.boundary.test_triton_kernels import *; interpreted()"
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    root = Path(__file__).parents[2]
    result = subprocess.run([sys.executable, "-c", code], env=environment, cwd=root, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]


@pytest.mark.parametrize("name", ["surroundings", "pushes", "obstacle"])
def test_compiles_for_a_gpu(name):
    from triton.backends.compiler import GPUTarget

    from gns_kan.boundary import kernels_triton
    from gns_kan.rollout import gpu_contacts

    kernel = gpu_contacts._pushes if name == "obstacle" else getattr(kernels_triton, name)
    constants = {"UP": 1, "DIM": 3, "CLOSED": True, "AXIS": 2}
    constants = {key: value for key, value in constants.items() if key in kernel.arg_names}
    kinds = dict.fromkeys(["count", "first_time", "frames", "segments"], "i32") | dict.fromkeys(constants, "constexpr")
    kinds |= {"values": "*fp32", "seen": "*fp32", "ranges": "*i64", "owners": "*i64", "concerned": "*i1"}
    source = triton.compiler.ASTSource(kernel, {key: kinds.get(key, "*fp64") for key in kernel.arg_names}, constants)
    compiled = triton.compile(source, target=GPUTarget("cuda", 90, 32), options={"num_warps": 1})
    assert "sqrt.rn.f64" in compiled.asm["ptx"]
