import gc
import subprocess
import sys
from dataclasses import replace

from gns_kan.commands import main
from gns_kan.data.dataset import write_dataset
from gns_kan.data.statistics import motion_statistics
from gns_kan.rollout.files import write_rollout
from tests import helpers

WITHOUT_TORCH = """
import gc, sys
from gns_kan.commands import main
assert main(sys.argv[1:]) == 0
assert "torch" not in sys.modules
assert gc.isenabled() and gc.get_freeze_count()
"""


def inspection(folder):
    """The words of a command that draws a new dataset."""
    trajectories = [helpers.trajectory()]
    metadata = replace(helpers.metadata(), **motion_statistics(trajectories))
    write_dataset(folder / "data", {"train": trajectories}, metadata, "h5")
    return ["inspect", str(folder / "data"), f"--output_file={folder / 'a.png'}"]


def test_inspect_draws_a_dataset_without_torch(tmp_path):
    subprocess.run([sys.executable, "-c", WITHOUT_TORCH, *inspection(tmp_path)], check=True)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_a_program_that_calls_a_command_keeps_all_its_objects_collectable(tmp_path):
    frozen = gc.get_freeze_count()
    assert main(inspection(tmp_path)) == 0
    assert gc.isenabled()
    assert gc.get_freeze_count() <= frozen


def test_render_needs_no_torch(tmp_path):
    trajectory = helpers.trajectory()
    later = trajectory.part(slice(6, None))
    write_rollout(
        tmp_path / "a.h5", later.frames(), trajectory.part(slice(6)), len(later.positions), helpers.metadata()
    )
    subprocess.run([sys.executable, "-c", WITHOUT_TORCH, "render", tmp_path / "a.h5"], check=True)
    assert (tmp_path / "a.gif").read_bytes().startswith(b"GIF89a")
