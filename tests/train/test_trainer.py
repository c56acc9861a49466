"""Training from Python."""

import json
import logging
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

import gns_kan
from gns_kan.commands import main
from gns_kan.model.folder import saved_steps, validation_errors
from gns_kan.model.hardware import current_hardware
from gns_kan.runtime.signals import STOP_SIGNALS
from gns_kan.train.board import Board
from gns_kan.train.loop import TrainingLoop
from tests.helpers import TINY
from tests.train.runs import curve, flags, weights

QUICK = TINY | {"device": "cpu", "validation_interval": 0, "ntraining_steps": 6}


def trainer(data, folder, **changes):
    return gns_kan.Trainer(data, folder, **QUICK | changes)


def assert_same(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


class Recorder(gns_kan.Callback):
    """Lists its calls, and does `action(trainer)` at the call `at`."""

    def __init__(self, at=None, action=gns_kan.Trainer.stop):
        self.at = at
        self.action = action
        self.calls = {}
        self.weights = {}

    def note(self, trainer, call, value):
        self.calls[call] = value
        if call == self.at:
            self.action(trainer)

    def on_step(self, trainer, step, loss):
        self.weights[step] = deepcopy(trainer.simulator.state_dict())
        self.note(trainer, ("step", step), loss)

    def on_validation(self, trainer, step, rollout_mse):
        self.note(trainer, ("validation", step), rollout_mse)

    def on_checkpoint(self, trainer, step, path):
        self.note(trainer, ("checkpoint", step), weights(path))


@pytest.fixture(autouse=True)
def as_in_a_new_process_but_without_pictures(monkeypatch):
    logging.getLogger("gns_kan").setLevel(logging.NOTSET)  # a command has set it
    monkeypatch.setattr("gns_kan.train.validation.PICTURES", 0)


@pytest.fixture(scope="module")
def by_command(sand, tmp_path_factory):
    """The folder of the command's run with the settings of `trainer`."""
    folder = tmp_path_factory.mktemp("command")
    assert main(["train", *flags(sand, folder, "--ntraining_steps=6")]) == 0
    return folder


def test_the_public_names_are_listed_without_torch_and_all_exist():
    code = """
import sys, deeponet, gns_kan, gns_kan.rollout, gns_kan.train
packages = gns_kan, gns_kan.rollout, gns_kan.train, deeponet
for package in packages:
    assert [name for name in dir(package) if not name.startswith("_")] == sorted(package.__all__)
assert "torch" not in sys.modules
print(*(getattr(package, name).__name__ for package in packages for name in package.__all__))
"""
    names = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"Dataset", "Trainer", "Callback", "evaluate", "save", "load", "new_simulator", "rollout"} < set(names)


def test_fit_gives_the_commands_model_and_callbacks_see_each_step(sand, by_command, tmp_path, capsys):
    recorder = Recorder()
    data = gns_kan.Dataset(sand)
    simulator = trainer(data, tmp_path, callbacks=[recorder], nsave_steps=2, validation_interval=6).fit()
    assert "Step 6: validation rollout MSE" in capsys.readouterr().out
    assert_same(simulator.state_dict(), weights(by_command / "model-6.pt"))
    assert not simulator.training

    assert list(recorder.calls)[-4:] == [("step", 5), ("step", 6), ("checkpoint", 6), ("validation", 6)]
    losses = [(step, loss) for (kind, step), loss in recorder.calls.items() if kind == "step"]
    assert losses == curve(by_command)
    assert {type(loss) for _, loss in losses} == {float}
    for step in (2, 4, 6):
        assert_same(recorder.weights[step], recorder.calls["checkpoint", step])
    assert recorder.calls["validation", 6] == validation_errors(tmp_path)[6]
    error = gns_kan.evaluate(simulator, data, "valid").summary()["rollout_mse"]
    assert error == pytest.approx(validation_errors(tmp_path)[6], rel=1e-5)


@pytest.mark.parametrize("call", [("step", 3), ("validation", 4), ("checkpoint", 5)])
def test_a_callback_stops_the_run_and_a_second_fit_ends_it_as_an_unbroken_one(sand, by_command, tmp_path, call):
    recorder = Recorder(at=call)
    stopping = trainer(sand, tmp_path, callbacks=[recorder], nsave_steps=5, validation_interval=4)
    assert_same(stopping.fit().state_dict(), recorder.weights[call[1]])
    assert saved_steps(tmp_path)[-1] == max(recorder.weights) == call[1]
    for _ in range(2):  # the last has nothing left to do
        assert_same(stopping.fit().state_dict(), weights(by_command / "model-6.pt"))
    assert curve(tmp_path) == curve(by_command)


