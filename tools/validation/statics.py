"""A pile's weight, still water's thrust, a vertical cut, and one scene at two sizes."""

import math

import numpy as np
from typed import model, scene_of

from gns_kan.answers import predict, solve
from gns_kan.answers.observer import Answers
from gns_kan.scene.scene import Scene

G = 9.81
FAILURE = 0.1
"""A cut has failed once a hundredth of its particles have moved this share of its height."""


def report() -> None:
    for kind, slope in ("soil-2d", 15), ("soil-2d", 25), ("soil-3d", 20):
        run = 10 / math.tan(math.radians(slope))
        text = "materials: {a: {friction_angle: 35}}\n"
        text += f"bodies: {{a: {{polygon: [[50, 0], [{50 + 2 * run}, 0], [{50 + run}, 10]]}}}}"
        width = 8 if kind == "soil-3d" else 1
        text += "\nbounds: {y: [0, 8]}\nwalls: {y_min: {friction: 0}, y_max: {friction: 0}}" * (kind == "soil-3d")
        answers = predict(model(kind), scene_of(kind, text))
        weight = -sum(load.force[-1, -1] for load in answers.loads.values())
        print(f"{kind}, a pile of {slope} degrees: weight {weight / (1800 * G * 10 * run * width) - 1:+.1%}")

    for depth, width, spacing in (10, 20, ""), (10, 8, ""), (10, 20, "spacing: 0.5"), (10, 8, "spacing: 0.125"):
        scene = scene_of(
            "water-2d", f"bounds: {{x: [0, {width}]}}\nbodies: {{a: {{box: {{y: [0, {depth}]}}}}}}\n{spacing}"
        )
        load = predict(model("water-2d"), scene, seconds=6).loads["x_max"]
        errors = load.thrust / (1000 * G * depth**2 / 2) - 1
        print(
            f"Still water, {depth / scene.spacing:.0f} particles deep: thrust {errors.mean():+.1%} on average, "
            f"{errors[-1]:+.1%} after 6 s; at {np.nanmean(load.height) / depth:.3f} of the depth"
        )

    for kind, angle in ("soil-2d", 15), ("soil-2d", 25), ("soil-2d", 35), ("soil-2d", 45), ("soil-3d", 25):
        closed_form = 3.83 * 20e3 / (1800 * G) * math.tan(math.radians(45 + angle / 2))
        stands, fails = 0.7 * closed_form, 1.4 * closed_form
        for _ in range(5):
            middle = math.sqrt(stands * fails)
            failed = _slump(solve(_cut(kind, angle, middle)), middle) > FAILURE
            stands, fails = (stands, middle) if failed else (middle, fails)
        critical = math.sqrt(stands * fails)
        heights = 0.7 * critical, 1.4 * critical
        slumps = [_slump(predict(model(kind), _cut(kind, angle, height)), height) for height in heights]
        print(
            f"{kind}, a cut at {angle} degrees: the solver's critical height is {critical / closed_form:.2f} of the "
            f"closed form; the model slumps by {slumps[0]:.1%} of the height at 0.7, and by {slumps[1]:.1%} at 1.4"
        )

    results = []
    for size in 0.3, 300:
        corners = (size * np.array([[0, 0], [1.5, 0], [1, 1], [0, 1]])).tolist()
        text = (
            f"materials: {{a: {{friction_angle: 25, cohesion: {150 * size}}}}}\nbodies: {{a: {{polygon: {corners}}}}}\n"
        )
        text += f"obstacles: {{wall: {{box: {{x: [{1.9 * size}, {2.1 * size}], y: [0, {0.3 * size}]}}}}}}"
        answers = predict(model("soil-2d"), scene_of("soil-2d", text))
        thrust = answers.loads["wall"].thrust.max()
        results.append([answers.front.travel / size, answers.time[-1] / size**0.5, thrust / size**2])
    print(
        f"At 0.3 m and 300 m, the scaled travel, duration and peak thrust differ by {np.abs(np.divide(*results) - 1)}"
    )


def _cut(kind: str, angle: float, height: float) -> Scene:
    text = f"materials: {{a: {{friction_angle: {angle}, cohesion: 20e3}}}}\n"
    if kind == "soil-2d":
        return scene_of(kind, text + f"bodies: {{a: {{box: {{x: [0, {1.5 * height}], y: [0, {height}]}}}}}}")
    text += f"bounds: {{y: [0, {height / 3}]}}\nwalls: {{y_min: {{friction: 0}}, y_max: {{friction: 0}}}}\n"
    return scene_of(kind, text + f"bodies: {{a: {{box: {{x: [0, {1.5 * height}], z: [0, {height}]}}}}}}")


def _slump(answers: Answers, height: float) -> float:
    return float(np.quantile(np.linalg.norm(answers.details.last - answers.details.first, axis=1), 0.99)) / height
