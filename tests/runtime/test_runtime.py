from pathlib import Path

import pytest

from gns_kan.commands import convert, evaluate, train
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.files import atomic_path
from gns_kan.runtime.settings import build
from gns_kan.train.settings import Recipe, with_preset


def parse(*words, groups=train.GROUPS):
    from gns_kan.runtime.flags import parse_flags

    return parse_flags("train", None, groups, [str(word) for word in words])


def test_three_spellings_of_a_flag():
    given = parse("--batch_size=3", "--lr_init", "1e-4", "--data-path", "a-b", "--use-kan=0")
    assert given == {"batch_size": 3, "lr_init": 1e-4, "data_path": "a-b", "use_kan": 0}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_flags_over_config_over_preset(tmp_path, encoding):
    config = tmp_path / "run.yaml"
    config.write_bytes("# café\r\npreset: kan-64\r\nbatch_size: 7\r\nlr_init: 3e-4\r\n".encode(encoding))
    for words in (["--config", config, "--batch_size=9"], ["--batch_size=9", f"--config={config}"]):
        given = parse(*words)
        recipe = build(Recipe, with_preset(given["preset"], given))
        assert (recipe.batch_size, recipe.lr_init, recipe.noise_std) == (9, 3e-4, 6.7e-4)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("batchsize: 2", "batchsize"),
        ("batch_size: two", "batch_size"),
        ("a: [", "line 1"),
        ("seed: 1\nseed: 2", "line 2: seed is given twice"),
        ("a:\n  b: 1", "top level"),
        ("- 1", "expected lines"),
    ],
)
def test_a_bad_config_is_named(tmp_path, text, cause):
    (tmp_path / "run.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"run\.yaml.*{cause}"):
        parse("--config", tmp_path / "run.yaml")


def test_values_as_people_type_them(tmp_path):
    config = tmp_path / "run.yaml"
    config.write_text("ntraining-steps: 2e6\ndata_path: 2024\nmodel_path: ~/runs\npreset:\nmodel_file: null\n")
    expected = {"ntraining_steps": 2_000_000, "data_path": "2024", "model_path": str(Path.home() / "runs")}
    assert parse("--config", config, "--nsave_steps", "2.5E3") == expected | {"nsave_steps": 2500}
    config.write_text("# nothing yet")
    assert parse("--config", config) == {}
    config.write_text("gravity:\n  - 0\n  - -9.81\n")
    assert parse("--config", config, groups=evaluate.GROUPS) == {"gravity": [0, -9.81]}


def test_a_switch_leaves_the_positional_after_it_and_a_list_takes_negative_numbers():
    given = parse("--recompute-statistics", "runs", "--bounds=0", "1", "-1e-3", "inf", groups=convert.GROUPS)
    assert given == {"recompute_statistics": True, "sources": ["runs"], "bounds": [0, 1, -1e-3, float("inf")]}


def test_a_list_of_text_in_a_config_stays_text(tmp_path):
    (tmp_path / "run.yaml").write_text("skip: [1, 'x,y', no]\nperiodic: x")
    given = parse("runs", "--config", tmp_path / "run.yaml", groups=convert.GROUPS)
    assert given == {"sources": ["runs"], "skip": ["1", "x,y", "no"], "periodic": ["x"]}


def test_an_unknown_setting_is_not_taken_for_a_positional(tmp_path):
    (tmp_path / "run.yaml").write_text("output_pth: my runs")
    for words in (["--output_pth=my runs"], ["--config", tmp_path / "run.yaml"]):
        with pytest.raises(InputError, match="unrecognized arguments: --output_pth"):
            parse("runs", *words, groups=convert.GROUPS)


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_path(tmp_path / "file") as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_lists_and_switches_as_people_type_them():
    for words in (["--gravity", "0", "-9.81"], ["--gravity=0,-9.81"], ["--gravity", "[0, -9.81]"]):
        assert parse("--overwrite", *words, groups=evaluate.GROUPS) == {"gravity": [0, -9.81], "overwrite": True}
    assert parse("--cuda_graphs", "0", "--checkpoint_activations") == {
        "cuda_graphs": False,
        "checkpoint_activations": True,
    }
    given = parse("a", "b c", "--skip", "1", "x,y", "--dt", "2", groups=convert.GROUPS)
    assert given == {"sources": ["a", "b c"], "skip": ["1", "x,y"], "dt": 2}
