"""Results go into the user's folder, under a lock, and replace only what is ours."""

import errno
import os
import pickle
import shutil
import stat
from pathlib import Path

import pytest
from PIL import Image

from deeponet.commands import main as deeponet_main
from gns_kan.commands import main
from gns_kan.data.dataset import Dataset
from gns_kan.model.radius_graph.simulator import RadiusGraphSimulator
from gns_kan.rollout.files import read_rollout

WRITTEN = {
    "ensemble": {"ensemble.json", "reach.npz", "reach.png"},
    "invert": {"inversion.json", "convergence.png"},
    "generate": {"metadata.json", "train.npz", "test.npz"},
    "deeponet": {"train.npz", "valid.npz", "test.npz"},
}


def listing(folder):
    """Hidden files too."""
    return {
        path.relative_to(folder).as_posix()
        for path in folder.rglob("*")
        if not path.is_dir() or not any(path.iterdir())
    }


def start(inputs, command, *flags):
    if command == "deeponet":
        return deeponet_main(["generate", "darcy1d", "--train=2", "--valid=1", "--test=1", *flags])
    return main([*getattr(inputs, command), *flags])


def during_first_step(monkeypatch, action):
    """Returns a list that gets the result of `action`, which runs when a simulator next steps."""
    outcome = []
    waiting = [action]
    forward = RadiusGraphSimulator.step

    def interposed(*arguments, **options):
        if waiting:
            outcome.append(waiting.pop()())
        return forward(*arguments, **options)

    monkeypatch.setattr(RadiusGraphSimulator, "step", interposed)
    return outcome


@pytest.mark.parametrize("command", WRITTEN)
@pytest.mark.parametrize("way", ["link", "dot"])
def test_results_go_into_the_folder_that_is_there(inputs, tmp_path, monkeypatch, command, way):
    folder = tmp_path / "scratch"
    folder.mkdir()
    folder.chmod(0o2750)
    (tmp_path / "link").symlink_to(folder)
    os.utime(tmp_path, (0, 0))
    before = folder.stat()
    monkeypatch.chdir(folder if way == "dot" else tmp_path)
    assert start(inputs, command, "--output_path=." if way == "dot" else "--output_path=link") == 0
    assert listing(folder) == WRITTEN[command]
    assert (folder.stat().st_ino, folder.stat().st_mode) == (before.st_ino, before.st_mode)
    assert tmp_path.stat().st_mtime == 0  # nothing was made or renamed in the parent, so it may be read-only


def test_a_new_mount_point_counts_as_empty(inputs, tmp_path):
    (tmp_path / "lost+found").mkdir()
    assert start(inputs, "generate", f"--output_path={tmp_path}") == 0
    assert len(Dataset(tmp_path).split("train")) == 1


@pytest.mark.parametrize("other_disk", [False, True])
def test_a_file_that_is_a_link_is_written_through_and_keeps_its_permissions(inputs, tmp_path, monkeypatch, other_disk):
    def replace(source, target, replace=Path.replace):
        if other_disk and Path(target).parent == kept.parent != source.parent:
            raise OSError(errno.EXDEV, "another file system")
        return replace(source, target)

    kept = tmp_path / "store" / "kept.h5"
    kept.parent.mkdir()
    kept.write_text("old")
    kept.chmod(0o600)
    (tmp_path / "block.h5").symlink_to(kept)
    monkeypatch.setattr(Path, "replace", replace)
    assert start(inputs, "scene", f"--output_path={tmp_path}", "--overwrite") == 0
    assert (tmp_path / "block.h5").is_symlink()
    assert len(read_rollout(kept).predicted.positions) == 9
    assert stat.S_IMODE(kept.stat().st_mode) == 0o600
    assert listing(tmp_path) == {"block.h5", "store/kept.h5"}


@pytest.mark.parametrize("command", ["scene", "rollout", "evaluate", "ensemble", "invert"])
def test_an_output_that_cannot_be_written_is_refused_before_the_work(inputs, tmp_path, monkeypatch, capsys, command):
    (tmp_path / "file").write_text("mine")
    for name in ("block.h5", "rollout_ex1.h5", "report.html", "reach.png", "convergence.png"):
        (tmp_path / name).mkdir()
    before = listing(tmp_path)
    steps = during_first_step(monkeypatch, lambda: None)
    for folder, cause in {"file": "not a folder", "file/inner": "Not a directory", "": "not a plain file"}.items():
        assert start(inputs, command, f"--output_path={tmp_path / folder}", "--overwrite") == 1
        assert not steps
        [line] = capsys.readouterr().err.splitlines()
        assert cause in line and "--output_path" in line
    assert listing(tmp_path) == before


