import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gns_kan.graph.coarse import coarse_graph


@given(seed=st.integers(0, 999), count=st.integers(1, 80), dim=st.integers(2, 3))
def test_clusters_and_their_edges_match_brute_force(device, seed, count, dim):
    random = np.random.default_rng(seed)
    points, apart, scene = (
        random.normal(size=(count, dim)),
        random.random(count) < 0.2,
        9 * random.integers(2, size=count),
    )
    tensors = [torch.tensor(each, device=device) for each in (points, apart, scene)]
    cluster, sizes, edges = (each.cpu().numpy() for each in coarse_graph(tensors[0], 0.8, 1.5, *tensors[1:]))
    keys = np.column_stack([np.floor(points / 0.8), apart, scene])
    np.testing.assert_array_equal(cluster[:, None] == cluster, (keys[:, None] == keys).all(axis=2))
    np.testing.assert_array_equal(sizes[:, 0], np.bincount(cluster))
    centres = np.array([np.append(points, scene[:, None], axis=1)[cluster == k].mean(0) for k in range(len(sizes))])
    close = np.linalg.norm(centres[:, None] - centres, axis=2) < 1.5
    assert sorted(edges.T.tolist()) == np.argwhere(close).tolist()


@pytest.mark.parametrize("outlier", [0, 1e3, 1e9])
def test_a_cpus_kernel_numbers_the_clusters_as_exports_do(outlier):
    points, apart, scene = torch.randn(300, 3), torch.rand(300) < 0.2, torch.randint(3, (300,))
    points[0] -= outlier
    arguments = points, 0.8, 1.5, apart, scene, torch.tensor([0.0, 4.0, 0.0])
    torch.testing.assert_close(*(tuple(build(*arguments)) for build in (coarse_graph, torch.jit.script(coarse_graph))))
