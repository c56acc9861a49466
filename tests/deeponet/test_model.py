import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import CubicSpline

import deeponet
from deeponet.data.settings import Data
from deeponet.data.splits import read_split
from deeponet.model.calibration import calibrated_model, fit_linear, principal_components
from deeponet.model.export import export_torchscript
from deeponet.model.parts import DenseKANLinear, spline_terms
from deeponet.model.settings import Architecture
from deeponet.model.spline import fit_spline
from deeponet.train.settings import with_preset
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.settings import build
from tests import reference

STORED = Path(__file__).parent / "stored"


@pytest.fixture(scope="module")
def split(own_data):
    return read_split(Data(data_path=str(own_data[1]), inputs=["a", "b"], outputs=["p", "q"]), "all")


def untrained(split, preset, **given):
    return calibrated_model(build(Architecture, with_preset("custom", preset, given)), split)[0]


def test_the_papers_network_is_the_sum_over_modes_of_added_branches_times_the_trunk(split, arrays):
    model = untrained(split, "kan-shallow", modes=3, normalise=False)
    a, b, points = (torch.tensor(arrays[name]).float() for name in "abx")
    assert [each.layers[0].n_out for each in (*model.branches.networks, model.trunk.network)] == [15, 11, 5]
    branch = model.branches.networks[0](a) + model.branches.networks[1](b)
    wanted = torch.einsum("bi,pfi->bpf", branch, model.trunk.network(points).view(-1, 2, 3))
    rows = []
    model.trunk.network.register_forward_hook(lambda _, given, result: rows.append(len(result)))
    model.trunk.block = 50
    torch.testing.assert_close(model([a, b], points), wanted)
    assert rows == [50, 22]  # each point once, for all 200 samples


@given(st.integers(1, 9), st.integers(1, 5), st.sampled_from([5, 20]), st.sampled_from([0.5, 3, 1e30]))
def test_the_dense_layer_has_the_values_and_gradients_of_the_recursion(rows, inputs, grid_size, spread):
    plain, dense = reference.KANLinear(inputs, 3, grid_size), DenseKANLinear(inputs, 3, grid_size)
    torch.nn.init.normal_(plain.spline_weight)
    dense.load_state_dict(plain.state_dict())
    x, grad = (spread * torch.randn(inputs, rows)).T.requires_grad_(), torch.randn(rows, 3)
    if spread > 100:  # far off the grid only SiLU is left
        torch.testing.assert_close(dense(x), torch.relu(x) @ dense.base_weight.T, rtol=0, atol=1e-5 * spread)
        return
    results = [[y := layer(x), *torch.autograd.grad(y, [x, *layer.parameters()], grad)] for layer in (dense, plain)]
    torch.testing.assert_close(*results, rtol=1e-4, atol=3e-4)


def test_a_trained_model_is_right_between_its_points_in_both_fields(trained, operator, arrays, device):
    inputs, points = [0.9 * arrays["a"], -0.9 * arrays["b"]], np.random.default_rng(1).random((300, 2)) * [1, 2]
    predicted, truth = deeponet.load(trained).to(device)(inputs, points).cpu().numpy(), operator(*inputs, points)
    assert (np.linalg.norm(predicted - truth, axis=(0, 1)) < 0.01 * np.linalg.norm(truth, axis=(0, 1))).all()


def test_samples_and_points_do_not_affect_each_other_and_slopes_are_right(trained, arrays):
    model, points = deeponet.load(trained), torch.tensor(arrays["x"])
    a, b = torch.tensor(arrays["a"]), torch.tensor(arrays["b"])
    torch.testing.assert_close(model([a[3:4], b[3:4]], points[5:6]), model([a, b], points)[3:4, 5:6], rtol=1e-5, atol=0)
    assert (
        model([a.float(), b], points[:0]).shape == (200, 0, 2) and model([a.float(), b], points).dtype == torch.float32
    )
    assert torch.autograd.gradcheck(
        lambda at: model([a[:1], b[:1]], at) / model.field_scale, points[10:13].requires_grad_()
    )


