"""That restarts, repeats, stray frames and a cut-off end give the steady run."""

import gzip
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gns_kan
from tests.data.converting import converted, dump_of, flight, only_run, refusal, write_frames

pytestmark = pytest.mark.usefixtures("here")
RUN = flight(21)


def text(frames, steps=None):
    frames = list(frames)
    return dump_of(RUN[frames], [100 * frame for frame in frames] if steps is None else steps)


@pytest.mark.parametrize(
    "parts",
    [
        [text(range(11)), text(range(10, 21))],
        [text(range(15)), text(range(8, 21))],
        [text(range(11)), text(range(10, 21), range(0, 1100, 100))],
        [text(range(11)), text(range(11, 21), range(0, 1000, 100))],
        [text(range(13))[:-700], text(range(10, 21))],
    ],
    ids=["a step twice", "an overlap", "a reset and a repeat", "a reset", "a crash"],
)
def test_a_restart_in_one_file_gives_the_steady_run(parts):
    Path("run.dump").write_text("".join(parts))
    np.testing.assert_array_equal(only_run("run.dump").positions, RUN)


@pytest.mark.parametrize("first", [text(range(10)), text(range(11)), text(range(15))[:-700]])
def test_a_restart_in_a_second_file_gives_one_run(first):
    Path("in").mkdir()
    Path("in/start.dump").write_text(first)
    Path("in/again.dump").write_text(text(range(10, 21)))
    np.testing.assert_array_equal(only_run("in").positions, RUN)


def test_a_restart_replaces_the_frames_that_it_writes_again():
    lost = RUN[:15].copy()
    lost[9:] += 1e-4
    Path("run.dump").write_text(dump_of(lost, range(0, 1500, 100)) + text(range(8, 21)))
    np.testing.assert_array_equal(only_run("run.dump").positions, RUN)


def test_runs_that_only_start_at_other_steps_stay_apart():
    Path("in").mkdir()
    Path("in/a.dump").write_text(text(range(11)))
    Path("in/b.dump").write_text(dump_of(RUN[:11] + 0.2, range(1000, 2100, 100)))
    assert len(converted("in", "--split=train").read("train")) == 2


def test_another_run_in_the_same_file_is_refused_with_a_way_on(tmp_path, capsys):
    Path("run.dump").write_text(text(range(11)) + dump_of(RUN + 0.2, range(0, 2100, 100)))
    line = refusal(capsys, tmp_path, "run.dump", "--split=train")
    assert "the steps or times go back" in line
    np.testing.assert_array_equal(only_run("run.dump", *line.partition(": pass ")[2].split()).positions, RUN[:11])


@settings(max_examples=25, deadline=None, derandomize=True)
@given(cut=st.integers(3, 1500))
def test_a_dump_that_is_cut_anywhere_gives_its_whole_frames(tmp_path_factory, cut):
    folder = tmp_path_factory.mktemp("cut")
    (folder / "run.dump").write_text(text(range(8)) + text([8])[:cut])
    [run] = gns_kan.convert(folder / "run.dump", folder / "out", split="train").read("train")
    np.testing.assert_array_equal(run.positions, RUN[:8])


def test_a_packed_dump_that_is_cut_gives_its_first_frames():
    positions = flight(150)
    Path("run.dump.gz").write_bytes(gzip.compress(dump_of(positions, range(150)).encode())[:-50])
    kept = only_run("run.dump.gz").positions
    assert len(kept) > 100
    np.testing.assert_array_equal(kept, positions[: len(kept)])


@pytest.mark.parametrize(
    "cut", [lambda text: "", lambda text: text[:-25], lambda text: text[: text.index("\n", 500) + 1]]
)
def test_a_last_file_that_is_cut_short_is_left_out(capsys, cut):
    write_frames("in", flight())
    Path("in/p11.csv").write_text(cut(Path("in/p11.csv").read_text()))
    np.testing.assert_array_equal(only_run("in").positions, flight(11))
    assert "in/p11.csv" in capsys.readouterr().out