@pytest.mark.parametrize("command", ["scene", "rollout", "evaluate", "ensemble", "invert"])
def test_a_second_run_on_the_same_results_is_refused(inputs, tmp_path, monkeypatch, capsys, command):
    flags = f"--output_path={tmp_path}", "--overwrite"
    second = during_first_step(monkeypatch, lambda: start(inputs, command, *flags))
    assert start(inputs, command, *flags) == 0
    assert second == [1]
    [line] = capsys.readouterr().err.splitlines()
    assert f"{tmp_path} is in use by another run" in line
    assert not list(tmp_path.glob(".*"))


def test_other_results_and_a_training_run_can_share_the_folder(inputs, tmp_path, monkeypatch):
    from gns_kan.runtime.files import lock_folder

    flags = f"--output_path={tmp_path}", "--overwrite"
    second = during_first_step(monkeypatch, lambda: start(inputs, "scene", *flags, "--output_filename=other"))
    with lock_folder(tmp_path):
        assert start(inputs, "scene", *flags) == 0
    assert second == [0]
    assert listing(tmp_path) == {"block.h5", "other.h5"}


def test_overwriting_a_series_leaves_no_earlier_frame_or_truth(inputs, tmp_path):
    assert start(inputs, "rollout", f"--output_path={tmp_path}", "--split=valid", "--output_format=vtu") == 0
    series = tmp_path / "rollout_ex0_vtu"
    (series / "view.pvsm").write_text("mine")
    flags = ["--format=vtu", "--truth=false", "--frame_step=20", "--overwrite"]
    assert main(["render", str(tmp_path / "rollout_ex0.h5"), *flags]) == 0
    assert listing(series) == {"model.pvd", "model_000000.vtu", "model_000020.vtu", "view.pvsm"}


def test_overwriting_rollouts_leaves_none_of_the_earlier_ones(inputs, tmp_path):
    assert start(inputs, "rollout", f"--output_path={tmp_path}", "--output_format=vtu") == 0
    assert main(["render", str(tmp_path), "--size=64"]) == 0
    assert main(["render", str(tmp_path / "rollout_ex1.h5"), "--size=64", "--format=mp4"]) == 0
    mine = {"rollout_ex0_best.h5", "rollout_ex01.gif", "my_rollout_ex0.h5", "rollout.h5", "rollout_ex1_vtu/view.pvsm"}
    for name in mine:
        (tmp_path / name).write_text("mine")
    flags = f"--output_path={tmp_path}", "--split=valid", "--output_format=pkl", "--overwrite"
    assert start(inputs, "rollout", *flags) == 0
    assert listing(tmp_path) == {"rollout_ex0.pkl"} | mine


def test_overwriting_a_scene_deletes_our_files_of_its_name_and_not_the_users(inputs, tmp_path):
    flags = f"--output_path={tmp_path}", "--overwrite"
    assert start(inputs, "scene", *flags, "--output_format=pkl", "--render") == 0
    assert start(inputs, "render", *flags, "--format=mp4") == 0
    assert start(inputs, "scene", *flags) == 0
    assert listing(tmp_path) == {"block.h5"}
    Image.new("RGB", (9, 9)).save(tmp_path / "block.gif")
    (tmp_path / "block.mp4").write_text("a film of the experiment")
    (tmp_path / "block.pkl").write_bytes(pickle.dumps({"measured": 1}))
    assert start(inputs, "scene", *flags) == 0
    assert listing(tmp_path) == {"block.h5", "block.gif", "block.mp4", "block.pkl"}


def test_a_failure_leaves_the_earlier_report_whole(inputs, tmp_path, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    for name in ("metrics.json", "report.html"):
        (tmp_path / name).write_text("earlier")
    monkeypatch.setattr("gns_kan.pictures.report.write_report", full)
    assert start(inputs, "evaluate", f"--output_path={tmp_path}", "--overwrite") == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier", "earlier"]


def test_inspect_does_not_draw_over_the_file_that_it_reads(inputs, tmp_path, capsys):
    rollout = shutil.copy(inputs.folder / "block.h5", tmp_path)
    assert main(["inspect", rollout, f"--output_file={rollout}", "--overwrite"]) == 1
    assert "is one of the command's inputs" in capsys.readouterr().err
    assert len(read_rollout(Path(rollout)).predicted.positions) == 9


def test_what_a_killed_run_left_is_cleared(inputs, tmp_path):
    left = [
        ".block.lock",
        ".block.partial/new/block.h5",
        ".block.h5.77.partial",
        "block.unfinished/.block.h5.7.partial",
    ]
    for name in [*left, ".other.h5.77.partial"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert start(inputs, "scene", f"--output_path={tmp_path}") == 0
    assert listing(tmp_path) == {"block.h5", ".other.h5.77.partial"}
