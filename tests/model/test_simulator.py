import numpy as np
import pytest
import torch

from gns_kan.model.radius_graph.layers import Block
from gns_kan.model.settings import PLAIN_GNS, Architecture
from gns_kan.runtime.settings import build
from gns_kan.train.settings import PRESETS
from tests import helpers, reference
from tests.helpers import first_frames, relative_error


def acceleration(simulator, positions, *rest, **options):
    return simulator(positions, *rest, **options) - 2 * positions[:, -1] + positions[:, -2]


@pytest.mark.parametrize("use_kan", [0, 1])
@pytest.mark.parametrize(("dim", "particles"), [(2, 60), (3, 60), (2, 450)])  # the last has several pieces of edges
def test_a_step_is_the_plain_simulators(device, use_kan, dim, particles):
    ours = helpers.simulator(helpers.metadata(dim), use_kan=use_kan, **PLAIN_GNS)
    plain = reference.Simulator(helpers.metadata(dim), 1e-3, use_kan, [8] if use_kan else [12, 12], 16, 2)
    plain.load_state_dict(ours.state_dict())
    positions, types, _ = first_frames(helpers.trajectory(particles, dim))
    actual = ours.to(device)(positions.to(device), types.to(device)).cpu()
    torch.testing.assert_close(actual, plain.step(positions, types), rtol=0, atol=3e-7)


@pytest.mark.parametrize("use_kan", [0, 1])
def test_edges_gain_the_edge_networks_output(use_kan):
    block = Block(Architecture(**helpers.TINY | {"use_kan": use_kan}))
    nodes, edges, senders, receivers = (
        torch.randn(3, 16),
        torch.randn(2, 16),
        torch.tensor([0, 1]),
        torch.tensor([1, 2]),
    )
    messages = block.edge_norm(block.edge_function(torch.cat([nodes[receivers], nodes[senders], edges], dim=1)))
    pieces = [edges]
    block(nodes, pieces, [senders], [receivers])
    torch.testing.assert_close(pieces[0], edges + messages)


def test_scenes_in_a_batch_do_not_meet():
    simulator = helpers.simulator()
    scenes = [first_frames(helpers.trajectory(count, seed=count)) for count in (30, 50)]
    together = simulator(*map(torch.cat, zip(*scenes, strict=True)), batch=(torch.arange(80) >= 30).long())
    torch.testing.assert_close(together, torch.cat([simulator(*scene) for scene in scenes]))


def test_no_spike_when_particles_wrap():
    simulator = helpers.simulator(helpers.metadata(periodic=[True, False]), coarse_blocks=0)
    positions, types, _ = first_frames(helpers.trajectory())
    positions = positions.double() + torch.arange(6)[:, None] * torch.tensor([0.02, 0.0], dtype=torch.float64)

    def shifted(x, shift):
        return torch.stack([(x[..., 0] + shift) % 1, x[..., 1]], dim=-1)

    wrapped = shifted(positions, 0.5)
    assert (wrapped.diff(dim=1) < -0.9).any()
    torch.testing.assert_close(simulator(wrapped, types), shifted(simulator(shifted(positions, 0), types), 0.5))


def test_pair_forces_conserve_momentum_away_from_walls():
    simulator = helpers.simulator(calibration={"gravity": [0.0, -1e-3], "known_gravity": True})
    positions, types, _ = first_frames(helpers.trajectory())
    result = acceleration(simulator, positions.double(), types, bounds=[[-1, 2], [-1, 2]])
    assert result.std(0).min() > 1e-5
    np.testing.assert_allclose(result.mean(0).detach(), [0, -1e-3], atol=1e-9)


def test_float64_survey_coordinates_lose_nothing():
    simulator, (positions, types, _) = helpers.simulator(), first_frames(helpers.trajectory())
    far = acceleration(simulator, positions.double() + 5e5, types, bounds=np.array([[0, 1], [0, 1]]) + 5e5)
    assert relative_error(far, acceleration(simulator, positions.double(), types)) < 1e-5


