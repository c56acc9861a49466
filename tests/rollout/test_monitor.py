from dataclasses import replace

import numpy as np
import pytest

from gns_kan.rollout import rollout
from gns_kan.rollout.dataset_rollout import predict
from gns_kan.rollout.monitor import RolloutMonitor
from tests import helpers
from tests.helpers import coasting, falling, first_frames


def notes(scene, gravity=(0.0, -1e-4), **extent):
    calibration = coasting(gravity=list(gravity), extent=helpers.extent(**extent)).calibration
    blocks = [{"positions": scene.positions[first : first + 5]} for first in range(6, len(scene.positions), 5)]
    watch = RolloutMonitor(blocks, scene.part(slice(6)), helpers.metadata(), calibration)
    np.testing.assert_array_equal(list(watch.positions()), scene.positions[6:])
    return watch.notes()


@pytest.mark.parametrize("wall_limit", [False, True])
def test_a_block_at_three_times_the_top_speed_is_flagged_and_its_escapes_counted(wall_limit):
    scene = falling(gravity=(0, 0), speed=np.array([0.09, 0]), frames=9, kinematic=2)
    scene = replace(scene, positions=(scene.positions - [0.45, 0]).astype("f4"))
    simulator = coasting(extent=helpers.extent([[9, 0.01], [0, 0]]), wall_limit=wall_limit)
    [watch] = predict(simulator, [scene], helpers.metadata())
    furthest, past = np.stack(list(watch.positions()))[:, 2:, 0].max(), scene.positions[6:, 2:, 0] > 1.01
    assert watch.notes().warnings == [
        "leaves the training range at frame 6: a particle is 3.0 times as fast as any in training"
    ]
    assert watch.notes()[:2] == (past.any(axis=0).sum(), past.sum() * wall_limit)
    assert past.any()
    assert (furthest <= np.float32(1.01)) == wall_limit


def test_free_fall_is_fine_and_a_kick_is_a_gain_unless_training_had_such_or_a_paddle_gave_it():
    scene = falling((0, -1e-4), kinematic=1)
    assert notes(scene) == (0, 0, [])
    scene.positions[17:, :, 0] += 0.006 * np.arange(1, 14)[:, None]
    assert not notes(scene).warnings
    scene.positions[:, 0] = 0.5
    assert notes(scene).warnings == ["gains energy at frame 17: over 5% of what it started with"]
    assert not notes(scene, energy_rise=1.0).warnings


def test_a_material_outside_the_training_range_is_named():
    scene = falling((0, -1e-4), features=1)
    calibration = coasting(material_features=1, extent=helpers.extent(material=[[0.0, 0.5]])).calibration
    [warning] = RolloutMonitor([], scene.part(slice(6)), helpers.metadata(), calibration).notes().warnings
    assert "feature_1 is 0." in warning
    assert "not 0 to 0.5" in warning


def test_a_wall_that_training_never_met_is_named_when_it_is_reached():
    scene = falling((0, -1e-4), frames=8)
    assert not notes(scene, walls_met=[[True, True], [True, True]]).warnings
    assert notes(scene, walls_met=[[True, False], [True, True]]).warnings == [
        "leaves the training range at frame 6: it reaches the upper x wall, which nothing did in training"
    ]


def test_the_function_warns_too(caplog):
    rollout(coasting(extent=helpers.extent(top_speed=1e-4)), *first_frames(falling())[:2], 2)
    assert "leaves the training range at frame 6" in caplog.text
