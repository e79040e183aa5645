import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
import torch
import yaml

import pcmamba
from pcmamba import registry
from pcmamba.errors import PcmError, UsageError
from pcmamba.inference.classifier import _loaded_once
from pcmamba.models.pointnet import PointNetSettings
from pcmamba.runs import Run
from pcmamba.training.settings import resolve_settings


def weights(run):
    return torch.cat([p.flatten() for p in pcmamba.load(run).network.parameters()])


def test_the_example_reaches_a_latex_table_and_an_edit_reruns_its_rows_alone(pcm, idea, data):
    study = yaml.safe_load((file := idea.with_name("study.yaml")).read_text())
    for name, variant in study["variants"].items():
        sized = tiny.QUICK if name == "deep sets" else tiny.MANBO
        variant.setdefault("set", {}).update(
            yaml.safe_load(s.replace("=", ": ")).popitem() for s in sized
        )
    file.write_text(yaml.safe_dump(study, sort_keys=False))

    def ablate():
        options = "--data", data, "--preset", "terracotta", "--seeds=1", "--set=epochs=1", "--json"
        result = pcm("--plugin", idea, "ablate", file, *options, "--set=min_steps=2").json
        return result, [cost["label"] for cost in result["costs"] if not cost["finished"]]

    result, trained = ablate()
    assert len(trained) == 5
    lines = Path(result["folder"], "results.tex").read_text().splitlines()
    assert r"    variant & OA (\%) & mAcc (\%) & parameters (M) & GMAC \\" in lines
    for row in result["rows"]:
        assert any(f"{row['variant']} & {100 * row['mean']:.2f} & " in line for line in lines)
    assert len({row["macs"] for row in result["rows"][:4]}) == 1
    own = result["rows"][-1]
    assert own["parameters"] == 4 * 128 + 2 * 129 * 128 + 256 + 129 * 3
    assert own["macs"] == 64 * (3 * 128 + 128 * 128) + 128 * 128 + 128 * 3
    baseline, *ideas = (weights(row["runs"][0]) for row in result["rows"][:4])
    assert not any(map(baseline.equal, ideas))  # each idea took effect

    assert ablate()[1] == []
    idea.write_text(idea.read_text().replace("0.7, 1", "0.5, 1"))
    assert ablate()[1] == [f"{name}, seed 0" for name in list(study["variants"])[1:]]


def test_an_own_model_serves_every_command(pcm, finetune, idea, data, forget):
    assert finetune("deep-sets", "model.width=8", plugin=idea).status == 0
    (use,) = Run("run").record.environment.plugins
    assert (use.kind, use.name, use.file) == ("model", "deep-sets", "idea.py")
    scan = tiny.write_shape("rod.ply", "rod")
    for command in (
        ("eval", "run"),
        ("classify", scan, "--model", "run", "--report", "sheet.html"),
        ("embed", "run", scan, "--out", "features.npz"),
        ("profile", "run", "deep-sets", "--tokens", 2),
    ):
        forget()
        assert pcm("--plugin", idea, *command).status == 0, command
    assert pcmamba.embed("run", scan).features.shape == (1, 8)
    again = finetune("deep-sets", "model.width=8", "start=run", plugin=idea, out="again")
    assert again.status == 0 and "Reset" not in again.err

    sent, expected = pickle.dumps(pcmamba.load("run")), pcmamba.load("run").classify(scan)
    forget()  # as in a worker
    _loaded_once.cache_clear()
    assert pickle.loads(sent).classify(scan).probabilities == expected.probabilities
    idea.write_text(idea.read_text() + "\n")
    assert "another version of idea.py" in pcm("--plugin", idea, "eval", "run").err


def test_a_file_that_names_a_plug_in_runs_no_code_and_says_what_to_pass(
    pcm, finetune, idea, forget
):
    assert finetune("manbo-small", "model.order=height", plugin=idea).status == 0
    assert (
        finetune("manbo-small", "loss=focal", "augment.extra=squash", plugin=idea, out="b").status
        == 0
    )
    forget()
    for file in idea, Path("idea.py"):
        file.write_text("open('ran', 'w')")
    Path("preset.yaml").write_text("{extends: terracotta, plugin: idea.py}")
    Path("model.yaml").write_text("{extends: deep-sets, plugin: idea.py}")
    for refused in (
        pcm("eval", "run"),
        pcm("classify", tiny.write_shape("a.ply", "rod"), "--model", "run/model.safetensors"),
        pcm("ablate", idea.with_name("study.yaml")),
        pcm("finetune", "manbo", "--preset", "preset.yaml"),
        pcm("profile", "model.yaml"),
        finetune("manbo-small", out="b", options=["--resume"]),
    ):
        assert (
            refused.status == 2
            and "pcm --plugin " in refused.err
            and "idea.py COMMAND" in refused.err
        )
    for setting in "loss=focal", "model.order=height", "augment.extra=[squash]":
        assert "--plugin FILE.py" in finetune("manbo-small", setting, out="c").err
    assert pcm("eval", "b").status == pcm("runs", "run", "b").status == 0  # which need no code
    assert not Path("ran").exists()


