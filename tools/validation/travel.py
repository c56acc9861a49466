"""Travel and forces on random scenes: the calibration of the error bar, and the test."""

import math
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
from held_out import LEAST_TRAVEL, barrier_errors, family_scenes, solved_scenes
from matplotlib.figure import Figure

from gns_kan.answers.familiarity import proportions
from gns_kan.model.simulator import Simulator
from gns_kan.model.track_record import COVERAGE, TrackRecord
from gns_kan.runtime.progress import with_progress

CALIBRATION_SEED = 1
TEST_SEED = 3
"""Training and tuning have the seed 0."""
CALIBRATION_SCENES = {"soil-2d": 300, "soil-3d": 39, "water-2d": 59}
TEST_SCENES = {"soil-2d": 100, "soil-3d": 20, "water-2d": 30}
"""Of those whose front travels `LEAST_TRAVEL` or more. The others that are drawn on the way count too."""


def calibrated(simulator: Simulator, kind: str) -> Simulator:
    """With a split conformal interval, whose width is a share of the travel plus a constant."""
    count = CALIBRATION_SCENES[kind]
    scenes = with_progress("Calibrating", islice(solved_scenes(kind, "valid", CALIBRATION_SEED), count), count)
    true, ours = np.array(
        [(solved.answers.front.travel, solved.by_model(simulator).front.travel) for solved in scenes]
    ).T
    far = true >= LEAST_TRAVEL

    def share_for(floor: float) -> float:
        """Scenes that hardly move are easy, so those that do must be covered by themselves too."""
        errors = np.abs(ours - true) / (np.abs(ours) + floor)
        return max(np.sort(some)[math.ceil(COVERAGE * (len(some) + 1)) - 1] for some in (errors, errors[far]))

    shares = {floor: share_for(floor) for floor in (5, 10, 20, 40, 80)}
    floor = min(shares, key=lambda floor: np.log(shares[floor] * (np.abs(ours) + floor)).mean())
    trained_on = [proportions(scene, scene.solids) for scene in islice(family_scenes(kind, "train", 0), 400)]
    frictions = [friction for scene in trained_on for friction in scene.frictions]
    record = TrackRecord(
        scenes=count,
        error_share=float(shares[floor]),
        error_floor=float(floor),
        thickness=np.quantile([scene.thickness for scene in trained_on], [0.01, 0.99]).tolist(),
        fall=np.quantile([scene.fall for scene in trained_on], [0.01, 0.99]).tolist(),
        friction=[float(min(frictions)), float(max(frictions))],
        solid_speed=max(scene.solid_speed for scene in trained_on),
    )
    print(record)
    simulator.calibration = replace(simulator.calibration, track_record=record)
    return simulator


def report(simulator: Simulator, kind: str, figures: Path) -> None:
    rows = []
    barriers = []
    own_barriers = []
    for solved in solved_scenes(kind, "test", TEST_SEED):
        answers = solved.by_model(simulator)
        again = solved.again()
        rows.append((solved.answers.front.travel, answers.front.travel, again.front.travel))
        barriers += barrier_errors(solved, answers)
        own_barriers += barrier_errors(solved, again)
        if sum(row[0] >= LEAST_TRAVEL for row in rows) == TEST_SCENES[kind]:
            break
    true, ours, repeated = np.array(rows).T
    far = true >= LEAST_TRAVEL
    lowest, highest = np.array([simulator.calibration.track_record.interval(travel, 1) for travel in ours]).T
    held = (lowest <= true) & (true <= highest)
    print(f"{kind}: {len(rows)} scenes, of which {far.sum()} travel {LEAST_TRAVEL:g} spacings or more")
    print(f"The interval holds in {held[far].mean():.0%} of those, and in {held.mean():.0%} of all")
    for name, travels, errors in ("model", ours, barriers), ("solver with another jitter", repeated, own_barriers):
        print(f"{name}: travel {_spread(travels[far] / true[far] - 1)}")
        if not far.all():
            print(
                f"  shorter travels: off by {np.quantile(np.abs(travels - true)[~far], [0.5, 0.9]).round(2)} spacings"
            )
        if errors:
            impulses, peaks = np.transpose(errors)
            print(f"  {len(errors)} barriers: impulse {_spread(impulses)}; peak thrust {_spread(peaks)}")
    figure = Figure(figsize=(3.6, 3.4), layout="constrained")
    axes = figure.add_subplot(
        title=kind, xlabel="the solver's travel [spacings]", ylabel="the model's, with its interval"
    )
    axes.axline((0, 0), slope=1, color="0.6", linewidth=0.8)
    axes.errorbar(true, ours, [ours - lowest, highest - ours], fmt=".", markersize=4, elinewidth=0.5)
    figure.savefig(figures / f"travel-{kind}.png", dpi=90)


def _spread(errors: np.ndarray) -> str:
    median, tenth = np.quantile(np.abs(errors), [0.5, 0.9])
    return f"median {median:.1%}, nine in ten within {tenth:.1%}, bias {np.median(errors):+.1%}"
