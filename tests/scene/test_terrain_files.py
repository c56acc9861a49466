import numpy as np
import pytest
import rasterio
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

from gns_kan.mpm.families import FAMILIES
from gns_kan.rollout import load_scene
from gns_kan.runtime.errors import InputError
from gns_kan.scene.meshes import Mesh
from gns_kan.scene.shapes import Box
from gns_kan.scene.terrain_files import read_terrain
from tests import helpers

SOIL_3D = FAMILIES["soil-3d"].metadata
CORNER = np.array([512_000.0, 4_130_000.0])


def plane(plan):
    return 900 + (plan - CORNER) @ [-0.2, 0.05]


def nodes(count=6):
    plan = CORNER + 10 * np.indices([count, count]).reshape(2, -1).T
    return np.column_stack([plan, plane(plan)])


def geotiff(path, heights=None, crs="EPSG:32611", **options):
    heights = nodes()[:, 2].reshape(6, 6).T[::-1] if heights is None else heights
    place = rasterio.Affine(10, 0, CORNER[0] - 5, 0, -10, CORNER[1] + 55)
    with rasterio.open(path, "w", "GTiff", 6, 6, 1, crs, options.pop("transform", place), "float64", **options) as file:
        file.write(heights, 1)


def write(path):
    points = nodes()
    if path.suffix == ".tif":
        geotiff(path)
    elif path.suffix == ".asc":
        header = f"NCOLS 6\nNROWS 6\nXLLCENTER {CORNER[0]}\nYLLCENTER {CORNER[1]}\nCELLSIZE 10"
        np.savetxt(path, points[:, 2].reshape(6, 6).T[::-1], "%.3f", header=header, comments="")
    elif path.suffix in (".stl", ".obj"):
        mesh = trimesh.Trimesh(points[[0, 5, 30, 35]], [[0, 2, 1], [1, 2, 3]])
        mesh.export(path, file_type="stl_ascii" if path.suffix == ".stl" else "obj")
    elif path.name == "survey.csv":
        text = "\n".join(f"{k};{y:.2f};{x:.2f};{z:.2f}".replace(".", ",") for k, (x, y, z) in enumerate(points))
        path.write_text(f"Point;Northing;Easting;Elevation (m)\n{text}", "utf-8-sig")
    else:
        np.savetxt(path, np.random.default_rng(0).permutation(np.delete(points, [14] * (path.stem == "scattered"), 0)))
    return path


@pytest.mark.parametrize("name", ["a.tif", "a.asc", "a.stl", "a.obj", "grid.xyz", "scattered.txt", "survey.csv"])
def test_each_format_gives_the_same_ground_in_survey_coordinates(tmp_path, name):
    terrain = read_terrain(write(tmp_path / name), SOIL_3D)
    plan = CORNER + np.random.default_rng(0).uniform(0, 50, (200, 2))
    np.testing.assert_allclose(terrain.heights(plan), plane(plan), atol=1e-6)
    np.testing.assert_allclose(terrain.corners[:, :2], [CORNER, CORNER + 50])
    assert ("UTM zone 11N" in (terrain.crs or "")) == (name == "a.tif")


@pytest.mark.parametrize("name", ["asc", "stl", "xyz"])
def test_the_reference_files(shared, name):
    terrain = read_terrain(shared / "inputs" / "terrain_formats" / f"ground.{name}", SOIL_3D)
    plan = np.random.default_rng(0).uniform(0.01, 0.39, (50, 2))
    np.testing.assert_allclose(terrain.heights(plan), 0.1 + plan @ [-0.2, 0.05], atol=1e-6)


@pytest.mark.parametrize("text", ["0 30\n40 0", "x,z\n40,0\n0,30", "Distance [m]\tElevation [m]\n0\t30\n40\t0\n"])
def test_a_profile(tmp_path, text):
    (tmp_path / "profile.txt").write_text(text)
    np.testing.assert_allclose(
        read_terrain(tmp_path / "profile.txt", FAMILIES["soil-2d"].metadata).points, [[0, 30], [40, 0]]
    )


