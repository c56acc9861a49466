import pytest

from deeponet.train.settings import Recipe as OperatorRecipe
from gns_kan.optim.budget import share_used
from gns_kan.optim.schedule import learning_rate
from gns_kan.train.settings import Recipe, Run


def test_the_exponential_schedule_follows_the_steps_alone():
    recipe = Recipe(lr_schedule="exponential", lr_init=1e-4)
    assert learning_rate(recipe, 2_500_000, 0.9) == pytest.approx(1e-4 * 0.1**0.5)


def test_the_fitted_schedule_warms_up_and_falls_to_zero():
    rates = [learning_rate(Recipe(lr_init=1), round(5000 * progress), progress) for progress in (0, 0.02, 0.51, 1)]
    assert rates == pytest.approx([0.01, 1, 0.5, 0])
    assert learning_rate(Recipe(lr_init=1), 1, 0.3) == 0.1


def test_the_fall_can_be_counted_from_the_first_step():
    recipe = OperatorRecipe(lr_init=1)
    rates = [learning_rate(recipe, round(5000 * progress), progress, fall_from=0) for progress in (0, 0.02, 0.51, 1)]
    assert rates == pytest.approx([0.01, 0.98, 0.49, 0])


@pytest.mark.parametrize("settings", [Run, OperatorRecipe])
def test_the_budget_is_used_by_steps_or_by_minutes_whichever_is_further(settings):
    assert share_used(settings(ntraining_steps=200), 50, 1e9) == 0.25
    timed = settings(ntraining_steps=200, max_minutes=2)
    assert share_used(timed, 50, 6) == 0.25
    assert share_used(timed, 50, 60) == 0.5
    assert share_used(timed, 50, 121) == share_used(timed, 201, 6) == 1
