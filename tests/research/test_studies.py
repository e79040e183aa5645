import threading
import time
from pathlib import Path

import pytest
import tiny

import pcmamba
from pcmamba.ablation.runs import PlannedRun, claimed
from pcmamba.ablation.study import read_study
from pcmamba.errors import UsageError
from pcmamba.report.latex import latex_table

SIZED = [*tiny.MLGTM, "epochs=1", "min_steps=1"]


def test_a_grid_runs_every_variant_at_every_combination(tmp_path):
    file = tmp_path / "grid.yaml"
    file.write_text("{model: m.yaml, grid: {lr: [0.1, 0.2], model.depth: [1, 2]}}")
    study = read_study(str(file))
    assert study.model == str(tmp_path / "m.yaml") and len(study.variants) == 4
    assert study.variants["lr=0.2 depth=1"].set == {"lr": 0.2, "model": {"depth": 1}}
    file.write_text("{grid: {lr: [1, 2]}, variants: {a: {set: {clip: 1}}, b: {}}}")
    variants = read_study(str(file)).variants
    assert list(variants) == ["a lr=1", "a lr=2", "b lr=1", "b lr=2"]
    assert variants["a lr=2"].set == {"clip": 1, "lr": 2}
    file.write_text(f"grid: { {key: [*range(100)] for key in 'abcdefgh'} }")
    with pytest.raises(UsageError, match="more than 1,000 variants"):
        read_study(str(file))


def test_a_run_that_another_command_holds_is_left_for_last_and_not_trained_twice(
    data, tmp_path, monkeypatch
):
    (study := tmp_path / "s.yaml").write_text("{model: mlgtm-small, variants: {plain: {}}}")
    options = {"preset": "terracotta", "data": data, "settings": SIZED, "seeds": 2}
    elsewhere = pcmamba.ablate(study, **options, out=tmp_path / "other")
    first, second = (tmp_path / "out/runs" / Path(run).name for run in elsewhere.rows[0].runs)
    trained, train, holding = [], PlannedRun.train, threading.Event()
    monkeypatch.setattr(PlannedRun, "train", lambda r, d: (trained.append(r.label), train(r, d)))

    def other_command():
        with claimed(first, wait=False):
            holding.set()
            deadline = time.monotonic() + 120
            while not (second / "result.json").exists() and time.monotonic() < deadline:
                time.sleep(0.05)
            Path(elsewhere.rows[0].runs[0]).rename(first)

    (thread := threading.Thread(target=other_command)).start()
    holding.wait()
    shared = pcmamba.ablate(study, **options, out=tmp_path / "out")
    thread.join()
    assert trained == ["plain, seed 1"]
    assert shared.rows[0].runs == [str(first), str(second)]
    assert shared.rows[0].scores == elsewhere.rows[0].scores


@pytest.mark.draws
def test_several_presets_make_one_table(pcm, data):
    Path("s.yaml").write_text("{model: mlgtm-small, seeds: 1, variants: {a_b: {}}}")
    for name, seed in ("one", 1), ("two", 2):
        Path(f"{name}.yaml").write_text(f"{{extends: terracotta, data: {data}, seed: {seed}}}")
    arguments = (
        "ablate",
        "s.yaml",
        "--preset=one.yaml",
        "--preset=two.yaml",
        *tiny.as_options(SIZED),
    )
    joint = pcm(*arguments, "--json").json
    rows = [result["rows"][0] for result in joint["results"]]
    cells = " & ".join(f"{100 * row[key]:.2f}" for row in rows for key in ("mean", "class_mean"))
    assert rf"a\_b & {cells} & " in Path(joint["folder"], "results.tex").read_text()
    assert "terracotta (2) OA" in pcm(*arguments).out
    assert b"/Type3" not in Path(joint["results"][0]["folder"], "results.pdf").read_bytes()


def test_a_name_stays_text_in_latex():
    table = latex_table(["a"], [[r"[\input{x}&50%"]], "$ ± 1")
    assert r"{[}\textbackslash{}input\{x\}\&50\% \\" in table
    assert r"\caption{\$ $\pm$ 1}" in table
