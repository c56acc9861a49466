from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from deeponet.data.arrays import ArrayFile, write_arrays
from deeponet.data.generation import generate
from deeponet.data.settings import Data, data_of
from deeponet.data.shapes import fields_on_points
from deeponet.data.splits import read_split
from deeponet.problems import problem_named
from gns_kan.runtime.errors import InputError

RNG = np.random.default_rng(0)
F, X, T = RNG.random((20, 6)), np.linspace(0, 1, 4), np.linspace(2, 3, 5)
U = F[:, :1, None] + X[:, None] + 10 * T
LINE = {"f": F, "u": U[:, :, 0], "x": X}


def save_matlab_73(path, arrays):
    """As MATLAB does: a header, column-major data, and at least two axes."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=np.atleast_2d(array).T).attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def read(path, arrays, split="all", **settings):
    np.savez(path / "data.npz", **arrays)
    return read_split(Data(data_path=str(path / "data.npz"), **settings), split)


@pytest.mark.parametrize(
    ("name", "save"), [("a.npz", write_arrays), ("a.h5", write_arrays), ("a.mat", savemat), ("a.MAT", save_matlab_73)]
)
@pytest.mark.parametrize(
    "arrays",
    [
        {"f": F, "u": U, "x": X, "t": T},
        {"f": F[..., None].astype(">f4"), "u": np.asfortranarray(U[..., None]), "x": X[:, None], "t": T[None]},
        {"f": F, "u": U.transpose(0, 2, 1), **dict(zip("xt", np.meshgrid(X, T), strict=True))},
        {"f": F, "u": U.reshape(20, -1), "x": X.repeat(5), "t": np.tile(T, 4)},
        {"f": F.T, "u": np.moveaxis(U, 0, -1), "x": X, "t": T},
    ],
    ids=["axes", "singletons", "meshgrid", "lists", "samples-last"],
)
def test_each_value_meets_its_own_point_in_every_format_and_layout(tmp_path, name, save, arrays):
    save(tmp_path / name, arrays)
    axis = "first" if len(arrays["f"]) == 20 else "last"
    split = read_split(Data(data_path=str(tmp_path / name), points=["x", "t"], samples_axis=axis), "all")
    np.testing.assert_allclose(split.inputs["f"], F, rtol=1e-6)
    np.testing.assert_allclose(split.outputs[:, :, 0], F[:, :1] + split.points.coordinates @ [1, 10])


@given(st.integers(4, 9), st.integers(1, 3), st.integers(1, 3), st.booleans())
def test_points_are_read_either_way_round_and_fields_from_the_last_axis(count, dim, fields, transposed):
    points, outputs = np.arange(count * dim).reshape(count, dim), np.arange(2.0 * count * fields).reshape(2, count, -1)
    stored = outputs[..., 0] if fields == 1 else outputs
    found, columns = fields_on_points({"u": stored}, {"x": points.T if transposed else points}, "here", Data())
    np.testing.assert_array_equal(found.coordinates, points)
    np.testing.assert_array_equal(np.stack(list(columns.values()), axis=2), outputs)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"f": np.ones((400, 6)), "u": np.ones((200, 4))}, r"numbers of samples: f \[400, 6\], u \[200, 4\]"),
        ({"f": F.T}, "--samples_axis"),
        ({"x": T}, r"u \[20, 4\], do not fit the points, x \[5\]"),
        ({"u": U, "x": np.ones((20, 2))}, "names its axes"),  # MATLAB and NumPy flatten a grid differently
        ({"x": np.ones((19, 4, 2))}, r"--points is .* \[samples, points, dim\]"),
        ({"u": np.ones((20, 4, 101))}, "101 fields"),
        ({"f": np.where(F[3, 2] == F, np.inf, F)}, r"f holds infinite .* \[3, 2\]"),
        ({"f": F + 1j}, "real numbers"),
        ({"f": F[:0]}, "real numbers"),
        ({"f": np.array([{}] * 20)}, "f cannot be read: it is a dict"),
        ({"deeponet_format_version": 2}, "newer"),
    ],
)
def test_bad_arrays_are_refused_by_name(tmp_path, changed, message):
    with pytest.raises(InputError, match=f"data.npz.*{message}"):
        read(tmp_path, LINE | changed)


def test_the_items_of_an_object_array_are_read_as_deepxde_saves_them(tmp_path):
    arrays = {"X": np.array((F, X[:, None]), dtype=object), "y": LINE["u"]}
    split = read(tmp_path, arrays, inputs=["f=X/0"], points=["X/1"], outputs=["y"])
    np.testing.assert_array_equal(split.inputs["f"], F)
    np.testing.assert_array_equal(split.points.coordinates, X[:, None])
    np.testing.assert_array_equal(split.outputs[..., 0], LINE["u"])


def test_an_object_array_runs_nothing_and_must_hold_arrays(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    for item, message in [(Trap(), "only plain arrays are read"), ({}, "it is a dict, expected an array")]:
        with pytest.raises(InputError, match=f"data.npz: X/0 cannot be read: .*{message}"):
            read(tmp_path, LINE | {"X": np.array([item, item])}, inputs=["X/0"])
    assert not (tmp_path / "ran").exists()


def test_missing_arrays_and_damaged_files_are_named(tmp_path):
    with pytest.raises(InputError, match=r"no array 'k'; set --inputs\. It holds f, u, x"):
        read(tmp_path, LINE, inputs=["k"])
    for name in ("a.npz", "a.mat", "a.h5"):
        write_arrays(tmp_path / name, LINE)
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:300])
        with pytest.raises(InputError, match=f"{name}: .*cannot be read"):
            ArrayFile(tmp_path / name).read("f")


def test_splits_never_share_a_sample(tmp_path):
    def firsts(arrays, split, **settings):
        return set(
            read(tmp_path, arrays, split, **settings).inputs[settings.get("inputs", "f")[0].replace("{split}", "")][
                :, 0
            ]
        )

    parts = [firsts(LINE, split) for split in ("train", "valid", "test")]
    assert [len(part) for part in parts] == [16, 2, 2] and set.union(*parts) == set(F[:, 0])

    marked = {"X_train0": F[:15], "X_test0": F[15:], "train/u": LINE["u"][:15], "u_test": LINE["u"][15:], "x": X}
    train, valid, test = (firsts(marked, split, inputs=["X_{split}0"]) for split in ("train", "valid", "test"))
    assert test == set(F[15:, 0]) and len(valid) == 1 and train == set(F[:15, 0]) - valid
    with pytest.raises(InputError, match="no test split"):
        firsts({"f_train": F, "u_train": LINE["u"], "x": X}, "test")


def test_a_folder_must_say_which_file_is_which(tmp_path):
    data = Data(data_path=str(tmp_path))
    with pytest.raises(InputError, match="has no train split"):
        read_split(data, "train")
    for name in ("flow_test.npz", "latest.npz", "._flow_test.npz"):
        write_arrays(tmp_path / name, LINE)
    assert read_split(data, "test").where.endswith("flow_test.npz")
    write_arrays(tmp_path / "test.mat", LINE)
    with pytest.raises(InputError, match=r"both flow_test\.npz and test\.mat"):
        read_split(data, "test")


def test_the_papers_files_are_read(shared):
    data = data_of("darcy1d", {"data_path": str(shared / "darcy1d")})
    assert [read_split(data, split).outputs.shape[:2] for split in ("train", "valid", "test")] == [
        (800, 50),
        (50, 50),
        (150, 50),
    ]


@pytest.mark.parametrize(("name", "shape"), [("burgers", (10201, 1)), ("darcy2d", (481, 1)), ("elastic", (1000, 2))])
def test_generated_files_hold_solutions_of_their_inputs(tmp_path, name, shape):
    generate(name, tmp_path, {"train": 2, "valid": 1, "test": 1})
    train, test = (read_split(data_of(name, {"data_path": str(tmp_path)}), split) for split in ("train", "test"))
    assert train.outputs.shape == (2, *shape) and not np.allclose(train.outputs[0], test.outputs[0], atol=0)
    solved = problem_named(name).solve(*train.flat_inputs())
    np.testing.assert_allclose(train.outputs, solved, atol=1e-5 * abs(solved).max())
    with pytest.raises(InputError, match="not an empty folder"):
        generate(name, tmp_path)
