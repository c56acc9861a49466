"""The readers of PLY, GSD, XYZ, MercuryDPM and PySPH files."""

import os
import sys
import tracemalloc

import ase.io
import gsd.fl
import gsd.hoomd
import h5py
import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose, assert_array_equal

from gns_kan.data.conversion.readers.gsd import read_gsd
from gns_kan.data.conversion.readers.mercury import is_mercury, read_mercury
from gns_kan.data.conversion.readers.ply import read_ply
from gns_kan.data.conversion.readers.pysph import is_pysph, read_pysph
from gns_kan.data.conversion.readers.xyz import is_xyz, read_xyz
from gns_kan.data.conversion.tables.table import BoxAxis, CutShort
from gns_kan.runtime.errors import InputError

POINTS = np.array([[0.5, -1.25, 2.0], [0.5, -1.25, 2.0], [-0.75, 1.5, 0.25]])
"""Two coincide, which a mesh library might take for one."""
OPEN = BoxAxis(None, None, False)


def columns_of(table):
    return table.columns() if callable(table.columns) else table.columns


def read_all(reader, path):
    """Each table with its columns, which are asked for before the next table."""
    return [(table, columns_of(table)) for table in reader(path)]


def positions_of(columns):
    return np.column_stack([columns[axis] for axis in "xyz" if axis in columns])


def write(path, text):
    path.write_text(text)
    return path


# PLY


def ply_header(encoding, count, properties):
    lines = ["ply", f"format {encoding} 1.0", f"element vertex {count}"]
    lines += [f"property {entry}" for entry in properties]
    return "\n".join([*lines, "end_header\n"])


@pytest.mark.parametrize("encoding", ["ascii", "binary"])
def test_ply_keeps_every_vertex_and_property(tmp_path, encoding):
    ids = np.array([2**24 + 1, 7, 3], dtype=np.int32)  # the first is past float32
    mesh = trimesh.Trimesh(POINTS, [[0, 1, 2]], vertex_attributes={"id": ids, "radius": POINTS[:, 2]}, process=False)
    mesh.export(tmp_path / "frame.ply", encoding=encoding)
    [(_, columns)] = read_all(read_ply, tmp_path / "frame.ply")
    assert_array_equal(positions_of(columns), POINTS)
    assert_array_equal(columns["id"], ids)
    assert_array_equal(columns["radius"], POINTS[:, 2])


def test_ply_big_endian_with_a_list(tmp_path):
    rows = np.zeros(3, [("position", ">f8", 3), ("length", "u1"), ("stress", ">f4", 2)])
    rows["position"] = POINTS
    rows["length"] = 2
    rows["stress"] = [[1, 2], [3, 4], [5, 6]]
    header = ply_header("binary_big_endian", 3, ["double x", "double y", "double z", "list uchar float stress"])
    path = tmp_path / "frame.ply"
    path.write_bytes(header.encode() + rows.tobytes())
    [(_, columns)] = read_all(read_ply, path)
    assert_array_equal(positions_of(columns), POINTS)
    assert_array_equal(columns["stress"], [[1, 2], [3, 4], [5, 6]])
    assert columns["x"].dtype.isnative

    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(CutShort):
        read_all(read_ply, path)


@pytest.mark.parametrize(("count", "rows", "expected"), [(0, "", []), (1, "1 2 3\n", [[1, 2, 3]])])
def test_ply_with_no_vertex_or_one(tmp_path, count, rows, expected):
    path = write(tmp_path / "frame.ply", ply_header("ascii", count, ["float x", "float y", "float z"]) + rows)
    [(_, columns)] = read_all(read_ply, path)
    assert positions_of(columns).tolist() == expected


@pytest.mark.parametrize("rows", ["", "1 2 3 4\n", "1 2 3 4\n5 6", "1 2 3 4\n5 6 7 8\n9 10 11"])
def test_ascii_ply_cut_short(tmp_path, rows):
    header = ply_header("ascii", 3, ["float x", "float y", "float z", "int id"])
    with pytest.raises(CutShort, match="cut short"):
        read_all(read_ply, write(tmp_path / "frame.ply", header + rows))


