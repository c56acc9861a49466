"""Running `convert` in the current folder, and making files for it."""

from pathlib import Path

import numpy as np

from gns_kan.commands import main
from gns_kan.data.dataset import Dataset


def converted(*words, output="out"):
    assert main(["convert", *map(str, words), f"--output_path={output}"]) == 0
    return Dataset(output)


def refusal(capsys, tmp_path, *words):
    before = sorted(tmp_path.iterdir())
    assert main(["convert", *map(str, words), "--output_path=out"]) == 1
    assert sorted(tmp_path.iterdir()) == before
    [line] = capsys.readouterr().err.splitlines()
    return line


def dump(step, rows, columns="id type xs ys zs", styles="pp ff ss"):
    head = f"ITEM: TIMESTEP\n{step}\nITEM: NUMBER OF ATOMS\n{len(rows)}\nITEM: BOX BOUNDS {styles}\n0 2\n-1 1\n0 1\n"
    return f"{head}ITEM: ATOMS {columns}\n" + "".join(" ".join(map(str, row)) + "\n" for row in rows)


def lattice(columns=6, rows=6, seed=0):
    """[particles, 2]: 0.01 apart, with a little disorder."""
    sites = 0.01 * np.indices((columns, rows)).reshape(2, -1).T
    return sites + np.random.default_rng(seed).uniform(-5e-4, 5e-4, sites.shape)


def flight(frames=12, seed=0):
    """[frames, 36, 2]: a block that moves by 0.0005 along x in each frame, and falls."""
    time = np.arange(frames)[:, None, None]
    return 0.5 + lattice(seed=seed) + time * [5e-4, 0] + time**2 * [0, -3e-5]


def write_frames(folder, positions, headings=("x", "y"), columns=None, every=1, number_format="%.17g"):
    """A CSV file for each frame. `columns` has further values, each of which broadcasts to [frames, particles]."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    columns = columns or {}
    further = [np.broadcast_to(values, positions.shape[:2]) for values in columns.values()]
    header = ",".join([*headings, *columns])
    for frame, table in enumerate(np.dstack([positions, *further])):
        np.savetxt(f"{folder}/p{frame * every}.csv", table, number_format, ",", header=header, comments="")


def dump_of(positions, steps, ids=None, styles="ff ff pp", **columns):
    """Of [frames, particles, 2], in which an absent particle is NaN. The rows are shuffled in each frame."""
    ids = np.arange(1, positions.shape[1] + 1) if ids is None else ids
    texts = []
    for points, step in zip(positions, steps, strict=True):
        present = np.random.default_rng(step).permutation(np.flatnonzero(~np.isnan(points[:, 0])))
        rows = [(ids[k], *points[k], *(values[k] for values in columns.values())) for k in present]
        texts.append(dump(step, rows, " ".join(["id x y", *columns]), styles))
    return "".join(texts)


def only_run(*words, output="out"):
    [run] = converted(*words, "--split=train", output=output).read("train")
    return run


def write_vtk(path, points, arrays, kind="POINT"):
    """A legacy file with a vertex for each point. The cells are in the reverse order of the points."""
    count = len(points)
    lines = ["# vtk DataFile Version 3.0", "x", "ASCII", "DATASET UNSTRUCTURED_GRID", f"POINTS {count} double"]
    lines += [f"{x} {y} 0" for x, y in points]
    lines += [f"CELLS {count} {2 * count}", *(f"1 {k}" for k in reversed(range(count)))]
    lines += [f"CELL_TYPES {count}", *["1"] * count, f"{kind}_DATA {count}", f"FIELD FieldData {len(arrays)}"]
    for name, values in arrays.items():
        lines += [f"{name} 1 {count} double", " ".join(map(str, values[::-1] if kind == "CELL" else values))]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("\n".join([*lines, ""]))
