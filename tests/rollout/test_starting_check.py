import numpy as np
import pytest

from gns_kan.data.spacing import measure_packing, plainly_spaced


def lattice(counts, spacing, seed=0):
    sites = np.indices(counts).reshape(len(counts), -1).T
    return spacing * (sites + np.random.default_rng(seed).uniform(-0.2, 0.2, sites.shape))


@pytest.mark.parametrize("counts", [(40, 40), (200, 2), (12, 12, 12), (30, 2, 30)])
def test_a_glance_passes_the_right_spacing_and_nothing_that_the_full_measure_refuses(counts):
    assert plainly_spaced(lattice(counts, 1).astype("f4"), 1 / 1.2, 1.1)
    bodies = [lattice(counts, spacing) for spacing in (0, 0.01, 0.6, 0.75, 0.8, 0.83, 0.86, 1.2, 1.35, 1.5, 100)]
    mixed = [np.concatenate([lattice(counts, 1) - 1000, body]) for body in bodies[1:]]
    refused = 0
    for points in bodies + mixed:
        packing = measure_packing(points, samples=300)
        if not packing or packing.spacing < 1 / 1.2 or packing.closest > 1.1:
            refused += 1
            assert not plainly_spaced(points, 1 / 1.2, 1.1)
    assert refused >= 5
