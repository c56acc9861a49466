import copy
from functools import partial

import numpy as np
import pytest
import torch

from gns_kan.data.batches import BatchSampler
from gns_kan.data.samples import Samples
from gns_kan.model.radius_graph.layers import pure_update
from gns_kan.model.settings import PLAIN_GNS
from gns_kan.nn.compiling import can_compile, compiled
from gns_kan.runtime.ranks import Ranks
from gns_kan.train.cuda_graph_loss import CudaGraphLoss, padded
from gns_kan.train.loss import Loss
from gns_kan.train.settings import Recipe, Run
from gns_kan.train.stepper import Stepper
from tests import helpers, reference
from tests.helpers import relative_error


def samples(history=3, noise_std=1e-3, **scene):
    scenes = [helpers.trajectory(particles, seed=particles, **scene) for particles in (50, 90, 200)]
    return Samples(scenes, helpers.metadata(), history, noise_std, coarse=True)


def gradients(module, inputs):
    module.zero_grad()
    loss = module(inputs)
    loss.backward()
    return loss.detach(), torch.cat([parameter.grad.flatten() for parameter in module.parameters()])


@pytest.mark.parametrize("use_kan", [0, 1])
def test_loss_and_gradients_are_the_plain_simulators(use_kan):
    ours = helpers.simulator(use_kan=use_kan, **PLAIN_GNS)
    plain = reference.Simulator(helpers.metadata(), 1e-3, use_kan, [8] if use_kan else [12, 12], latent=16, blocks=2)
    plain.load_state_dict(ours.state_dict())
    plain.noise_std = 0
    scene = helpers.trajectory(frames=7, kinematic=9)
    loss = Loss(ours)(helpers.batch(Samples([scene], helpers.metadata(), 6, 0), 1))
    expected = plain.loss(torch.tensor(scene.positions).transpose(0, 1), torch.tensor(scene.particle_types), [60])
    (loss + expected).backward()
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    for name, parameter in ours.named_parameters():
        assert relative_error(parameter.grad, plain.get_parameter(name).grad) < 2e-4, name


def test_an_all_kinematic_batch_has_no_loss_and_no_nan():
    loss, gradient = gradients(Loss(helpers.simulator()), helpers.batch(samples(kinematic=200)))
    assert loss == 0
    assert not gradient.any()


def test_padding_and_checkpointing_change_nothing():
    simulator = helpers.simulator(calibration={"material_features": 1})
    inputs = helpers.batch(samples(features=1, kinematic=5))
    expected = gradients(Loss(simulator), inputs)
    assert len(padded(inputs)["positions"]) > len(inputs["positions"])
    torch.testing.assert_close(gradients(Loss(simulator), padded(inputs)), expected)
    torch.testing.assert_close(gradients(Loss(simulator, checkpoint_activations=True), inputs), expected)


@pytest.mark.parametrize("use_kan", [0, 1])
def test_bf16_gradients_are_close(use_kan):
    simulator, inputs = helpers.simulator(use_kan=use_kan), helpers.batch(samples())
    exact, rounded = (gradients(Loss(simulator, precision), inputs)[1] for precision in ("fp32", "bf16"))
    assert 1e-5 < relative_error(rounded, exact) < 0.05


