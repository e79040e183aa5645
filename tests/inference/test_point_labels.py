"""From labelled figures to a model that says what each point is."""

from pathlib import Path

import numpy as np
import pytest
import tiny
import trimesh

import pcmamba
from pcmamba.datasets.breaking.geometry import Mesh, join, lathe
from pcmamba.datasets.prepared import open_set
from pcmamba.inference.point_labels import several_parts
from pcmamba.models.point_labels import BODY, BREAK, COLOURS, HEAD, OTHER, POINT_LABELS
from pcmamba.scans.write import write_ply


def doll(seed):
    """A ball for a head, on a long box for a body."""
    rng, ball = np.random.default_rng(seed), trimesh.creation.icosphere(3)
    head = Mesh(np.array(ball.vertices), np.array(ball.faces)).placed(rng.uniform(0.8, 1.1, 3))
    body = lathe(np.ones(12), np.linspace(-3.5, -0.7, 12), 4).placed(rng.uniform([0.5, 1, 0.3], 1))
    return *join([head, body]), np.repeat([HEAD, BODY], [len(head.vertices), len(body.vertices)])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dolls")
    for seed in range(5):
        vertices, faces, labels = doll(seed)
        split = "train" if seed else "val"
        write_ply(folder / "figures" / split / f"{seed}.ply", vertices, faces, labels=labels)
    pot = lathe([0.1, 1, 0.3], [0, 1, 3])
    write_ply(folder / "figures/train/pot.ply", *pot, labels=np.full(len(pot.vertices), 9))
    pcmamba.prepare("figures", folder / "figures", pieces=48, data_dir=folder / "data")
    return folder


@pytest.fixture(scope="module")
def model(folder):
    settings = [*tiny.MLGTM, "points=256", "epochs=12", "model.places=64", "foreign=0.1"]
    settings += ["model.architecture=mlgtm-relief", "model.relief_widths=[16,16,16]"]
    run = folder / "run"
    pcmamba.finetune(
        "mlgtm-small",
        "statues",
        start="scratch",
        settings=settings,
        out=run,
        data_dir=folder / "data",
    )
    return pcmamba.load(run)


def test_folders_give_the_split_and_a_find_is_no_sample(folder):
    prepared = open_set("figures", folder / "data")
    samples = prepared.index.samples
    assert {samples[row].group for row in prepared.rows("val")} == {"0"}
    assert {samples[row].group for row in prepared.rows("train")} == {"1", "2", "3", "4"}
    assert [samples[row].group for row in prepared.foreign_rows("train")] == ["pot"] * 12
    assert set(np.unique(prepared.parts)) == {BODY, HEAD, OTHER, BREAK}


def test_preparing_again_keeps_the_number_of_pieces_and_makes_up_no_figures(folder, tmp_path):
    options = {"source": folder / "figures" / "val", "data_dir": tmp_path}
    first = pcmamba.prepare("figures", pieces=8, **options)
    assert pcmamba.prepare("figures", **options).splits == first.splits
    assert sum(first.splits.values()) == 4


def test_the_points_of_a_new_figure_get_their_parts(model):
    vertices, faces, labels = doll(99)
    mesh = trimesh.Trimesh(vertices, faces, process=False).subdivide().subdivide()
    truth = np.where(mesh.vertices[:, 1] > -0.7, HEAD, BODY)
    found = model.label_points(mesh)
    for part in set(labels):
        worked = found[(truth == part) & (found != BREAK)]  # so plain a face may be a break
        assert len(worked) > 200 and np.mean(worked == part) > 0.75


def test_out_writes_a_copy_in_the_named_colours(model, pcm):
    write_ply("doll.ply", *doll(99)[:2])
    result = pcm("classify", "doll.ply", "--model", model.path, "--out", "out", "--json")
    shares = result.json[0]["shares"]
    assert list(shares) == POINT_LABELS and sum(shares.values()) == pytest.approx(1)
    assert "head green" in result.err
    copy = pcmamba.read_scan(Path("out", "doll.piece-1.parts.ply"))
    assert {tuple(colour) for colour in copy.colours[copy.labels == HEAD]} == {COLOURS["green"]}


def test_a_model_that_was_taught_classes_alone_claims_no_shares(classifier):
    assert classifier.classify(tiny.piece("ball")).shares is None
    with pytest.raises(pcmamba.PcmError, match="labelled points"):
        classifier.label_points(tiny.piece("ball"))


def test_several_parts_are_clear_ones_that_join_through_the_body():
    arm, body, head, leg, _, wall = np.eye(6)
    vague = np.array([0.25, 0.45, 0.3, 0, 0, 0])
    assert several_parts(np.array([head] * 6 + [body] * 3 + [wall] * 50)) == ["head", "body"]
    assert several_parts(np.array([head] * 9 + [body])) == []
    assert several_parts(np.array([head] * 6 + [vague] * 5)) == []
    assert several_parts(np.array([arm] * 6 + [leg] * 5)) == []
    assert several_parts(np.array([wall] * 5)) == []
