import pytest
import torch

from gns_kan.data.state import state_before
from gns_kan.rollout.loop import blocks, following_path
from gns_kan.rollout.resume_cache import ResumeCache
from gns_kan.rollout.steps import inference_step
from gns_kan.runtime.ranks import Ranks
from gns_kan.runtime.transfers import HostCopy, one_behind
from tests import helpers


def kept(folder, simulator, scene, path, exchange=None):
    """The last frame of six steps, and how many of them were computed."""
    computed = []
    take_step = inference_step(simulator)
    cache = ResumeCache(folder, simulator, "fp32")
    step = cache.wrap(lambda *arguments: computed.append(1) or take_step(*arguments), Ranks())
    start = state_before(simulator.device, [(scene, 6)])
    *_, last = blocks(simulator, step, start, 6, None, following_path(path), exchange)
    cache.flush()
    return last.frames["positions"], len(computed)


@pytest.mark.parametrize("change", ["path", "material"])
def test_a_rollout_that_differs_only_later_is_computed_anew_from_there(device, tmp_path, change):
    simulator = helpers.simulator(calibration={"material_features": 1}, use_kan=0).to(device)
    scene = helpers.trajectory(kinematic=20, features=1)
    path = scene.positions[6:].copy()
    first, count = kept(tmp_path, simulator, scene, path)
    assert count == 6
    again, count = kept(tmp_path, simulator, scene, path)
    assert count == 0
    assert torch.equal(again, first)

    def exchange(done, block):
        if change == "material" and done == 3:
            return block._replace(state=block.state | {"material": block.state["material"] + 1})
        return block

    if change == "path":
        path[3, 0] += 0.01
    resumed, count = kept(tmp_path, simulator, scene, path, exchange)
    assert count == 2
    torch.testing.assert_close(resumed, kept(tmp_path / "anew", simulator, scene, path, exchange)[0])


def test_after_the_first_step_only_new_positions_are_copied(tmp_path, monkeypatch):
    copied = []

    def logged(tensors):
        copied.append(sum(tensor.numel() for tensor in tensors.values()))
        return HostCopy(tensors)

    monkeypatch.setattr("gns_kan.rollout.resume_cache.HostCopy", logged)
    scene = helpers.trajectory(60, features=1)
    kept(tmp_path, helpers.simulator(calibration={"material_features": 1}, use_kan=0), scene, scene.positions[6:])
    assert copied[1:] == [60 * 2] * 11


def test_an_error_in_writing_ends_the_rollout(tmp_path):
    (tmp_path / "file").touch()
    scene = helpers.trajectory()
    with pytest.raises(OSError, match="file"):
        kept(tmp_path / "file", helpers.simulator(use_kan=0), scene, scene.positions[6:])


def test_frames_that_come_one_step_late_all_come_before_an_error():
    def failing():
        yield from range(3)
        raise ValueError

    seen = []
    with pytest.raises(ValueError):
        seen.extend(one_behind(failing()))
    assert seen == list(one_behind(range(3))) == [0, 1, 2]
