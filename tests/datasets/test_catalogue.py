import csv
from pathlib import Path

import pytest
from fuzzing import byte_edits, fuzz, with_bytes_edited, works_or_is_refused
from hypothesis import strategies as st
from openpyxl import Workbook

import pcmamba
from pcmamba.datasets.sources import scan_finder
from pcmamba.datasets.sources.catalogue import catalogue_in
from pcmamba.datasets.sources.scan_finder import ScanFinder
from pcmamba.datasets.sources.tables import read_tables

EXPECTED = {"pit 1/a.xyz": ("arm", "007"), "pit 1/b.xyz": ("head", "7")}
FORMS = {
    "plain": "file,label,statue\npit 1/a.xyz,arm,007\npit 1/b.xyz,head,7\n",
    "excel": "\ufeffPit 1, 2024;;\r\n;;\r\nStatue;Notes;File name;Label\r\n"
    '007;"worn;\r\nred";pit 1\\a.xyz;Arms\r\n;;;\r\n7;1,5;.\\pit 1\\b.xyz; HEAD \r\n;;Total;\r\n',
    "chinese": "文件名,部位,俑号\npit 1/a.xyz,手臂,007\npit 1/b.xyz,头部,7",
    "tabs": "Scan (path)\tType\tClass\tStatue ID\nA.XYZ\tclay\tarm\t007\nb\tclay\thead\t7\n",
    "statue number": "File,Label,Statue Nr.\nscans/pit 1/a.xyz,arm,007\nb.xyz,head,7\n",
    "another computer": "file,label,statue\nD:\\dig\\pit 1\\a.xyz,arm,007\nfile,label,statue\n"
    "/Volumes/dig/Pit 1/b.xyz,head,7\n",
}


@pytest.fixture
def scans(write_scans):
    return write_scans(*EXPECTED)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_like_the_plain_one(pcm, scans, samples, form):
    (scans / "Catalogue.CSV").write_bytes(FORMS[form].encode())
    assert pcm("prepare", "terracotta", scans).status == 0
    assert {name: (s.label, s.group) for name, s in samples("terracotta").items()} == EXPECTED


def test_another_encoding_is_named_and_never_guessed(pcm, scans):
    (scans / "list.csv").write_bytes(FORMS["chinese"].encode("gbk"))
    refused = pcm("prepare", "terracotta", "scans/list.csv")
    assert refused.status == 1
    assert "--encoding gbk" in refused.err
    assert pcm("prepare", "terracotta", "scans/list.csv", "--encoding", "nope").status == 2
    read = pcm("prepare", "terracotta", "scans/list.csv", "--encoding", "gbk", "--json")
    assert read.json["classes"] == ["arm", "head"]


def test_each_bad_row_is_reported_with_its_number(pcm, scans, write_scans, samples):
    write_scans("pit 2/a.xyz", "pit 2/c.xyz", "pit 2/unlisted.xyz")
    rows = [
        "file,label,statue",
        "b.xyz,leg,unknown",
        "a.xyz,arm",
        "pit 3/c.xyz,arm",
        "c.xyz,",
        ",leg",
    ]
    (scans / "list.csv").write_text("\n".join(rows), encoding="utf-8")
    result = pcm("prepare", "terracotta", scans, "--json")
    assert result.status == 1
    assert [each["error"] for each in result.json["skipped"]] == [
        "row 3 of list.csv fits 2 files; write the folder and the extension.",
        "row 4 of list.csv names a file that is not there.",
        "row 5 of list.csv has no label.",
        "row 6 of list.csv names no file.",
    ]
    assert "Not in the catalogue, so left out: unlisted.xyz." in result.err
    assert samples("terracotta")["pit 1/b.xyz"].group == ""


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("list.csv", "a.xyz,arm,7\n", "no row has the headings"),
        ("list.csv", "file,label,Label\n", "two columns are headed 'label'"),
        ("list.csv", 'file,label\na.xyz,"arm\nb.xyz,leg\n', "row 2"),
        ("list.csv", 'file,label,notes\na.xyz,arm,"5 cm\nb.xyz,leg,\n', "row 2"),
        ("list.csv", "file,label\n", "nothing could be used"),
        ("list.xlsx", "PK", "not a workbook"),
        ("list.xls", "?", "save it as .xlsx"),
        ("list.csv", "Datei;Teil\na.xyz;Arm\n", "found 'Datei', 'Teil'. Name the columns"),
        ("list.csv", "file,label,statue\na.xyz,arm,7\nb.xyz,leg,\n", "row 3 has no statue"),
        ("list.csv", "file,label,From statue\na.xyz,arm,7\n", '--statue-column "From statue"'),
    ],
)
@pytest.mark.parametrize("named", [True, False])
def test_a_catalogue_that_cannot_be_read_is_a_clear_error(pcm, scans, name, text, cause, named):
    (scans / name).write_text(text, encoding="utf-8")
    result = pcm("prepare", "terracotta", scans / name if named else scans)
    assert result.status == 1
    assert cause in result.err
    assert not Path("data/terracotta").exists()


def test_a_table_that_names_no_scan_is_no_catalogue(pcm, scans):
    (scans / "weather.csv").write_text("day,sky\nMonday,grey\n", encoding="utf-8")
    result = pcm("prepare", "folder", scans, "--json")
    assert result.json["classes"] == ["pit 1"]
    assert "left out: weather.csv" in result.err


