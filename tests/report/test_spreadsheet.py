import csv
import os
import sys
from contextlib import chdir
from pathlib import Path

import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from pcmamba.inference.result import Result
from pcmamba.report.spreadsheet import write_table
from pcmamba.scans.own_files import is_results_csv, is_untouched_csv


def rows_of(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_names_survive_and_figures_match(pcm, run):
    scan = tiny.write_shape("头部/俑 01,a.PLY", "rod")
    outcome = pcm("classify", "头部", "gone.ply", "--model", run, "--csv", "new/a.csv", "--json")
    stored = Path("new/a.csv").read_bytes()
    assert stored.startswith(b"\xef\xbb\xbf") and stored.count(b"\r\n") == stored.count(b"\n") == 3
    good, bad = rows_of("new/a.csv")
    assert (good["file"], good["label"], good["error"]) == (f"../{scan}", "rod", "")
    for name, chance in outcome.json[0]["probabilities"].items():
        assert float(good[f"P({name})"]) == pytest.approx(chance, abs=5e-5)
    assert (bad["file"], bad["label"], bad["error"][:12]) == ("../gone.ply", "", "no such file")


@pytest.mark.parametrize("name", ["=1+1.ply", "-a.ply", "@a", "+a", " =a", "007", "1-2", "1.e57"])
def test_what_excel_would_convert_stays_text(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    write_table(tmp_path / "a.csv", [Result(name, name), Result("007.ply", "e")], [name])
    guarded, ordinary = rows_of(tmp_path / "a.csv")
    assert (guarded["file"], guarded["label"]) == (f"./{name}", f"'{name}")
    assert (ordinary["file"], ordinary["label"]) == ("007.ply", "e")


@given(st.text('=+-@\t\r\n",; 0a俑', min_size=1))
def test_any_name_comes_back_and_is_no_formula(tmp_path_factory, name):
    path = tmp_path_factory.getbasetemp() / "names.csv"
    with chdir(path.parent):
        write_table(path, [Result(name, name, error=name)], [name])
    (row,) = rows_of(path)
    assert row["file"].removeprefix("./") == name
    assert not any(text.startswith(tuple("=+-@\t\r")) for text in (*row, *row.values()))


def test_our_own_outputs_are_replaced_and_are_no_scans(pcm, run):
    tiny.write_shape("a.ply", "rod")
    Path("a.csv").touch()  # as `mktemp` leaves it
    for paths in ["."], ["."], ["a.ply", "a.csv", "a.html"]:
        outcome = pcm("classify", *paths, "--model", run, "--csv", "a.csv", "--report", "a.html")
        assert (outcome.status, len(rows_of("a.csv"))) == (0, 1)
    assert pcm("classify", ".", "--model", run).status == 0


@pytest.mark.parametrize("option", ["--csv", "--report"])
@pytest.mark.parametrize("target", ["a.ply", "catalogue.csv", "edited.csv", ".", "a.ply/under"])
def test_other_files_are_refused_before_the_work(pcm, run, option, target):
    tiny.write_shape("a.ply", "rod")
    Path("catalogue.csv").write_text("file,label,statue\r\na.ply,rod,7\r\n", "utf-8-sig")
    Path("edited.csv").write_text("file,label,confidence,verdict,notes\r\n", "utf-8-sig")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    outcome = pcm("classify", "a.ply", "--model", run, option, target)
    assert (outcome.status, outcome.out) == (2, "") and option in outcome.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_undecodable_and_control_characters_are_spelt_out(pcm, run):
    tiny.write_shape(os.fsdecode(b"\xd9\xb8\xff\x1b[2J.ply"), "rod")
    outcome = pcm("classify", ".", "--model", run, "--csv", "a.csv", "--report", "a.html")
    assert outcome.status == 0 and "\\udcff" in rows_of("a.csv")[0]["file"]
    for text in outcome.out, Path("a.html").read_text("utf-8"):
        assert "\\udcff\\x1b[2J.ply" in text


def test_an_unfamiliar_piece_has_no_label_to_count(tmp_path):
    write_table(tmp_path / "a.csv", [Result("a", "head", 0.99, verdict="unfamiliar")], ["head"])
    (row,) = rows_of(tmp_path / "a.csv")
    assert (row["label"], row["confidence"], row["verdict"]) == ("", "", "unfamiliar")


@pytest.mark.parametrize(
    "edit",
    [
        lambda table: table.replace(b'"rod"', b'"bar"', 1),
        lambda table: table + b'"c.ply","rod"\r\n',
        lambda table: b"".join(table.splitlines(keepends=True)[:-1]),
        lambda table: table.replace(b'"', b""),
    ],
)
def test_a_corrected_table_is_never_replaced(pcm, run, edit):
    scans = [tiny.write_shape(name, "rod") for name in ("a.ply", "b.ply")]
    command = "classify", *scans, "--model", run, "--csv", (table := Path("a.csv"))
    assert pcm(*command).status == 0 and is_untouched_csv(table)
    table.write_bytes(edited := edit(table.read_bytes()))
    assert (pcm(*command).status, table.read_bytes()) == (2, edited)
    assert is_results_csv(table) and not is_untouched_csv(table)


@pytest.mark.skipif(os.name == "nt", reason="links and pipes as POSIX has them")
def test_a_link_and_a_pipe_are_written_through(pcm, run):
    Path("link.csv").symlink_to("real.csv")
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    for target in "link.csv", "link.csv", "pipe":
        outcome = pcm("classify", tiny.write_shape("a.ply", "rod"), "--model", run, "--csv", target)
        assert outcome.status == 0
    assert Path("link.csv").is_symlink() and Path("pipe").is_fifo()
    assert os.read(reader, 10_000) == Path("real.csv").read_bytes()
    os.close(reader)
