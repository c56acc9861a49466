"""Files as other tools save them. Each holds the same operator, whose values are known at any point."""

import re
import shlex
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from scipy.io import savemat

import deeponet
from deeponet.data.arrays import ArrayFile
from deeponet.data.settings import Data
from deeponet.data.splits import read_split
from gns_kan.runtime.errors import InputError

F = np.random.default_rng(0).uniform(-1, 1, (30, 3))
X = np.linspace(0, 1, 7)
SIZES = "--hidden", 2, "--ntraining_steps", 2, "--device", "cpu"


def solution(f, x):
    """[samples, 3], and [points] or [samples, points] -> [samples, points]. It is linear, so the model is exact."""
    return f[:, :1] + f[:, 1:2] * x + f[:, 2:] * np.sin(5 * x)


U = solution(F, X)
ARRAYS = {"f": F, "u": U, "x": X}
TENSORS = {name: torch.tensor(array) for name, array in ARRAYS.items()}


def cells(items):
    result = np.empty(len(items), object)
    result[:] = list(items)
    return result


def save_npy_folder(path, arrays):
    for name, array in arrays.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(path / f"{name}.npy", array)


def save_matlab_73_cells(path, lists):
    """As MATLAB does: a cell array is a dataset of references to column-major arrays in `#refs#`."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, items in lists.items():
            datasets = [
                file.create_dataset(f"#refs#/{name}{index}", data=np.atleast_2d(item).T)
                for index, item in enumerate(items)
            ]
            for dataset in datasets:
                dataset.attrs["MATLAB_class"] = np.bytes_("double")
            file.create_dataset(name, data=[[dataset.ref for dataset in datasets]], dtype=h5py.ref_dtype)


def save_variable_length(path, lists):
    with h5py.File(path, "w") as file:
        for name, items in lists.items():
            dataset = file.create_dataset(name, len(items), h5py.vlen_dtype(float))
            for index, item in enumerate(items):
                dataset[index] = item


def save_struct_array(path, lists):
    savemat(path, {"runs": np.array(list(zip(*lists.values(), strict=True)), [(name, object) for name in lists])})


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.pt", lambda path: torch.save(TENSORS, path)),
        ("a.pth", lambda path: torch.save({"data": TENSORS}, path, _use_new_zipfile_serialization=False)),
        ("a.pt", lambda path: torch.save(TENSORS | {"u": torch.nn.Parameter(TENSORS["u"]), "x": X.tolist()}, path)),
        ("a.mat", lambda path: savemat(path, {"data": ARRAYS})),
        ("a.mat", lambda path: savemat(path, {"run": {"given": {"f": F, "x": X}, "u": U, "note": "text"}})),
        ("a.npy", lambda path: np.save(path, ARRAYS)),
        ("a.npz", lambda path: np.savez(path, data=ARRAYS)),
        ("folder", lambda path: save_npy_folder(path, ARRAYS)),
    ],
    ids=["pt", "old-pt", "parameter", "struct", "nested-struct", "npy-dict", "npz-dict", "npy-folder"],
)
def test_each_format_gives_the_arrays_that_were_saved(tmp_path, name, save):
    save(tmp_path / name)
    split = read_split(Data(data_path=str(tmp_path / name)), "all")
    np.testing.assert_array_equal(split.inputs["f"], F)
    np.testing.assert_array_equal(split.outputs[:, :, 0], U)
    np.testing.assert_array_equal(split.points.coordinates[:, 0], X)


@pytest.mark.parametrize("samples", [5, 30])
@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.npz", lambda path, lists: np.savez(path, **{name: cells(items) for name, items in lists.items()})),
        ("a.mat", lambda path, lists: savemat(path, {name: cells(items) for name, items in lists.items()})),
        ("a.mat", save_struct_array),
        ("a.mat", save_matlab_73_cells),
        ("a.h5", save_variable_length),
        ("a.pt", lambda path, lists: torch.save({n: list(map(torch.tensor, v)) for n, v in lists.items()}, path)),
    ],
    ids=["objects", "cells", "struct-array", "cells-7.3", "variable-length", "tensors"],
)
def test_lists_give_each_sample_its_own_number_of_points(tmp_path, name, save, samples):
    rng = np.random.default_rng(1)
    points = [rng.random(1 + index % 9 * 2) for index in range(samples)]
    values = [solution(f[None], x)[0] for f, x in zip(F, points, strict=False)]
    save(tmp_path / name, {"f": list(F[:samples]), "u": values, "x": points})
    split = read_split(Data(data_path=str(tmp_path / name)), "all")
    assert split.measured().sum(axis=1).tolist() == [len(x) for x in points]
    np.testing.assert_array_equal(split.outputs[:, :, 0], solution(F[:samples], split.points.coordinates[:, :, 0]))


def test_inputs_of_unequal_length_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", **ARRAYS | {"f": cells([F[0, :2], *F[1:]])})
    with pytest.raises(InputError, match=r"a\.npz: f cannot be read: .*\[2\] and \[3\].*share their sensors"):
        read_split(Data(data_path=str(tmp_path / "a.npz")), "all")


@pytest.mark.parametrize("pattern", ["{name}_{split}", "{split}/{name}"])
def test_npy_files_are_split_by_their_names(tmp_path, pattern):
    parts = {"train": slice(20), "val": slice(20, 24), "test": slice(24, 30)}
    arrays = {pattern.format(name=n, split=s): ARRAYS[n][rows] for s, rows in parts.items() for n in "fu"}
    save_npy_folder(tmp_path, arrays | {"x": X})
    for split, rows in zip(("train", "valid", "test"), parts.values(), strict=True):
        np.testing.assert_array_equal(read_split(Data(data_path=str(tmp_path)), split).outputs[:, :, 0], U[rows])


def test_an_array_is_never_taken_from_another_split_or_from_one_of_two_structs(tmp_path):
    savemat(tmp_path / "a.mat", {"train": ARRAYS, "test": {"f": F, "x": X}})
    savemat(tmp_path / "b.mat", {"coarse": ARRAYS, "fine": ARRAYS})
    for name, missing in [("a.mat", "u"), ("b.mat", "f")]:
        with pytest.raises(InputError, match=f"has no array '{missing}'"):
            read_split(Data(data_path=str(tmp_path / name)), "test")


def test_no_format_runs_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"f": Trap()}, tmp_path / "a.pt")
    np.save(tmp_path / "f.npy", {"f": Trap()})
    for path in (tmp_path / "a.pt", tmp_path / "f.npy", tmp_path):
        with pytest.raises(InputError, match=r"cannot be read: .*(more than tensors|only plain arrays)"):
            ArrayFile(path).read("f")
    assert not (tmp_path / "ran").exists()


def test_small_files_that_describe_huge_arrays_are_refused(tmp_path):
    torch.save({"wide": torch.zeros(1).expand(10**6, 10**6), "many": [torch.zeros(10**6)] * 2000}, tmp_path / "a.pt")
    for name in ("wide", "many"):
        with pytest.raises(InputError, match=f"a.pt: {name} cannot be read: .*the limit"):
            ArrayFile(tmp_path / "a.pt").read(name)


def test_a_run_in_the_datas_folder_is_not_taken_for_data(tmp_path, run, capsys):
    save_npy_folder(tmp_path, ARRAYS)
    flags = "train", "custom", "--data_path", tmp_path, "--model_path", tmp_path, *SIZES
    run(*flags)
    run(*flags, "--resume", "--ntraining_steps", 3)
    assert capsys.readouterr().out.count("24 training and 3 validation samples on 7 points") == 2


@pytest.mark.parametrize("aligned", [True, False])
def test_the_advice_for_deepxdes_tutorial_files_trains_on_them(tmp_path, run, refused, aligned):
    for split, rows in [("train", slice(20)), ("test", slice(20, 30))]:
        arrays = {"X": np.array((F[rows], X[:, None]), dtype=object), "y": U[rows]}
        if not aligned:
            arrays = {
                f"X_{split}0": F[rows].repeat(len(X), axis=0),
                f"X_{split}1": np.tile(X, len(F[rows]))[:, None],
                f"y_{split}": U[rows].reshape(-1, 1),
            }
        np.savez(tmp_path / f"antiderivative_{split}.npz", **arrays)
    flags = "train", "custom", "--data_path", tmp_path, "--model_path", tmp_path / "run", *SIZES
    run(*flags, *shlex.split(refused(*flags).split("For DeepXDE's files, pass ")[1]))
    run("predict", "--model_path", tmp_path / "run", "--output_file", tmp_path / "run" / "u.npz")
    np.testing.assert_allclose(np.load(tmp_path / "run" / "u.npz")["y"].reshape(10, -1), U[20:], atol=1e-5)


def test_the_advice_for_a_folder_with_one_file_trains_on_it(tmp_path, run, refused):
    np.savez(tmp_path / "data.npz", **ARRAYS)
    flags = "train", "custom", "--model_path", tmp_path / "run", *SIZES
    run(*flags, "--data_path", refused(*flags, "--data_path", tmp_path).split("such as --data_path ")[1])
    assert deeponet.load(tmp_path / "run").fields == ["u"]


def test_data_without_points_lies_on_an_even_grid_even_if_its_input_is_named_x(tmp_path, run, capsys):
    grid = U[:, :, None] * np.linspace(1, 2, 5)
    torch.save({"x": TENSORS["f"], "y": torch.tensor(grid)}, tmp_path / "a.pt")
    names = "--inputs", "x", "--outputs", "y"
    run("train", "custom", "--data_path", tmp_path / "a.pt", *names, "--model_path", tmp_path, *SIZES)
    printed = capsys.readouterr().out
    assert "an even grid of [7, 5] from 0 to 1" in printed and "--samples_axis" not in printed
    np.save(tmp_path / "x.npy", F[:4])
    flags = "predict", "--model_path", tmp_path, "--data_path", tmp_path / "x.npy", "--output_file"
    run(*flags, tmp_path / "grid.npz")
    np.testing.assert_allclose(np.load(tmp_path / "grid.npz")["y"], grid[:4], atol=1e-5)
    np.savez(tmp_path / "points.npz", x=[[0.5, 1], [1, 0], [0, 0.25]])
    run(*flags, tmp_path / "some.npz", "--points_path", tmp_path / "points.npz")
    np.testing.assert_allclose(np.load(tmp_path / "some.npz")["y"], grid[:4, [3, 6, 0], [4, 0, 1]], atol=1e-5)


def test_points_that_are_named_must_be_there(tmp_path, refused):
    np.savez(tmp_path / "a.npz", f=F, u=U)
    flags = "train", "custom", "--data_path", tmp_path / "a.npz", "--model_path", tmp_path / "run"
    assert "has no array 'x'" in refused(*flags, "--points", "x")


def test_samples_on_the_other_axis_are_pointed_out_where_no_points_show_it(tmp_path, run, capsys):
    fine = solution(F, np.linspace(0, 1, 20))
    save_npy_folder(tmp_path / "data", {"f": fine.T, "u": 2 * fine.T})
    flags = "train", "custom", "--data_path", tmp_path / "data", *SIZES
    run(*flags, "--model_path", tmp_path / "wrong")
    assert "pass --samples_axis last" in capsys.readouterr().out
    run(*flags, "--model_path", tmp_path / "right", "--samples_axis", "last")
    printed = capsys.readouterr().out
    assert "24 training and 3 validation samples on 20 points" in printed and "--samples_axis" not in printed


@pytest.mark.parametrize(
    ("path", "flags", "sizes"),
    [
        ("deepxde_object_array", "--inputs X/0 --points X/1 --outputs y", (36, 4, 20)),
        ("operator_no_points/data.mat", "--inputs a", (32, 4, 20)),
        ("operator_npy_pair", "--inputs inputs --outputs outputs --samples_axis last", (32, 4, 20)),
        ("operator_pt/data.pt", "--inputs x --outputs y", (32, 4, 20)),
        ("operator_triples/data.npz", "--inputs branch --points trunk --outputs s", (32, 4, 20)),
        ("operator_struct/struct_v5.mat", "", (16, 2, 10)),
    ],
)
def test_the_reference_files_train(tmp_path, run, shared, capsys, path, flags, sizes):
    run("train", "custom", "--data_path", shared / "inputs" / path, *flags.split(), "--model_path", tmp_path, *SIZES)
    printed = capsys.readouterr().out
    counts = re.search(r"(\d+) training and (\d+) validation samples on (\d+) points\n", printed).groups()
    assert tuple(map(int, counts)) == sizes and "Left out" not in printed
    run("predict", "--model_path", tmp_path, "--output_file", tmp_path / "u.npz")
