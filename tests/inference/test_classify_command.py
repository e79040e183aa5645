import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tiny

import pcmamba
from pcmamba.models import file as model_file
from pcmamba.scans.write import write_ply
from pcmamba.training.settings import resolve_settings


def test_good_files_survive_bad_ones(pcm, run):
    good = [tiny.write_shape(f"scans/{n}.ply", tiny.SHAPES[n % 3], n) for n in range(5)]
    Path("scans/cut.ply").write_bytes(good[0].read_bytes()[:5000])
    Path("scans/empty.ply").touch()
    outcome = pcm("classify", "scans", "--model", run, "--json")
    assert outcome.status == 1
    assert [row["label"] for row in outcome.json] == [*tiny.SHAPES, "ball", "rod", None, None]
    assert [bool(row["error"]) for row in outcome.json] == [False] * 5 + [True] * 2
    for words in "cut.ply: incomplete", "empty.ply: the file is empty", "2 of 7", str(run):
        assert words in outcome.err


def test_every_path_gets_one_row(pcm, run):
    tiny.write_shape("scans/a.ply", "rod")
    Path("bare").mkdir()
    rows = pcm("classify", "gone", "scans", "scans/a.ply", "bare", "--model", run, "--json").json
    assert [Path(row["file"]).name for row in rows] == ["gone", "a.ply", "bare"]
    assert "no such file" in rows[0]["error"] and "holds no scans" in rows[2]["error"]


def test_a_model_file_and_a_scan_are_enough(pcm, run):
    shutil.copy(run / "model.safetensors", "mine.safetensors")
    outcome = pcm("classify", tiny.write_shape("[red].ply", "rod"), "--model", "mine.safetensors")
    name, label, verdict, *_ = outcome.out.splitlines()[3].split()
    assert (outcome.status, name, label) == (0, "[red].ply", "rod")
    assert "Using mine.safetensors" in outcome.err and f"{verdict}: " in outcome.err


def test_the_default_is_the_bundled_model(pcm, run, monkeypatch):
    monkeypatch.setattr(model_file, "BUNDLED", run)
    outcome = pcm("classify", tiny.write_shape("a.ply", "slab"), "--json")
    assert outcome.json[0]["label"] == "slab" and "Using the bundled model" in outcome.err


def test_points_that_are_not_finite_are_counted(pcm, run):
    write_ply("a.ply", np.r_[tiny.shape("rod"), np.full((3, 3), np.nan)])
    outcome = pcm("classify", "a.ply", "--model", run, "--json")
    assert (outcome.status, outcome.json[0]["label"], outcome.json[0]["dropped"]) == (0, "rod", 3)
    assert "a.ply: left out 3" in outcome.err


@pytest.mark.parametrize(
    "options, message",
    [
        (["--device", "cuda:9"], "not on this machine"),
        (["--backend", "nmba"], "Did you mean 'numba'"),
        (["--up", "w"], "--up 'w'"),
        (["--category", "rod"], "a model that labels parts"),
        (["--csv", "x", "--report", "./x"], "its own file"),
    ],
)
def test_wrong_options(pcm, run, options, message):
    outcome = pcm("classify", tiny.write_shape("a.ply", "rod"), "--model", run, *options)
    assert (outcome.status, outcome.out) == (2, "") and message in outcome.err


def test_back_ends_agree(pcm, run):
    command = "classify", tiny.write_shape("a.ply", "box"), "--model", run, "--json"
    ours, plain = pcm(*command).json[0], pcm(*command, "--backend", "reference").json[0]
    assert ours["probabilities"] == pytest.approx(plain["probabilities"], abs=1e-4)


def test_a_truncated_model_file(pcm, run):
    Path("cut.safetensors").write_bytes((run / "model.safetensors").read_bytes()[:-100])
    outcome = pcm("classify", "a.ply", "--model", "cut.safetensors")
    assert outcome.status == 1 and "cut.safetensors: cut short" in outcome.err


def test_a_pre_trained_model_points_to_finetune(pcm):
    settings = resolve_settings("manbo-small", "shapenet", tiny.MANBO).model
    card = model_file.ModelCard(
        name="manbo-small", task="reconstruction", model=settings, handling={}
    )
    model_file.write_tensors(Path("encoder"), card.build().state_dict(), card)
    outcome = pcm("classify", "a.ply", "--model", "encoder")
    assert outcome.status == 2
    assert 'pcm finetune manbo-small --preset PRESET --from "encoder"' in outcome.err