@pytest.mark.parametrize("rows", ["1 2 3\n5 6 7\n", "1 2 3\n5 6 7 8\n"])
def test_ascii_ply_with_missing_values(tmp_path, rows):
    header = ply_header("ascii", 2, ["float x", "float y", "float z", "int id"])
    with pytest.raises(InputError, match="the vertices lack id"):
        read_all(read_ply, write(tmp_path / "frame.ply", header + rows))


@pytest.mark.parametrize("text", ["", "solid cube\n", "ply\nformat ascii 1.0\nelement vertex 2\n"])
def test_what_is_no_ply_is_refused(tmp_path, text):
    with pytest.raises(InputError, match=r"frame\.ply: cannot be read as PLY"):
        read_all(read_ply, write(tmp_path / "frame.ply", text))


# GSD


def gsd_frame(step, positions, box=(4, 6, 8, 0, 0, 0), **properties):
    frame = gsd.hoomd.Frame()
    frame.configuration.step = step
    frame.configuration.box = box
    frame.particles.N = len(positions)
    frame.particles.position = positions
    for key, values in properties.items():
        setattr(frame.particles, key, values)
    return frame


def write_gsd(path, *frames):
    with gsd.hoomd.open(path, "w") as trajectory:
        trajectory.extend(frames)
    return path


def test_gsd_repeats_what_only_frame_0_has(tmp_path):
    first = gsd_frame(100, POINTS, types=["sand", "wall"], typeid=[1, 0, 0], diameter=[1, 2, 3], mass=[4, 5, 6])
    second = gsd_frame(200, POINTS / 2, image=[[1, 0, 0], [0, 0, 0], [0, -2, 0]])
    second.log["particles/pressure"] = np.array([7.0, 8.0, 9.0])
    second.log["energies"] = np.array([1.0, 2.0, 3.0])
    _, (table, columns) = read_all(read_gsd, write_gsd(tmp_path / "run.gsd", first, second))
    assert table.step == 200
    assert table.box == (BoxAxis(-2, 2, True), BoxAxis(-3, 3, True), BoxAxis(-4, 4, True))
    assert_array_equal(positions_of(columns), POINTS / 2)  # still within the box
    assert_array_equal(columns["image"][2], [0, -2, 0])
    assert_array_equal(columns["type"], ["wall", "sand", "sand"])
    assert_array_equal(columns["diameter"], [1, 2, 3])
    assert_array_equal(columns["mass"], [4, 5, 6])
    assert_array_equal(columns["pressure"], [7, 8, 9])
    assert set(columns) == {"x", "y", "z", "type", "mass", "diameter", "image", "pressure"}


def test_gsd_in_2d_with_a_changing_count(tmp_path):
    flat = POINTS * [1, 1, 0]
    frames = [gsd_frame(step, flat[:count], box=(4, 6, 0, 0, 0, 0)) for step, count in enumerate([3, 1, 0])]
    tables = read_all(read_gsd, write_gsd(tmp_path / "run.gsd", *frames))
    for (table, columns), count in zip(tables, [3, 1, 0], strict=True):
        assert table.box == (BoxAxis(-2, 2, True), BoxAxis(-3, 3, True))
        assert_array_equal(positions_of(columns), flat[:count, :2])
        assert columns["mass"].tolist() == [1] * count
        assert "diameter" not in columns


def test_gsd_without_a_box_claims_none(tmp_path):
    [(table, _)] = read_all(read_gsd, write_gsd(tmp_path / "run.gsd", gsd_frame(0, POINTS, box=None)))
    assert table.box is None


def test_gsd_refusals(tmp_path):
    path = tmp_path / "run.gsd"
    with pytest.raises(InputError, match="tilted"):
        read_all(read_gsd, write_gsd(path, gsd_frame(0, POINTS, box=(4, 6, 8, 0.5, 0, 0))))
    with pytest.raises(InputError, match="typeid 2"):
        read_all(read_gsd, write_gsd(path, gsd_frame(0, POINTS, types=["A", "B"], typeid=[0, 1, 2])))
    with gsd.fl.open(path, "w", application="test", schema="hoomd", schema_version=[1, 4]) as file:
        file.write_chunk("particles/N", np.array([4 * 10**9], dtype=np.uint32))
        file.end_frame()
    with pytest.raises(InputError, match="4,000,000,000 particles"):
        read_all(read_gsd, path)
    with pytest.raises(InputError, match="cannot be read as GSD"):
        read_all(read_gsd, write(path, "text " * 100))


