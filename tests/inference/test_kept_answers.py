"""Work is done once, and what is kept is never stale."""

import csv
import os
import shutil
from pathlib import Path

import openpyxl
import pytest
import tiny
import trimesh

import pcmamba
from pcmamba.inference import cache, file_jobs
from pcmamba.models.file import load_model, write_tensors
from pcmamba.report import results
from pcmamba.scans.write import write_ply


@pytest.fixture
def scans(tmp_path):
    return tiny.write_classes(tmp_path / "scans", 2, ["ball", "rod"])


@pytest.fixture(params=[-1, 3600], ids=["settled", "fresh"])
def read(request, monkeypatch):
    """The names of the files that are classified."""
    monkeypatch.setattr(cache, "SETTLED_SECONDS", request.param)
    names, original = [], file_jobs.read_listed
    monkeypatch.setattr(
        file_jobs,
        "read_listed",
        lambda file, **how: names.append(file.stem) or original(file, **how),
    )
    return names


def test_only_new_content_is_classified(run, scans, read):
    before = set(scans.rglob("*"))
    first = pcmamba.classify(scans, run)
    again = pcmamba.classify(scans, run)
    assert len(read) == 4 and list(map(dict, again)) == list(map(dict, first))
    assert (again[0].features == first[0].features).all() and set(scans.rglob("*")) == before

    read.clear()
    (scans / "rod/rod-0.ply").rename(scans / "rod/renamed.ply")
    status = (ball := scans / "ball/ball-0.ply").stat()
    ball.write_bytes(tiny.write_shape(scans.parent / "other.ply", "slab").read_bytes())
    os.utime(ball, ns=(status.st_atime_ns, status.st_mtime_ns))
    rows = pcmamba.classify(scans, run)
    assert ball.stat().st_size == status.st_size and read == ["ball-0"]
    assert [row.label for row in rows] == ["slab", "ball", "rod", "rod"]
    assert rows[2].file.endswith("renamed.ply")


def test_other_weights_other_code_and_damage_start_afresh(
    run, scans, read, empty_cache, monkeypatch
):
    file, model = scans / "rod/rod-0.ply", Path(shutil.copy(run / "model.safetensors", scans))
    assert pcmamba.classify(file, model)[0].label == "rod"
    stored = load_model(model)
    stored.network.output.bias.data[0] += 1000
    write_tensors(model, stored.network.state_dict(), stored.card)
    assert pcmamba.classify(file, model)[0].label == "ball"
    monkeypatch.setattr(cache, "_software", lambda: ["another release"])
    pcmamba.classify(file, model)
    for entry in empty_cache.glob("answers/*/*"):
        entry.write_bytes(entry.read_bytes().replace(b'"label": "ball"', b'"label": "slab"'))
    assert pcmamba.classify(file, model)[0].label == "ball" and len(read) == 4


def test_a_scan_whose_coordinates_lie_in_another_file(run, tmp_path):
    def export(sides, names):
        files = trimesh.exchange.gltf.export_gltf(trimesh.creation.box(sides), merge_buffers=True)
        for name in filter(names, files):
            (tmp_path / name).write_bytes(files[name])
        return pcmamba.classify(tmp_path / "model.gltf", run)[0].length

    assert export((1, 1, 2), bool) == pytest.approx(2, 0.01)
    assert export((1, 1, 5), lambda name: name.endswith(".bin")) == pytest.approx(5, 0.01)


@pytest.mark.parametrize("place", ["off", "rod/rod-0.ply/under"])
def test_without_a_cache_all_is_done_again(run, scans, read, monkeypatch, place):
    monkeypatch.chdir(scans)
    monkeypatch.setenv("PCM_CACHE", place)
    assert all(row.label for _ in range(2) for row in pcmamba.classify(scans, run))
    assert len(read) == 8


def test_results_keep_the_catalogue_and_lead_to_their_files(pcm, run, scans):
    Path("list.csv").write_text("Datei;Teil;Fund;verdict\nball-0;ROD;007;=1+1\n", "utf-8")
    columns = "--labels", "list.csv", "--file-column", "Datei", "--label-column", "Teil"
    for name in "a.csv", "a.xlsx", "a.xlsx":
        outcome = pcm("classify", "scans", "--model", run, *columns, "--csv", f"out/{name}")
        assert outcome.status == 0 and "label 'Teil'" in outcome.err
        assert "labelled 1 of these pieces, and the model agrees on 0" in outcome.err
    row, other, *_ = csv.DictReader(Path("out/a.csv").read_text("utf-8-sig").splitlines())
    assert (row["label"], row["your label"], other["your label"]) == ("ball", "rod", "")
    assert (row["Fund"], row["your verdict"]) == ("'007", "'=1+1") and str(run) in row["model"]
    assert Path("out", row["file"]).samefile("scans/ball/ball-0.ply")

    workbook = openpyxl.load_workbook("out/a.xlsx")
    cells = {top.value: cell for top, cell in zip(*workbook.active[1:2])}
    assert (cells["Fund"].value, cells["your verdict"].data_type) == ("007", "s")
    assert cells["P(ball)"].value == float(row["P(ball)"])
    workbook.save("out/a.xlsx")  # now it may hold somebody's work
    assert pcm("classify", "scans", "--model", run, "--csv", "out/a.xlsx").status == 2


def test_a_long_job_prints_a_summary(pcm, run, scans, monkeypatch):
    monkeypatch.setattr(results, "MOST_ROWS", 3)
    outcome = pcm("classify", scans, "--model", run)
    counts = [
        line.split()[1]
        for line in outcome.out.splitlines()
        if line[-3:].strip()[-1:] in set("-01234")
    ]
    assert ".ply" not in outcome.out and sum(map(int, counts)) == 4


def test_similar_pieces_and_second_scans(pcm, run, scans):
    found = pcm(
        "similar", scans / "rod/rod-0.ply", scans, "--model", run, "--count", 2, "--json"
    ).json
    assert [list(each) for each in found] == [["file", "piece", "similarity"]] * 2
    assert (
        found[0]["file"].endswith("rod-1.ply") and found[0]["similarity"] > found[1]["similarity"]
    )
    assert pcm("similar", scans).status == 2 and pcm("similar", "gone.ply", scans).status == 1

    dense = tiny.piece("box", 7, 12_000)
    write_ply("scans/first.ply", dense[:6000])
    write_ply("scans/second.ply", 1000 * dense[6000:, [1, 2, 0]])
    write_ply("scans/mirrored.ply", -dense[:6000])
    groups = pcm("similar", "scans", "--duplicates", "--json").json
    assert [[Path(file).stem for file in group] for group in groups] == [["first", "second"]]
