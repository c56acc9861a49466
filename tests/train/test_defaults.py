"""What training takes from the data with no flag, and the flags that it must obey."""

import json
import shutil
from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch
from torch_geometric.loader import DataLoader

import gns_kan
from gns_kan.commands import main
from gns_kan.data.dataset import Dataset, write_dataset
from gns_kan.data.samples import Samples
from gns_kan.data.statistics import motion_statistics
from gns_kan.model.folder import find, validation_errors
from gns_kan.mpm.generation import generate
from gns_kan.rollout import load_scene, rollout, rollout_scene
from gns_kan.train.loss import Loss, loss_inputs
from gns_kan.train.settings import with_preset
from tests import helpers
from tests.helpers import TINY_FLAGS, first_frames
from tests.model.scenes import DT, block, blocks, predicted, trained
from tests.train.runs import flags
from tools import benchmark_forces


@pytest.mark.parametrize("force", ["drag", "rotation"])
@pytest.mark.parametrize("setting", ["floor", "masses", "bed"])
def test_outside_forces_are_learned_with_no_flag(tmp_path, force, setting):
    """A model that cannot see them has an error of over 1e-3."""
    assert benchmark_forces.error(tmp_path, force, setting, 50, *TINY_FLAGS, "--use_kan=0", "--device=cpu") < 3e-4


def driven(folder, acceleration, material=None):
    """Blocks under gravity and `acceleration(centre, velocity, material)`, per frame."""

    def run(seed):
        thrown = block(seed, material=material, frames=30)
        shift = np.random.default_rng(seed).uniform(-0.4, 0.4, 2)
        frames = list(thrown.positions[:2] + shift)
        for _ in range(28):
            velocity = frames[-1] - frames[-2]
            outside = acceleration(frames[-1].mean(axis=0), velocity, thrown.material)
            frames.append(frames[-1] + velocity + [0, -9.81 * DT**2] + outside)
        return replace(thrown, positions=np.stack(frames))

    splits = {"train": [run(seed) for seed in range(12)], "test": [run(20)]}
    known = helpers.metadata(bounds=[[-1, 3]] * 2, radius=0.035, gravity=[0, -9.81])
    write_dataset(folder, splits, replace(known, **motion_statistics(splits["train"])), "h5")
    return folder


def test_a_quadratic_drag_that_depends_on_the_material_is_fitted_and_exported(tmp_path):
    def drag(centre, velocity, material):
        return -material * np.linalg.norm(velocity, axis=1, keepdims=True) * velocity

    data = driven(tmp_path / "data", drag, lambda random: random.uniform(1, 3))
    model = trained(data, tmp_path / "run")
    centre = predicted(model, data, tmp_path / "out")[:3].mean(axis=1)  # the drag moves it by 1e-4 in the first
    np.testing.assert_allclose(centre, Dataset(data).split("test")[0].positions[6:9].mean(axis=1), rtol=0, atol=1e-6)
    assert main(["export", f"--model_file={model}", f"--output_file={tmp_path / 'export.pt'}"]) == 0


def test_a_drag_is_found_on_a_floor_whose_support_is_no_outside_force(tmp_path):
    def sliding(seed):
        thrown = block(seed, frames=30)
        way = (thrown.positions[1] - thrown.positions[0]) * [1, 0]
        start = thrown.positions[0] - [0, 0.99]
        return replace(thrown, positions=start + way * (0.95 ** np.arange(30)).cumsum()[:, None, None])

    runs = [sliding(seed) for seed in range(6)]
    known = helpers.metadata(bounds=[[0, 2]] * 2, radius=0.035, gravity=[0, -9.81], **motion_statistics(runs))
    write_dataset(tmp_path / "data", {"train": runs}, known, "h5")
    simulator = gns_kan.load(trained(tmp_path / "data", tmp_path / "run"))
    positions, types, _ = first_frames(runs[0])
    lifted = positions + torch.tensor([0, 1])
    velocity = (lifted[:, -1] - lifted[:, -2]).mean(dim=0)
    move = (simulator(lifted, types) - lifted[:, -1]).mean(dim=0)
    np.testing.assert_allclose(move.detach(), [0.95 * velocity[0], -9.81 * DT**2], rtol=1e-4)


def test_a_force_field_without_a_simple_law_is_left_to_a_network_that_sees_positions(tmp_path, capsys):
    data = driven(tmp_path / "data", lambda centre, velocity, material: 5e-4 * np.sin(8 * centre[::-1]))
    for steps in (1, 2):  # the second goes on with what the data decided
        model = trained(data, tmp_path / "run", steps=steps)
    sizes = gns_kan.load(model).architecture
    assert (sizes.galilean, sizes.pair_forces, sizes.position_input) == (False, False, True)
    assert main(["export", f"--model_file={model}", f"--output_file={tmp_path / 'export.pt'}"]) == 0
    plain = trained(driven(tmp_path / "plain", lambda *_: 0), tmp_path / "plain-run", "--recompute_statistics")
    assert main(
        ["train", *flags(data, tmp_path / "tuned", "--use_kan=0", "--ntraining_steps=1", f"--init_from={plain}")]
    )
    assert "cannot learn the outside forces" in capsys.readouterr().err


