import copy
from functools import partial

import pytest
import torch

from gns_kan.data.samples import Batches, Samples
from gns_kan.model.settings import PLAIN_GNS
from gns_kan.nn.compiling import compiled
from gns_kan.runtime.ranks import Ranks
from gns_kan.train.loss import Inputs, Loss, ReplayedLoss, _run_block
from gns_kan.train.settings import Recipe, Run
from gns_kan.train.stepper import Stepper
from tests import helpers, reference
from tests.helpers import relative_error


def samples(history=3, noise_std=1e-3, **scene):
    scenes = [helpers.trajectory(particles, seed=particles, **scene) for particles in (50, 90, 200)]
    return Samples(scenes, helpers.metadata(), history, noise_std)


def gradients(module, inputs):
    module.zero_grad()
    loss = module(*inputs)
    loss.backward()
    return loss.detach(), torch.cat([parameter.grad.flatten() for parameter in module.parameters()])


@pytest.mark.parametrize("use_kan", [0, 1])
def test_loss_and_gradients_are_the_plain_simulators(use_kan):
    ours = helpers.simulator(use_kan=use_kan, **PLAIN_GNS)
    plain = reference.Simulator(helpers.metadata(), 1e-3, use_kan, [8] if use_kan else [12, 12], latent=16, blocks=2)
    plain.load_state_dict(ours.state_dict())
    plain.noise_std = 0
    scene = helpers.trajectory(frames=7, kinematic=9)
    loss = Loss(ours)(*Inputs.of(Batches(Samples([scene], helpers.metadata(), 6, 0), 1, seed=0)[0]))
    expected = plain.loss(torch.tensor(scene.positions).transpose(0, 1), torch.tensor(scene.particle_types), [60])
    (loss + expected).backward()
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    for name, parameter in ours.named_parameters():
        assert relative_error(parameter.grad, plain.get_parameter(name).grad) < 2e-4, name


def test_an_all_kinematic_batch_has_no_loss_and_no_nan():
    loss, gradient = gradients(Loss(helpers.simulator()), Inputs.of(Batches(samples(kinematic=200), 2, seed=0)[0]))
    assert loss == 0
    assert not gradient.any()


def test_padding_and_checkpointing_change_nothing():
    simulator = helpers.simulator(calibration={"material_features": 1})
    inputs = Inputs.of(Batches(samples(features=1, kinematic=5), 2, seed=0)[0])
    expected = gradients(Loss(simulator), inputs)
    assert len(inputs.padded().positions) > len(inputs.positions)
    torch.testing.assert_close(gradients(Loss(simulator), inputs.padded()), expected)
    torch.testing.assert_close(gradients(Loss(simulator, checkpoint_activations=True), inputs), expected)


@pytest.mark.parametrize("use_kan", [0, 1])
def test_bf16_gradients_are_close(use_kan):
    simulator, inputs = helpers.simulator(use_kan=use_kan), Inputs.of(Batches(samples(), 2, seed=0)[0])
    exact, rounded = (gradients(Loss(simulator, precision), inputs)[1] for precision in ("fp32", "bf16"))
    assert 1e-5 < relative_error(rounded, exact) < 0.05


@pytest.mark.parametrize(("precision", "checkpointed"), [("fp32", True), ("bf16", False)])
def test_the_gpu_path_gives_the_same_gradients_on_a_cpu(monkeypatch, precision, checkpointed):
    """All of it but the recording: blocks traced once for all sizes, and gradients handed back to autograd."""
    simulator = helpers.simulator()
    plain = Loss(simulator)
    monkeypatch.setattr("gns_kan.train.loss.Replayer", lambda function: function)
    monkeypatch.setattr("gns_kan.train.loss._run_block", compiled(_run_block, 0))
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager", fullgraph=True))
    replayed = ReplayedLoss(Loss(simulator, precision, checkpointed))
    for step in range(4):
        inputs = Inputs.of(Batches(samples(), 2, seed=0)[step])
        with torch.compiler.set_stance("fail_on_recompile" if step else "default"):
            actual = gradients(replayed, inputs.padded())[1]
        assert relative_error(actual, gradients(plain, inputs)[1]) < (1e-5 if precision == "fp32" else 0.05)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("use_kan", "kernel", "checkpointed"), [(0, "auto", False), (1, "torch", False), (1, "triton", True)]
)
def test_replayed_gradients_are_the_cpus_as_sizes_and_weights_change(monkeypatch, use_kan, kernel, checkpointed):
    monkeypatch.setattr("gns_kan.nn.kernels._choice", kernel)
    on_cpu = Loss(helpers.simulator(use_kan=use_kan))
    replayed = ReplayedLoss(Loss(copy.deepcopy(on_cpu.simulator).cuda(), checkpoint_activations=checkpointed))
    for step in range(12):
        inputs = Inputs.of(Batches(samples(kinematic=5), 2, seed=0)[step])
        for actual, expected in zip(gradients(replayed, inputs.padded()), gradients(on_cpu, inputs), strict=True):
            assert relative_error(actual, expected) < 1e-4
        for parameter in (*on_cpu.parameters(), *replayed.parameters()):
            parameter.data *= 1.01
    assert 1 < len(replayed.replay.graphs) < 12


@pytest.mark.gpu
def test_a_step_does_not_wait_for_the_gpu():
    scenes = Samples([helpers.trajectory(frames=4)], helpers.metadata(), 3, 0)
    stepper = Stepper(helpers.simulator().cuda(), scenes, Recipe(optimizer="adam"), Run(loader_workers=1), Ranks())
    first = stepper.step(1e-3)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = [stepper.step(1e-3) for _ in range(20)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert losses[-1] < first
