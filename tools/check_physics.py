"""Check that a model of 2D sand rests, flies and mirrors as sand does. The exit status is 1 if a check fails.

python tools/check_physics.py MODEL_FILE [CHECK...]     # pile, steep, flight or mirror; by default all

The model must be in metres and seconds with y up, in a box of about 0.5 m. If it takes a friction angle, that is 30°.
"""

import logging
import math
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import yaml

import gns_kan
from gns_kan.evaluation.diagnostics import final_runout
from gns_kan.rollout import load_scene, rollout_scene
from gns_kan.runtime.process import tune_process

FRICTION_ANGLE = 30
STABLE_SLOPE = 20
STEEP_SLOPE = 50
MOST_DRIFT = 0.1
"""In spacings, for a pile at rest and for a body in flight."""
MOST_ASYMMETRY = 0.02


class Sandbox:
    """Rolls out one body at a time between the model's own walls. Coordinates are from the lower left corner."""

    def __init__(self, model_file: str, folder: Path) -> None:
        self.simulator = gns_kan.load(model_file)
        self.metadata = self.simulator.calibration.metadata_with_gravity
        self.folder = folder
        bounds = np.array(self.metadata.bounds)
        self.corner = bounds[:, 0]
        self.width = bounds[0, 1] - bounds[0, 0]

    def frames(self, body: dict, steps: int) -> np.ndarray:
        """[1 + steps, particles, 2]. `body` is an entry of a scene file."""
        material = {"friction_angle": FRICTION_ANGLE} if self.simulator.material_features else {}
        path = self.folder / "scene.yaml"
        path.write_text(yaml.safe_dump({"materials": {"sand": material}, "bodies": {"body": body}}))
        return rollout_scene(self.simulator, load_scene(path, self.simulator), steps).numpy() - self.corner

    def steps(self, seconds: float) -> int:
        return round(seconds / self.metadata.frame_time)

    def polygon(self, corners: list[list[float]]) -> dict:
        return {"polygon": (self.corner + corners).tolist()}

    def box(self, left: float, bottom: float, width: float, height: float) -> dict:
        right = left + width
        top = bottom + height
        return self.polygon([[left, bottom], [right, bottom], [right, top], [left, top]])

    def pile(self, slope: float, half_width: float) -> dict:
        middle = self.width / 2
        height = half_width * math.tan(math.radians(slope))
        return self.polygon([[middle - half_width, 0], [middle + half_width, 0], [middle, height]])

    def points(self, positions: np.ndarray) -> dict:
        np.savetxt(self.folder / "points.csv", self.corner + positions, delimiter=",", header="x,y", comments="")
        return {"points": "points.csv"}

    def mean_distance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """In spacings, between positions [..., particles, 2]."""
        return np.linalg.norm(first - second, axis=-1).mean(axis=-1) / self.metadata.spacing


def report(passed: bool, text: str) -> bool:
    print(f"{'pass' if passed else 'FAIL'}: {text}", flush=True)
    return passed


def pile(sandbox: Sandbox) -> bool:
    """A pile that is flatter than its friction angle stays where it has settled."""
    frames = sandbox.frames(sandbox.pile(STABLE_SLOPE, 0.2), sandbox.steps(5))
    settled = frames[sandbox.steps(0.5)]
    drift = sandbox.mean_distance(settled, frames[-1])
    still = (frames[-1] == frames[-2]).all(axis=1).mean()
    return report(
        drift < MOST_DRIFT,
        f"a pile of {STABLE_SLOPE}° settles by {sandbox.mean_distance(frames[0], settled):.2f} spacings, and drifts "
        f"by {drift:.3f} from 0.5 to 5 s; then {still:.0%} of it is exactly at rest",
    )


def steep(sandbox: Sandbox) -> bool:
    """A pile that is too steep falls at least to the height of a triangle of its area at 5° over its friction angle."""
    frames = sandbox.frames(sandbox.pile(STEEP_SLOPE, 0.13), sandbox.steps(1))
    first_height, last_height = frames[[0, -1], :, 1].max(axis=1)
    slope = math.degrees(math.atan(math.tan(math.radians(STEEP_SLOPE)) * (last_height / first_height) ** 2))
    return report(
        slope < FRICTION_ANGLE + 5,
        f"a pile of {STEEP_SLOPE}° falls to {last_height / first_height:.0%} of its height in 1 s, "
        f"which is a slope of {slope:.0f}°",
    )


def flight(sandbox: Sandbox) -> bool:
    """Each particle of a block follows its parabola for 100 frames, through its top and clear of the walls."""
    times = sandbox.metadata.frame_time * np.arange(101)[:, None, None]
    gravity = np.array(sandbox.metadata.gravity)
    passed = True
    for name, velocity in {"thrown": [0.5, 1.2], "tossed straight up": [0.0, 1.0]}.items():
        frames = sandbox.frames(sandbox.box(0.12, 0.2, 0.12, 0.12) | {"velocity": velocity}, 100)
        parabolas = frames[0] + times * velocity + gravity * times**2 / 2
        error = sandbox.mean_distance(frames, parabolas).max()
        centre_error = sandbox.mean_distance(frames.mean(axis=1)[:, None], parabolas.mean(axis=1)[:, None]).max()
        text = f"a block that is {name} strays by {error:.3f} spacings, and its centre by {centre_error:.3f}"
        passed &= report(error < MOST_DRIFT, text)
    return passed


def mirror(sandbox: Sandbox) -> bool:
    """A column and its mirror image, particle for particle, run out equally far."""
    columns = {
        "a column at a wall": sandbox.box(0, 0, 0.11, 0.19),
        "a low column at a wall": sandbox.box(0, 0, 0.16, 0.12),
        "a free column": sandbox.box(0.17, 0, 0.12, 0.14),
    }
    passed = True
    for name, body in columns.items():
        start = sandbox.frames(body, 1)[0]
        runouts = []
        for positions in (start, start * [-1, 1] + [sandbox.width, 0]):
            frames = sandbox.frames(sandbox.points(positions), sandbox.steps(0.6))
            runouts.append(final_runout(frames[0], frames[-1], sandbox.metadata).value)
        difference = abs(runouts[0] - runouts[1]) / np.mean(runouts)
        text = f"{name} runs out {runouts[0]:.3f}, and its mirror image {runouts[1]:.3f}: {difference:.1%} apart"
        passed &= report(difference < MOST_ASYMMETRY, text)
    return passed


if __name__ == "__main__":
    checks = {check.__name__: check for check in (pile, steep, flight, mirror)}
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(checks):
        sys.exit(__doc__)
    tune_process()
    logging.basicConfig(format="%(message)s")
    with TemporaryDirectory() as scratch:
        sandbox = Sandbox(sys.argv[1], Path(scratch))
        results = [checks[name](sandbox) for name in sys.argv[2:] or checks]
    sys.exit(not all(results))
