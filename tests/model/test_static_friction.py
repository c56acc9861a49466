import pytest
import torch

from tests import helpers

GRAVITY = 1e-3


def held_up(share, **architecture):
    """A simulator under which the floor bears that share of a particle's weight, and whose threshold is at its most."""
    calibration = {"gravity": [0.0, -GRAVITY], "known_gravity": True}
    simulator = helpers.simulator(calibration=calibration, use_kan=0, coarse_blocks=0, **architecture)
    with torch.no_grad():
        for parameter in simulator.decoder.parameters():
            parameter.zero_()
        simulator.decoder.function.layers[-1].bias[1] = share * GRAVITY / simulator.features.acceleration_std[1]
        if simulator.static_friction:
            simulator.static_friction.function.layers[-1].bias.fill_(100)
    return simulator


def next_velocity(simulator, velocity, height=0.01):
    """Of a lone particle, in the speed that gravity gives in a frame."""
    times = torch.arange(-2.0, 1, dtype=torch.float64)[None, :, None]
    positions = torch.tensor([0.5, height]) + times * GRAVITY * torch.as_tensor(velocity)
    return (simulator(positions, torch.tensor([6])) - positions[:, -1])[0] / GRAVITY


@pytest.mark.parametrize(("speed", "expected"), [(0, 0), (3.9, 0), (6, 4), (8.1, 8.1), (-50, -50)])
def test_a_slow_particle_stops_exactly_and_a_fast_one_is_left_alone(speed, expected):
    velocity = next_velocity(held_up(1), [speed, 0.0])
    assert velocity[0].item() == pytest.approx(expected, rel=1e-5, abs=0)


def test_an_error_in_the_forces_moves_a_particle_only_without_it():
    assert not next_velocity(held_up(0.9), [0.0, 0.0]).any()
    assert next_velocity(held_up(0.9, static_friction=False), [0.0, 0.0])[1].item() == pytest.approx(-0.1, rel=1e-4)


@pytest.mark.parametrize("upward", [0.0, 1.0, 1.5])
def test_nothing_stops_in_the_air(upward):
    velocity = next_velocity(held_up(1), [0.1, upward], height=0.5)
    assert velocity.tolist() == pytest.approx([0.1, upward - 1], abs=1e-6)


@pytest.mark.parametrize(("speed", "slope"), [(0.0, 0), (6.0, 2), (9.0, 1)])
def test_gradients_at_rest_and_in_motion(speed, slope):
    velocity = torch.tensor([speed, 0.0], requires_grad=True)
    next_velocity(held_up(1), velocity)[0].backward()
    assert velocity.grad.tolist() == pytest.approx([slope, 0], abs=1e-4)


def test_training_sees_the_step_that_rollouts_take():
    simulator = held_up(0.9)
    sample = simulator.samples([helpers.falling(particles=200)], 0)[0].to_dict()
    bounds = simulator.bounds_for(sample)
    positions = sample["positions"]
    following = simulator(positions, sample["particle_types"])
    assert (following == positions[:, -1]).all(dim=1).any()
    expected = simulator.features.normalise(following - 2 * positions[:, -1] + positions[:, -2])
    torch.testing.assert_close(
        simulator.training_outputs(sample, bounds)["acceleration"], expected.float(), rtol=0, atol=1e-4
    )
