import json
import pickle

import h5py
import numpy as np
import pytest
import torch

from gns_kan import radius_graph
from gns_kan.nn import use_kernel
from gns_kan.nn.kernels.kan_torch import COMPILE_FROM
from gns_kan.rollout import rollout, rollout_frames
from gns_kan.rollout.dataset_rollout import predict
from gns_kan.rollout.files import write_rollout
from gns_kan.runtime.errors import InputError
from tests import helpers
from tests.helpers import first_frames


def test_a_rollout_feeds_on_its_own_steps():
    simulator, (positions, types, _) = helpers.simulator(), first_frames(helpers.trajectory())
    for frame in rollout(simulator, positions.numpy(), types.numpy(), 4):
        positions = torch.cat([positions, simulator(positions[:, -6:], types)[:, None]], dim=1)
        torch.testing.assert_close(frame, positions[:, -1])


def test_a_paddle_follows_its_path_exactly_and_pushes():
    simulator, scene = helpers.simulator(), helpers.trajectory(kinematic=12)
    positions, types, _ = first_frames(scene)
    frames = rollout(simulator, positions, types, 6, prescribed=scene.positions[6:])
    np.testing.assert_array_equal(frames[:, :12], scene.positions[6:, :12])
    coasting = rollout(simulator, positions, types, 6)
    torch.testing.assert_close(coasting[-1, :12], positions[:12, -1] + 6 * positions[:12].diff(dim=1)[:, -1])
    assert not torch.equal(coasting[-1, 12:], frames[-1, 12:])


def test_an_all_kinematic_scene_is_its_path():
    scene = helpers.trajectory(kinematic=60)
    [frames] = predict(helpers.simulator(), [scene], helpers.metadata())
    np.testing.assert_array_equal(list(frames.positions()), scene.positions[6:])


def test_scenes_stepped_together_are_those_stepped_alone(device):
    simulator = helpers.simulator().to(device)
    scenes = [
        helpers.trajectory(count, frames=frames, kinematic=count % 2, seed=count)
        for count, frames in [(30, 10), (41, 10), (20, 9)]
    ]
    for frames, scene in zip(predict(simulator, scenes, helpers.metadata()), scenes, strict=True):
        positions, types, _ = first_frames(scene)
        alone = rollout(simulator, positions, types, len(scene.positions) - 6, prescribed=scene.positions[6:])
        np.testing.assert_allclose(list(frames.positions()), alone.cpu(), atol=1e-6)


def test_a_compiled_rollout_does_not_recompile_as_edges_come_and_go():
    simulator, (positions, types, _) = helpers.simulator(), first_frames(helpers.trajectory(250))
    expected = rollout(simulator, positions, types, 8)
    use_kernel("torch")
    try:
        frames = rollout_frames(simulator, positions, types, 8)
        first = next(frames)
        with torch.compiler.set_stance("fail_on_recompile"):
            actual = torch.stack([first, *frames])
    finally:
        use_kernel("auto")
    edges = {radius_graph(frame, 0.2).shape[1] for frame in actual}
    assert len(edges) > 5
    assert min(edges) * 16 * 9 > COMPILE_FROM
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4)


def test_a_paused_rollout_leaves_the_model_trainable():
    simulator, (positions, types, _) = helpers.simulator(), first_frames(helpers.trajectory())
    frames = rollout_frames(simulator, positions, types, 5)
    next(frames)
    simulator(positions, types).sum().backward()
    assert all(parameter.grad is not None for parameter in simulator.parameters())


def test_a_rollout_that_fails_says_when_and_leaves_no_file(tmp_path):
    simulator, scene = helpers.simulator(), helpers.trajectory()
    simulator.embedding.weight.data[:] = torch.nan
    with pytest.raises(InputError, match="no longer finite at frame 6"):
        watch = next(predict(simulator, [scene], helpers.metadata()))
        write_rollout(tmp_path / "a.h5", watch, watch.start, 6, helpers.metadata())
    assert not list(tmp_path.iterdir())


def test_both_formats_hold_the_same(tmp_path):
    scene = helpers.trajectory(features=1)
    for name in ("a.h5", "a.pkl"):
        predicted = [{"positions": frame + 0.1} for frame in scene.positions[6:]]
        truth = scene.part(slice(6, None)).frames()
        error = write_rollout(tmp_path / name, predicted, scene.part(slice(6)), 6, helpers.metadata(), truth)
        assert error == pytest.approx(0.01)
    saved = pickle.loads((tmp_path / "a.pkl").read_bytes())
    assert saved["initial_positions"].shape == saved["predicted_rollout"].shape == (6, 60, 2)
    assert saved["material_property"].shape == (60,)
    with h5py.File(tmp_path / "a.h5") as file:
        assert {*file, *file.attrs} == set(saved)
        assert (file.attrs["loss"], json.loads(file.attrs["metadata"])) == (saved["loss"].item(), saved["metadata"])
        for name in file:
            np.testing.assert_array_equal(file[name], saved[name])
