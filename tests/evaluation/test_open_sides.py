"""A dataset that was converted without --bounds has no wall at its furthest particle."""

import json

import numpy as np

from gns_kan.commands import main
from gns_kan.data.dataset import Dataset
from gns_kan.mpm.generation import generate
from gns_kan.pictures.view import View
from gns_kan.studies.ensemble import Map
from tests import helpers

OPEN = helpers.metadata(walls=[[True, False], [True, False]])


def test_a_model_that_runs_too_far_is_not_held_back_to_the_truth(tmp_path):
    """The truth is a collapse at 45 degrees, and the model is told 20."""
    generate(tmp_path / "solver", "columns", train=1, valid=0, test=0, frames=120, friction_range=[44, 45], seed=3)
    [truth] = Dataset(tmp_path / "solver").split("train")
    (tmp_path / "run").mkdir()
    for number, frame in enumerate(truth.positions):
        table = np.column_stack([frame, np.full(len(frame), np.tan(np.radians(20)))])
        np.savetxt(tmp_path / "run" / f"{number}.csv", table, header="x y tan_friction_angle", comments="")

    def runout_error(name, *bounds):
        known = ["--dt=0.0025", "--gravity", "0", "-9.81", "--material_fields=tan_friction_angle", "--split=test"]
        assert main(["convert", str(tmp_path / "run"), f"--output_path={tmp_path / name}", *known, *bounds]) == 0
        flags = [f"--data_path={tmp_path / name}", f"--output_path={tmp_path / name}", "--model_file=pretrained"]
        assert main(["evaluate", *flags, "--input_noise=0", "--one_step_frames=1"]) == 0
        return json.loads((tmp_path / name / "metrics.json").read_text())["runout_error"]

    in_the_true_box = runout_error("box", "--bounds", "0", "0.5", "0", "0.5")
    assert in_the_true_box > 0.1
    assert runout_error("bare") > 0.7 * in_the_true_box


def test_only_walls_are_drawn():
    assert View(helpers.trajectory(), OPEN, 10).walls.tolist() == [[[0, 0], [0, 1]], [[0, 0], [1, 0]]]
    assert len(View(helpers.trajectory(dim=3), helpers.metadata(3), 10).walls) == 12


def test_what_leaves_by_an_open_side_is_not_piled_at_the_edge_of_the_map():
    grid = Map(OPEN)
    reached = np.zeros(grid.shape, dtype=bool)
    grid.mark(reached, np.array([[[-0.01, 0.1], [1.5, 0.7], [0.9, 0.1]]]), np.ones(3, dtype=bool))
    assert np.flatnonzero(reached).tolist() == [0, 20]