def test_missing_libraries_name_their_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "gsd.hoomd", None)
    monkeypatch.setitem(sys.modules, "ase.io.extxyz", None)
    with pytest.raises(InputError, match=r"\[gsd\]"):
        read_all(read_gsd, tmp_path / "run.gsd")
    with pytest.raises(InputError, match=r"\[xyz\]"):
        read_all(read_xyz, write(tmp_path / "run.xyz", "1\nProperties=pos:R:3\n1 2 3\n"))


# XYZ


def test_extended_xyz_from_ase(tmp_path):
    atoms = ase.Atoms("CCO", POINTS, masses=[1, 2, 3], cell=[4, 5, 6], pbc=[True, False, True])
    atoms.info = {"Time": 0.25, "Origin": np.array([-1.0, -2.0, -3.0])}
    atoms.new_array("velo", 2 * POINTS)
    atoms.new_array("id", np.array([5, 3, 9]))
    atoms.new_array("fixed", np.array([False, False, True]))
    ase.io.write(tmp_path / "run.xyz", [atoms, atoms], format="extxyz")
    assert is_xyz(tmp_path / "run.xyz")
    _, (table, columns) = read_all(read_xyz, tmp_path / "run.xyz")
    assert table.time == 0.25
    assert table.box == (BoxAxis(-1, 3, True), OPEN, BoxAxis(-3, 3, True))
    assert_array_equal(positions_of(columns), POINTS)
    assert_array_equal(columns["velo"], 2 * POINTS)
    assert_array_equal(columns["type"], ["C", "C", "O"])
    assert_array_equal(columns["id"], [5, 3, 9])
    assert_array_equal(columns["fixed"], [0, 0, 1])
    assert_array_equal(columns["mass"], [1, 2, 3])


def test_plain_xyz_has_numbered_types_and_further_columns(tmp_path):
    text = "2\n Atoms. Timestep: 200 Time: 8e-3\n2 1 2 3\n1 4 5 6\n0\n\n1\nanything\nC 7 8 9 0.5"
    (table, first), (_, empty), (untimed, last) = read_all(read_xyz, write(tmp_path / "run.xyz", text))
    assert (table.step, table.time, table.box) == (200, 0.008, None)
    assert first["type"].tolist() == [2, 1]
    assert_array_equal(positions_of(first), [[1, 2, 3], [4, 5, 6]])
    assert positions_of(empty).shape == (0, 3)
    assert (untimed.step, untimed.time) == (None, None)
    assert (last["type"].tolist(), last["column_5"].tolist()) == (["C"], [0.5])


@pytest.mark.parametrize(
    ("comment", "step", "time", "box"),
    [
        ('Timestep=40 Time=0.5 pbc="F F T" Lattice="2 0 0 0 3 0 0 0 4"', 40, 0.5, (OPEN, OPEN, BoxAxis(0, 4, True))),
        ('Lattice="2 0 0 0 3 0 0 0 0" timestep=0.001', None, None, (BoxAxis(0, 2, True), BoxAxis(0, 3, True), OPEN)),
        ('Lattice="2 0 0 1 3 0 0 0 4" pbc="F F F" cpu_time=9', None, None, None),
    ],
)
def test_xyz_comment_lines(tmp_path, comment, step, time, box):
    [(table, _)] = read_all(read_xyz, write(tmp_path / "run.xyz", f"1\n{comment}\nC 1 2 3\n"))
    assert (table.step, table.time, table.box) == (step, time, box)


