import pytest
import torch
from torch import nn

import gns_kan
from gns_kan.export import export
from gns_kan.model import checkpoint, updaters
from gns_kan.model.settings import Architecture
from tests import helpers


@pytest.fixture
def plain(monkeypatch):
    """The tiny MLP again, as a module with nothing but a `forward`."""
    monkeypatch.setattr(updaters, "_UPDATERS", dict(updaters._UPDATERS))

    @updaters.register_updater("plain")
    def layers(n_in, n_out):
        return nn.Sequential(nn.Linear(n_in, 12), nn.SiLU(), nn.Linear(12, 12), nn.SiLU(), nn.Linear(12, n_out))

    torch.manual_seed(0)
    return helpers.simulator(updater="plain")


def test_a_module_with_only_a_forward_steps_and_exports_as_the_built_in_mlp(plain, tmp_path):
    torch.manual_seed(0)
    built_in = helpers.simulator(use_kan=0)
    scene = helpers.first_frames(helpers.trajectory())
    torch.testing.assert_close(plain(*scene), built_in(*scene))
    export(plain, tmp_path / "export.pt")
    torch.testing.assert_close(torch.jit.load(tmp_path / "export.pt")(*scene), built_in(*scene))


def test_a_checkpoint_names_its_updater_and_loads_only_once_that_is_registered(plain, tmp_path):
    checkpoint.save(plain, tmp_path / "model.pt")
    scene = helpers.first_frames(helpers.trajectory())
    torch.testing.assert_close(gns_kan.load(tmp_path / "model.pt")(*scene), plain(*scene), rtol=0, atol=0)
    del updaters._UPDATERS["plain"]
    with pytest.raises(ValueError, match=r"model\.pt: the updater 'plain' is unknown.*register_updater"):
        gns_kan.load(tmp_path / "model.pt")


class Untidy(nn.Module):
    """With dropout, a frozen parameter, and one that it never uses."""

    def __init__(self, n_in, n_out):
        super().__init__()
        self.linear = nn.Linear(n_in, n_out)
        self.frozen = nn.Parameter(torch.ones(n_in), requires_grad=False)
        self.unused = nn.Parameter(torch.ones(3, 3))

    def forward(self, x):
        return self.linear(nn.functional.dropout(x * self.frozen, 0.3, self.training))


def test_an_untidy_updater_trains_and_checkpointing_keeps_its_dropout(plain, sand, tmp_path):
    updaters.register_updater("untidy")(Untidy)
    flags = helpers.TINY | {"updater": "untidy", "ntraining_steps": 3, "device": "cpu", "validation_interval": 0}
    first = gns_kan.new_simulator(sand, **helpers.TINY, updater="untidy").decoder.function.module
    kept, recomputed = (
        gns_kan.Trainer(sand, tmp_path / str(choice), checkpoint_activations=choice, **flags).fit()
        for choice in (False, True)
    )
    torch.testing.assert_close(recomputed.state_dict(), kept.state_dict())
    trained = kept.decoder.function.module
    assert not torch.equal(trained.linear.weight, first.linear.weight)
    assert (trained.frozen == 1).all()
    assert (trained.unused == 1).all()


def test_use_kan_and_updater_say_the_same():
    assert Architecture(updater="kan") == Architecture(use_kan=1)
    assert Architecture(updater="mlp", use_kan=1) == Architecture()
    with pytest.raises(ValueError, match="a name of its own"):
        updaters.register_updater("kan")
