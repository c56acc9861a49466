"""Which files make one run: pieces of frames, and files beside them that are no frames."""

import json
import re
import shlex
from pathlib import Path

import h5py
import numpy as np
import pytest

from gns_kan.data.conversion.finding.numbering import by_frame_number
from gns_kan.data.dataset import Dataset
from tests import helpers
from tests.data.converting import converted, dump_of, flight, only_run, refusal, write_frames, write_vtk

pytestmark = pytest.mark.usefixtures("here")
IDS = np.arange(36)
STEPS = range(0, 1200, 100)


def of_rank(rank, ghosts=0):
    """Particles pass from rank 1, which has all at first, to rank 0."""
    limit = 3 * np.arange(12)[:, None]
    own = (limit > IDS - ghosts) if rank == 0 else (limit <= IDS)
    return np.where(own[..., None], flight(), np.nan)


@pytest.mark.parametrize(
    "name", ["dump.{rank}.{step}", "p_{step}_{rank}.dump", "dump.{rank}", "processor{rank}/dump{step}.case"]
)
@pytest.mark.parametrize("ghosts", [0, 1])
def test_the_files_of_ranks_are_joined(name, ghosts):
    for rank in (0, 1):
        for points, step in zip(of_rank(rank, ghosts), STEPS, strict=True):
            path = Path("in", name.format(rank=rank, step=step))
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a") as file:
                file.write(dump_of(points[None], [step]))
    np.testing.assert_array_equal(only_run("in").positions, flight())


def test_a_piece_that_is_missing_is_named_unless_it_is_of_the_last_frame(tmp_path, capsys):
    Path("in").mkdir()
    for rank in (0, 1):
        for points, step in zip(of_rank(rank), STEPS, strict=True):
            Path(f"in/dump.{rank}.{step}").write_text(dump_of(points[None], [step]))
    Path("in/dump.1.1100").unlink()
    np.testing.assert_array_equal(only_run("in", output="short").positions, flight(11))
    Path("in/dump.0.500").unlink()
    assert "in/dump.0.500: is missing" in refusal(capsys, tmp_path, "in", "--split=train")


def test_the_parts_that_a_pvd_file_lists_are_joined():
    pytest.importorskip("vtkmodules")
    entries = []
    for frame, points in enumerate(flight()):
        for part, rows in enumerate([IDS[:20], IDS[20:]]):
            write_vtk(f"in/p{part}_{frame}.vtk", points[rows], {"id": rows - rows[0]})
            entries.append(f'<DataSet timestep="{frame / 4}" part="{part}" file="p{part}_{frame}.vtk"/>')
    Path("in/all.pvd").write_text(f"<VTKFile><Collection>{''.join(entries)}</Collection></VTKFile>")
    dataset = converted("in", "--split=train")
    np.testing.assert_array_equal(dataset.read("train")[0].positions, flight())
    assert dataset.metadata.dt == 0.25


def test_series_with_the_same_ids_are_phases_or_runs_as_the_user_says(tmp_path, capsys):
    phases = [flight()[:, :18], flight()[:, 18:]]
    for number, positions in enumerate(phases, start=1):
        write_frames("in", positions, columns={"id": IDS[:18]})
        for frame in range(12):
            Path(f"in/p{frame}.csv").rename(f"in/Fluid_{number}_{frame}.csv")
    line = refusal(capsys, tmp_path, "in", "--split=train")
    assert "pass --join;" in line
    run = only_run("in", "--join", output="joined")
    np.testing.assert_array_equal(run.positions, flight())
    assert run.particle_types.tolist() == [0] * 18 + [1] * 18
    runs = converted(*shlex.split(line.partition("patterns: ")[2]), "--split=train").read("train")
    np.testing.assert_array_equal([run.positions for run in runs], phases)


def test_a_boundary_that_is_written_once_joins_every_frame():
    write_frames("in", flight())
    floor = flight()[0, ::6] - [0, 0.1]
    np.savetxt("in/boundary0.csv", floor, "%.17g", ",", header="x,y", comments="")
    run = only_run("in/p*.csv", "in/boundary0.csv", "--join")
    np.testing.assert_array_equal(run.positions, np.hstack([flight(), np.tile(floor, (12, 1, 1))]))
    assert run.moving.tolist() == [True] * 36 + [False] * 6


