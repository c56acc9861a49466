import pytest
import torch
from torch import nn

import gns_kan
from gns_kan.commands import main
from gns_kan.nn import KANLinear
from tests import helpers


def refine(simulator, grid_size, under=""):
    for name, layer in list(simulator.named_modules()):
        if isinstance(layer, KANLinear) and name.startswith(under):
            simulator.set_submodule(name, layer.refined(grid_size))


def compile_a_block(simulator):
    simulator.blocks[0] = torch.compile(simulator.blocks[0], backend="eager")


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: torch.compile(nn.DataParallel(model))])
def test_changed_weights_and_refined_grids_come_back(tmp_path, wrap):
    simulator = helpers.simulator()
    scene = helpers.first_frames(helpers.trajectory())
    before = simulator(*scene)
    refine(simulator, 8)
    with torch.no_grad():
        for parameter in simulator.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))
    changed = simulator(*scene)
    compile_a_block(simulator)
    gns_kan.save(wrap(simulator), tmp_path / "new" / "model.pt")
    loaded = gns_kan.load(tmp_path / "new" / "model.pt")
    assert loaded.architecture.grid_size == 8
    assert torch.equal(loaded(*scene), changed)
    assert not torch.allclose(changed, before)
    assert [file.name for file in (tmp_path / "new").iterdir()] == ["model.pt"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda model: setattr(model.decoder, "function", nn.Linear(16, 2)),
            r"decoder.function is a Linear\(.*would build a KAN.*gns_kan.register_updater",
        ),
        (lambda model: refine(model, 10, under="decoder"), r"decoder.function.layers.0 is a KANLinear.*grid_size=10"),
        (lambda model: model.blocks.pop(1), "blocks.1 was removed"),
        (lambda model: setattr(model, "head", nn.Tanh()), "head was added"),
        (lambda model: setattr(model.node_encoder.norm, "eps", 1.0), r"node_encoder.norm is a LayerNorm.*eps=1.0"),
        (lambda model: setattr(model.decoder, "forward", print), "decoder has a forward method of its own"),
        (lambda model: setattr(model.features, "radius", 0.3), "features has another radius"),
        (lambda model: model.features.bounds.mul_(2), "features has another bounds"),
        (lambda model: nn.init.constant_(model.embedding.weight, torch.nan), "the weights hold NaN"),
    ],
)
def test_a_model_that_would_not_come_back_is_refused_and_the_old_file_stays(tmp_path, change, message):
    (tmp_path / "model.pt").write_text("old")
    simulator = helpers.simulator()
    change(simulator)
    with pytest.raises(ValueError, match=rf"cannot save .*model\.pt: {message}"):
        gns_kan.save(simulator, tmp_path / "model.pt")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_commands_open_a_saved_model(sand, tmp_path, capsys):
    simulator = gns_kan.new_simulator(sand, **helpers.TINY)
    gns_kan.save(simulator, tmp_path / "mine.pt")
    assert main(["train", "--mode=valid", f"--data_path={sand}", f"--model_file={tmp_path / 'mine.pt'}"]) == 0
    printed = float(capsys.readouterr().out.split()[-1])
    assert printed == pytest.approx(gns_kan.evaluate(simulator, sand, "valid").summary()["rollout_mse"], rel=1e-3)
    with pytest.raises(ValueError, match="is a folder"):
        gns_kan.save(simulator, tmp_path)
    with pytest.raises(ValueError, match="is a folder"):
        gns_kan.load(tmp_path)


def test_the_pretrained_model_is_saved_as_it_was_loaded(tmp_path):
    pretrained = gns_kan.load("pretrained")
    gns_kan.save(pretrained, tmp_path / "copy.pt")
    copy = gns_kan.load(tmp_path / "copy.pt")
    assert (copy.architecture, copy.calibration) == (pretrained.architecture, pretrained.calibration)
    torch.testing.assert_close(copy.state_dict(), pretrained.state_dict(), rtol=0, atol=0)
