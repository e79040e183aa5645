import numpy as np
import pytest
from fuzzing import byte_edits, fuzz, with_bytes_edited, works_or_is_refused
from hypothesis import strategies as st

from pcmamba.errors import PcmError
from pcmamba.scans.formats import table
from pcmamba.scans.read import read_scan

POINTS = [[1.5, -2.25, 1234.5], [0.125, 4.5, 987.75], [-7.5, 8.25, 0.5]]


def rows(template, mark="."):
    lines = [template.format(*point, n=n + 1) for n, point in enumerate(POINTS)]
    return "\n".join(lines).replace(".", mark) + "\n"


TABLES = {
    "plain": rows("{} {} {}"),
    "padded, CRLF": rows("  {}\t {}   {} ").replace("\n", "\r\n"),
    "colours": rows("{}, {}, {}, 20, 30, {n}"),
    "count line": "3\n" + rows("{} {} {} -1035 97 59 38"),
    "two counted scans": "2\n1.5 -2.25 1234.5\n0.125 4.5 987.75\n1\n-7.5 8.25 0.5\n",
    "CloudCompare": "//X;Y;Z;Coord. Z\n3\n" + rows("{};{};{};9"),
    "title": "Pit 1 row 2 piece 3\n\n" + rows("{} {} {}"),
    "title that mentions the axes": "Columns are x y z\n" + rows("{} {} {}"),
    "any order": "Scan 7,,,,\nID,Z (mm),note,X (mm),Y (mm)\n" + rows('{n},{2},"a, b",{0},{1}'),
    "units row": "z,x,y\nm,m,m\n" + rows("{2},{0},{1}"),
    "commented header": "# r x y z\n" + rows("9 {} {} {}"),
    "surveyor's names": "Point,Northing,Easting,Elevation\n" + rows("P{n},{1},{0},{2}"),
    "Chinese": "\ufeff编号,X坐标,Y坐标,Z坐标\n" + rows("00{n},{},{},{}"),
    "point numbers": rows("{n} {} {} {}"),
    "point names": rows("P{n} {} {} {}"),
    "decimal commas": "sep=;\nx;y;z\n" + rows("{};{};{};", ","),
    "decimal commas and spaces": rows("{} {} {}", ","),
    "quoted decimal commas": rows('"{}"|"{}"|"{}"', ",").replace("|", ","),
    "thousands": rows('{},{},"{:,}"'),
    "German thousands": rows("{};{};{:_}", ",").replace("_", "."),
    "blank rows": ",,\nx,y,z\n\n" + rows("{},{},{}\n,,"),
    "totals": "id,x,y,z\n" + rows("{n},{},{},{}") + "Total,-5.875,10.5,2222.75\n",
    "German surveyor's names": "Zeit;Rechtswert;Hochwert;Höhe\n" + rows("7.{n};{};{};{}"),
    "three columns with other names": "a,b,c\n" + rows("{},{},{}"),
    "COLMAP": "#   POINT3D_ID, X, Y, Z, R, G, B, ERROR, TRACK[] as (IMAGE_ID, POINT2D_IDX)\n"
    "# Number of points: 3, mean track length: 1.5\n"
    + rows("7{n} {} {} {} 1 2 3 0.5 4 5").replace("5\n", "5 6 7\n", 1),
    "normals from Windows": "x y z nx ny nz\n" + rows("{} {} {} -1.#IND 1.#QNAN0 oops"),
    "footer": rows("{} {} {}") + "End of data\n",
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "points.csv"

    def read(text):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_scan(path)

    return read


@pytest.mark.parametrize("form", TABLES)
def test_reads_like_a_clean_table(read, form):
    assert read(TABLES[form]).vertices.tolist() == POINTS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("4\n" + rows("{} {} {}"), "incomplete.* 4 points"),
        ("2\n" + rows("{} {} {}"), "count line says 2"),
        ("1000000000\n" + rows("{} {} {}"), "limit"),
        (rows("{} {} {} 5") + "1.5 2.5 3", "line 4 has 3 columns"),
        ("#REF!,1.5,2.5\n" + rows("{},{},{}"), "line 1 has '#REF!'"),
        (rows("9{n} 20 30 {} {} {}"), "not clear which columns"),
        (rows("1 {} {} {}"), "not clear which columns"),
        (rows("7.{n} {:.3f} {:.3f} {:.3f}"), "not clear which columns"),
        ("temps;est;nord;cote\n" + rows("7.{n};{};{};{}"), "not clear which columns.*temps"),
        (rows("{},{},{}", ","), "commas separate columns or mark decimals"),
        ("x,y,z\n" + rows("{},{},{}", ","), "commas separate columns or mark decimals"),
        (rows("{} {} {}") + "\0" * 50, "cut short"),
        ("x,y,x,z\n" + rows("{},{},1,{}"), "twice"),
        ("x,y,intensity\n" + rows("{},{},{}"), "only two"),
        ("lat,lon,height\n" + rows("{},{},{}"), "latitude"),
        ("Point ID x y z\n" + rows("{n} {} {} {}"), "names 5 columns"),
        ("1,234\t987\t5\n12\t2,345\t6\n", "decimals or thousands"),
        ("file,label\na.ply,arm\n", "three numbers"),
        (rows("{} {} {}").encode("utf-16"), "UTF-8"),
    ],
)
def test_faults_and_doubts_are_named(read, text, cause):
    with pytest.raises(PcmError, match=f"points.csv: .*{cause}"):
        read(text)


