"""SOAP's kernel for a CPU, against its definition in float64, which the kernel does not take."""

import pytest
import torch

from gns_kan.optim.soap import SOAP

SHAPES = [(4, 5, 3), (6,), (4, 5, 3), (19, 23), (16, 32, 8), (64, 48), (1, 5), (2, 3, 4, 5), (), (520, 2)]


@pytest.mark.parametrize("parts", [1, 3])
def test_the_kernel_follows_the_definition_through_refreshes_and_a_skipped_step(monkeypatch, parts):
    monkeypatch.setattr("gns_kan.optim.soap_numba.share_among_threads", lambda most: parts)
    weights = [[torch.zeros(shape, dtype=dtype) for shape in SHAPES] for dtype in (torch.float32, torch.float64)]
    optimizers = [SOAP(own, 0.01, refresh=4) for own in weights]
    for step in range(14):
        grads = [torch.randn(shape) / (step != 9) for shape in SHAPES]
        for own, optimizer in zip(weights, optimizers, strict=True):
            for weight, grad in zip(own, grads, strict=True):
                weight.grad = grad.to(weight)
            optimizer.found_inf = torch.tensor(float(step == 9))
            optimizer.step()
    assert min(weight.abs().max() for weight in weights[0]) > 1e-3
    torch.testing.assert_close(*weights, check_dtype=False, rtol=0, atol=2e-5)


def test_a_state_of_other_shapes_is_refused():
    saved, other = (SOAP([torch.zeros(shape)], 0.01) for shape in [(4, 5), (6, 7)])
    for optimizer in (saved, other):
        weight = optimizer.param_groups[0]["params"][0]
        weight.grad = torch.ones_like(weight)
        optimizer.step()
    other.load_state_dict(saved.state_dict())
    with pytest.raises(ValueError, match="does not fit"):
        other.step()
