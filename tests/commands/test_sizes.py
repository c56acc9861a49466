"""What is far too large is refused with its size, before any of it is built."""

import pytest

from gns_kan.commands import main


def alias_bomb(levels):
    """A list that expands to 9 ** levels values."""
    lists = ["&a0 [x, x, x, x, x, x, x, x, x]"]
    lists += [f"&a{level} [{', '.join([f'*a{level - 1}'] * 9)}]" for level in range(1, levels)]
    return f"[{', '.join(lists)}]"


@pytest.mark.parametrize(
    ("flag", "size"),
    [
        ("--frames=1000000000", "1,000,000,000 frames and about 348 particles take 211,584.0 GB"),
        ("--train=1000000", "1,000,016 trajectories"),
        ("--dim=3 --cells=192 --frames=2000", "about 1,302,331 particles"),
        ("--dt=1e6", "substeps a frame"),
        ("--youngs_modulus=2e21", "substeps a frame"),
    ],
)
def test_a_huge_generated_dataset_is_refused(tmp_path, monkeypatch, capsys, flag, size):
    def begun(*arguments):
        pytest.fail("the work was begun")

    monkeypatch.setattr("gns_kan.mpm.generation.ThreadPoolExecutor", begun)
    assert main(["generate", "sand", *flag.split(), f"--output_path={tmp_path / 'sand'}"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert size in line
    assert not list(tmp_path.iterdir())


CONFIGS = {
    "aliases in a key": (f"? {alias_bomb(6)}\n: 1", "characters by here"),
    "aliases in quotes": (f'gravity: "{alias_bomb(6)}"', "characters by here"),
    "a long text many times": (f"split: &a {'x' * 9000}\ngravity: [{'*a, ' * 200}]", "characters by here"),
    "an alias in itself": ("gravity: &a [*a]", "inside its own value"),
    "deep lists": ("gravity: " + "[" * 1000 + "]" * 1000, "nested 33 levels"),
    "deep lists in quotes": ('gravity: "' + "[" * 1000 + "]" * 1000 + '"', "nested 33 levels"),
    "a large file": ("#" * 1_500_000, "has 1,500,000 bytes"),
}


@pytest.mark.parametrize("case", CONFIGS)
def test_a_huge_or_deep_config_is_refused(tmp_path, capsys, case):
    text, size = CONFIGS[case]
    (tmp_path / "run.yaml").write_text(text)
    assert main(["evaluate", f"--config={tmp_path / 'run.yaml'}"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert len(line) < 400
    assert "run.yaml" in line and size in line
