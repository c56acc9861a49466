"""A model beside our solver, on random scenes of its family that a seed of their own keeps apart from training."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from gns_kan.answers import predict, solve
from gns_kan.answers.observer import Answers
from gns_kan.model.simulator import Simulator
from gns_kan.mpm.families import FAMILIES, random_scene
from gns_kan.mpm.generation import scene_seed
from gns_kan.scene.scene import Scene

LEAST_TRAVEL = 10.0
"""In spacings. A front is known to about half of one, so a shorter travel has no relative error to speak of."""
LEAST_THRUST = 0.02
"""Of the material's weight. A barrier that is hit by less is left out."""


class Solved(NamedTuple):
    scene: Scene
    answers: Answers
    """Until the solver's flow rests, or its family's time is up."""

    def by_model(self, simulator: Simulator) -> Answers:
        """For the same time, and with the front in the same direction."""
        return predict(simulator, self.scene, steps=len(self.answers.time), direction=self.answers.front.direction)

    def again(self) -> Answers:
        """With another jitter of the particles, which shows how well the solver agrees with itself."""
        scene = replace(self.scene, seed=self.scene.seed + 1)
        return solve(scene, steps=len(self.answers.time), direction=self.answers.front.direction)


def family_scenes(kind: str, split: str, seed: int) -> Iterator[Scene]:
    return (random_scene(FAMILIES[kind], scene_seed(seed, split, index)) for index in count())


def solved_scenes(kind: str, split: str, seed: int) -> Iterator[Solved]:
    for scene in family_scenes(kind, split, seed):
        yield Solved(scene, solve(scene, seconds=FAMILIES[kind].longest, until_rest=True))


def barrier_errors(solved: Solved, answers: Answers) -> Iterator[tuple[float, float]]:
    """The relative errors of the impulse and of the peak thrust, for each fixed obstacle that is hit."""
    weight = sum(map(len, solved.scene.sites.values()))  # in the family's units
    for part in solved.scene.parts:
        if part.role == "obstacle" and not part.velocity.any():
            true = solved.answers.loads[part.name].summary()
            ours = answers.loads[part.name].summary()
            if true["peak_thrust"] > LEAST_THRUST * weight:
                yield ours["impulse"] / true["impulse"] - 1, ours["peak_thrust"] / true["peak_thrust"] - 1
