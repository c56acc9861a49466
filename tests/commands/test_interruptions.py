"""A full disk and SIGTERM, in a process of their own, as either may end it."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from gns_kan.commands import main
from gns_kan.rollout.files import read_rollout

FULL_DISK = """
import json, resource, shutil, sys
from pathlib import Path
from gns_kan.commands import main

_, most = resource.getrlimit(resource.RLIMIT_FSIZE)
for name, words in json.loads(sys.argv[1]).items():
    assert main(words) == 0
    largest = max(file.stat().st_size for file in Path("out").rglob("*") if file.is_file())
    shutil.rmtree("out")
    for limit in (largest // 2, largest - 100):
        print("@", name, limit, file=sys.stderr, flush=True)
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, most))
        status = main(words)
        resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
        left = [file.name for file in Path("out").rglob("*") if file.suffix not in (".unfinished", ".frames")]
        print("status", status, "left", left, file=sys.stderr, flush=True)
        shutil.rmtree("out", ignore_errors=True)
"""

TERMINATED = """
import json, os, signal, sys
from gns_kan.commands import main
from gns_kan.model.radius_graph.simulator import RadiusGraphSimulator

forward = RadiusGraphSimulator.step

def counted(*arguments, **options):
    steps.append(1)
    if len(steps) == 5:
        os.kill(os.getpid(), signal.SIGTERM)
    return forward(*arguments, **options)

RadiusGraphSimulator.step = counted
for words in json.loads(sys.argv[1]):
    steps = []
    print("status", main(words), flush=True)
"""


def run(code, argument, folder):
    start = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r})\n"
    command = [sys.executable, "-c", start + code, json.dumps(argument)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def test_a_full_disk_gives_one_line_and_no_half_file(inputs, tmp_path):
    commands = {kind: [*inputs.render, f"--format={kind}"] for kind in ("mp4", "gif", "vtu")}
    commands |= {"inlet": inputs.inlet, "scene": inputs.scene, "pkl": [*inputs.scene, "--output_format=pkl"]}
    commands |= {"ensemble": inputs.ensemble, "generate": inputs.generate}
    commands = {name: [*words, "--output_path=out"] for name, words in commands.items()}
    job = run(FULL_DISK, commands, tmp_path)
    attempts = job.stderr.split("@ ")[1:]
    for attempt in attempts:
        _, error, outcome = attempt.splitlines()
        assert outcome == "status 1 left []", attempt
        assert error.startswith("error: out") and "cannot be written: File too large" in error, attempt
        assert "partial" not in error
    assert (job.returncode, len(attempts)) == (0, 2 * len(commands)), job.stderr


def test_sigterm_cleans_up_and_a_rollout_keeps_its_frames(inputs, tmp_path, capsys):
    commands = [[*words, "--output_path=out"] for words in (inputs.scene, inputs.ensemble, inputs.evaluate)]
    job = run(TERMINATED, commands, tmp_path)
    assert (job.returncode, job.stderr, job.stdout.count("status 143")) == (0, "", 3)
    assert "The frames so far are kept" in job.stdout
    assert sorted(path.suffix for path in (tmp_path / "out").rglob("*")) == [".frames", ".unfinished"]
    assert main([*inputs.scene, f"--output_path={tmp_path / 'out'}"]) == 0
    assert "Going on from the frames" in capsys.readouterr().out
    [resumed] = (tmp_path / "out").iterdir()
    unbroken = read_rollout(inputs.folder / "block.h5")
    np.testing.assert_array_equal(read_rollout(resumed).predicted.positions[:], unbroken.predicted.positions[:])
