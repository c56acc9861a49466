import torch

from gns_kan.commands import main
from gns_kan.optim.soap import SOAP
from gns_kan.runtime.ranks import Ranks
from tests.train.runs import flags, stepper_as_on_a_gpu


def test_soap_is_adam_until_its_bases_turn_and_then_finds_the_eigenvectors():
    shapes = [(4, 5, 3), (6,), (4, 5, 3), (5, 40)]
    ours, adams = ([torch.zeros(shape, requires_grad=True) for shape in shapes] for _ in range(2))
    soap, adam = SOAP(ours, 0.01, refresh=4), torch.optim.Adam(adams, 0.01, betas=(0.95, 0.95))
    axes = torch.linalg.qr(torch.randn(5, 5)).Q
    for step in range(200):
        for one, other in zip(ours, adams, strict=True):
            one.grad = torch.randn_like(one)
            if one.dim() == 2:
                one.grad = axes @ (one.grad * torch.logspace(0, -2, 5)[:, None])
            other.grad = one.grad.clone()
        soap.step()
        adam.step()
        if step == 3:
            torch.testing.assert_close(ours, adams)
    torch.testing.assert_close(ours[1], adams[1])
    [basis] = soap.state[ours[3]]["basis1"]
    torch.testing.assert_close(basis.T @ basis, torch.eye(5))
    torch.testing.assert_close((basis.T @ axes).abs(), torch.eye(5), rtol=0, atol=0.05)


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
    assert left[SOAP] < 0.1 * left[torch.optim.Adam]


def test_soaps_refresh_is_the_same_on_a_gpu(monkeypatch):
    stepper, _ = stepper_as_on_a_gpu(monkeypatch, Ranks())
    assert {group["refresh"] for group in stepper.optimizer.param_groups} == {10}


def test_soaps_refresh_is_a_setting_that_a_run_keeps_when_it_goes_on(sand, tmp_path, capsys):
    def refresh_after(steps, folder, *more):
        assert main(["train", *flags(sand, tmp_path / folder, "--use_kan=0", f"--ntraining_steps={steps}", *more)]) == 0
        state = torch.load(tmp_path / folder / f"train_state-{steps}.pt")
        return {group["refresh"] for group in state["optimizer"]["param_groups"]}

    assert refresh_after(1, "default") == {10}
    assert refresh_after(1, "set", "--soap_refresh=50") == {50}
    assert refresh_after(2, "set") == {50}
    assert refresh_after(3, "set", "--soap_refresh=20") == {20}
    assert refresh_after(4, "set", "--soap_refresh=10") == {10}
    assert main(["train", *flags(sand, tmp_path / "zero", "--soap_refresh=0")]) == 1
    assert "--soap_refresh must be above 0" in capsys.readouterr().err