def test_columns_are_named_in_any_language_and_stay_named(pcm, scans, samples):
    text = "Datei;Körperteil;Type;Krieger\na.xyz;arm;clay;007\nb.xyz;head;clay;7\n"
    (scans / "Liste.csv").write_text(text, encoding="utf-8")
    columns = {"file_column": "datei", "label_column": "Körperteil"}
    with pytest.raises(pcmamba.PcmError, match=r"no column 'Kriger'.*'Krieger'"):
        pcmamba.prepare("terracotta", scans, **columns, statue_column="Kriger")
    pcmamba.prepare("terracotta", scans, **columns, statue_column="Krieger")
    result = pcm("prepare", "terracotta", scans)
    assert "file 'Datei', label 'Körperteil', statue 'Krieger'" in result.err
    assert {name: (s.label, s.group) for name, s in samples("terracotta").items()} == EXPECTED
    assert "no statue" in pcm("prepare", "terracotta", scans, "--statue-column", "none").err


def test_a_workbook_with_merged_statues_beside_its_own_export(pcm, scans, write_scans, samples):
    write_scans("pit 1/12.xyz")
    book = Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Finds")
    rows = [["Statue", "File", "Label"], [7, "a", "arm"], [None, 12, "leg"], [7.0, "b", "head"]]
    for row in rows:
        sheet.append(row)
    sheet["A2"].number_format = "000"
    sheet.merge_cells("A2:A3")
    book.save(scans / "finds.xlsx")
    expected = EXPECTED | {"pit 1/12.xyz": ("leg", "007")}
    for _ in range(2):
        assert pcm("prepare", "terracotta", scans).status == 0
        assert {name: (s.label, s.group) for name, s in samples("terracotta").items()} == expected
        (scans / "finds.csv").write_bytes(b"Statue,File,Label\n007,a,arm\n007,12,leg\n7,b,head\n")
    book.copy_worksheet(sheet)
    book.save(scans / "finds.xlsx")
    assert "several sheets" in pcm("prepare", "folder", scans / "finds.xlsx").err


def results(*labels, more=""):
    """What `classify` wrote when it took every piece for a leg, with the labels of the rows."""
    lines = [f"file,label,confidence,verdict,P(arm),P(leg){more}"]
    for name, label in zip("ab", labels):
        label, _, rest = label.partition(",")
        lines.append(f"scans/pit 1/{name}.xyz,{label},0.9,confident,0.1,0.9,{rest}")
    return "".join(f"{line}\r\n" for line in lines).encode()


@pytest.mark.parametrize("verdict", [b"verdict", b"renamed"])
def test_a_model_s_guesses_are_never_labels(pcm, scans, verdict):
    (scans / "results.csv").write_bytes(results("leg", "leg").replace(b"verdict", verdict))
    assert pcm("prepare", "folder", scans, "--json").json["classes"] == ["pit 1"]
    named = pcm("prepare", "terracotta", scans / "results.csv")
    assert (named.status, "only a model's guesses" in named.err) == (1, True)


def test_corrected_results_give_only_what_a_person_decided(pcm, scans, samples):
    (table := scans / "results.csv").write_bytes(results("arm", "leg"))
    assert "1 of the labels are yours, and 1 may be" in pcm("prepare", "terracotta", scans).err
    assert "unchecked guesses: 1" in pcm("prepare", "terracotta", table, "--name", "named").err
    assert {name: s.label for name, s in samples("named").items()} == {"pit 1/a.xyz": "arm"}
    table.write_bytes(results("head", "leg,x", more=",checked"))
    assert pcm("prepare", "terracotta", scans, "--json").json["classes"] == ["head", "leg"]


def test_two_catalogues_are_refused(pcm, scans):
    (scans / "old.csv").write_text(FORMS["plain"], encoding="utf-8")
    (scans / "new.csv").write_text(FORMS["plain"].replace("arm", "leg"), encoding="utf-8")
    assert "several catalogues (new.csv, old.csv)" in pcm("prepare", "terracotta", scans).err


def test_rows_that_share_a_file_name_take_linear_work(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(scan_finder, "folded", lambda text: calls.append(text) or text.lower())
    scans = [tmp_path / f"piece {number}" / "mesh.ply" for number in range(1000)]
    finder = ScanFinder(tmp_path, scans)
    for scan in scans:
        assert finder.find(f"D:\\dig\\{scan.parent.name}\\Mesh.ply") == [scan]
        assert len(finder.find("mesh.ply")) == 1000
    assert len(calls) < 10 * len(scans)


@fuzz(200, form=st.sampled_from(list(FORMS)), edits=byte_edits)
def test_a_mutated_catalogue_gives_rows_or_a_clear_error(scans, form, edits):
    (file := scans / "list.csv").write_bytes(with_bytes_edited(FORMS[form].encode(), edits))
    finder = ScanFinder(scans, [scans / name for name in EXPECTED])
    with works_or_is_refused():
        catalogue = catalogue_in(read_tables(file, "utf-8"), {}, file)
        for each in catalogue.listings if catalogue else ():
            assert each.row > 1 and each.label == each.label.strip()
            assert all(found.is_file() for found in finder.find(each.file))


def test_the_results_that_classify_really_writes(pcm, scans, samples):
    pcm("classify", "scans", "--csv", table := scans / "results.csv")
    assert "A model's guesses, so left out" in pcm("prepare", "folder", scans).err
    header, first, second = csv.reader(table.read_text(encoding="utf-8-sig").splitlines())
    first[1] = "arm" if first[1] == "head" else "head"
    with table.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=";").writerows([header, first, second])
    assert "1 of the labels are yours" in pcm("prepare", "terracotta", scans).err
    pcm("prepare", "terracotta", table)
    assert {name: s.label for name, s in samples("terracotta").items()} == {"pit 1/a.xyz": first[1]}