def test_one_file_loads_no_heavy_library(run, tmp_path):
    scan = tiny.write_shape(tmp_path / "a.ply", "rod")
    command = "-X", "importtime", "-m", "pcmamba", "classify", scan, "--model", run, "--json"
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)[0]["label"] == "rod"
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    heavy = "matplotlib trimesh jinja2 sklearn joblib sympy torch._dynamo scipy.spatial PIL"
    assert "torch" in loaded and not loaded & set(heavy.split())


@pytest.mark.skipif(sys.platform != "linux", reason="measures memory as Linux reports it")
def test_a_mesh_of_four_million_vertices_fits_in_two_gigabytes(run, tmp_path):
    along, around = np.mgrid[:2000, :2000].astype(np.int32).reshape(2, -1)
    angle = around * np.float32(2 * np.pi / 1999)
    vertices = np.c_[along / np.float32(120), np.cos(angle), np.sin(angle)].astype(np.float32)
    corner = (2000 * along + around)[(along < 1999) & (around < 1999), None]
    faces = (corner + np.int32([0, 1, 2000, 1, 2001, 2000])).reshape(-1, 3)
    write_ply(scan := tmp_path / "rod.ply", vertices, faces)
    script = (
        "import sys, pcmamba; print(pcmamba.load(sys.argv[1], 'cpu').classify(sys.argv[2]).label);"
        "print(open('/proc/self/status').read().partition('VmHWM:')[2].split()[0])"
    )
    label, kilobytes = subprocess.check_output([sys.executable, "-c", script, run, scan]).split()
    scan.unlink()
    assert label == b"rod" and int(kilobytes) < 2e6


def test_everything_left_out_of_a_folder_is_named(pcm, run):
    tiny.write_shape("scans/pit/a.ply", "rod")
    np.savetxt("scans/b.txt", tiny.shape("rod"))
    rows = "".join(f"p{n}.ply,arm,{n},{n * 7 % 31},{n * n % 17}\n" for n in range(50))
    others = {
        "pit/set.json": "{}",
        "more.zip": "PK",
        "notes.txt": "Pit 2, dug in 1974.\nAsk about the arms.",
        "catalogue.csv": f"file,label,length,width,depth\n{rows}",
        ".hidden.ply": "",
    }
    for name, text in others.items():
        Path("scans", name).write_text(text)
    outcome = pcm("classify", "scans", "--model", run, "--json", "--report", "a.html")
    assert (outcome.status, [row["label"] for row in outcome.json]) == (0, ["rod", "rod"])
    assert "Left out 2 (a catalogue or notes)" in outcome.err
    for name in others:
        assert Path(name).name in outcome.err and Path(name).name in Path("a.html").read_text(
            "utf-8"
        )
    assert pcm("classify", "scans/catalogue.csv", "--model", run).status == 1


def test_scans_that_cannot_be_read_are_failures(pcm, run, monkeypatch):
    tiny.write_shape("scans/locked/a.ply", "rod")
    Path("scans/b.blend").write_text("BLENDER")
    scandir = os.scandir

    def refusing(path):  # as the system would; permissions do not bind root
        if Path(path).name == "locked":
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    outcome = pcm("classify", "scans", "--model", run, "--json")
    first, second = (row["error"] for row in outcome.json)
    assert outcome.status == 1 and "Blender" in first and "Permission denied" in second


def test_each_piece_gets_a_row_and_a_file_in_the_scans_coordinates_and_colours(pcm, run):
    ball, slab = tiny.shape("ball", points=4000), tiny.shape("slab", points=2000) / 2 + (3, 0, 0)
    floor = ball[:, 2].min() - 0.05
    table = np.random.default_rng(0).uniform((-3, -3, floor), (6, 3, floor), (9000, 3))
    points = np.r_[table, slab, ball] + (500_000, 5_800_000, 400)
    colours = np.random.default_rng(0).integers(256, size=points.shape)
    write_ply("scene.ply", points, colours=colours)
    for stem in "scene", "scene-2":  # the second run neither reads nor replaces the first one's
        outcome = pcm("classify", ".", "--model", run, "--out", "pieces", "--json")
        rows = outcome.json
        assert [(r["piece"], r["label"], r["removed"]) for r in rows] == [
            (1, "ball", ["table"]),
            (2, "slab", ["table"]),
        ]
        assert Path(rows[1]["output"]) == Path(f"pieces/{stem}.piece-2.ply")
    piece = pcmamba.read_scan(rows[1]["output"])
    assert np.array_equal(piece.vertices, points[9000:11000])
    assert np.array_equal(piece.colours, colours[9000:11000])
    shown = pcm("classify", "scene.ply", "--model", run)
    assert "scene.ply, piece 2" in shown.out and "set aside table" in shown.err