@pytest.mark.parametrize(
    ("name", "text", "colour", "normal"),
    [
        ("a.xyzrgb", rows("{} {} {} 0.0 0.2 1.0"), [0, 51, 255], None),
        ("a.xyzn", rows("{} {} {} 0 0 1"), None, [0, 0, 1]),
        ("a.xyz", rows("{} {} {} 10 20 30"), [10, 20, 30], None),
        ("a.xyz", rows("{} {} {} 0.1 0.2 0.3"), None, None),
        ("a.pts", "3\n" + rows("{} {} {} 5 10 20 30"), [10, 20, 30], None),
        ("a.csv", "Nx,Ny,Nz,B,G,R,X,Y,Z\n" + rows("1,0,0,3,2,1,{},{},{}"), [1, 2, 3], [1, 0, 0]),
    ],
)
def test_colours_and_normals(tmp_path, name, text, colour, normal):
    (tmp_path / name).write_text(text)
    scan = read_scan(tmp_path / name)
    assert scan.vertices.tolist() == POINTS
    assert (None if scan.colours is None else scan.colours[0].tolist()) == colour
    assert (None if scan.normals is None else scan.normals[0].tolist()) == normal


def test_whole_numbers_between_commas_are_read_under_a_full_header(read):
    assert read("x,y,z,r,g,b\n1,2,3,4,5,6\n").vertices.tolist() == [[1, 2, 3]]


def test_missing_values_are_dropped_and_counted(read):
    scan = read("x,y,z\n1,,3\nNaN,2,3\n#N/A,2,3\n" + rows("{},{},{}"))
    assert (scan.vertices.tolist(), scan.dropped) == (POINTS, 3)


def test_line_numbers_carry_across_blocks(read, monkeypatch):
    monkeypatch.setattr(table, "CHARACTERS_AT_ONCE", 100)
    text = "x y z\n" + rows("{} {} {}") * 20
    assert read(text).vertices.tolist() == POINTS * 20
    with pytest.raises(PcmError, match="line 62 has 'oops'"):
        read(text + "1 oops 3\n")


@fuzz(200, form=st.sampled_from(list(TABLES)), edits=byte_edits)
def test_a_mutated_table_gives_finite_points_or_a_clear_error(tmp_path, form, edits):
    (file := tmp_path / "a.txt").write_bytes(with_bytes_edited(TABLES[form].encode(), edits))
    with works_or_is_refused():
        assert np.isfinite(read_scan(file).vertices).all()
