"""--parameters: each run's row of a table."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from tests.data.converting import converted, dump_of, flight, refusal, write_frames

pytestmark = pytest.mark.usefixtures("here")


def write_runs(*names):
    for seed, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(dump_of(flight(seed=seed), range(12)))


def frictions(dataset, split="train"):
    return {run.run: round(float(run.material[0, -1]), 6) for run in dataset.read(split)}


@pytest.mark.parametrize(
    "table",
    [
        "run,friction\n007,0.5\nB,0.25\n",
        "Run;friction [-]\r\n7;0,5\r\nb;0,25\r\n;\r\n",
        "Runs of March\n\nfolder,friction\nin\\B\\,0.25\nin\\007\\,0.5\nnot run yet,1\n",
        "friction,run\n0.5,007\n0.25,B\n",
        "file\tfriction\n007/post/dump.lammpstrj\t.5\n./B/post/dump.lammpstrj\t2.5e-1\n",
    ],
    ids=["plain", "spreadsheet", "windows", "reordered", "files"],
)
def test_a_row_names_its_run_as_people_type_it(table):
    write_runs("in/007/post/dump.lammpstrj", "in/B/post/dump.lammpstrj")
    Path("in/runs.csv").write_text(table)
    dataset = converted("in", "--parameters=in/runs.csv", "--split=train")
    assert (dataset.metadata.material_names, frictions(dataset)) == (["friction"], {"007": 0.5, "B": 0.25})


def test_each_split_may_have_its_own_table_with_the_same_names(capsys):
    write_runs("in/train/a/run.dump", "in/train/b/run.dump", "in/test/a/run.dump")
    Path("in/train/runs.csv").write_text("run,friction\na,0.1\nb,0.2\n")
    Path("in/test/runs.csv").write_text("run,friction\na,0.3\n")
    dataset = converted("in", "--parameters=runs.csv")
    assert (frictions(dataset), frictions(dataset, "test")) == ({"train/a": 0.1, "train/b": 0.2}, {"test/a": 0.3})
    assert "not used" not in capsys.readouterr().out


def test_words_stay_with_a_run_and_a_column_split_deals_it():
    write_runs("in/a.dump", "in/b.dump")
    Path("runs.csv").write_text("run,E (MPa),e,soil,seed,split\na,20,0.7,=loose,1,Test\nb,30,0.6,dense,2,train\n")
    dataset = converted("in", "--parameters=runs.csv", "--skip=seed")
    [run] = dataset.read("test")
    assert (run.run, run.parameters) == ("a.dump", {"E": 20, "e": 0.7, "soil": "=loose"})
    assert dataset.metadata.material_names == ["E", "e"]
    np.testing.assert_allclose(run.material, [[20, 0.7]] * 36)


def test_radii_that_differ_are_a_feature_unless_the_features_are_chosen():
    radii = np.linspace(0.002, 0.004, 36)
    write_frames("in/a", flight(), columns={"diameter": 2 * radii, "phi": 30})
    Path("runs.csv").write_text("run,mu\na,0.5\n")
    flags = "in", "--split=train", "--parameters=runs.csv"
    dataset = converted(*flags)
    assert dataset.metadata.material_names == ["radius", "mu"]
    np.testing.assert_allclose(dataset.read("train")[0].material[:, 0], radii)
    chosen = converted(*flags, "--material_fields", "mu", "phi", output="chosen")
    assert chosen.read("train")[0].material[0].tolist() == [0.5, 30]


def test_a_converted_dataset_takes_parameters_by_its_runs_names():
    write_runs("in/a/run.dump", "in/b/run.dump")
    converted("in", "--split=train", output="bare")
    Path("runs.csv").write_text("run,friction\nb,0.2\na,0.1\n")
    assert frictions(converted("bare", "--parameters=runs.csv")) == {"a": 0.1, "b": 0.2}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("run,mu\na,0.5\nb,\n", "runs.csv, line 3: mu is empty, expected a number"),
        ("run,mu\na,n/a\nb,0.5\n", "runs.csv, line 2: mu is 'n/a'"),
        ("run,mu\na,nan\nb,0.5\n", "runs.csv, line 2: mu is nan"),
        ("run,mu\na,0.5\nb,0.1\nA,0.6\n", "line 2 and runs.csv, line 4 both name in/a"),
        ("a,0.5\nb,0.1\n", "expected a line of headings"),
        ("run,mu,mu\na,1,2\nb,1,2\n", "have the same name"),
        ("run,split\na,train\nb,later\n", "line 3: split is 'later'"),
    ],
)
def test_a_bad_table_is_refused_at_its_line(tmp_path, capsys, table, message):
    write_runs("in/a/run.dump", "in/b/run.dump")
    Path("runs.csv").write_text(table)
    assert message in refusal(capsys, tmp_path, "in", "--parameters=runs.csv")


def test_advice_that_is_added_to_the_command_gets_further(tmp_path, capsys):
    write_runs("in/a/run.dump", "in/b b/run.dump", "in/c/run.dump")
    Path("runs.csv").write_text("run,friction\na,0.5\n")
    words = ["in", "--parameters=runs.csv", "--split=train"]
    for _ in "bc":
        words += shlex.split(re.search("--skip .*", refusal(capsys, tmp_path, *words))[0])
    assert list(frictions(converted(*words)).values()) == [0.5]
