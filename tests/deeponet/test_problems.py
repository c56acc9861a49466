import numpy as np
import pytest
from scipy.io import loadmat

pytest.importorskip("skfem")  # scripts/gpu_check.sh runs with whatever is installed
from skfem import LinearForm

from deeponet.problems import burgers, darcy1d, darcy2d, elastic, problem_named
from deeponet.problems.fields import squared_exponential
from deeponet.problems.problem import grid_points


def orders(errors):
    return np.log2(np.array(errors[:-1]) / errors[1:])


def cole_hopf(x, t, drift=0.3):
    """`drift - 2 nu phi_x / phi`, where `phi` solves the heat equation in a frame that moves with the drift."""
    decay, phase = np.exp(-0.01 * (2 * np.pi) ** 2 * t), 2 * np.pi * (x - drift * t)
    return drift + 0.04 * np.pi * decay * np.sin(phase) / (1.1 + decay * np.cos(phase))


def test_burgers_is_of_fourth_order_in_time_against_cole_hopf():
    initial, exact = cole_hopf(np.linspace(0, 1, 101), 0)[None], cole_hopf(*problem_named("burgers").points.T)
    errors = [abs(burgers.solve(initial, substeps)[0, :, 0] - exact).max() for substeps in (1, 2, 4)]
    assert orders(errors) == pytest.approx(4, abs=0.2)
    assert errors[-1] < 1e-7


def test_burgers_is_spectral_in_space():
    errors = []
    for sensors in (11, 21, 41):
        x = np.linspace(0, 1, sensors)
        exact = cole_hopf(*grid_points(x, np.linspace(0, 1, 101)).T)
        errors.append(abs(burgers.solve(cole_hopf(x, 0)[None], 1)[0, :, 0] - exact).max())
    first, second = orders(errors)
    assert second > 1.7 * first > 4


def test_darcy1d_is_of_second_order():
    errors = []
    for nodes in (21, 41, 81):
        x = np.linspace(0, 1, nodes)
        u, slope = np.sin(np.pi * x), np.pi * np.cos(np.pi * x)
        source = (0.2 + u**2) * np.pi**2 * u - 2 * u * slope**2
        errors.append(abs(darcy1d.solve(source[None])[0, :, 0] - u).max())
    assert orders(errors) == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_darcy1d_reproduces_the_papers_files(shared, split):
    file = loadmat(shared / "darcy1d" / f"nonlineardarcy_{split}.mat")
    np.testing.assert_allclose(darcy1d.solve(file[f"f_{split}"])[:, :, 0], file[f"u_{split}"], rtol=0, atol=1e-9)


def test_darcy2d_is_of_second_order():
    errors = []
    for cells in (12, 24, 48):
        solver = darcy2d.Solver(cells, sensors=cells + 1)
        x, y = grid_points(*[np.linspace(0, 1, cells + 1)] * 2).T
        k, a, b = 1 + x**2 + y / 2, 2 * np.pi * x, 4 * np.pi * y
        source = 20 * np.pi**2 * k * np.sin(a) * np.sin(b)
        source -= 4 * np.pi * x * np.cos(a) * np.sin(b) + 2 * np.pi * np.sin(a) * np.cos(b)
        exact = np.sin(solver.points * [2 * np.pi, 4 * np.pi]).prod(axis=1)
        errors.append(np.sqrt(np.mean((solver(k[None], source[None])[0, :, 0] - exact) ** 2)))
    assert orders(errors) == pytest.approx(2, abs=0.25)


def test_elastic_is_of_second_order():
    @LinearForm
    def work(test, w):
        """Of the plane stress of `u = sin(x) cos(y)` and `v = x^2 y`."""
        x, y = w.x
        xx, yy, shear = np.cos(x) * np.cos(y), x**2, 2 * x * y - np.sin(x) * np.sin(y)
        (u_x, u_y), (v_x, v_y) = test.grad
        return 3e7 / 0.91 * ((xx + 0.3 * yy) * u_x + (yy + 0.3 * xx) * v_y + 0.35 * shear * (u_y + v_x))

    errors = []
    for cells in (6, 12, 24):
        solver = elastic.Solver(cells, cells // 2 + 1)
        x, y = solver.basis.mesh.p
        exact = np.stack([np.sin(x) * np.cos(y), x**2 * y], axis=1)
        errors.append(np.sqrt(np.mean((solver.displacements(work.assemble(solver.basis)[None])[0] - exact) ** 2)))
    assert orders(errors) == pytest.approx(2, abs=0.25)


def test_a_plate_with_a_tiny_hole_and_no_contraction_stretches_by_hookes_law(monkeypatch):
    monkeypatch.setattr(elastic, "HOLE_RADIUS", 1e-3)
    monkeypatch.setattr(elastic, "POISSONS_RATIO", 0)
    solver = elastic.Solver(16, 10)
    uniform, rising = solver(np.stack([np.full(101, 3e7), np.linspace(-3e7, 3e7, 101)]))
    x, y = solver.basis.mesh.p
    np.testing.assert_allclose(uniform, np.stack([x, 0 * x], axis=1), atol=3e-3)
    np.testing.assert_allclose(rising, np.stack([x * (2 * y - 1), -(x**2)], axis=1), atol=0.015)  # pure bending


def test_random_fields_have_the_stated_covariance():
    rng = np.random.default_rng(0)
    points = grid_points(*[np.linspace(0, 1, 5)] * 2)
    wanted = np.exp(-((points[:, None] - points) ** 2).sum(axis=2) / (2 * 0.3**2))
    np.testing.assert_allclose(np.cov(squared_exponential(rng, 20_000, 5, 0.3, dim=2).T), wanted, atol=0.05)

    [initial] = burgers.draw(rng, 4000)
    assert initial.std() == pytest.approx(0.214, abs=0.005)
    assert abs(initial[:, :-1].mean(axis=1)).max() < 1e-12
    assert darcy1d.draw(rng, 4000)[0].var() == pytest.approx(0.24, rel=0.05)
    assert elastic.draw(rng, 4000)[0].mean() == pytest.approx(1e3, rel=0.05)
    k, f = (each.reshape(-1, 31, 31) for each in darcy2d.draw(rng, 200))
    assert not k[:, 16:, 16:].any() and not f[:, 16:, 16:].any()
    assert [k[:, :16].min(), k[:, :16].mean(), k[:, :16].std(), f[:, :16].std()] == pytest.approx(
        [0.3, 1, 0.3, 1], abs=0.03
    )
