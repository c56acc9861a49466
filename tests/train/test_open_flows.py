"""Training on particles that come and go, and every command after it."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from gns_kan.commands import main
from gns_kan.data.batches import BatchSampler
from gns_kan.data.dataset import write_dataset
from gns_kan.data.formats.hdf5 import read_hdf5, write_hdf5
from gns_kan.data.samples import Samples
from gns_kan.data.state import batched
from gns_kan.data.statistics import motion_statistics
from gns_kan.rollout.files import read_rollout
from gns_kan.train import training_loss
from gns_kan.train.rollout_buffer import RolloutBuffer
from gns_kan.train.settings import Recipe
from gns_kan.train.unroll import FLOOR, UnrolledLoss
from tests import helpers
from tests.train.runs import weights

METADATA = helpers.metadata(acc_mean=[0.0, 0.0], **helpers.CHUTE)


@pytest.mark.parametrize("seed", range(3))
def test_a_sample_has_every_particle_that_is_there_and_targets_where_they_exist(seed, tmp_path, monkeypatch):
    monkeypatch.setattr("gns_kan.data.stored.MOST_SKIPPED", 2)
    chute = helpers.chute(12, seed=seed)
    write_hdf5(tmp_path / "train.h5", [chute])
    samples = Samples(read_hdf5(tmp_path / "train.h5"), METADATA, 3, 0.0)
    present = ~np.isnan(chute.positions[..., 0])
    frames = [frame for frame in range(3, 30) if (present[frame - 3 : frame + 1].all(axis=0) & chute.moving).any()]
    assert len(samples) == len(samples.impact_repeats()) == len(frames)
    for index, frame in enumerate(frames):
        sample = samples[index]
        there = present[frame - 1]
        has_target = present[frame - 3 : frame + 1, there].all(axis=0)
        np.testing.assert_array_equal(sample.pos, chute.positions[frame - 1, there])
        np.testing.assert_array_equal(sample.has_target, has_target)
        np.testing.assert_array_equal(sample.pressure[has_target], chute.fields["pressure"][frame, there][has_target])
        assert samples.counts(index) == (there.sum(), (has_target & chute.moving[there]).sum())
        assert sample.pressure.isfinite().all()
        assert sample.positions.diff(2, dim=1).abs().max() < 1e-12  # a newcomer's history goes on its straight line


def test_a_particle_without_a_target_is_a_neighbour_and_has_no_loss():
    simulator = helpers.simulator(METADATA, use_kan=0)
    sample = simulator.samples([helpers.chute(kinematic=0)], 0.0)[10]
    del sample.pos
    loss = training_loss(simulator, sample)
    sample.acceleration[~sample.has_target] = 9.0
    assert training_loss(simulator, sample) == loss
    sample.positions[~sample.has_target] += 0.01
    assert training_loss(simulator, sample) != loss


@pytest.mark.parametrize("axes", [[], [0, 1]])
def test_a_model_that_is_right_has_no_loss_on_its_rollouts_and_keeps_the_true_particles(axes):
    simulator = helpers.coasting()
    simulator.calibration = replace(simulator.calibration, metadata=METADATA)
    closed = helpers.falling((0.0, 0.0), particles=5)
    runs = [helpers.chute(), helpers.chute(9, seed=1), closed]
    recipe = Recipe(unroll_steps=4, hold_at_rest=False)
    buffer = RolloutBuffer(simulator, BatchSampler(simulator.samples(runs, 0), seed=0), recipe, {})
    buffer.mirror_axes = axes
    random = np.random.default_rng(0)
    for _ in range(8):
        rollouts = [buffer.take(slot, random) for slot in range(4)]
        starts, truths = zip(*map(buffer.segment, rollouts), strict=True)
        truth = {name: torch.cat([frames[name] for frames in truths], dim=1) for name in truths[0]}
        loss, end = UnrolledLoss(simulator, recipe, "fp32", False)(batched(starts), truth)
        assert loss.item() <= 4 * FLOOR + 1e-6
        ends = end["positions"].split([len(start["positions"]) for start in starts])
        for slot, (rollout, positions) in enumerate(zip(rollouts, ends, strict=True)):
            buffer.put_back(slot, rollout, {"positions": positions})
            present = runs[rollout.trajectory].present(rollout.frame + 3)
            assert buffer.slots[slot].particles.tolist() == np.flatnonzero(present).tolist()


@pytest.fixture(scope="module")
def chutes(tmp_path_factory):
    """Shaken a little, so that there is something to learn. The runs of few particles have empty frames."""
    runs = [helpers.chute(count, seed=seed, kinematic=2) for seed, count in enumerate([28, 6, 28, 6])]
    shake = np.random.default_rng(0).normal(0, 1e-3, (30, 28, 2))
    runs = [replace(run, positions=run.positions + shake[:, : len(run.moving)]) for run in runs]
    runs[2] = replace(runs[2], run="test/<b>ü", parameters={"friction": 0.25, "note": "</script>"})
    folder = tmp_path_factory.mktemp("chutes") / "data"
    splits = {"train": runs[:2], "valid": runs[3:], "test": runs[2:]}
    write_dataset(folder, splits, replace(METADATA, **motion_statistics(runs)), "h5")
    return folder


@pytest.mark.parametrize(
    "sizes",
    [
        ["--preset=small", *helpers.TINY_FLAGS, "--unroll_steps=2", "--one_step_share=0.2"],
        ["--preset=fast", "--levels=2", "--frames_per_step=3", "--batch_size=1"],
    ],
    ids=["small", "fast"],
)
def test_every_command_takes_them_and_names_the_runs(chutes, sizes, tmp_path, capsys):
    def train(folder, steps):
        schedule = ["--lr_schedule=exponential", "--one_step_share=0"] if folder != "model" else []
        paths = [f"--data_path={chutes}", f"--model_path={tmp_path / folder}"]
        interval = f"--validation_interval={steps * (folder == 'model')}"
        assert main(["train", *paths, *sizes, *schedule, interval, f"--ntraining_steps={steps}"]) == 0
        return weights(tmp_path / folder / f"model-{steps}.pt")

    train("broken", 3)
    torch.testing.assert_close(train("broken", 6), train("whole", 6), rtol=0, atol=0)
    assert all(weight.isfinite().all() for weight in train("model", 8).values())

    flags = [f"--data_path={chutes}", f"--model_path={tmp_path / 'model'}", f"--output_path={tmp_path}"]
    kind = "h5" if "--preset=fast" in sizes else "pkl"
    file = tmp_path / f"rollout_ex0.{kind}"
    picture = [f"--output_file={tmp_path / 'picture.png'}", "--overwrite"]
    for command in (
        ["rollout", *flags, f"--output_format={kind}"],
        ["evaluate", *flags],
        ["inspect", str(file if kind == "h5" else chutes), *picture],
    ):
        capsys.readouterr()
        assert main(command) == 0
        assert "test/<b>ü (friction = 0.25, note = </script>)" in "".join(capsys.readouterr())
    assert main(["invert", *flags, "--vary=feature_1=0:1"]) == 1
    assert "its particles come and go" in capsys.readouterr().err
    assert main(["render", str(file), "--format=vtu"]) == 0

    metrics = json.loads((tmp_path / "metrics.json").read_text(), parse_constant=pytest.fail)
    named, plain = metrics["trajectories"]
    rollout = read_rollout(file)
    assert (named["run"], named["parameters"]) == (rollout.predicted.run, rollout.predicted.parameters)
    assert (named["parameters"]["friction"], plain["run"], rollout.predicted.radius[0]) == (0.25, None, 0.03)
    assert named["rollout_mse"] == pytest.approx(rollout.error()) and named["true_overlapping_pairs"] > 0
    page = (tmp_path / "report.html").read_text()
    assert "test/&lt;b&gt;ü" in page and "Overlapping pairs" in page and page.count("</script>") == 1


def test_particles_too_brief_to_train_on_are_refused(chutes, tmp_path, capsys):
    flags = [f"--data_path={chutes}", f"--model_path={tmp_path}", "--preset=fast", "--ntraining_steps=1"]
    assert main(["train", *flags, "--frames_per_step=14"]) == 1
    assert "no moving particle stays for the 30 frames" in capsys.readouterr().err
