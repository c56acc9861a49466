import copy

import pytest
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


def test_what_a_gpu_records_of_soap_is_the_same_step(monkeypatch):
    monkeypatch.setattr("gns_kan.optim.soap.CudaGraphRunner", lambda function: function)
    shapes = [(4, 5, 3), (6,), (4, 5, 3), (5, 40)]
    plain, recorded = (SOAP([torch.zeros(shape) for shape in shapes], 0.01) for _ in range(2))
    for _ in range(3):
        for one, other in zip(plain.param_groups, recorded.param_groups, strict=True):
            other["steps"] += 1
            for weight, twin in zip(one["params"], other["params"], strict=True):
                weight.grad = twin.grad = torch.randn_like(weight)
        plain.step()
        recorded._replay_updates(torch.ones(()))
    torch.testing.assert_close(recorded.param_groups, plain.param_groups)


@pytest.mark.gpu
def test_soap_replayed_on_a_gpu_is_soap_on_a_cpu_through_a_skipped_step_and_a_resume():
    shapes = [(4, 5, 3), (6,), (4, 5, 3), (5, 40)]
    weights = {kind: [torch.zeros(shape, device=kind) for shape in shapes] for kind in ("cpu", "cuda")}
    optimizers = {kind: SOAP(weights[kind], 0.01, refresh=4) for kind in weights}
    for step in range(30):
        grads = [torch.randn(shape) / (step != 9) for shape in shapes]
        for kind, optimizer in optimizers.items():
            for weight, grad in zip(weights[kind], grads, strict=True):
                weight.grad = grad.to(kind)
            for group in optimizer.param_groups:
                group["lr"] = 0.01 * (1 - step / 30)
            optimizer.found_inf = torch.tensor(float(step == 9), device=kind)
            optimizer.step()
            if step == 14:
                optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    assert len(optimizers["cuda"]._replay.graphs) == 1
    torch.testing.assert_close(weights["cuda"], weights["cpu"], check_device=False, rtol=0, atol=2e-5)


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
