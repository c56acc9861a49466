import pytest
import torch

from gns_kan.train.schedule import learning_rate
from gns_kan.train.settings import Recipe
from gns_kan.train.soap import SOAP


def test_soap_steps_as_the_library_does():
    library = pytest.importorskip("pytorch_optimizer")
    shapes = [(4, 5, 3), (6,), (4, 5, 3), (3, 4, 4), (6,)]  # no covariance is singular, so eigenvectors are unique
    ours, theirs = ([torch.zeros(shape, requires_grad=True) for shape in shapes] for _ in range(2))
    optimizers = (SOAP(ours, 0.01, refresh=4), library.SOAP(theirs, 0.01, weight_decay=0, precondition_frequency=4))
    for _ in range(15):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = torch.randn_like(one) + torch.linspace(0, 2, one.shape[-1])
            other.grad = one.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert ours[0].abs().mean() > 0.02
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4)


def test_soap_solves_a_badly_conditioned_problem_that_adam_does_not(device):
    mixing = (torch.linalg.qr(torch.randn(12, 12)).Q * torch.logspace(0, -2.5, 12)).to(device)
    target, left = torch.randn(5, 12).to(device), {}
    for kind in (SOAP, torch.optim.Adam):
        weight = torch.zeros_like(target, requires_grad=True)
        optimizer = kind([weight], lr=0.05)
        for step in range(300):
            optimizer.param_groups[0]["lr"] = 0.05 * (1 - step / 300)
            optimizer.zero_grad()
            loss = ((weight - target) @ mixing).square().sum()
            loss.backward()
            optimizer.step()
        left[kind] = loss.item()
    assert left[SOAP] < 0.01 * left[torch.optim.Adam]


def test_schedules():
    assert learning_rate(Recipe(lr_schedule="exponential", lr_init=1e-4), 2_500_000, 0.9) == pytest.approx(
        1e-4 * 0.1**0.5
    )
    rates = [learning_rate(Recipe(lr_init=1), 0, progress) for progress in (0, 0.02, 0.51, 1)]
    assert rates == pytest.approx([0.01, 1, 0.5, 0])