def test_cells_without_data_take_the_nearest_height(tmp_path):
    heights = np.full((6, 6), 7.0)
    heights[2:4, 1:] = -9999
    geotiff(tmp_path / "a.tif", heights, nodata=-9999)
    np.testing.assert_array_equal(read_terrain(tmp_path / "a.tif", SOIL_3D).grid, 7)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.tif", {"crs": "EPSG:4326"}, "not in metres"),
        ("a.tif", {"crs": "EPSG:2227"}, "not in metres"),
        ("a.tif", {"transform": rasterio.Affine(10, 1, 0, 1, -10, 0)}, "is turned"),
        ("a.tif", {"heights": np.zeros((6, 6)), "nodata": 0}, "has no heights"),
        ("a.tif", "<VRTDataset rasterXSize='2' rasterYSize='2'></VRTDataset>", "cannot be read as a grid"),
        ("a.asc", "ncols 3\nnrows 3\nxllcorner 0\nyllcorner 0\ncellsize 1\n1 2 3\n", "cannot be read as a grid"),
        ("a.stl", "solid\nendsolid", "no triangles"),
        ("a.xyz", "0 0 1 5\n1 0 1 5", "4 columns and no headings"),
        ("a.xyz", "0 0 1\n1 0 1\n2 0 1", "span no area"),
        ("a.csv", "x [ft],y [ft],z [ft]\n0,0,1\n1,0,1\n0,1,1", "ft"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name, content, cause):
    if isinstance(content, str):
        (tmp_path / name).write_text(content)
    else:
        geotiff(tmp_path / name, **content)
    text = "bodies: {a: {release: {polygon: [[0, 0], [9, 0], [0, 9]], depth: 2}}}\n"
    text += f"obstacles: {{g: {{terrain: {name}}}}}"
    with pytest.raises(InputError, match=rf"line 2: obstacles\.g\.terrain: .*{name}: .*{cause}"):
        load_scene(helpers.scene_file(tmp_path, text), helpers.scalable_simulator("soil-3d"))


@settings(max_examples=5)
@given(st.integers(0, 1000))
def test_a_mesh_s_distance_is_that_of_the_box_that_it_is(seed):
    random = np.random.default_rng(seed)
    size, turn = random.uniform(1, 10, 3), trimesh.transformations.random_rotation_matrix(random.random(3))
    turn[:2, 3] = CORNER
    points = random.uniform(-7, 7, (500, 3))
    found = Mesh(trimesh.creation.box(size, turn)).distance(points @ turn[:3, :3].T + turn[:3, 3])
    np.testing.assert_allclose(found, Box(np.outer([-0.5, 0.5], size)).distance(points), atol=0.03)


def test_a_release_lies_on_the_terrain_and_a_mesh_stands_in_it(tmp_path):
    write(tmp_path / "ground.tif")
    trimesh.creation.box(bounds=np.array([[35, 5, 880], [40, 45, 900]]) + np.append(CORNER, 0)).export(
        tmp_path / "dam.obj"
    )
    outline = (CORNER + np.array([[5, 10], [25, 10], [25, 40], [5, 40]])).tolist()
    text = f"bodies: {{a: {{release: {{polygon: {outline}, depth: 4}}}}}}\nparticles: 6000\n"
    text += "obstacles: {g: {terrain: ground.tif}, dam: {mesh: dam.obj}}"
    scene = load_scene(helpers.scene_file(tmp_path, text), helpers.scalable_simulator("soil-3d"))
    sites = scene.sites["a"]
    assert len(sites) == pytest.approx(6000, rel=0.1)
    assert len(sites) * scene.spacing**3 == pytest.approx(20 * 30 * 4, rel=0.1)
    assert np.abs(sites[:, 2] - plane(sites[:, :2]) - 2).max() < 2
    np.testing.assert_allclose(scene.metadata.bounds[:2], np.column_stack([CORNER, CORNER + 50]))
    assert [solid.name for solid in scene.solids[:3]] == ["g", "dam", "x_min"]
