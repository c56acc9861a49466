"""Tables of text as solvers and spreadsheets write them, and the names of their columns."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gns_kan
from gns_kan.data.conversion import readers
from gns_kan.data.conversion.readers.text import read_text_table
from gns_kan.data.conversion.tables.plain_numbers import parse_plain_numbers
from gns_kan.runtime.errors import InputError
from tests.data.converting import converted, dump_of, flight, only_run, refusal, write_frames

pytestmark = pytest.mark.usefixtures("here")
IDS = np.arange(36)


def rewrite(folder, change):
    for file in Path(folder).iterdir():
        file.write_text(change(file.read_text()))


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "sep=;\n" + text.replace(",", ";").replace(".", ","),
        lambda text: "Collapse of a column,,\nExported on 4 January\n\n" + text + "\nSource: our own solver\n",
        lambda text: text.replace("x,y,id\n", "x,y,id\nm,m,-\n"),
        lambda text: text.replace("x,y,id\n", "x,y,id\n[m],[m],\n"),
        lambda text: "# made by hand\n# " + text.replace(",", " "),
        lambda text: text.replace("\n", ",\n").replace("id,", "id"),
        lambda text: re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', text),
        lambda text: text.replace("x,y,id", "Pos.x [m],Pos.y [m],Idp"),
        lambda text: text.replace("x,y,id", "Points_0,Points_1,Particle Identifier"),
    ],
    ids=["sep", "title", "units", "bracketed units", "comments", "last comma", "quoted", "dotted", "paraview"],
)
def test_a_table_as_people_save_it_gives_the_same_values(change):
    write_frames("in", flight(), columns={"id": IDS})
    rewrite("in", change)
    np.testing.assert_array_equal(only_run("in").positions, flight())


def test_a_row_of_units_counts_as_the_columns_units():
    write_frames("in/a", flight())
    write_frames("in/b", 1000 * flight(seed=1))
    rewrite("in/b", lambda text: text.replace("x,y\n", "x,y\nmm,mm\n"))
    rewrite("in/a", lambda text: text.replace("x,y\n", "x,y\nm,m\n"))
    np.testing.assert_allclose(converted("in", "--split=train").read("train")[1].positions, flight(seed=1))


def test_the_lines_above_the_headings_of_dualsphysics_give_the_time():
    Path("in").mkdir()
    for frame, points in enumerate(flight()):
        head = f"TimeStep [s];Np;Nbound;Nfixed;Nfluid\n{frame * 0.0025:.6f};36;0;0;36\n\n"
        rows = "".join(f"{x};0;{z};{k};3;\n" for k, (x, z) in enumerate(points))
        Path(f"in/PartFluid_{frame:04d}.csv").write_text(f"{head}Pos.x [m];Pos.y [m];Pos.z [m];Idp;Type;\n{rows}")
    dataset = converted("in", "--split=train")
    [run] = dataset.read("train")
    np.testing.assert_array_equal(run.positions, flight())
    assert dataset.metadata.dt == pytest.approx(0.0025)
    assert run.moving.all()


def test_a_bad_cell_is_named_by_its_line_and_column(tmp_path, capsys):
    write_frames("in", flight())
    lines = Path("in/p4.csv").read_text().splitlines()
    lines[9] = "0.5,#DIV/0!"
    Path("in/p4.csv").write_text("\n".join(["A title", "", *lines, ""]))
    assert "in/p4.csv, line 12: y is '#DIV/0!', expected a number" in refusal(capsys, tmp_path, "in", "--split=train")


@pytest.mark.parametrize(
    ("cells", "values"),
    [(["1,234.5", "2.5"], [1234.5, 2.5]), (["1.234,5", "2,5"], [1234.5, 2.5]), (["\u22121.5", "1D3"], [-1.5, 1000])],
)
def test_the_decimal_mark_follows_from_the_cells(cells, values):
    Path("a.tsv").write_text("".join(f"{cell}\t1\n" for cell in ["x", *cells]).replace("x\t1", "x\ty"))
    assert read_text_table(Path("a.tsv"))[0]["x"].tolist() == values


def test_a_comma_that_may_group_thousands_is_not_guessed():
    Path("a.csv").write_text('run,E\na,"1,250"\nb,"2,500"\n')
    with pytest.raises(InputError, match=r"line 2: E is 1,250, which may be 1250\.0 or 1\.25"):
        read_text_table(Path("a.csv"))[0].parse(["E"])


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    values=st.lists(st.tuples(*[st.floats(-1e12, 1e12)] * 3), min_size=3, max_size=8),
    delimiter=st.sampled_from([",", ";", "\t", " ", ", "]),
    above=st.sampled_from(["", "A title\n", "# a b\n\n"]),
    end=st.sampled_from(["\n", "\r\n"]),
)
def test_any_numbers_come_back_exactly(tmp_path_factory, values, delimiter, above, end):
    path = tmp_path_factory.getbasetemp() / "numbers.csv"
    path.write_bytes((above + end.join(delimiter.join(map(str, row)) for row in ["xyz", *values])).encode())
    columns = read_text_table(path)[0].parse("xyz")
    np.testing.assert_array_equal(np.column_stack([columns[axis] for axis in "xyz"]), values)


def test_the_columns_flag_gives_any_column_a_role(tmp_path, capsys):
    sizes = np.linspace(0.004, 0.008, 36)
    further = {"tag": IDS[::-1], "kind": IDS % 2, "kg": 1 + IDS, "d": sizes, "clock": 0.5 * np.arange(12)[:, None]}
    write_frames("in", flight(), ["across", "up"], further)
    assert "only across, up, tag, kind, kg, d, clock; pass --columns x=NAME y=NAME" in refusal(capsys, tmp_path, "in")
    named = ["x=across", "y=UP", "--columns", "id=tag", "type=kind", "mass=kg", "diameter=d", "time=clock"]
    dataset = converted("in", "--split=train", "--columns", *named)
    [run] = dataset.read("train")
    np.testing.assert_array_equal(run.positions, flight()[:, ::-1])
    np.testing.assert_array_equal([run.particle_types, run.mass, run.radius], np.fliplr([IDS % 2, 1 + IDS, sizes / 2]))
    assert dataset.metadata.dt == 0.5


def test_columns_without_headings_go_by_their_numbers(tmp_path, capsys):
    write_frames("in", flight(), columns={"id": IDS})
    rewrite("in", lambda text: text.partition("\n")[2])
    advice = refusal(capsys, tmp_path, "in").partition("as in ")[2].split()
    np.testing.assert_array_equal(only_run("in", *advice).positions, flight())


def test_two_names_for_one_role_are_taken_if_they_agree_and_else_named(tmp_path, capsys):
    write_frames("a", flight(), ["pos_x", "pos_y"], {"coord_x": flight()[..., 0]})
    np.testing.assert_array_equal(only_run("a", output="agreed").positions, flight())
    write_frames("b", flight(), ["pos_x", "pos_y"], {"coord_x": 2 * flight()[..., 0]})
    line = refusal(capsys, tmp_path, "b", "--split=train")
    assert "pos_x and coord_x could each be x" in line
    run = only_run("b", *line.partition("; pass ")[2].split())
    np.testing.assert_array_equal(run.positions, flight() * [2, 1])


@pytest.mark.parametrize(
    ("values", "dt"),
    [
        (300 + IDS / 10, None),
        (300, None),
        (300 + IDS * np.arange(12)[:, None], None),
        (np.arange(12)[:, None] / 4, 0.25),
    ],
    ids=["differs", "constant", "uniform at first", "a time"],
)
def test_a_column_t_is_a_time_only_if_it_behaves_as_one(values, dt):
    write_frames("in", flight(), columns={"id": IDS, "T": values})
    dataset = converted("in", "--split=train")
    np.testing.assert_array_equal(dataset.read("train")[0].positions, flight())
    assert dataset.metadata.dt == dt


def test_types_may_be_words_and_one_that_never_moves_is_a_wall():
    positions = flight()
    positions[:, :6] = positions[0, :6] - [0, 0.1]
    words = ["floor"] * 6 + ["sand", "gravel"] * 15
    Path("run.labels").write_text(dump_of(positions, range(12), type=words))
    dataset = converted("run.labels", "--split=train")
    assert dataset.metadata.type_names == {"floor": 3, "gravel": 0, "sand": 6}
    assert dataset.read("train")[0].particle_types.tolist() == [3] * 6 + [6, 0] * 15
    chosen = only_run("run.labels", "--types", "floor=1", "--kinematic_types", "gravel", output="chosen")
    assert chosen.particle_types.tolist() == [1] * 6 + [6, 3] * 15


def test_a_registered_reader_serves_convert_in_python(monkeypatch):
    monkeypatch.setattr(readers, "_READERS", list(readers._READERS))
    Path("run.Mine").write_bytes(flight().tobytes())

    @gns_kan.register_reader("*.mine")
    def read_mine(path):
        for frame, points in enumerate(np.fromfile(path).reshape(-1, 36, 2)):
            yield gns_kan.Table(columns={"x": points[:, 0], "y": points[:, 1]}, time=frame / 8)

    dataset = gns_kan.convert(Path("run.Mine"), "out", split="train", bounds=[0, "inf", 0, 1])
    np.testing.assert_array_equal(dataset.read("train")[0].positions, flight())
    assert (dataset.metadata.dt, dataset.metadata.walls) == (0.125, [[True, False], [True, True]])


def test_an_installed_package_adds_its_reader_to_the_command():
    Path("run.mine").write_bytes(flight().tobytes())
    Path("mine-1.dist-info").mkdir()
    Path("mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    Path("mine-1.dist-info/entry_points.txt").write_text("[gns_kan.readers]\nmine = mine\n")
    Path("mine.py").write_text(
        "import gns_kan, numpy\n@gns_kan.register_reader('*.mine')\ndef read(path):\n"
        "    for x, y in numpy.fromfile(path).reshape(-1, 36, 2).swapaxes(1, 2):\n"
        "        yield gns_kan.Table(columns={'x': x, 'y': y})\n"
    )
    program = f"import sys; sys.path.append({str(Path(__file__).parents[2])!r}); import gns_kan.commands as c; c.main()"
    subprocess.run([sys.executable, "-c", program, "convert", "run.mine", "--split=train", "--output_path=out"])
    np.testing.assert_array_equal(gns_kan.Dataset("out").read("train")[0].positions, flight())


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    cells=st.lists(
        st.from_regex(r"[-+]?[0-9]{0,9}\.?[0-9]{0,12}([eE][-+]?[0-9]{0,2})?[-x]?", fullmatch=True),
        min_size=2,
        max_size=2,
    ),
    delimiter=st.sampled_from([",", "\t", None]),
)
def test_the_quick_parser_gives_pythons_float_or_declines(cells, delimiter):
    values = parse_plain_numbers(
        (delimiter or " ").join([cells[0], "word", cells[1]]), 1, [True, False, True], delimiter
    )
    if values is not None:
        assert values[:, 0].tobytes() == np.array([float(cell) for cell in cells]).tobytes()


@pytest.mark.parametrize("number_format", ["%g", "%.7E", "%12.6f"])
def test_the_quick_parser_takes_what_solvers_print(number_format):
    numbers = np.random.default_rng(0).normal(size=(200, 2)) * np.logspace(-9, 6, 200)[:, None]
    rows = [f"{number_format % x} {number_format % y} \n" for x, y in numbers]
    np.testing.assert_array_equal(parse_plain_numbers("".join(rows), 200, [True, True], None).T, np.loadtxt(rows))
    for count, wanted in [(199, [True, True]), (201, [True, True]), (200, [True]), (200, [True, True, False])]:
        assert parse_plain_numbers("".join(rows), count, wanted, None) is None


def test_a_spreadsheets_error_in_the_first_column_is_no_comment():
    Path("a.csv").write_text('x,y,note\n1,2,"two\nlines"\n# a comment\n#N/A,3,\n4,5,\n')
    with pytest.raises(InputError, match="line 5: x is '#N/A'"):
        read_text_table(Path("a.csv"))[0].parse(["x"])


def test_a_huge_cell_is_named_by_its_line():
    Path("a.csv").write_text(f"x,y\n1,2\n3,{'z' * 200_000}\n4,5\n")
    with pytest.raises(InputError, match="line 3"):
        read_text_table(Path("a.csv"))[0].parse(["x", "y"])