def test_only_a_callback_with_on_step_has_each_loss_read(sand, tmp_path, monkeypatch):
    reads = []
    original = TrainingLoop._mean_over_ranks
    monkeypatch.setattr(TrainingLoop, "_mean_over_ranks", lambda *both: reads.append(1) or original(*both))
    trainer(sand, tmp_path, callbacks=[gns_kan.Callback()]).fit()
    assert len(reads) == 1


def test_the_process_and_the_dataset_are_left_as_they_were(sand, tmp_path, monkeypatch):
    monkeypatch.setattr("gns_kan.nn.compiling._enabled", False)  # the user's choice
    log = logging.getLogger("gns_kan")
    data = gns_kan.Dataset(sand)
    data.split("train")

    def state():
        handlers = [signal.getsignal(number) for number in STOP_SIGNALS]
        logging_state = list(log.handlers), log.level, log.propagate
        torch_state = torch.get_rng_state().tolist(), torch.get_float32_matmul_precision(), torch.is_grad_enabled()
        dataset_state = deepcopy(data.metadata), data.section, len(data.split("train"))
        return handlers, logging_state, torch_state, dataset_state, current_hardware()

    during = []
    recorder = Recorder(("step", 1), lambda _: during.append(current_hardware()))
    changes = {"radius": 0.05, "frame_stride": 2, "seed": 3}
    with torch.no_grad():
        before = state()
        simulator = trainer(data, tmp_path, kan_kernel="torch", precision="tf32", callbacks=recorder, **changes).fit()
        gns_kan.new_simulator(data, **changes)
        gns_kan.save(simulator, tmp_path / "mine.pt")
        gns_kan.evaluate(simulator, data, "valid")
        assert state() == before
    assert (during[0].kan_kernel, during[0].compile) == ("torch", False)


def test_fit_runs_in_another_thread_and_leaves_the_log_to_a_caller_who_has_set_it_up(sand, tmp_path, caplog, capsys):
    with caplog.at_level(logging.INFO), ThreadPoolExecutor(1) as pool:
        pool.submit(trainer(sand, tmp_path).fit).result()
    assert f"Saved {tmp_path / 'model-6.pt'}" in caplog.messages
    assert capsys.readouterr().out == ""


def test_a_signal_saves_and_then_reaches_the_caller(sand, tmp_path):
    def signalled(step, number):
        recorder = Recorder(("step", step), lambda _: signal.raise_signal(number))
        trainer(sand, tmp_path, callbacks=[recorder]).fit()

    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    try:
        with pytest.raises(KeyboardInterrupt):
            signalled(2, signal.SIGINT)
    finally:
        signal.signal(signal.SIGINT, before)
    with pytest.raises(SystemExit, match="143"):
        signalled(3, signal.SIGTERM)
    assert saved_steps(tmp_path) == [2, 3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"training_steps": 5}, "no setting training_steps; did you mean ntraining_steps"),
        ({"batch_size": "2"}, "batch_size must be a whole number, got '2'"),
        ({"batch_size": 2.5}, "batch_size must be a whole number"),
        ({"batch_size": True}, "batch_size must be a whole number"),
        ({"batch_size": 0}, "batch_size must be above 0"),
        ({"lr_init": float("nan")}, "lr_init must be above 0"),
        ({"galilean": "false"}, "galilean must be True or False"),
        ({"preset": "huge"}, "preset must be one of 'base', 'small'"),
        ({"optimizer": "sgd"}, "optimizer must be one of 'soap', 'adam'"),
        ({"optimizer": torch.optim.SGD([torch.zeros(1)])}, "optimizer must be a class"),
        ({"loss": "l1"}, "loss must be a function"),
        ({"loss": torch.nn.HuberLoss}, "loss must be a function"),
        ({"callbacks": [gns_kan.Callback]}, "callbacks must be instances"),
        ({"init_from": torch.nn.Linear(1, 1)}, "init_from: expected a gns_kan.Simulator, got a Linear"),
        ({"n_gpus": 2}, "torchrun --nproc_per_node 2"),
        ({"mode": "rollout"}, "no mode rollout"),
        ({"data_path": "sand"}, "first argument"),
    ],
)
def test_bad_arguments_are_refused_at_once(sand, tmp_path, arguments, message):
    with pytest.raises(ValueError, match=message):
        trainer(sand, tmp_path / "run", **arguments)
    assert not list(tmp_path.iterdir())