def test_calls_with_wrong_shapes_say_what_is_expected(trained, arrays):
    model, (a, b, x) = deeponet.load(trained), (arrays[name] for name in "abx")
    for inputs, points, message in [
        ([a], x, "inputs .'a', 'b'."),
        (a, x, "a list"),
        ([b, a], x, r"a must be \[samples, 7\], got \[200, 5\]"),
        ([a, b[:1]], x, "200 and 1 samples"),
        ([a, b], x.T, r"\[points, 2\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            model(inputs, points)


def test_the_spline_in_one_dimension_is_the_natural_cubic():
    x, between = torch.linspace(-1, 1, 12).double() ** 3, torch.linspace(-1, 1, 99).double()
    values = torch.randn(12, 2).double()
    centres, weights = fit_spline(x[:, None], values, 100)
    wanted = CubicSpline(x, values, bc_type="natural")(between)
    np.testing.assert_allclose(spline_terms(between[:, None], centres) @ weights, wanted, atol=1e-5)


@given(st.integers(1, 30), st.integers(1, 3), st.booleans(), st.integers(0, 99))
def test_the_spline_goes_through_its_points_even_if_they_repeat_or_lie_in_a_plane(count, dim, flat, seed):
    points = torch.from_numpy(np.random.default_rng(seed).integers(-9, 10, (count, dim)) / 9)
    if flat:
        points[:, -1] = points[:, 0]
    values = (7 * points).sum(1, keepdim=True).sin()
    centres, weights = fit_spline(points, values, 100)
    torch.testing.assert_close(spline_terms(points, centres) @ weights, values, rtol=0, atol=1e-6)


def test_fewer_centres_than_points_still_fit_a_smooth_field():
    points = torch.rand(2000, 2).double()
    values = (3 * points).sin().prod(1, keepdim=True)
    centres, weights = fit_spline(points, values, 200)
    assert len(centres) == 200 and (spline_terms(points, centres) @ weights - values).abs().max() < 5e-3


def test_principal_components_are_the_singular_vectors_down_to_the_tolerance():
    left, right = (torch.linalg.qr(torch.randn(size, 8).double()).Q for size in (100, 60))
    singular = 10.0 ** -torch.arange(8).double()
    directions, deviations = principal_components(left * singular @ right.T, 20, 3e-5)
    torch.testing.assert_close(deviations, singular[:5] / 10)
    torch.testing.assert_close((directions.T @ right).abs(), torch.eye(5, 8).double())


def test_the_linear_map_uses_a_weak_feature_only_if_that_helps_on_validation():
    features = torch.randn(2, 200, 2).double() * torch.tensor([1, 1e-4])
    exact = features @ torch.tensor([[2.0], [3.0]]).double()

    def fitted(targets):
        def error(matrix):
            return float((features[1] @ matrix - targets[1]).norm(dim=1).mean())

        return fit_linear(features[0], targets[0], error).flatten().tolist()

    assert fitted(exact) == pytest.approx([2, 3])
    bent = exact + features[..., :1] ** 2 / 10
    assert fitted(bent) == pytest.approx([2, 0], abs=0.1)


@pytest.mark.parametrize("preset", ["kan", "kan-shallow", "mlp-deep"])
def test_an_export_has_only_built_in_operators_and_predicts_the_same(tmp_path, split, arrays, preset):
    model = untrained(split, preset, hidden=[4], product_width=4)
    export_torchscript(model, tmp_path / "export.pt")
    export = torch.jit.load(tmp_path / "export.pt")
    assert {name.split("::")[0] for name in torch.jit.export_opnames(export)} <= {"aten", "prim"}
    assert (export.inputs, export.sensors, export.fields, export.dim) == (["a", "b"], [7, 5], ["p", "q"], 2)
    inputs, points = [torch.tensor(arrays[name][:5]) for name in "ab"], torch.rand(5000, 2)
    torch.testing.assert_close(
        *[each(inputs, points) / model.field_scale for each in (export, model)], rtol=1e-4, atol=1e-4
    )


@pytest.mark.filterwarnings("ignore:.*outside the span")
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_new_process_needs_only_the_file_and_little_memory_for_a_million_points(tmp_path, trained, arrays):
    (tmp_path / "alone.pt").write_bytes((trained / "model.pt").read_bytes())
    script = """
import re, torch, deeponet
def peak(): return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
model, points = deeponet.load("alone.pt"), torch.linspace(0, 1, 2_000_000).view(-1, 2)
before = peak()
print(*model([torch.ones(1, 7), torch.ones(1, 5)], points)[0, -1].tolist(), peak() - before)
"""
    output = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True).stdout
    *last, megabytes = map(float, output.split())
    assert last == pytest.approx(
        deeponet.load(trained)([torch.ones(1, 7), torch.ones(1, 5)], torch.ones(1, 2))[0, 0].tolist()
    )
    assert megabytes < 100  # the spline's terms at all points would take 600


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["v1-pod.pt", "v1-network.pt"])
def test_stored_models_keep_their_predictions(name):
    expected = np.load(STORED / "v1-expected.npz")
    predicted = deeponet.load(STORED / name)([expected["f"]], expected["x"])
    np.testing.assert_allclose(predicted, expected[name], atol=1e-6)


def test_a_stored_version_2_model_keeps_its_predictions_its_names_and_its_span():
    expected = np.load(STORED / "v2-expected.npz")
    model = deeponet.load(STORED / "v2-network.pt")
    points = {"x": expected["x"], "t": expected["t"]}
    np.testing.assert_allclose(model([expected["f"]], points), expected["u"], atol=1e-6)
    assert model.coordinates == ["t", "x"]
    with pytest.warns(UserWarning, match="2 of 2 samples of f lie outside the span"):
        model([expected["f"][:, ::-1]], points)


def test_other_files_are_refused_and_nothing_in_them_runs(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    for content, message in [
        ({"weights": Trap()}, "more than tensors"),
        ({"weights": {}}, "not a DeepONet"),
        ({"format_version": 99}, "newer"),
    ]:
        torch.save(content, tmp_path / "other.pt")
        with pytest.raises(InputError, match=f"other.pt.*{message}"):
            deeponet.load(tmp_path / "other.pt")
    assert not (tmp_path / "ran").exists()
