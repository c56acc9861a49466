"""Whole commands, timed from their start to their last file."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from typed import EXAMPLES, model

from gns_kan.answers import solve
from gns_kan.rollout import load_scene

DEPOSITS = {
    "column": (19.0, "bodies: {a: {box: {x: [0, 10], y: [0, 18]}}}"),
    "tall column": (41.0, "bodies: {a: {box: {x: [0, 2], y: [0, 5]}}}"),
    "bank": (27.5, "bodies: {a: {polygon: [[0, 0], [45, 0], [35, 25], [0, 25]]}}"),
    "barrier": (23.0, "bodies: {a: {box: {x: [0, 12], y: [0, 15]}}}\nobstacles: {b: {box: {x: [20, 23], y: [0, 2]}}}"),
    "slab": (
        31.0,
        "bodies: {a: {release: {x: [5, 45], depth: 12}}}\nobstacles: {b: {terrain: [[0, 50], [60, 0], [200, 0]]}}",
    ),
    "bench": (
        36.0,
        "bodies: {a: {box: {x: [0, 20], y: [0, 40]}}}\nobstacles: {b: {terrain: "
        "[[0, 15], [22, 15], [40, 0], [150, 0]]}}",
    ),
}


def timed(*words: object) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "gns_kan", *map(str, words), "--overwrite"], check=True, capture_output=True)
    return time.perf_counter() - began


def report() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        field = shutil.copytree(EXAMPLES / "field", folder / "field")
        slope = "--model_file=soil-2d", f"--scene={field / 'slope.yaml'}", f"--output_path={folder}"
        print(f"slope.yaml: {np.median([timed('rollout', *slope) for _ in range(3)]):.1f} s")
        valley = "--model_file=soil-3d", f"--scene={field / 'valley.yaml'}", f"--output_path={folder}"
        print(f"valley.yaml: {timed('rollout', *valley):.1f} s")
        with (field / "valley.yaml").open("a") as file:
            file.write("particles: 100000\n")
        print(f"valley.yaml with 100,000 particles: {timed('rollout', *valley):.1f} s")

        for label, (angle, text) in DEPOSITS.items():
            scene = folder / "deposit.yaml"
            scene.write_text(f"{text}\nmaterials: {{soil: {{friction_angle: {angle}}}}}\nseed: 1")
            np.savetxt(folder / "deposit.xyz", solve(load_scene(scene, model("soil-2d"))).details.last)
            scene.write_text(f"{text}\nmaterials: {{soil: {{friction_angle: 30}}}}")
            flags = f"--scene={scene}", f"--deposit={folder / 'deposit.xyz'}", f"--output_path={folder}"
            seconds = timed("invert", "--model_file=soil-2d", "--vary=soil.friction_angle=15:45", *flags)
            [found] = json.loads((folder / "inversion.json").read_text())["values"].values()
            print(f"Friction from the deposit of a {label}: {found:.1f} for {angle} degrees, in {seconds:.1f} s")

        varied = "--vary", "soil.friction_angle=24+-2.5", "soil.cohesion=0:15000"
        print(f"An ensemble of 1,000: {timed('ensemble', *slope, *varied, '--samples=1000'):.0f} s")
