"""The two stages of a run, which share one budget: one-step training, and then training on rollouts.

The stage depends only on the steps and seconds so far, so a run that is stopped anywhere goes on exactly.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from gns_kan.data.trajectory import Trajectory
from gns_kan.model.simulator import Simulator
from gns_kan.optim.budget import share_used
from gns_kan.optim.schedule import learning_rate
from gns_kan.runtime.errors import InputError
from gns_kan.train.settings import Recipe, Run

log = logging.getLogger(__name__)


class Stage(NamedTuple):
    """What the next step does."""

    on_rollouts: bool
    learning_rate: float


def stage_at(recipe: Recipe, run: Run, step: int, seconds: float) -> Stage:
    """After so many steps and seconds. With the fitted schedule, each stage's rate rises and then falls to 0."""
    if not recipe.has_two_stages:
        return Stage(recipe.unroll_steps > 0, learning_rate(recipe, step, share_used(run, step, seconds)))
    share = recipe.one_step_share
    time_used = share_used(run, 0, seconds)
    first_steps = one_step_count(recipe, run)
    progress = max(step / first_steps, time_used / share)
    if progress < 1:
        return Stage(False, learning_rate(recipe, step, progress))
    later_steps = max(1, run.ntraining_steps - first_steps)
    progress = min(1, max((step - first_steps) / later_steps, (time_used - share) / (1 - share)))
    return Stage(True, recipe.unroll_lr_ratio * learning_rate(recipe, step, progress))


def one_step_count(recipe: Recipe, run: Run) -> int:
    """How many of the run's steps are one-step training. A step on rollouts is the work of `unroll_steps` of those."""
    one_steps = recipe.one_step_share * recipe.unroll_steps
    return math.ceil(run.ntraining_steps * one_steps / (one_steps + 1 - recipe.one_step_share))


def with_feasible_stages(
    recipe: Recipe, requested: bool, has_own_loss: bool, trajectories: Sequence[Trajectory], simulator: Simulator
) -> Recipe:
    """The recipe, with its training on rollouts shortened or left out where the rest of the run rules it out.

    If the user `requested` that training, or the run has no other, it is refused instead, before the first step.
    """
    if not recipe.unroll_steps:
        return recipe
    optional = recipe.has_two_stages and not requested
    if has_own_loss and not optional:
        raise InputError("loss= compares the accelerations of one step, so it does not go with unroll_steps")
    if has_own_loss:
        log.info("loss= compares the accelerations of one step, so the run does not train on rollouts")
        return replace(recipe, unroll_steps=0)
    if optional and recipe.lr_schedule == "exponential":
        log.info("The exponential schedule has one stage, so the run trains on rollouts only with --unroll_steps")
        return replace(recipe, unroll_steps=0)

    shortest = min(trajectories, key=lambda trajectory: len(trajectory.positions))
    length = len(shortest.positions)
    most = (length - simulator.history) // simulator.frames_per_step
    if recipe.unroll_steps <= most:
        return recipe
    if not optional:
        each_step = f" of {simulator.frames_per_step} frames each" if simulator.frames_per_step > 1 else ""
        raise InputError(
            f"{shortest.name}: has {length} frames, too few for --unroll_steps {recipe.unroll_steps}{each_step}"
        )
    log.info("%s has %d frames, so --unroll_steps is %d", shortest.name, length, most)
    return replace(recipe, unroll_steps=most)