@pytest.mark.parametrize("flag", ["galilean", "pair_forces"])
def test_a_symmetry_that_is_asked_for_is_kept(tmp_path, flag):
    data = benchmark_forces.write(tmp_path / "data", "drag", "free", train=4)
    simulator = gns_kan.load(trained(data, tmp_path / "run", f"--{flag}=true"))
    assert getattr(simulator.architecture, flag)
    positions, types, _ = first_frames(Dataset(data).split("test")[0])
    faster = positions + 0.01 * torch.arange(-5, 1)[:, None]
    torch.testing.assert_close(simulator(faster, types), simulator(positions, types) + 0.01, rtol=0, atol=1e-8)


def test_fine_tuning_adds_the_masses_and_the_drag_of_the_new_data_to_the_same_function(tmp_path, monkeypatch):
    dragged = benchmark_forces.write(tmp_path / "dragged", "drag", "masses", train=4)
    monkeypatch.setattr(benchmark_forces, "DRAG", 1.0)
    old = trained(benchmark_forces.write(tmp_path / "free", "drag", "free", train=4), tmp_path / "old", "--use_kan=1")
    new = gns_kan.load(trained(dragged, tmp_path / "new", "--use_kan=1", f"--init_from={old}", "--lr_init=1e-12"))
    assert new.calibration.material_names == ["relative_mass"]
    positions, types, _ = first_frames(Dataset(dragged).split("test")[0])
    added = new(positions, types, torch.ones(64)) - gns_kan.load(old)(positions, types)
    velocity = positions[:, -1] - positions[:, -2]
    torch.testing.assert_close(added, velocity * (np.exp(-3 * DT) - np.exp(-DT)), rtol=0, atol=3e-6)


def radii(random):
    return np.linspace(0.0025, 0.0045, 64)


@pytest.mark.parametrize("with_radius", [True, False])
def test_pair_forces_conserve_the_momentum_of_unequal_grains(tmp_path, with_radius):
    grains = {"material": radii if with_radius else None, "mass": lambda random: radii(random) ** 3}
    data = blocks(tmp_path / "data", {"material_names": ["radius"] if with_radius else None}, **grains)
    model = trained(data, tmp_path / "run")
    frames, truth = predicted(model, data, tmp_path / "out"), block(20, **grains)
    assert np.abs(frames - truth.positions[6:]).max() > 1e-4  # the barely trained forces do act
    centre, true_centre = (np.average(each, axis=1, weights=truth.mass) for each in (frames, truth.positions[6:]))
    np.testing.assert_allclose(centre, true_centre, rtol=0, atol=1e-8)
    assert gns_kan.load(model).calibration.material_names == ["radius" if with_radius else "relative_mass"]
    assert main(["export", f"--model_file={model}", f"--output_file={tmp_path / 'export.pt'}"]) == 0


def test_a_model_that_never_saw_gravity_does_not_let_a_block_hang_in_the_air(tmp_path):
    generate(tmp_path / "data", "columns", train=2, valid=0, test=1, frames=60)
    fields = json.loads((tmp_path / "data" / "metadata.json").read_text())
    (tmp_path / "data" / "metadata.json").write_text(json.dumps(fields | {"gravity": None}))
    model = trained(tmp_path / "data", tmp_path / "run")
    assert np.isfinite(predicted(model, tmp_path / "data", tmp_path / "out")).all()
    simulator = gns_kan.load(model)
    scene = helpers.scene_file(tmp_path, "bodies: {block: {box: {x: [0.2, 0.3], y: [0.2, 0.3]}}}")
    with pytest.raises(ValueError, match=r"starts in free flight, .* neither gave gravity nor showed it"):
        rollout_scene(simulator, load_scene(scene, simulator), 1)


def test_an_open_side_holds_nothing_back(tmp_path):
    """The data's bounds end at its furthest particle, and a model that falls further must show that."""
    model = trained(blocks(tmp_path / "data"), tmp_path / "run")
    free = predicted(model, tmp_path / "data", tmp_path / "free")
    tight = {"bounds": [[0, 2], [float(free[0, :, 1].min()), 2]]}
    walled = predicted(model, blocks(tmp_path / "walled", tight), tmp_path / "a")
    opened = predicted(
        model, blocks(tmp_path / "open", tight | {"walls": [[True, True], [False, True]]}), tmp_path / "b"
    )
    assert walled[..., 1].min() >= tight["bounds"][1][0]
    np.testing.assert_allclose(opened, free, rtol=0, atol=1e-9)


