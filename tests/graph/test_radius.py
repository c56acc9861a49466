import itertools
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import cKDTree
from torch.utils._python_dispatch import TorchDispatchMode

from gns_kan import radius_graph


@pytest.fixture(params=["cells", "cluster"])
def search(request):
    if request.param == "cluster":
        pytest.importorskip("torch_cluster")
    return request.param


@cache
def scripted():
    """The search in torch operators alone, as exports and GPUs run it."""
    return torch.jit.script(radius_graph)


def pairs(graph):
    return sorted(map(tuple, graph.T.tolist()))


def brute_force(positions, radius, batch=None, box=None):
    offsets = np.abs(positions.double().numpy()[:, None] - positions.double().numpy())
    for axis, period in enumerate(box or []):
        if period:
            offsets[..., axis] = np.minimum(offsets[..., axis] % period, period - offsets[..., axis] % period)
    close = np.linalg.norm(offsets, axis=2) < radius
    return pairs(np.argwhere(close if batch is None else close & (batch[:, None] == batch).numpy()).T)


@pytest.mark.parametrize("dim", [2, 3])
def test_dense_points_lose_no_edge(dim, device, search):
    positions = torch.rand(512, dim)
    graph = radius_graph(positions.to(device), 0.625, search=search)
    assert graph.shape[1] > 512 * 200
    assert pairs(graph) == brute_force(positions, 0.625)


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_lattice_at_the_radius_has_only_self_edges(dim, dtype, device, search):
    lattice = torch.tensor(list(itertools.product(range(-3, 3), repeat=dim)), dtype=dtype, device=device) * 0.25
    assert pairs(radius_graph(lattice, 0.25, search=search)) == [(point, point) for point in range(6**dim)]
    assert radius_graph(lattice, 0.250001, search=search).shape[1] == 6**dim + 2 * dim * 5 * 6 ** (dim - 1)
    two = torch.tensor([[0.0] * dim, [0.015] + [0.0] * (dim - 1)], dtype=dtype, device=device)
    assert radius_graph(two, 0.015, search=search).shape[1] == 2


@pytest.mark.parametrize("dim", [2, 3])
def test_permuted_or_rotated_points_give_the_same_graph(dim, device):
    positions, order = torch.rand(400, dim, dtype=torch.float64).to(device), torch.randperm(400).to(device)
    rotation = torch.linalg.qr(torch.randn(dim, dim, dtype=torch.float64)).Q.to(device)
    expected = pairs(radius_graph(positions, 0.15))
    assert pairs(order[radius_graph(positions[order], 0.15)]) == expected
    assert pairs(radius_graph(positions @ rotation + 5e5, 0.15)) == expected


def test_scenes_in_any_order_stay_apart(device, search):
    positions, batch = torch.rand(300, 2), torch.randint(3, (300,)) * 7
    assert pairs(radius_graph(positions.to(device), 0.125, batch.to(device), search=search)) == brute_force(
        positions, 0.125, batch
    )


def test_periodic_in_x_only(device):
    positions = torch.tensor([[0.01, 0.5], [0.99, 0.5], [0.5, 0.01], [0.5, 0.99]], device=device)
    alone = [(point, point) for point in range(4)]
    assert pairs(radius_graph(positions, 0.021, box=torch.tensor([1.0, 0.0]))) == sorted([*alone, (0, 1), (1, 0)])
    assert pairs(radius_graph(positions, 0.019, box=[1.0, 0.0])) == alone


@given(
    seed=st.integers(0, 999),
    count=st.integers(0, 120),
    radius=st.sampled_from([0.0625, 0.3125, 0.75, 4.0]),
    box=st.lists(st.sampled_from([0.0, 0.7, 1.0, 2.5]), min_size=1, max_size=3),
    scenes=st.integers(1, 4),
)
def test_any_scenes_in_any_box_match_brute_force(device, seed, count, radius, box, scenes):
    random = torch.Generator().manual_seed(seed)
    positions = torch.randn(count, len(box), generator=random)
    batch = torch.randint(scenes, (count,), generator=random) * 10**12
    graph = radius_graph(positions.to(device), radius, batch.to(device), box)
    assert pairs(graph) == brute_force(positions, radius, batch, box)
    assert (graph[1].diff() >= 0).all()
    assert torch.equal(graph.cpu(), scripted()(positions, radius, batch, torch.tensor(box, dtype=torch.float64)))


def test_far_outliers_and_many_blocks_match_a_kd_tree(device):
    positions = torch.rand(30_000, 2, dtype=torch.float64)
    positions[:3] = torch.tensor([[1e30, 0], [-1e12, 3], [0.5, 0.5 + 0.01 * 1.000001 * 2**20]])
    half = cKDTree(positions).query_pairs(0.01, output_type="ndarray")
    expected = np.concatenate([half, half[:, ::-1], np.arange(30_000)[:, None].repeat(2, 1)])
    assert pairs(radius_graph(positions.to(device), 0.01)) == pairs(expected.T)


class Work(TorchDispatchMode):
    """Counts the elements that operators produce: in all, which stands for time, and in the largest result."""

    total = largest = 0

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        result = operator(*arguments, **options or {})
        if isinstance(result, torch.Tensor) and not operator.is_view:
            self.total, self.largest = self.total + result.numel(), max(self.largest, result.numel())
        return result


def test_work_and_memory_grow_linearly():
    per_point = []
    for count in (10**4, 10**5, 10**6):
        positions = torch.rand(count, 2) * count**0.5
        with Work() as work:
            graph = scripted()(positions, 1.6)
        assert torch.equal(graph, radius_graph(positions, 1.6))
        per_point.append((work.total / count, work.largest / count))
    assert (np.array(per_point) < 1.1 * np.array(per_point[0])).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.full((3, 2), torch.nan), 1.0), "finite"),
        ((torch.zeros(3), 1.0), "shape"),
        ((torch.zeros(3, 2), 0.0), "radius"),
        ((torch.zeros(3, 2), 1.0, torch.zeros(2)), "batch"),
        ((torch.zeros(3, 2), 1.0, None, [1.0]), "box"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        radius_graph(*arguments)
