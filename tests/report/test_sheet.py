import base64
import io
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tiny
from PIL import Image

import pcmamba
from pcmamba.inference.result import Result
from pcmamba.report.sheet import draw_piece, write_sheet
from pcmamba.scans.scan import Scan


def test_the_sheet_is_whole_and_offline(pcm, run):
    for name in tiny.SHAPES:
        tiny.write_shape(f"scans/俑{name}.ply", name)
    outcome = pcm("classify", "scans", "gone.ply", "--model", run, "--report", "a.html", "--json")
    page = Path("a.html").read_text("utf-8")
    assert "a.html" in outcome.err and "gone.ply</bdi>: no such file" in page
    assert "Similar does not mean that they join" in page and "<script" not in page
    links = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert all(link.startswith("data:") or f'id="{link[1:]}"' in page for link in links)
    for row in outcome.json[:3]:
        article = page.partition(row["file"])[2].partition("</article>")[0]
        assert f"{100 * row['confidence']:.1f} %" in article or row["verdict"] == "unfamiliar"
        assert re.findall(r"<figcaption><b>(\w+)", article) == [row["label"]] * 3
        picture = base64.b64decode(re.search(r'base64,([^"]*)', article)[1])
        views = np.hsplit(np.asarray(Image.open(io.BytesIO(picture)).convert("L")), 3)
        assert all(0.02 < (view < 220).mean() < 0.8 for view in views)


def test_the_least_certain_come_first_and_names_stay_text(run, tmp_path):
    classifier = pcmamba.load(run)
    scan = Scan(tiny.shape("rod"))
    piece = replace(classifier.classify(scan), picture=draw_piece(scan, classifier.card))
    answers = [("confident", 0.99), ("unsure", 0.7), ("unfamiliar", 0.9), ("unsure", 0.4)]
    results = [
        replace(piece, file=f"<u>{n}", label="<u>", verdict=verdict, confidence=confidence)
        for n, (verdict, confidence) in enumerate(answers)
    ]
    classifier.classes = ["<u>"]
    write_sheet(tmp_path / "a.html", [*results, Result("<u>", error="<u>")], classifier)
    page = (tmp_path / "a.html").read_text("utf-8")
    assert re.findall(r"&lt;u&gt;(\d)", page) == list("2310") and "<u>" not in page
    unfamiliar = page.partition('<article class="unfamiliar">')[2].partition("</article>")[0]
    assert "<b>unfamiliar</b>" in unfamiliar and " %" not in unfamiliar
    assert "&lt;u&gt; <span>3</span>" in page  # it is not counted under its label


def test_without_a_gallery_the_sheet_says_why(pcm, run):
    shutil.copy(run / "model.safetensors", ".")
    scan = tiny.write_shape("a.ply", "rod")
    assert pcm("classify", scan, "--model", "model.safetensors", "--report", "a.html").status == 0
    page = Path("a.html").read_text("utf-8")
    assert "they stay in the run" in page and "<figure>" not in page


def test_a_sheet_of_failures_alone(pcm, run):
    assert pcm("classify", "gone.ply", "--model", run, "--report", "a.html").status == 1
    assert "1 file could not be classified" in Path("a.html").read_text("utf-8")


@pytest.mark.parametrize("display, message", [(":0", "needs Open3D"), ("", "needs a display")])
def test_view_says_what_is_missing_before_the_work(pcm, run, monkeypatch, display, message):
    if not display and sys.platform != "linux":
        pytest.skip("other systems always have a display")
    monkeypatch.setitem(sys.modules, "open3d", None)
    monkeypatch.setenv("DISPLAY", display)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    outcome = pcm("classify", tiny.write_shape("a.ply", "rod"), "--model", run, "--view")
    assert (outcome.status, outcome.out) == (1, "") and message in outcome.err