def test_a_model_keeps_its_open_sides_in_python_scenes_and_exports(tmp_path):
    metadata = {"bounds": [[0.5, 1.5], [0.8, 1.3]], "walls": [[False, False], [False, True]]}
    model = trained(blocks(tmp_path / "data", metadata), tmp_path / "run")
    simulator, (positions, types, _) = gns_kan.load(model), first_frames(block(0))
    assert rollout(simulator, positions, types, 40)[-1, :, 1].mean() < 0.6
    assert rollout(simulator, positions, types, 40, bounds=[[-np.inf, np.inf], [0.8, 1.3]])[..., 1].min() >= 0.8
    body = "bodies: {block: {box: {x: [1, 1.1], y: [1, 1.1]}}}"
    for bounds, falls_out in {"": True, "\nbounds: {y: [0.8, 1.3]}": False}.items():
        (tmp_path / "scene.yaml").write_text(body + bounds)
        lowest = rollout_scene(simulator, load_scene(tmp_path / "scene.yaml", simulator), 40)[..., 1].min()
        assert (lowest < 0.8) == falls_out
    assert main(["export", f"--model_file={model}", f"--output_file={tmp_path / 'export.pt'}"]) == 0
    exported, below = torch.jit.load(tmp_path / "export.pt"), positions - 1
    stepped = exported(below, types, None, torch.tensor(exported.bounds, dtype=torch.float64).view(2, 2))
    torch.testing.assert_close(stepped, simulator(below, types))


def test_without_dt_time_stays_in_the_frames_of_the_data(tmp_path):
    data = blocks(tmp_path / "data", {"dt": None, "gravity": None}, frames=40)
    model = trained(data, tmp_path / "run", "--frame_stride=4")
    simulator = gns_kan.load(model)
    (tmp_path / "scene.yaml").write_text("bodies: {block: {box: {x: [1, 1.1], y: [1, 1.1]}, velocity: [0.002, 0]}}")
    centre = rollout_scene(simulator, load_scene(tmp_path / "scene.yaml", simulator), 2).mean(dim=1)
    np.testing.assert_allclose(centre[2] - centre[0], [0.002 * 8, -9.81 * (8 * DT) ** 2 / 2], rtol=1e-3)

    assert main(["export", f"--model_file={model}", f"--output_file={tmp_path / 'export.pt'}"]) == 0
    exported = torch.jit.load(tmp_path / "export.pt")
    assert (exported.dt, exported.frame_stride) == (4, 4)
    for _ in range(2):  # the second goes on from the first
        tuned = trained(data, tmp_path / "tuned", f"--init_from={model}")
    assert len(predicted(tuned, data, tmp_path / "out")) == 40 // 4 - 6
    with h5py.File(tmp_path / "out" / "rollout_ex0.h5") as file:
        assert json.loads(file.attrs["metadata"])["frame_stride"] == 4


def test_errors_on_another_valid_split_are_not_compared(tmp_path, capsys):
    data, run = blocks(tmp_path / "data"), tmp_path / "run"
    trained(data, run, "--validation_interval=1", steps=3)
    before, best = validation_errors(run), find(run, "best")
    trained(data, run, "--validation_interval=1", steps=4)
    assert validation_errors(run).items() > before.items()

    before, best = validation_errors(run), int(find(run, "best").stem.removeprefix("model-"))
    shutil.copy(blocks(tmp_path / "longer", frames=40) / "valid.h5", data)
    trained(data, run, "--validation_interval=1", steps=5)
    assert "The validation data has changed" in capsys.readouterr().out
    assert set(validation_errors(run)) == {best, 4, 5}
    assert validation_errors(run)[best] > 2 * before[best]


def test_a_time_budget_holds_for_training_on_rollouts(tmp_path):
    given = {"unroll_steps": 10, "init_from": "pretrained"}
    assert with_preset("small", given | {"max_minutes": 30})["ntraining_steps"] > 10**9
    assert with_preset("small", given)["ntraining_steps"] == 600


def test_a_loop_of_ones_own_gets_the_trainers_loss():
    simulator, metadata = helpers.simulator(), helpers.metadata()
    samples = Samples([helpers.trajectory(kinematic=7, frames=5)], metadata, simulator.history, 0)
    [batch] = DataLoader(samples, batch_size=2)
    inputs = loss_inputs(batch)
    assert len(inputs["cluster"]) == 120
    expected = Loss(simulator, robust=True)(inputs | {"loss_weight": torch.tensor(1 / (2 * 53))})
    torch.testing.assert_close(Loss(simulator, robust=True)(inputs), expected)

    from gns_kan.train import training_loss

    torch.testing.assert_close(training_loss(simulator, batch), expected)
    with pytest.raises(ValueError, match="the model has a coarse level"):
        training_loss(simulator, Samples(samples.trajectories, metadata, simulator.history, 0, coarse=False)[0])


def test_samples_for_a_model_have_its_features_noise_and_radius(tmp_path):
    from gns_kan.train import training_loss, training_samples

    data = blocks(tmp_path / "data", mass=lambda random: radii(random) ** 3)
    simulator = gns_kan.load(trained(data, tmp_path / "run", "--radius=0.05"))
    samples = training_samples(simulator, Dataset(data))
    assert (samples.radius, samples.noise_std) == (0.05, simulator.calibration.noise_std)
    training_loss(simulator, next(iter(DataLoader(samples, batch_size=2)))).backward()
    assert all(parameter.grad.any() for parameter in simulator.coarse.parameters())
