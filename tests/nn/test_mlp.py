import pytest
import torch
from torch import nn

from gns_kan.nn import MLP
from tests.helpers import relative_error


@pytest.mark.parametrize("onednn", [False, True])
def test_values_and_two_derivatives_are_those_of_torchs_layers(monkeypatch, onednn):
    if onednn and not torch.backends.mkldnn.is_available():
        pytest.skip("torch was built without oneDNN")
    monkeypatch.setattr("gns_kan.nn.kernels.linear.prefers_onednn", lambda: onednn)
    network, x = MLP([120, 130, 110]), torch.randn(3001, 120, requires_grad=True)
    assert ("OneDNN" in network(x).grad_fn.name()) == onednn

    def results(module):
        y = module(x)
        first = torch.autograd.grad(y.square().sum(), (x, *module.parameters()), create_graph=True)
        return y, *first, *torch.autograd.grad(first[0].square().sum(), list(module.parameters()))

    plain = nn.Sequential(network.layers[0], nn.SiLU(), network.layers[1])
    for pair in zip(results(network), results(plain), strict=True):
        assert relative_error(*pair) < 1e-5
