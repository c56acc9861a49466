import json
import signal

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import deeponet
from deeponet.commands import main
from deeponet.data.settings import Data
from deeponet.data.splits import read_split
from deeponet.model.checkpoint import load_with_record
from deeponet.model.settings import Architecture
from deeponet.train import start
from deeponet.train.settings import Recipe, with_preset
from deeponet.train.stepper import Stepper
from gns_kan.runtime.settings import build

TINY = "--hidden", 6, "--product_width", 6, "--modes", 5, "--batch_size", 48, "--batch_points", 30, "--device", "cpu"


def at_step(monkeypatch, number, act):
    step = Stepper.__call__

    def hooked(self, count, progress):
        if count + 1 == number:
            act(self)
        return step(self, count, progress)

    monkeypatch.setattr(Stepper, "__call__", hooked)


@pytest.mark.parametrize("preset", ["mlp", "mlp-deep"])
def test_the_error_that_training_sees_is_that_of_the_whole_model(own_data, preset, device):
    data = Data(data_path=str(own_data[1]), inputs=["a", "b"], outputs=["p", "q"])
    train, valid = read_split(data, "train"), read_split(data, "valid")
    architecture = build(Architecture, with_preset("custom", preset, {"hidden": [5], "modes": 2}))
    model, basis = start.new_model(architecture, Recipe(), train, valid, device)
    scale = model.field_scale.numpy()
    errors = (model(valid.flat_inputs(), valid.points.coordinates).detach().numpy() - valid.outputs) / scale
    wanted = np.mean(np.linalg.norm(errors, axis=(1, 2)) / np.linalg.norm(valid.outputs / scale, axis=(1, 2)))
    examples = start.prepare_examples(model, valid, basis, device)
    assert examples.relative_error(model.to(device)) == pytest.approx(wanted, rel=1e-4)
    stepper = Stepper(model, examples, Recipe(batch_points=40))
    for step in range(30):
        stepper(step, 0.5)
    assert examples.relative_error(model) < wanted


@pytest.mark.parametrize("preset", ["kan", "mlp-shallow"])
def test_a_run_stopped_by_a_signal_resumes_to_the_weights_of_an_unbroken_one(
    tmp_path, run, own_data, monkeypatch, preset
):
    flags = "train", "custom", *own_data, *TINY, "--preset", preset, "--ntraining_steps", 24, "--validation_interval", 4
    run(*flags, "--model_path", tmp_path / "whole")
    at_step(monkeypatch, 10, lambda _: signal.raise_signal(signal.SIGTERM))
    assert main([str(word) for word in (*flags, "--model_path", tmp_path / "parts")]) == 128 + signal.SIGTERM
    assert load_with_record(tmp_path / "parts")[1]["step"] == 10
    run("train", "custom", "--model_path", tmp_path / "parts", "--resume", "--device", "cpu")

    whole, parts = (torch.load(tmp_path / name / "train_state.pt")["model"]["weights"] for name in ("whole", "parts"))
    torch.testing.assert_close(parts, whole, rtol=0, atol=0)
    events = EventAccumulator(str(tmp_path / "parts")).Reload()
    assert [each.step for each in events.Scalars("valid/relative_l2")] == [4, 8, 10, 12, 16, 20, 24]
    assert any(tag.startswith("off_grid/") for tag in events.Tags()["scalars"]) == (preset == "kan")


def test_a_run_is_never_replaced_or_resumed_as_something_else(tmp_path, trained, refused, own_data, arrays):
    before, again = (trained / "model.pt").read_bytes(), ("train", "custom", "--model_path", trained)
    assert "holds a run already" in refused(*again, *own_data)
    assert "batch_size was 128, not 7" in refused(*again, "--resume", "--batch_size", 7)
    np.savez(tmp_path / "edited.npz", **arrays | {"q": 2 * arrays["q"]})
    assert "not the data" in refused(*again, "--resume", "--data_path", tmp_path / "edited.npz")
    assert (trained / "model.pt").read_bytes() == before


def test_the_best_model_is_kept_and_a_loss_that_is_not_finite_names_its_step(
    tmp_path, run, refused, own_data, monkeypatch
):
    flags = "train", "custom", *own_data, *TINY, "--model_path", tmp_path, "--resume", "--ntraining_steps"
    run(*flags, 5)
    good = deeponet.load(tmp_path).state_dict()
    at_step(monkeypatch, 7, lambda stepper: stepper.model.branches.head.weight.data.add_(100))
    run(*flags, 8)
    at_step(monkeypatch, 11, lambda stepper: stepper.examples.targets.fill_(torch.inf))
    assert "not finite at step 11" in refused(*flags, 15)
    model, record = load_with_record(tmp_path)
    assert record["step"] == 8
    torch.testing.assert_close(model.state_dict(), good)


