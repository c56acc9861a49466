"""`u_t + u u_x = 0.01 u_xx`, periodic on [0, 1], for t in [0, 1]."""

import numpy as np
from scipy import fft

from deeponet.problems.problem import Problem, grid_points

VISCOSITY = 0.01
SENSORS = 101
TIMES = 101


def draw(rng: np.random.Generator, count: int) -> list[np.ndarray]:
    """`N(0, 625^2 (-Laplacian + 25)^-4)` without its constant mode. The last sensor repeats the first."""
    waves = 2 * np.pi * np.arange(1, SENSORS // 2)
    phases = np.outer(waves, np.linspace(0, 1, SENSORS))
    modes = np.sqrt(2) * 625 / (waves[:, None] ** 2 + 25) ** 2 * np.stack([np.cos(phases), np.sin(phases)])
    return [np.tensordot(rng.standard_normal((count, *modes.shape[:2])), modes)]


def solve(initial: np.ndarray, substeps: int = 4) -> np.ndarray:
    """[samples, sensors] -> [samples, sensors * times, 1], with time running fastest.

    Fourier collocation on three times the sensors, dealiased, and fourth-order Runge-Kutta with an integrating
    factor, which takes `substeps` from one output time to the next.
    """
    cells = initial.shape[1] - 1
    dt = 1 / ((TIMES - 1) * substeps)
    waves = 2 * np.pi * np.arange(cells)
    half = np.exp(-VISCOSITY * waves**2 * dt / 2)  # the diffusion over half a step

    def values(spectrum: np.ndarray) -> np.ndarray:
        return fft.irfft(spectrum, 3 * cells, norm="forward")

    def advection(spectrum: np.ndarray) -> np.ndarray:
        return -0.5j * dt * waves * fft.rfft(values(spectrum) ** 2, norm="forward")[:, :cells]

    u = np.zeros((len(initial), cells), complex)
    u[:, : cells // 2 + 1] = fft.rfft(initial[:, :-1], norm="forward")
    if cells % 2 == 0:  # on the finer grid the highest wave has a mirror image
        u[:, cells // 2] /= 2
    frames = [values(u)[:, ::3]]
    for _ in range(TIMES - 1):
        for _ in range(substeps):
            a = advection(u)
            b = advection(half * (u + a / 2))
            c = advection(half * u + b / 2)
            d = advection(half * (half * u + c))
            u = half * (half * (u + a / 6) + (b + c) / 3) + d / 6
        frames.append(values(u)[:, ::3])
    return np.stack(frames, axis=2)[:, np.arange(cells + 1) % cells].reshape(len(initial), -1, 1)


def problem() -> Problem:
    return Problem(points=grid_points(np.linspace(0, 1, SENSORS), np.linspace(0, 1, TIMES)), draw=draw, solve=solve)
