import pytest
import torch
from torch import nn

import gns_kan
from gns_kan.export.writing import export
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


def test_use_kan_and_updater_say_the_same():
    assert Architecture(updater="kan") == Architecture(use_kan=1)
    assert Architecture(updater="mlp", use_kan=1) == Architecture()
    with pytest.raises(ValueError, match="a name of its own"):
        updaters.register_updater("kan")