def test_a_dataset_gives_its_stride_and_one_changed_in_memory_is_refused(sand, tmp_path):
    data = gns_kan.Dataset(sand, frame_stride=2)
    assert gns_kan.new_simulator(data).calibration.metadata.dt == pytest.approx(0.02)
    with pytest.raises(ValueError, match="frame_stride is 3, and the Dataset's is 2"):
        trainer(data, tmp_path, frame_stride=3)
    data.metadata = replace(data.metadata, radius=0.05)
    with pytest.raises(ValueError, match="changed in memory"):
        trainer(data, tmp_path)


def test_values_as_python_has_them_and_a_config_file(sand, tmp_path):
    config = tmp_path / "run.yaml"
    config.write_text("lr_init: 3e-4\nseed: 5\n")
    values = {
        "seed": np.int64(2),
        "ntraining_steps": 2e0,
        "use_kan": True,
        "noise_std": np.float32(0.5),
        "radius": None,
    }
    trainer(sand, tmp_path / "run", config=config, **values).fit()
    settings = json.loads((tmp_path / "run" / "run.json").read_text())["starts"][0]["settings"]
    assert json.dumps([settings[name] for name in ("lr_init", *values)]) == "[0.0003, 2, 2, 1, 0.5, null]"
    assert gns_kan.load(tmp_path / "run" / "model-2.pt").calibration.noise_std == 0.5
    config.write_text("preset: kan-64\n")
    with pytest.raises(ValueError, match="pass preset='kan-64' too"):
        trainer(sand, tmp_path / "run", config=config)


def test_training_from_a_new_simulator_is_the_same_run_and_leaves_it_alone(sand, by_command, tmp_path):
    simulator = gns_kan.new_simulator(sand, **TINY)
    untrained = deepcopy(simulator.state_dict())
    trainer(sand, tmp_path, init_from=simulator, updater="kan", callbacks=[Recorder(("step", 3))]).fit()
    trained = trainer(sand, tmp_path, init_from=gns_kan.new_simulator(sand, **TINY)).fit()
    assert_same(trained.state_dict(), weights(by_command / "model-6.pt"))
    assert_same(simulator.state_dict(), untrained)
    with pytest.raises(ValueError, match="is of a different run: init_from was the given simulator"):
        trainer(sand, tmp_path, init_from=gns_kan.new_simulator(sand, seed=1, **TINY)).fit()


def test_a_custom_loss_is_the_one_that_is_minimised_and_reported(sand, tmp_path):
    def squared_length(prediction, target):
        return (prediction - target).square().sum(dim=1).mean()

    trainer(sand, tmp_path / "custom", loss=squared_length, optimizer="adam").fit()
    trainer(sand, tmp_path / "built in", robust_loss=False, optimizer="adam").fit()
    np.testing.assert_allclose(curve(tmp_path / "custom"), curve(tmp_path / "built in"), rtol=1e-4)
    assert json.loads((tmp_path / "custom/run.json").read_text())["starts"][0]["settings"]["loss"] == "squared_length"


def test_a_custom_optimiser_follows_the_schedule_and_resumes_and_another_is_refused(sand, tmp_path):
    trainer(sand, tmp_path / "built in", optimizer="adam").fit()
    unbroken = trainer(sand, tmp_path / "unbroken", optimizer=torch.optim.Adam).fit()
    np.testing.assert_allclose(curve(tmp_path / "unbroken"), curve(tmp_path / "built in"), rtol=1e-4)

    folder = tmp_path / "broken"
    trainer(sand, folder, optimizer=torch.optim.Adam, callbacks=[Recorder(("step", 3))]).fit()
    others = {
        "optimizer was Adam, is SGD": torch.optim.SGD,
        "optimizer was a custom one, is soap": None,
        "the optimizer's groups had": lambda parameters, lr: torch.optim.Adam(parameters[1:], lr),
        "must return a torch optimiser, got None": lambda parameters, lr: None,
    }
    for message, other in others.items():
        with pytest.raises(ValueError, match=message):
            trainer(sand, folder, optimizer=other).fit()
    resumed = trainer(sand, folder, optimizer=lambda parameters, lr: torch.optim.Adam(parameters, lr)).fit()
    assert_same(resumed.state_dict(), unbroken.state_dict())


def test_starts_within_one_second_give_one_curve(tmp_path, monkeypatch):
    monkeypatch.setattr("tensorboard.summary.writer.event_file_writer._global_uid._value", 8)
    for step in range(4):
        with closing(Board(tmp_path, step, {})) as board:
            board.scalars(step + 1, "train", {"loss": step})
    assert curve(tmp_path) == [(1, 0), (2, 1), (3, 2), (4, 3)]