def test_boxes_meshes_and_copies_beside_the_frames_are_listed_and_passed_over(capsys):
    pytest.importorskip("vtkmodules")
    head = "# vtk DataFile Version 3.0\nx\nASCII\nDATASET"
    sides = "".join(f"{axis}_COORDINATES 2 double\n0 1\n" for axis in "XYZ")
    for points, step in zip(flight(), STEPS, strict=True):
        write_vtk(f"post/chute_{step}.vtk", points, {"id": IDS})
        Path(f"post/dump{step}.chute").write_text(dump_of(points[None], [step]))
        Path(f"post/dump{step}.stl").write_text("solid LIGGGHTS_STL_EXPORT\nendsolid\n")
        Path(f"post/chute_{step}_boundingBox.vtk").write_text(f"{head} RECTILINEAR_GRID\nDIMENSIONS 2 2 2\n{sides}")
        triangle = "POINTS 3 float\n0 0 0 1 0 0 0 1 0\nPOLYGONS 1 4\n3 0 1 2\n"
        Path(f"post/mesh_{step}.vtk").write_text(f"{head} POLYDATA\n{triangle}")
    np.savez("post/results.npz", front=[1, 2])
    Path("post/timing.csv").write_bytes("a,b\n".encode("utf-16"))
    np.testing.assert_array_equal(only_run("post").positions, flight())
    [listed] = re.findall("Files not used: .*", capsys.readouterr().out)
    for name in ("chute_0.vtk", "dump0.stl", "chute_0_boundingBox.vtk", "mesh_0.vtk", "results.npz", "timing.csv"):
        assert name in listed
    assert ".chute" not in listed


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("CELL", ("KRATOS_ELEMENT_ID", "MP_MATERIAL_ID", "MP_MASS")),
        ("POINT", ("material_point_id", "material_id", "mass_solid")),
    ],
    ids=["kratos", "anura"],
)
def test_the_arrays_of_mpm_codes_give_ids_types_and_masses(kind, names):
    pytest.importorskip("vtkmodules")
    values = np.where(IDS < 6, 2, 1)
    for frame, points in enumerate(flight()):
        order = np.random.default_rng(frame).permutation(36)
        arrays = dict(zip(names, [order, values[order], values[order]], strict=True))
        write_vtk(f"in/MPM_Material_0_{10 * frame}.vtk", points[order], arrays, kind)
    run = only_run("in")
    np.testing.assert_array_equal(run.positions, flight())
    np.testing.assert_array_equal([run.particle_types, run.mass], [values, values])


@pytest.mark.parametrize(
    ("names", "numbers"),
    [
        ([f"p_{time}.csv" for time in (0.25, 0.5, 0.75, 1.0)], {"p_*.csv": [0.25, 0.5, 0.75, 1]}),
        ([f"p_{step / 10}.csv" for step in range(30)], {"p_*.csv": [step / 10 for step in range(30)]}),
        ([f"p_{time:g}.csv" for time in (0, 0.5, 1, 1.5)], {"p_*.csv": [0, 0.5, 1, 1.5]}),
        ([f"p2d_{step:03}_t{step / 4:.2f}.h5" for step in range(6)], {"p2d_*_t0.00.h5": list(range(6))}),
        (
            [f"d.{rank}.{step}" for rank in range(5) for step in (0, 50, 100)],
            {f"d.{k}.*": [0, 50, 100] for k in range(5)},
        ),
        (
            [f"p_{step:02}_{rank}.vtu" for rank in range(4) for step in range(3)],
            {f"p_*_{k}.vtu": [0, 1, 2] for k in range(4)},
        ),
    ],
)
def test_the_frames_number_is_found_among_those_in_a_name(names, numbers):
    series = by_frame_number([Path(name) for name in names])
    if "p2d" in names[0]:
        assert [[file.name for _, file in sorted(files.items())] for files in series.values()] == [names]
    else:
        assert {pattern: sorted(files) for pattern, files in series.items()} == numbers


def test_lagrangebench_has_three_periodic_flags_in_2d():
    Path("in").mkdir()
    with h5py.File("in/train.h5", "w") as file:
        file.create_group("00000").update(position=flight(), particle_type=[0] * 36)
    fields = helpers.metadata().to_dict() | {"periodic_boundary_conditions": [True, False, True]}
    Path("in/metadata.json").write_text(json.dumps(fields))
    dataset = Dataset("in")
    np.testing.assert_array_equal(dataset.split("train")[0].positions, flight())
    assert dataset.metadata.periodic == [True, False]


def test_an_npz_dataset_gives_geoelements_its_input_widths():
    write_frames("in", flight(), columns={"phi": IDS})
    fields = converted("in", "--split=train", "--format=npz", "--material_fields=phi").metadata.source
    assert (fields["nnode_in"], fields["nedge_in"]) == (31, 3)


def test_the_ranks_and_restarts_of_several_runs_in_one_folder_are_told_apart():
    Path("in").mkdir()
    for run, shift in enumerate([0, 0.1]):
        for part, frames in enumerate([slice(0, 7), slice(6, 12)]):
            for rank in (0, 1):
                Path(f"in/run{run}.part{part}.{rank}").write_text(dump_of(of_rank(rank)[frames] + shift, STEPS[frames]))
    runs = converted("in", "--split=train").read("train")
    np.testing.assert_array_equal([run.positions for run in runs], [flight(), flight() + 0.1])
