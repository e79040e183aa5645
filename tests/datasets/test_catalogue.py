from pathlib import Path

import pytest
from fuzzing import byte_edits, fuzz, with_bytes_edited, works_or_is_refused
from hypothesis import strategies as st

from pcmamba.datasets.sources.catalogue import ScanFinder, read_catalogue

EXPECTED = {"pit 1/a.xyz": ("arm", "007"), "pit 1/b.xyz": ("head", "7")}
FORMS = {
    "plain": "file,label,statue\npit 1/a.xyz,arm,007\npit 1/b.xyz,head,7\n",
    "excel": "\ufeffPit 1, 2024;;\r\n;;\r\nStatue;Notes;File name;Label\r\n"
    '007;"worn;\r\nred";pit 1\\a.xyz;Arms\r\n;;;\r\n7;1,5;.\\pit 1\\b.xyz; HEAD \r\n;;Total;\r\n',
    "chinese": "文件名,部位,俑号\npit 1/a.xyz,手臂,007\npit 1/b.xyz,头部,7",
    "tabs": "Scan (path)\tType\tClass\tStatue ID\nA.XYZ\tclay\tarm\t007\nb\tclay\thead\t7\n",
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
        ("list.xlsx", "PK", "CSV UTF-8"),
    ],
)
def test_a_catalogue_that_cannot_be_read_is_a_clear_error(pcm, scans, name, text, cause):
    (scans / name).write_text(text, encoding="utf-8")
    result = pcm("prepare", "terracotta", scans / name)
    assert result.status == 1
    assert cause in result.err
    assert not Path("data/terracotta").exists()


def test_predictions_left_in_the_folder_are_not_taken_for_labels(pcm, scans):
    text = "file,label,confidence,verdict\na.xyz,leg,0.5,unsure\n"
    (scans / "results.csv").write_text(text, encoding="utf-8")
    assert pcm("prepare", "folder", scans, "--json").json["classes"] == ["pit 1"]


def test_two_catalogues_are_refused(pcm, scans):
    for name in "old.csv", "new.csv":
        (scans / name).write_text(FORMS["plain"], encoding="utf-8")
    assert "several catalogues (new.csv, old.csv)" in pcm("prepare", "terracotta", scans).err


@fuzz(200, form=st.sampled_from(list(FORMS)), edits=byte_edits)
def test_a_mutated_catalogue_gives_rows_or_a_clear_error(scans, form, edits):
    (file := scans / "list.csv").write_bytes(with_bytes_edited(FORMS[form].encode(), edits))
    finder = ScanFinder(scans, [scans / name for name in EXPECTED])
    with works_or_is_refused():
        for each in read_catalogue(file, "utf-8") or ():
            assert each.row > 1 and each.label == each.label.strip()
            assert all(found.is_file() for found in finder.find(each.file))