@pytest.mark.parametrize(
    ("precision", "checkpointed", "backend"),
    [("fp32", True, "aot_eager"), ("bf16", False, "aot_eager"), ("fp32", False, "inductor")],
)
def test_the_gpu_path_gives_the_same_gradients_on_a_cpu(monkeypatch, precision, checkpointed, backend):
    """All of it but the recording: blocks traced once for all sizes, and gradients handed back to autograd."""
    if backend == "inductor" and not can_compile("cpu"):
        pytest.skip("needs a C++ compiler")
    torch.compiler.reset()
    simulator = helpers.simulator()
    plain = Loss(simulator)
    monkeypatch.setattr("gns_kan.train.cuda_graph_loss.CudaGraphRunner", lambda function: function)
    monkeypatch.setattr("gns_kan.model.radius_graph.layers.pure_update", compiled(pure_update, 0))
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend, fullgraph=True))
    replayed = CudaGraphLoss(Loss(simulator, precision, checkpointed))
    for step in range(4):
        inputs = helpers.batch(samples(), step=step)
        with torch.compiler.set_stance("fail_on_recompile" if step else "default"):
            actual = gradients(replayed, padded(inputs))[1]
        assert relative_error(actual, gradients(plain, inputs)[1]) < (1e-5 if precision == "fp32" else 0.05)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("use_kan", "kernel", "checkpointed"), [(0, "auto", False), (1, "torch", False), (1, "triton", True)]
)
def test_replayed_gradients_are_the_cpus_as_sizes_and_weights_change(monkeypatch, use_kan, kernel, checkpointed):
    monkeypatch.setattr("gns_kan.nn.kernels._choice", kernel)
    on_cpu = Loss(helpers.simulator(use_kan=use_kan))
    replayed = CudaGraphLoss(Loss(copy.deepcopy(on_cpu.simulator).cuda(), checkpoint_activations=checkpointed))
    for step in range(12):
        inputs = helpers.batch(samples(kinematic=5), step=step)
        for actual, expected in zip(gradients(replayed, padded(inputs)), gradients(on_cpu, inputs), strict=True):
            assert relative_error(actual, expected) < 1e-4
        for parameter in (*on_cpu.parameters(), *replayed.parameters()):
            parameter.data *= 1.01
    assert 1 < len(replayed.replay.graphs) < 12


@pytest.mark.gpu
@pytest.mark.parametrize("optimizer", ["adam", "soap"])
def test_a_step_does_not_wait_for_the_gpu(optimizer):
    scenes = Samples([helpers.trajectory(frames=4)], helpers.metadata(), 3, 0, coarse=True)
    sample = scenes.sample
    scenes.sample = lambda index, _: sample(index, np.random.default_rng(0))  # a new size would wait to be recorded
    recipe, run = Recipe(optimizer=optimizer), Run(loader_workers=1)
    stepper = Stepper(helpers.simulator().cuda(), BatchSampler(scenes, 0), recipe, run, Ranks())
    first = stepper.step(1e-3)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = [stepper.step(1e-3) for _ in range(20)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
        stepper.close()
    assert losses[-1][0] < first[0]


@pytest.mark.parametrize("optimizer", ["adam", "soap"])
def test_a_step_without_a_finite_gradient_changes_no_weight(device, optimizer):
    simulator, scenes = helpers.simulator().to(device), samples()
    stepper = Stepper(simulator, BatchSampler(scenes, 0), Recipe(optimizer=optimizer), Run(loader_workers=0), Ranks())
    stepper.step(1e-3)
    before, sample = copy.deepcopy(simulator.state_dict()), scenes.sample
    scenes.sample = lambda *arguments: sample(*arguments).apply(lambda target: target / 0, "acceleration")
    assert not stepper.step(1e-3).isfinite().any()
    torch.testing.assert_close(simulator.state_dict(), before, rtol=0, atol=0)
    scenes.sample = sample
    assert torch.stack([stepper.step(1e-3) for _ in range(12)]).isfinite().all()
    assert not torch.equal(simulator.embedding.weight, before["embedding.weight"])


def test_accumulated_gradients_are_those_of_the_joined_batch():
    results = []
    for recipe in (Recipe(batch_size=6), Recipe(batch_size=2, accumulate=3)):
        torch.manual_seed(0)
        simulator = helpers.simulator()
        outcome = Stepper(simulator, BatchSampler(samples(kinematic=7), 0), recipe, Run(), Ranks()).step(0)
        results.append([outcome, *(parameter.grad for parameter in simulator.parameters())])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("use_kan", [0, 1])
def test_training_learns_to_undo_the_noise(use_kan):
    scenes, simulator = (
        Samples([helpers.falling()], helpers.metadata(), 3, 4e-3, coarse=True),
        helpers.simulator(use_kan=use_kan),
    )
    stepper = Stepper(simulator, BatchSampler(scenes, 0), Recipe(batch_size=2), Run(), Ranks())
    losses = torch.stack([stepper.step(3e-3)[0] for _ in range(100)])
    assert losses[-10:].mean() < 0.3 * losses[:5].mean()