def test_frames_outside_the_flag_are_not_parsed():
    broken = text([0]).replace(" 0.5", " spoilt") + text(range(1, 20)) + "ITEM: TIMESTEP\nspoilt\n"
    Path("run.dump").write_text(broken)
    np.testing.assert_array_equal(only_run("run.dump", "--frames", 100, 1900, output="a").positions, RUN[1:20])
    write_frames("in", RUN)
    for frame in (0, 3, 15):
        Path(f"in/p{frame}.csv").write_bytes(b"\xff spoilt")
    np.testing.assert_array_equal(only_run("in", "--frames", 4, 14).positions, RUN[4:15])


def test_frames_that_are_out_of_step_are_left_out(capsys):
    steps = [70, *range(100, 600, 100), 530, *range(600, 1000, 100), 955]
    times = np.array(steps)[:, None, None] / 100
    positions = RUN[0] + times * [5e-4, 0]
    Path("run.dump").write_text(dump_of(positions, steps))
    np.testing.assert_array_equal(only_run("run.dump").positions, positions[np.remainder(steps, 100) == 0])
    assert "out of step with the other frames: run.dump, step 70 and 2 more" in capsys.readouterr().out


@pytest.mark.parametrize("jitter", [0.005, 0.25])
def test_uneven_times_are_resampled_so_that_free_flight_stays_exact(jitter):
    def positions(times):
        return RUN[0] + times[:, None, None] * [0.05, 0] + times[:, None, None] ** 2 * [0, -9.81 / 2]

    for seed in (0, 1):
        times = 0.01 * (np.arange(21) + np.random.default_rng(seed).uniform(0, jitter, 21) * (np.arange(21) > 0))
        write_frames(f"in/{seed}", positions(times) + seed, columns={"time": times[:, None], "p": times[:, None]})
    dataset = converted("in", "--split=train", "--output_fields=p")
    assert (dataset.metadata.dt, dataset.metadata.gravity) == (0.01, [0, -9.81])
    for seed, run in enumerate(dataset.read("train")):
        np.testing.assert_allclose(run.positions, positions(0.01 * np.arange(21)) + seed, atol=1e-12)
        np.testing.assert_allclose(run.fields["p"][:][:, 0, 0], 0.01 * np.arange(21), atol=1e-7)


def test_an_adaptive_step_that_varies_wildly_is_no_missing_frame():
    times = np.cumsum([0, 18, 18, 18, 2, 16, 18, 12, 4, 3, 9, 2, 3, 4, 4]) / 1000
    write_frames("in", RUN[0] + times[:, None, None] * [0.05, 0], columns={"time": times[:, None]}, every=100)
    run = only_run("in", "--dt=0.01")
    np.testing.assert_allclose(run.positions, RUN[0] + 0.01 * np.arange(14)[:, None, None] * [0.05, 0])


def test_times_that_are_only_rounded_leave_the_frames_as_they_are():
    write_frames("in", RUN, columns={"time": (0.0025 * np.arange(21)).round(3)[:, None]})
    dataset = converted("in", "--split=train")
    np.testing.assert_array_equal(dataset.read("train")[0].positions, RUN)
    assert dataset.metadata.dt == pytest.approx(0.0025)


def test_a_missing_frame_is_not_made_up(tmp_path, capsys):
    write_frames("in", RUN, columns={"time": 0.002 * np.arange(21)[:, None]})
    Path("in/p7.csv").unlink()
    assert "pass --frames 8 20" in refusal(capsys, tmp_path, "in", "--split=train")
    rows = [f"{0.002 * frame},{x},{y}\n" for frame in range(21) if frame != 7 for x, y in RUN[frame]]
    Path("all.csv").write_text("".join(["time,x,y\n", *rows]))
    assert "pass --frames 7 19" in refusal(capsys, tmp_path, "all.csv", "--split=train")
