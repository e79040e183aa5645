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