def test_plug_ins_reach_several_devices_from_a_file_and_from_a_script(idea, data, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(f"""
import torch, pcmamba, pcmamba.registry
pcmamba.registry.load_plugin({str(idea)!r})
open("started", "a").write("x")
pcmamba.register("loss", "own")(lambda x, y: 100 + torch.nn.functional.cross_entropy(x, y))
settings = {[*tiny.QUICK, "epochs=1", "min_steps=1", "loss=own"]}
pcmamba.finetune("deep-sets", "terracotta", data={str(data)!r}, settings=settings, out="run",
                 device="cpu", devices=2)
""")
    subprocess.run([sys.executable, script], cwd=tmp_path, check=True)
    run = Run(tmp_path / "run")
    assert run.record.environment.processes == 2 and run.history[0]["loss"] > 100
    assert {use.file for use in run.record.environment.plugins} == {"idea.py", "script.py"}
    assert (tmp_path / "started").read_text() == "x"


def test_annotations_may_name_what_only_a_type_checker_imports(finetune):
    Path("typed.py").write_text(
        "import pcmamba\n"
        "@pcmamba.register('order', 'typed')\n"
        "def by_height(centres: Tensor) -> Tensor:\n"
        "    return centres[:, :, 1].argsort()\n"
    )
    assert finetune("manbo-small", "model.order=typed", plugin="typed.py").status == 0


def test_a_registered_architecture_labels_parts(pcm):
    @pcmamba.register("model", "thin")
    class Thin(PointNetSettings):
        architecture: str
        width: int = 4
        pooled: int = 8

    pcmamba.prepare("arrays", tiny.write_parts("parts.npz"))
    settings = [*tiny.QUICK, "epochs=1"]
    trained = pcmamba.finetune("thin", "shapenetpart", data="arrays", settings=settings)
    loaded = pcmamba.load(trained.run)
    assert isinstance(loaded.card.model, Thin) and loaded.network.backbone.pooled_width == 8
    assert loaded.classify(tiny.shape("rod"), "rod").parts


def test_an_own_model_joins_the_baselines(idea, data):
    registry.load_plugin(idea)
    options = {"data": data, "settings": tiny.QUICK, "seeds": 1, "dry_run": True}
    result = pcmamba.ablate("baselines", model="deep-sets", only=["deep-sets"], **options)
    assert [row.variant for row in result.rows] == ["deep-sets"]


def test_the_digest_covers_a_neighbour_that_the_plug_in_imports(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (file := tmp_path / "main.py").write_text(
        "import pcmamba\nfrom neighbour_of_idea import f\npcmamba.register('loss', 'x')(f)"
    )
    digests = set()
    for value in 1, 22:
        (tmp_path / "neighbour_of_idea.py").write_text(f"def f(a, b): return {value}")
        registry.load_plugin(file)
        digests.add(registry.registered("loss", "x").digest)
        del sys.modules["neighbour_of_idea"]
    assert len(digests) == 2


@pytest.mark.parametrize(
    ("code", "setting", "message"),
    [
        ("1 / 0", "seed=0", "bad.py, line 2: ZeroDivisionError"),
        ("register('order', 'hilbert')(abs)", "seed=0", "both register the order 'hilbert'"),
        ("register('modle', 'x')", "seed=0", "Did you mean 'model'"),
        ("register('model', 'manbo-small')(dict)", "seed=0", "names a shipped model"),
        ("register('order', 'x')(lambda c: c[..., 0].long())", "model.order=x", "indices once"),
        ("register('loss', 'x')(lambda a, b: a)", "loss=x", "must give one number"),
        (
            "register('augmentation', 'x')(lambda c: c[:, 1:])",
            "augment.extra=x",
            "must give clouds",
        ),
    ],
)
def test_a_faulty_plug_in_gets_one_message(finetune, code, setting, message):
    Path("bad.py").write_text(f"from pcmamba import register\n{code}")
    outcome = finetune("manbo-small", setting, plugin="bad.py")
    assert outcome.status and message in outcome.err


def test_settings_that_a_plug_in_would_ignore_are_refused(finetune, idea):
    assert "Did you mean 'width'" in finetune("deep-sets", "model.widht=8", plugin=idea).err
    refused = finetune("manbo-small", "loss=focal", "smoothing=0.1", plugin=idea)
    assert refused.status == 2 and "cannot take effect" in refused.err


def test_own_files_extend_each_other_and_beat_what_they_extend(tmp_path, finetune):
    (folder := tmp_path / "files").mkdir()
    files = {
        "wide": "{extends: manbo-small, model: {width: 64}, recipe: {epochs: 3}}",
        "deep": "{extends: wide.yaml, model.depth: 5}",
        "quick": "{extends: modelnet40, lr: 0.5, seed: 1}",
        "other": "{extends: quick.yaml, seed: 2}",
        "loop": "{extends: loop.yaml}",
        "typo": "{extends: manbo, epochs: 3}",
    }
    for name, text in files.items():
        (folder / f"{name}.yaml").write_text(text)
    s = resolve_settings(str(folder / "deep.yaml"), folder / "other.yaml")
    assert (s.model.width, s.model.depth, s.epochs, s.lr, s.seed) == (64, 5, 3, 0.5, 2)
    assert s.augment.turn == 0.3  # manbo-small's own for modelnet40
    with pytest.raises(UsageError, match="circle"):
        resolve_settings("manbo", folder / "loop.yaml")
    with pytest.raises(PcmError, match=r"typo\.yaml: epochs"):
        resolve_settings(str(folder / "typo.yaml"), "modelnet40")
    assert finetune("files/deep.yaml", *tiny.MANBO, "epochs=1").status == 0
    assert pcmamba.load("run").card.name == "deep"