def test_widths_are_chosen_on_validation_data_and_a_time_limit_ends_the_run(tmp_path, run, own_data, monkeypatch):
    monkeypatch.setitem(start.CANDIDATES, "mlp", ([1], [24], [1, 1]))
    monkeypatch.setattr(start, "TRIAL_STEPS", 60)
    run(
        "train",
        "custom",
        *own_data,
        "--model_path",
        tmp_path,
        "--max_minutes",
        1e-9,
        "--product_width",
        8,
        "--lr_init",
        0.02,
        "--combine",
        "sum",
    )
    model, record = load_with_record(tmp_path)
    assert model.architecture.hidden == [24] and record["step"] == 1


@pytest.mark.filterwarnings("ignore:.*lie far")
def test_a_linear_operator_far_from_the_origin_is_learned_exactly(tmp_path, run):
    rng = np.random.default_rng(0)
    f, x = rng.standard_normal((60, 8)), np.arange(8) + 5e8
    np.savez(tmp_path / "sums.npz", f=f + 1e7, u=f.cumsum(axis=1), x=x)
    run(
        "train",
        "custom",
        "--data_path",
        tmp_path / "sums.npz",
        "--model_path",
        tmp_path,
        *TINY[:2],
        "--ntraining_steps",
        3,
    )
    new = 10 * rng.standard_normal((5, 8))
    np.testing.assert_allclose(deeponet.load(tmp_path)([new + 1e7], x[:, None])[..., 0], new.cumsum(axis=1), atol=1e-5)


def test_data_that_cannot_be_learned_well_is_pointed_out(tmp_path, run, refused, arrays, capsys):
    mixed = np.hstack([1e9 * arrays["a"][:, :1], arrays["b"][:, :1]])
    np.savez(tmp_path / "data.npz", **arrays, mixed=mixed, flat=np.ones((200, 72)))
    flags = (
        "train",
        "custom",
        "--data_path",
        tmp_path / "data.npz",
        "--model_path",
        tmp_path,
        *TINY,
        "--ntraining_steps",
        1,
    )
    assert "flat is the same in all" in refused(*flags, "--inputs", "flat", "--outputs", "p")
    assert "outputs are the same in all" in refused(*flags, "--inputs", "a", "--outputs", "flat")
    run(*flags, "--inputs", "mixed", "--outputs", "p")
    assert "different units" in capsys.readouterr().out


def test_the_default_recipe_beats_the_paper_on_its_files_within_a_few_hundred_steps(tmp_path, run, shared):
    run("train", "darcy1d", "--data_path", shared / "darcy1d", "--model_path", tmp_path, "--ntraining_steps", 400)
    run("evaluate", "--model_path", tmp_path)
    metrics = json.loads((tmp_path / "evaluation" / "metrics.json").read_text())
    assert metrics["samples"] == 150 and metrics["relative_l2"] < 0.0039 / 3
    assert metrics["relative_l2"] < metrics["noise"]["10"] < 0.0861 and metrics["tenfold_load"] > metrics["noise"]["10"]


def test_lr_decay_with_the_fitted_schedule_is_refused(tmp_path, refused, own_data):
    flags = "train", "custom", *own_data, *TINY, "--model_path", tmp_path, "--ntraining_steps", 5, "--lr_decay", 0.5
    assert "--lr_decay 0.5 needs --lr_schedule exponential, not fitted" in refused(*flags, "--lr_schedule", "fitted")


def test_lr_decay_is_obeyed(tmp_path, run, own_data):
    rates = "--lr_init", 0.01, "--lr_decay", 0.5, "--lr_decay_steps", 2, "--validation_interval", 1
    run("train", "custom", *own_data, *TINY, "--model_path", tmp_path, "--ntraining_steps", 5, *rates)
    events = EventAccumulator(str(tmp_path)).Reload().Scalars("train/learning_rate")
    assert [event.value for event in events] == pytest.approx(0.01 * 0.5 ** (np.arange(5) / 2))


def test_flags_that_act_on_nothing_are_named(tmp_path, run, own_data, capsys):
    idle = "--grid_size", 9, "--lr_decay_steps", 2
    run("train", "custom", *own_data, *TINY, "--model_path", tmp_path, "--ntraining_steps", 1, *idle)
    assert [line for line in capsys.readouterr().out.splitlines() if "no effect" in line] == [
        "Warning: --batch_points has no effect without --trunk network",
        "Warning: --grid_size has no effect without --network kan",
        "Warning: --lr_decay_steps has no effect without --lr_decay",
    ]


def test_normalise_false_is_obeyed_with_components_and_a_pod_trunk(tmp_path, run, own_data):
    run("train", "custom", *own_data, *TINY, "--model_path", tmp_path, "--ntraining_steps", 1, "--normalise", "false")
    model = deeponet.load(tmp_path)
    assert [float(encoder.scale) for encoder in model.encoders] == [1, 1]
    assert model.point_scale[0] == model.point_scale[1]  # the box is 1 by 2
