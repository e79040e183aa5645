import pytest

from pcmamba.scans.documents import is_document


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    "heading, row, expected",
    [
        ("", "0.5 -1e-3 .25", False),
        ("X;Y;Z", "0,5;1,25;3,0", False),
        ("# Exported on 3 May\n1000", "1 2 3 255 0 0", False),
        ("Point,Easting,Northing,Height,Code", "P17,500000.1,5800000.2,400.3,RIM", False),
        ("", "P17,500000.1,5800000.2,400.3,RIM", False),
        ("file,label", "a.ply,arm", True),
        ("", "a.ply,12.5,8.1,3.3", True),
        ("编号,部位,长,宽,高", "17,手臂,12.5,8.1,3.3", True),
        ("Notes", "Found in pit 2 on 3 May.", True),
    ],
)
def test_catalogues_and_notes_are_told_from_points(tmp_path, heading, row, expected, encoding):
    if encoding == "utf-16" and not row.isascii():
        encoding = "gbk"
    (file := tmp_path / "a.txt").write_text(f"{heading}\n" + f"{row}\n" * 40, encoding)
    assert is_document(file) == expected
