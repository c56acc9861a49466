import logging

import numpy as np
import pytest

from deeponet.commands import main, train


def command(*words):
    """The exit status."""
    try:
        return main([str(word) for word in words])
    finally:
        logging.getLogger("deeponet").handlers = []


@pytest.fixture(scope="session")
def run():
    def run(*words):
        assert command(*words) == 0

    return run


@pytest.fixture
def refused(capsys):
    """Runs a command that must fail, and returns its one line."""

    def refused(*words):
        capsys.readouterr()
        assert command(*words) == 1
        [line] = capsys.readouterr().err.splitlines()
        return line

    return refused


@pytest.fixture(scope="session")
def operator():
    """Two input functions -> two fields of very different sizes, known at any points."""

    def operator(a, b, points):
        first, second, (x, y) = a[:, :1], b[:, -1:], points.T
        return np.stack([1e5 * (3 + first * second * np.sin(x) + first * y), 1e-3 * (second * x * y + 1 + first**2)], 2)

    return operator


@pytest.fixture(scope="session")
def arrays(operator):
    rng = np.random.default_rng(0)
    a, b = rng.uniform(-1, 1, (2, 200, 1))
    a, b = a * np.linspace(1, 2, 7), b * np.linspace(2, 1, 5)
    points = np.stack(np.meshgrid(np.linspace(0, 1, 9), np.linspace(0, 2, 8)), axis=2).reshape(-1, 2)
    p, q = np.moveaxis(operator(a, b, points), 2, 0)
    return {"a": a, "b": b, "p": p, "q": q, "x": points}


@pytest.fixture(scope="session")
def own_data(tmp_path_factory, arrays):
    """The flags that name it."""
    path = tmp_path_factory.mktemp("own") / "own.npz"
    np.savez(path, **arrays)
    return "--data_path", path, "--inputs", "a", "b", "--outputs", "p", "q"


@pytest.fixture(scope="session")
def trained(tmp_path_factory, own_data):
    """Made without parsing flags, so that the GPU tests run where jsonargparse is missing."""
    folder = tmp_path_factory.mktemp("trained")
    data = {"problem": "custom", "data_path": str(own_data[1]), "inputs": ["a", "b"], "outputs": ["p", "q"]}
    sizes = {"hidden": [16, 16], "product_width": 16, "ntraining_steps": 400, "lr_init": 0.02}
    train.run(data | sizes | {"model_path": str(folder), "device": "cpu"})
    return folder