def test_the_wall_limit_holds_moving_particles_only():
    simulator = helpers.simulator(calibration={"extent": helpers.extent([[0, 0], [0.01, 0]]), "wall_limit": True})
    falling = torch.tensor([0.5, 1.05]) - torch.arange(6.0)[:, None] * torch.tensor([0, 0.2])
    heights = simulator(falling.expand(2, 6, 2), torch.tensor([6, 3]))[:, 1]
    torch.testing.assert_close(heights, torch.tensor([-0.01, -0.15]))


def test_material_changes_the_step():
    simulator = helpers.simulator(calibration={"material_features": 1})
    positions, types, material = first_frames(helpers.trajectory(features=1))
    assert torch.equal(simulator(positions, types, material), simulator(positions, types, material[:, 0]))
    assert not torch.equal(simulator(positions, types, material), simulator(positions, types, material + 1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"positions": torch.zeros(60, 6, 3)},
            r"positions have shape \[60, 6, 3\], expected \[particles, 3 or more frames, 2\]",
        ),
        ({"particle_types": torch.full((60,), 9)}, "particle_types must be whole numbers from 0 to 8"),
        ({"particle_types": torch.full((60,), 1.5)}, "particle_types must be whole numbers"),
        ({"particle_types": torch.zeros(59)}, r"expected \[60\]"),
        ({"material": torch.zeros(60, 2)}, r"material has shape \[60, 2\], expected \[60, 0\]"),
        ({"bounds": torch.zeros(3, 2)}, "bounds have shape"),
    ],
)
def test_bad_arguments(change, message):
    positions, types, _ = first_frames(helpers.trajectory())
    with pytest.raises(ValueError, match=message):
        helpers.simulator()(**{"positions": positions, "particle_types": types} | change)


@pytest.mark.parametrize(
    ("preset", "hidden"), [("kan-64", [64]), ("mlp-128", [128]), ("mlp-256", [256]), ("mlp-128-128", [128, 128])]
)
def test_paper_presets_have_the_papers_shapes(preset, hidden):
    ours = helpers.simulator(**vars(build(Architecture, PRESETS[preset])))
    plain = reference.Simulator(helpers.metadata(), 1e-3, preset == "kan-64", hidden)
    assert {k: v.shape for k, v in ours.state_dict().items()} == {k: v.shape for k, v in plain.state_dict().items()}


def test_many_pieces_without_gradients_give_what_one_does():
    block, nodes, edges = Block(Architecture(**helpers.TINY)), torch.randn(50, 16), torch.randn(400, 16)
    ends = torch.randint(50, (2, 400))
    whole, pieces = [edges], list(edges.clone().split(20))
    expected = block(nodes, whole, *([each] for each in ends))
    with torch.no_grad():
        torch.testing.assert_close(block(nodes, pieces, *(each.split(20) for each in ends)), expected)
    torch.testing.assert_close(torch.cat(pieces), whole[0])


def test_a_boost_changes_no_acceleration_away_from_walls():
    simulator, (positions, types, _) = helpers.simulator(), first_frames(helpers.trajectory())
    boosted = positions.double() + torch.arange(-5, 1)[:, None] * torch.tensor([0.3, -0.1])
    results = (acceleration(simulator, each, types, bounds=[[-1, 2]] * 2) for each in (boosted, positions.double()))
    assert relative_error(*results) < 1e-4


def test_the_coarse_level_reaches_past_the_blocks_and_across_a_period():
    chain = torch.stack([torch.arange(0.005, 1, 0.015), torch.full([67], 0.5)], dim=1)[:, None].repeat(1, 6, 1).double()
    struck = chain.clone()
    struck[0, -2, 0] -= 0.01
    for coarse_blocks, reached in [(0, False), (2, True)]:
        simulator = helpers.simulator(
            helpers.metadata(radius=0.02, periodic=[True, False]), coarse_blocks=coarse_blocks
        )
        change = (simulator(struck, torch.full([67], 6)) - simulator(chain, torch.full([67], 6))).abs().amax(dim=1)
        assert (change[[9, -9, 33]] > 1e-9).tolist() == [reached, reached, False]