def test_xyz_headings_do_not_collide(tmp_path):
    text = "1\nrelaxed Properties=species:S:1:pos:R:3:Z:I:1:type:I:1:Force.Z:R:1\nsand 1 2 3 6 4 5\n"
    [(_, columns)] = read_all(read_xyz, write(tmp_path / "run.xyz", text))
    values = {heading: column.item() for heading, column in columns.items()}
    assert values == {"species": "sand", "x": 1, "y": 2, "z": 3, "atomic_number": 6, "type": 4, "Force.Z": 5}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('1\nLattice="2 0 0 1 3 0 0 0 4"\nC 1 2 3\n', "tilted"),
        ('1\nLattice="2 3"\nC 1 2 3\n', "comment line"),
        ('1\nLattice="2 0 0 0 3 0 0 0 4" Origin="0 0"\nC 1 2 3\n', "3 for Origin"),
        ("1\nProperties=pos:R\n1 2 3\n", "expected Properties"),
        ("1\n\n0.5 1 2 3\n", "expected a species"),
        ("1\n\nC 1 2 3\n1\n\nC 1 two 3\n", "line 4: .*two"),
        ("1\n\nC 1 2 3\nC 4 5 6\n", "line 4: expected the number"),
        ("2\n\nC 1 2 3\n\nC 4 5 6\n", "blank lines"),
        ("4000000000\n\n", "past the limit"),
    ],
)
def test_xyz_refusals(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_all(read_xyz, write(tmp_path / "run.xyz", text))


# MercuryDPM

MERCURY_2D = "2 0.25 0 0 1 1 \n1 2 3 4 0.5 0.125 8 0\n5 6 7 8 0.75 0 -2 1\n"
PLAIN_XYZ = "2\nTime: 0.25\nC 1 2 3\nC 5 6 7\n"


def test_mercury_2d_turns_anticlockwise(tmp_path):
    path = write(tmp_path / "run.data", "0 0 0 0 1 1 \n" + MERCURY_2D)
    assert is_mercury(path)
    (_, empty), (table, columns) = read_all(read_mercury, path)
    assert positions_of(empty).shape == (0, 2)
    assert (table.time, table.box) == (0.25, None)
    assert_array_equal(positions_of(columns), [[1, 2], [5, 6]])
    assert_array_equal(columns["velocity"], [[3, 4], [7, 8]])
    assert_array_equal(columns["radius"], [0.5, 0.75])
    assert_array_equal(columns["angle"], [-0.125, 0])
    assert_array_equal(columns["angular_velocity"], [-8, 2])
    assert_array_equal(columns["type"], [0, 1])


def test_mercury_3d(tmp_path):
    path = write(tmp_path / "run.data", "1 1e-3 0 0 0 1 1 1\n1 2 3 4 5 6 7 8 9 10 11 12 13 14\n")
    assert is_mercury(path)
    [(table, columns)] = read_all(read_mercury, path)
    assert table.time == 0.001
    assert_array_equal(positions_of(columns), [[1, 2, 3]])
    assert_array_equal(columns["velocity"], [[4, 5, 6]])
    assert_array_equal(columns["euler_angles"], [[8, 9, 10]])
    assert_array_equal(columns["angular_velocity"], [[11, 12, 13]])
    assert (columns["radius"].item(), columns["type"].item()) == (7, 14)


@pytest.mark.parametrize(
    ("text", "message"),
    [("1 0 0 0 1 1\n1 2 3\n", "rows of 8 numbers"), (MERCURY_2D + "1 2 3\n", "line 4: expected a count")],
)
def test_mercury_refusals(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_all(read_mercury, write(tmp_path / "run.data", text))


@pytest.mark.parametrize(("reader", "frame", "spare"), [(read_mercury, MERCURY_2D, 0), (read_xyz, PLAIN_XYZ, 1)])
def test_text_cut_anywhere_gives_the_frames_before(tmp_path, reader, frame, spare):
    for length in range(1, len(frame) - spare):  # XYZ can spare the end of its last line
        tables = reader(write(tmp_path / "run", frame + frame[:length]))
        assert_array_equal(columns_of(next(tables))["x"], [1, 5])
        with pytest.raises(CutShort, match="cut short"):
            next(tables)


@pytest.mark.parametrize(("reader", "frame"), [(read_mercury, MERCURY_2D), (read_xyz, PLAIN_XYZ)])
def test_text_is_streamed_and_parsed_on_demand(tmp_path, reader, frame):
    path = write(tmp_path / "run", frame.replace("6", "unreadable" * 100) * 1000)
    tracemalloc.start()
    total_time = sum(table.time for table in reader(path))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert total_time == 250
    assert peak < path.stat().st_size / 4


# PySPH


def write_pysph(path, arrays):
    """In PySPH's layouts, at step 300 and time 0.125."""
    clock = {"count": 300, "t": np.float64(0.125), "dt": 1e-4}
    if path.suffix == ".npz":
        particles = {name: {"constants": {}, "arrays": properties} for name, properties in arrays.items()}
        np.savez(path, version=2, particles=particles, solver_data=clock)
        return path
    with h5py.File(path, "w") as file:
        file.create_group("solver_data").attrs.update(clock)
        for name, properties in arrays.items():
            group = file.create_group(f"particles/{name}/arrays")
            group.create_dataset("au", (0,), "f4").attrs["stored"] = False
            for key, values in properties.items():
                group.create_dataset(key, data=values).attrs["stored"] = True
    return path


def particle_array(x, gids, tags, **further):
    x = np.array(x, dtype=float)
    properties = {"x": x, "y": 2 * x, "m": 3 * x, "rho": 4 * x, "pid": np.zeros(len(x), np.int32)}
    return properties | {"gid": np.array(gids, np.uint32), "tag": np.array(tags, np.int32)} | further


@pytest.mark.parametrize("suffix", [".hdf5", ".npz"])
def test_pysph_joins_the_real_particles(tmp_path, suffix):
    fluid = particle_array([1, 2, 3, 4], gids=[1, 0, 0, 1], tags=[0, 2, 0, 1], stress=np.arange(8.0))
    arrays = {"fluid": fluid, "boundary": particle_array([5], [0], [0]), "outlet": particle_array([], [], [])}
    path = write_pysph(tmp_path / f"run_00300{suffix}", arrays)
    assert is_pysph(path)
    [(table, columns)] = read_all(read_pysph, path)
    assert (table.step, table.time, table.box) == (300, 0.125, None)
    assert set(columns) == {"x", "y", "z", "id", "type", "mass", "density", "stress"}
    assert_array_equal(positions_of(columns), [[5, 10, 0], [1, 2, 0], [3, 6, 0]])
    assert_array_equal(columns["type"], ["boundary", "fluid", "fluid"])
    assert_array_equal(columns["mass"], [15, 3, 9])
    assert_array_equal(columns["density"], [20, 4, 12])
    assert_array_equal(columns["id"], [0, 2**32 + 1, 2**32])
    assert_allclose(columns["stress"], [[np.nan, np.nan], [0, 1], [4, 5]])


@pytest.mark.parametrize("gids", [[2**32 - 1, 0], [3, 3]])
def test_pysph_gives_no_ids_unless_all_are_usable(tmp_path, gids):
    arrays = {"fluid": particle_array([1, 2], gids, [0, 0]), "boundary": particle_array([5], [0], [0])}
    [(_, columns)] = read_all(read_pysph, write_pysph(tmp_path / "run.npz", arrays))
    assert "id" not in columns
    assert_array_equal(columns["x"], [5, 1, 2])


def test_pysph_runs_no_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = write_pysph(tmp_path / "run.npz", {"fluid": {"x": MakesFolder()}})
    with pytest.raises(InputError, match="only plain arrays are read"):
        read_all(read_pysph, path)
    assert not (tmp_path / "ran").exists()


def test_pysph_refuses_a_property_of_another_length(tmp_path):
    path = write_pysph(tmp_path / "run.hdf5", {"fluid": particle_array([1, 2], [0, 1], [0, 0], p=np.zeros(3))})
    with pytest.raises(InputError, match=r"array fluid: p has the shape \(3,\)"):
        read_all(read_pysph, path)


# Other files with the same suffixes


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"\xff\xfe\x00\x80" * 50,
        b"0 0 1\n0 1 1\n1 0 2\n",
        b"2\n0 0 1\n0 1 1\n",
        b"1 2 3 4 5 6\n" * 3,
        b"LAMMPS data\n",
    ],
)
def test_other_files_are_not_claimed(tmp_path, content):
    checks = {"a.xyz": is_xyz, "a.data": is_mercury, "a.hdf5": is_pysph, "a.npz": is_pysph}
    for name, is_format in checks.items():
        (tmp_path / name).write_bytes(content)
        assert not is_format(tmp_path / name)


def test_other_archives_are_not_pysph(tmp_path):
    np.savez(tmp_path / "results.npz", t=np.arange(3))
    with h5py.File(tmp_path / "other.hdf5", "w") as file:
        file["particles"] = POINTS
    assert not is_pysph(tmp_path / "results.npz")
    assert not is_pysph(tmp_path / "other.hdf5")
