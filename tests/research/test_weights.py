import csv
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
import torch.nn.functional as F

import pcmamba
from pcmamba import registry
from pcmamba.errors import PcmError, UsageError
from pcmamba.models.file import load_model


@pytest.fixture(scope="module")
def pretrained(data, tmp_path_factory):
    settings = [*tiny.MANBO, "epochs=1", "min_steps=1"]
    out = tmp_path_factory.mktemp("pretrained") / "run"
    return pcmamba.pretrain("manbo-small", data=data, settings=settings, out=out).run


def test_weights_give_the_runs_own_network(run):
    clouds, model = torch.randn(2, 64, 3), pcmamba.create_model("mlgtm-small", 3, weights=run)
    assert model.eval()(clouds).equal(load_model(run).network(clouds))
    encoder = pcmamba.create_model("mlgtm-small", weights=run).eval()
    assert encoder(clouds).equal(model.backbone(clouds))
    with pytest.raises(PcmError, match="do not fit"):
        pcmamba.create_model("manbo-small", 3, weights=run)


def test_a_pre_trained_encoder_starts_classes_parts_and_itself(pretrained):
    clouds, given = torch.randn(2, 64, 3), load_model(pretrained).network.backbone
    classifier = pcmamba.create_model("manbo-small", 5, weights=pretrained)
    segmenter = pcmamba.create_model("manbo-small", 2, parts=4, weights=pretrained, depth=1)
    for network in classifier, segmenter:
        assert network.backbone.lmga.query_weight.equal(given.lmga.query_weight)
    assert classifier(clouds).shape == (2, 5)
    encoder = pcmamba.create_model("manbo-small", weights=pretrained).eval()
    assert encoder(clouds).equal(given(clouds))


@pytest.mark.parametrize("name", ["pointnet", "deep-sets"])
def test_a_model_from_an_own_loop_is_saved_for_every_command(pcm, data, idea, name):
    registry.load_plugin(idea)
    train = pcmamba.Dataset(data, points=64)
    model = pcmamba.create_model(name, len(train.classes), width=8)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for clouds, labels in torch.utils.data.DataLoader(train, 8, drop_last=True):
        F.cross_entropy(model(clouds), labels).backward()
        optimizer.step()
    pcmamba.save(model, "mine.safetensors", trained_on=train)
    assert load_model("mine.safetensors").network(clouds).equal(model.eval()(clouds))
    scored = pcm("eval", "mine.safetensors", "--data", data, "--split", "all", "--json").json
    assert scored["left_out"] == len(train) and scored["classes"] == train.classes

    pcmamba.save(model, "bare.safetensors", classes=["x", "y", "z"])
    assert pcmamba.load("bare.safetensors").classify(tiny.shape("rod")).label in "xyz"
    for wrong, options in (model, {"classes": ["x"]}), (torch.nn.Linear(3, 3), {}):
        with pytest.raises(UsageError):
            pcmamba.save(wrong, "wrong.safetensors", **options)
    assert not Path("wrong.safetensors").exists()


@pytest.mark.parametrize("name", ["pointnet", "dgcnn"])
def test_baselines_learn_parts_and_a_segmenter_is_saved(pcm, name):
    pcmamba.prepare("arrays", tiny.write_parts("parts.npz"))
    sizes = ["model.width=8"] if name == "pointnet" else ["model.widths=[8]", "model.neighbours=4"]
    sizes += [
        *tiny.QUICK,
        "model.pooled=16",
        "model.part_widths=[32]",
        "optimizer=adamw",
        "min_steps=8",
    ]
    trained = pcmamba.finetune(name, "shapenetpart", data="arrays", settings=sizes)
    expected = pcmamba.evaluate(trained.run).instance_miou
    assert expected > 0.6  # one part for all points scores 0.25
    train, model = (
        pcmamba.Dataset("arrays", points=64),
        pcmamba.create_model(name, 2, parts=4, weights=trained.run),
    )
    assert [tuple(each.shape) for each in train[0]] == [(64, 3), (), (64,)]
    pcmamba.save(model, "parts.safetensors", trained_on=train)
    assert pcmamba.evaluate("parts.safetensors", data="arrays").instance_miou == expected
    with pytest.raises(UsageError, match="whose they are"):
        pcmamba.save(pcmamba.create_model(name, 2, parts=4), "parts.safetensors")


def test_point_mae_pre_trains_and_fine_tunes(pcm, data, finetune):
    sizes = ["model.patches=8", "model.patch_size=8", "model.encoder_width=8", "model.width=12"]
    sizes += ["model.depth=1", "model.decoder_depth=1"]
    settings = [*tiny.QUICK, *sizes, "min_steps=4"]
    trained = pcmamba.pretrain("point-mae", data=data, settings=settings, out="first")
    history = pcmamba.runs.Run("first").history
    assert history[-1]["loss"] < 0.7 * history[0]["loss"]
    assert pcmamba.evaluate(trained.run).linear.overall_accuracy > 0.5
    assert "Reset: head, output." in finetune("point-mae", *sizes, "start=first").err


def test_embed_gives_the_features_of_samples_and_files(pcm, run, data, pretrained):
    scans = run.parent / "scans" / "rod"
    for source in pretrained, run:
        assert pcm("embed", source, "--data", data, "--out", "set.npz").status == 0
        assert pcm("embed", source, scans / "rod-3.ply", "--out", "file.npz").status == 0
        of_set, of_file = dict(np.load("set.npz")), dict(np.load("file.npz"))
        nearest = np.linalg.norm(of_set["features"] - of_file["features"], axis=1).argmin()
        assert of_set["classes"][of_set["labels"][nearest]] == "rod"
        assert "rod" in of_set["ids"][nearest] and "labels" not in of_file
    classified = pcmamba.load(run).classify(scans / "rod-3.ply")
    np.testing.assert_allclose(of_file["features"][0], classified.features, atol=1e-5)
    Path("empty.ply").touch()
    mixed = pcm("embed", run, scans, "empty.ply", "--out", "file.npz", "--json")
    assert (mixed.status, mixed.json["samples"]) == (1, 10) and "empty.ply" in mixed.json["errors"][
        0
    ]
    np.savez("scan.npz", points=tiny.shape("rod"))
    assert pcm("embed", run, scans, "--out", "scan.npz").status == 2
    assert "points" in np.load("scan.npz")


def test_eval_probes_a_pre_trained_run(pcm, pretrained, data):
    result = pcm("eval", pretrained, "--json").json
    assert result["samples"] == len(pcmamba.Dataset(data, "test"))
    assert (
        min(result[probe]["overall_accuracy"] for probe in ("linear", "nearest_neighbours")) > 0.6
    )
    everything = pcm("eval", pretrained, "--split", "all", "--json").json
    assert everything["left_out"] == len(pcmamba.Dataset(data, "train+val"))
    assert "nearest neighbours" in pcm("eval", pretrained).out


@pytest.mark.draws
def test_eval_writes_each_prediction_and_pdf_plots(pcm, run, data):
    Path("model.safetensors").write_bytes((run / "model.safetensors").read_bytes())
    result, folder = (
        pcmamba.evaluate("model.safetensors", data=data),
        Path("runs/eval-terracotta-test"),
    )
    rows = list(csv.DictReader((folder / "predictions.csv").read_text("utf-8-sig").splitlines()))
    assert [row["id"] for row in rows] == pcmamba.Dataset(data, "test").ids
    assert np.mean([row["label"] == row["predicted"] for row in rows]) == result.overall_accuracy
    assert {file.stem for file in folder.glob("*.pdf")} == {"confusion", "predictions"}
