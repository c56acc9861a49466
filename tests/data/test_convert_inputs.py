"""Files in other tools' layouts, from the shared data, against their values read another way."""

import numpy as np
import pytest

from tests.data.converting import converted, only_run, refusal

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.parametrize(
    ("name", "flags", "shape", "dt"),
    [
        ("lagrangebench2d", [], (12, 36, 2), 0.0004),
        ("pvd_parts", [], (12, 36, 2), 0.01),
        ("cbgeo_mpi", [], (12, 36, 2), None),
        ("two_bodies", ["--join"], (10, 32, 2), None),
        ("liggghts_vtk", [], (12, 36, 2), None),
        ("liggghts_stl", [], (12, 36, 2), None),
        ("kratos", [], (12, 36, 2), None),
        ("anura", [], (12, 36, 2), None),
        ("dualsphysics_csv", [], (10, 16, 2), 0.0025),
        ("dotted_columns", [], (10, 16, 2), None),
        ("paraview_two_ids", [], (10, 25, 2), None),
        ("csv_temperature", [], (12, 36, 2), None),
        ("lammps_labels", [], (12, 36, 2), None),
        ("dump_cut_short", ["--frames", 0, 19000], (20, 16, 2), None),
        ("dump_cut_short", [], (20, 16, 2), None),
        ("dump_restart_repeat", [], (21, 16, 2), None),
        ("mercury_data", [], (8, 4, 2), 0.0025),
        ("ply_frames", [], (8, 8, 3), None),
    ],
)
def test_each_layout_gives_its_particles_in_free_flight(shared, name, flags, shape, dt):
    """All were made so. A row in the wrong place, or a frame too many or too few, would bend a path."""
    dataset = converted(shared / "inputs" / name, "--split=train", *flags)
    [run] = dataset.read("train")
    assert (run.positions.shape, dataset.metadata.dt) == (shape, pytest.approx(dt))
    positions = run.positions[:].astype(float)
    bends = np.diff(positions, 3, axis=0)
    assert np.abs(bends).max() < (2e-4 if shape[1] == 36 else 2e-6)  # those of 36 particles are shaken a little
    assert np.abs(np.diff(positions, axis=0)).mean() > 1e-4
    if name in ("kratos", "anura"):
        assert (run.particle_types == 2).sum() == 6
        np.testing.assert_array_equal(run.mass, run.particle_types)
    if name == "paraview_two_ids":
        np.testing.assert_allclose(np.diff(positions[..., 0], axis=0), 5e-4, atol=1e-8)


def test_advice_keeps_what_was_skipped(shared, tmp_path, capsys):
    words = shared / "inputs" / "skip_advice_alternates", "--dim=2"
    assert refusal(capsys, tmp_path, *words, "--skip=force").endswith("--skip force step_context")
    assert np.isfinite(only_run(*words, "--skip", "force", "step_context").positions).all()


def test_dem2d_gets_its_frictions_and_radii(shared):
    dataset = converted(shared / "dem2d" / "valid", "--parameters=runs.csv", "--split=valid")
    table = np.loadtxt(shared / "dem2d" / "valid" / "runs.csv", str, delimiter=",", skiprows=1)
    for run, (name, friction) in zip(dataset.read("valid"), table, strict=True):
        rows = np.loadtxt(shared / "dem2d" / "valid" / name / "dump.lammpstrj.gz", skiprows=9, max_rows=len(run.radius))
        assert (run.run, run.parameters) == (name, {"friction": float(friction)})
        np.testing.assert_allclose(
            run.material, [[radius, float(friction)] for radius in rows[rows[:, 0].argsort(), 4]]
        )
