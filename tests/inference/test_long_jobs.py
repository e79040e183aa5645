"""However a batch ends, its finished rows are kept, and the program that called is as it was."""

import csv
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch

from pcmamba import load, ops, parallel
from pcmamba.api import classify as api
from pcmamba.inference import file_jobs as inference
from pcmamba.ops.backends import backend_for


@pytest.fixture
def scans(tmp_path):
    return tiny.write_classes(tmp_path / "scans", 5, ["rod"])


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


def before_third_file(monkeypatch, action):
    read = inference.read_listed

    def patched(file, **options):
        if file.stem == "rod-2":
            action()
        return read(file, **options)

    monkeypatch.setattr(inference, "read_listed", patched)


def raising(error):
    def action():
        raise error

    return action


def test_the_call_writes_the_commands_files(pcm, run, scans):
    outcome = pcm(
        "classify", scans, "--model", run, "--csv", "a.csv", "--report", "a.html", "--json"
    )
    rows = api.classify(scans, run, csv="b.csv", report=Path("b.html"))
    assert [dict(row) for row in rows] == outcome.json
    for suffix in "csv", "html":
        assert Path(f"a.{suffix}").read_bytes() == Path(f"b.{suffix}").read_bytes()


def test_ctrl_c_keeps_the_finished_rows(pcm, run, scans, monkeypatch):
    before_third_file(monkeypatch, raising(KeyboardInterrupt))
    outcome = pcm("classify", scans, "--model", run, "--csv", "a.csv", "--report", "a.html")
    assert outcome.status == 130 and "after 2 of 5" in outcome.err and "rod-1.ply" in outcome.out
    assert len(rows_of("a.csv")) == Path("a.html").read_text("utf-8").count("<article") == 2
    with pytest.raises(KeyboardInterrupt):
        api.classify(scans, run, csv="b.csv")
    assert len(rows_of("b.csv")) == 2


@pytest.mark.parametrize(
    "error, cause",
    [
        (MemoryError(), "this computer's memory"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), "this computer's memory"),
        (IndexError("out of range"), "IndexError: out of range"),
    ],
)
def test_one_files_fault_is_one_row(run, scans, monkeypatch, error, cause):
    before_third_file(monkeypatch, raising(error))
    rows = api.classify(scans, run)
    assert [row.label for row in rows] == ["rod", "rod", None, "rod", "rod"]
    assert cause in rows[2].error


def test_a_file_that_kills_its_worker_is_one_row(classifier, scans, monkeypatch):
    monkeypatch.setattr(parallel, "TRIAL_SECONDS", 0)
    monkeypatch.setattr(parallel, "WORKER_SECONDS", 1e-9)
    monkeypatch.setattr(parallel, "usable_cores", lambda: 2)

    def draw(scan, card):
        return os._exit(1) if scan.name.endswith("rod-4.ply") else b""

    *good, lost = classifier.classify_files(scans, draw)
    assert [row.label for row in good] == ["rod"] * 4 and "ended the process" in lost.error


def test_rows_are_saved_on_the_way_and_a_correction_meanwhile_stays(run, scans, monkeypatch):
    table = scans.parent / "a.csv"

    def correct():
        assert len(rows_of(table)) == 2
        table.write_bytes(table.read_bytes().replace(b'"rod"', b'"arm"'))

    monkeypatch.setattr(api, "SAVE_SECONDS", -1)
    before_third_file(monkeypatch, correct)
    api.classify(scans, run, csv=table)
    assert [row["label"] for row in rows_of(table)] == ["arm"] * 2
    assert [row["label"] for row in rows_of(table.with_stem("a-2"))] == ["rod"] * 5


def test_a_closed_pipe_loses_no_row(run, scans):
    reader, writer = os.pipe()
    os.close(reader)
    table = scans.parent / "a.csv"
    command = "-m", "pcmamba", "classify", scans, "--model", run, "--csv", table
    subprocess.run([sys.executable, *command], stdout=writer, stderr=writer, timeout=300)
    os.close(writer)
    assert len(rows_of(table)) == 5


@contextmanager
def float64_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("mode", [torch.no_grad, lambda: torch.autocast("cpu"), float64_default])
def test_the_callers_modes_change_nothing(run, scans, mode):
    expected = [dict(row) for row in api.classify(scans, run)]
    with mode():
        assert [dict(row) for row in api.classify(scans, run)] == expected


def host_state():
    return (
        random.getstate(),
        np.random.get_state()[1].tolist(),
        torch.get_rng_state().tolist(),
        torch.get_num_threads(),
        torch.is_grad_enabled(),
        np.geterr(),
        backend_for(torch.device("cpu"), ("numba",)),
    )


def test_the_callers_state_is_as_before(run, scans):
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    with ops.use_backend("reference"):
        before = host_state()
        api.classify(scans, run, backend="numba", report=scans.parent / "a.html")
        after = host_state()
    torch.set_num_threads(threads)
    assert after == before


def test_two_threads_get_the_same_rows(run, scans):
    expected, before = [dict(row) for row in api.classify(scans, run)], host_state()
    with ThreadPoolExecutor(2) as pool:
        both = list(pool.map(lambda _: api.classify(scans, run), range(2)))
    assert [[dict(row) for row in rows] for rows in both] == [expected] * 2
    assert host_state() == before


@pytest.mark.parametrize("model", ["bundled", "tiny"])
def test_files_that_share_a_call_get_the_very_results_that_they_get_alone(
    model, run, scans, monkeypatch
):
    (scans / "rod" / "rod-1.ply").write_text("not a scan")
    classifier = load("bundled" if model == "bundled" else run, "cpu")
    files = sorted(scans.rglob("*.ply"))
    alone = [next(classifier.classify_files(file)) for file in files]
    monkeypatch.setattr(parallel, "usable_cores", lambda: 1)
    monkeypatch.setattr(parallel, "TRIAL_SECONDS", 0)
    monkeypatch.setattr(parallel, "WORKER_SECONDS", 1e-12)
    together = list(classifier.classify_files(files))
    assert [row.error for row in together] == [row.error for row in alone]
    assert [row.probabilities for row in together] == [row.probabilities for row in alone]
    assert [row.shares for row in together] == [row.shares for row in alone]
