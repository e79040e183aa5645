"""Normals and colours as input, from `prepare` through augmentation to `classify`."""

import numpy as np
import pytest
import tiny
import torch
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import pcmamba
from pcmamba.datasets.augment import Augmentation, augment, rsmix
from pcmamba.datasets.prepared import open_set
from pcmamba.scans.write import write_ply

BOTH = ["normals", "colours"]
PAINTS = {"red": (200, 30, 30), "blue": (30, 30, 200)}
SMALL = {
    "manbo-small": {},
    "mlgtm-small": {},
    "point-mae": {"depth": 1, "patches": 8, "encoder_width": 8, "width": 12},
    "pointnet": {"pooled": 32},
    "dgcnn": {"pooled": 32, "widths": [8, 8]},
}


def sphere(count=300, seed=0):
    points = np.random.default_rng(seed).normal(size=(count, 3))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def write_painted(path, paint, seed):
    """Balls of both paints have the same shapes, so only the colour tells them apart."""
    points = tiny.piece("ball", seed)
    write_ply(path, points, colours=np.tile(PAINTS[paint], (len(points), 1)), normals=points)
    return path


def test_a_model_learns_from_colours_and_needs_them(pcm, tmp_path):
    for number in range(24):
        paint = list(PAINTS)[number % 2]
        write_painted(tmp_path / "scans" / paint / f"{number}.ply", paint, number)
    assert "with normals and colours" in pcm("prepare", "terracotta", "scans").err
    settings = tiny.as_options([*tiny.MLGTM, "model.inputs=[colours,normals]", "start=scratch"])
    trained = pcm("finetune", "mlgtm-small", "--preset", "terracotta", "--out", "run", *settings)
    assert trained.status == 0

    files = [write_painted(tmp_path / f"{paint}.ply", paint, 99) for paint in PAINTS]
    rows = pcm("classify", *files, "--model", "run", "--json").json
    assert [row["label"] for row in rows] == list(PAINTS)
    assert pcm("eval", "run", "--json").json["overall_accuracy"] == 1
    assert pcm("eval", "run", "--votes", 2).status == pcm("eval", "run", "--robustness").status == 0

    plain = pcm("classify", tiny.write_shape("plain.ply", "ball"), "--model", "run")
    assert plain.status == 1 and "plain.ply: has no normals" in plain.out + plain.err


def test_normals_turn_with_the_cloud_and_colours_follow_their_points(tmp_path):
    points = np.stack([sphere(seed=seed) * [1, 0.9 - seed / 20, 1] for seed in range(4)])
    colours = (points + 1) / 2
    directions = points / np.linalg.norm(points, axis=2, keepdims=True)
    np.savez(tmp_path / "a.npz", points=np.dstack((points, directions)), colors=colours)
    made = pcmamba.prepare("arrays", tmp_path / "a.npz", up="z", data_dir=tmp_path)
    assert made.attributes == BOTH
    for cloud, _ in pcmamba.Dataset("arrays", "all", inputs=BOTH[::-1], data_dir=tmp_path):
        position, normal, colour = cloud.split(3, 1)
        assert torch.cosine_similarity(position, normal).min() > 0.98
        assert np.corrcoef(position[:, 1], colour[:, 2])[0, 1] > 0.999  # z was turned to y


@pytest.mark.parametrize("suffix", [".stl", ".ply", ".obj"])
def test_a_mesh_gives_its_triangles_normals_in_any_pose_and_format(tmp_path, suffix):
    for number in range(2):
        box = trimesh.creation.box([4, 2 + number / 2, 1])
        box.vertices = Rotation.random(rng=number).apply(box.vertices) * 1000
        (tmp_path / "scans" / f"c{number}").mkdir(parents=True)
        box.export(tmp_path / "scans" / f"c{number}" / f"box{suffix}")
    pcmamba.prepare("terracotta", tmp_path / "scans", data_dir=tmp_path)
    clouds = open_set("terracotta", tmp_path).clouds(slice(None), 2048, ["normals"])
    assert np.abs(clouds[..., 3:]).max(2).min() > 0.99  # along the box's own axes
    assert (clouds[..., :3] * clouds[..., 3:]).sum(2).min() > 0  # and outwards


def test_unnamed_columns_are_normals_only_if_they_have_length_one(tmp_path):
    points = sphere()
    for name, rest in {"normals": points, "other": 0.5 * points}.items():
        np.savetxt(tmp_path / f"{name}.txt", np.c_[points * 3, rest], "%.6f", ",")
        np.save(tmp_path / f"{name}.npy", np.c_[points * 3, rest])
    for suffix in ".txt", ".npy":
        assert np.allclose(
            pcmamba.read_scan(tmp_path / f"normals{suffix}").normals, points, 0, 1e-5
        )
        assert pcmamba.read_scan(tmp_path / f"other{suffix}").normals is None


def test_what_some_samples_lack_is_not_kept_and_is_asked_for_by_name(pcm, tmp_path):
    tiny.write_classes(tmp_path / "scans", 4)
    write_painted(tmp_path / "scans" / "ball" / "painted.ply", "red", 0)
    assert "No colours are kept: 12 samples have none" in pcm("prepare", "folder", "scans").err
    assert not (tmp_path / "data" / "folder" / "colours.npy").exists()
    words = "finetune", "pointnet", "--preset", "modelnet40", "--data", "folder"
    refused = pcm(*words, "--set", "model.inputs=colours")
    assert refused.status == 1 and "has no colours" in refused.err


@given(seed=st.integers(0, 1000), principal=st.booleans())
def test_augmented_normals_stay_at_right_angles_to_the_surface(seed, principal):
    normals = torch.from_numpy(sphere(100, seed))
    along = torch.nn.functional.normalize(torch.linalg.cross(normals, normals.roll(1, 0)))
    points = torch.cat((normals, normals + 1e-4 * along))  # each beside a neighbour on the sphere
    cloud = torch.cat((points, normals.repeat(2, 1), torch.rand(200, 3)), 1)[None]
    settings = Augmentation(scale=(0.5, 2), warp=0.03, mirror=True, spin=True, turn=0.5, shift=1)
    torch.manual_seed(seed)
    (moved,) = augment(cloud, settings, principal, BOTH)
    steps = moved[100:, :3] - moved[:100, :3]
    assert torch.cosine_similarity(steps, moved[:100, 3:6]).abs().max() < 0.02
    assert torch.allclose(moved[:, 3:6].norm(dim=1), torch.ones(200).double())
    assert moved[:, 6:].equal(cloud[0, :, 6:])


def test_rsmix_moves_points_and_leaves_their_colours():
    clouds = torch.rand(4, 64, 6)
    clouds[..., 3:] = torch.arange(4.0)[:, None, None]
    mixed, replaced = rsmix(clouds, 1.0)
    assert torch.allclose((mixed[..., 3] != clouds[..., 3]).float().mean(1), replaced)
    assert mixed[..., 3:].equal(mixed[..., 3:].round())


@pytest.mark.parametrize("name", SMALL)
def test_every_model_reads_its_inputs(name):
    clouds = torch.rand(2, 128, 9, requires_grad=True)
    model = pcmamba.create_model(name, 3, inputs=BOTH, **SMALL[name])
    model(clouds).square().sum().backward()
    assert (clouds.grad[..., 3:].abs().sum((0, 1)) > 0).all()
    if name != "point-mae":
        segmenter = pcmamba.create_model(name, 2, parts=5, inputs=BOTH, **SMALL[name])
        assert segmenter(clouds, torch.tensor([0, 1])).shape == (2, 128, 5)


@pytest.mark.parametrize("name", [*SMALL, "bundled"])
def test_weights_without_inputs_give_the_same_answers_with_them(name, tmp_path):
    if name == "bundled":
        name, weights, classes = "mlgtm-small", "bundled", 4
    else:
        model, classes = pcmamba.create_model(name, 3, **SMALL[name]), 3
        weights = pcmamba.save(model, tmp_path / "plain.safetensors")
    plain = pcmamba.create_model(name, classes, weights=weights).eval()
    wider = pcmamba.create_model(name, classes, weights=weights, inputs=["normals"]).eval()
    clouds = torch.rand(2, 600, 6)
    assert torch.allclose(plain(clouds[..., :3]), wider(clouds), atol=1e-4)

    saved = pcmamba.save(wider, tmp_path / "wider.safetensors")
    with pytest.raises(pcmamba.PcmError, match="was trained with normals"):
        pcmamba.create_model(name, classes, weights=saved, inputs=["colours"])


def test_a_function_is_told_its_channels():
    pcmamba.register("model", "flat")(
        lambda classes, channels=3: torch.nn.Linear(channels, classes)
    )
    assert pcmamba.create_model("flat", 2, inputs=BOTH).network.in_features == 9


def test_a_set_keeps_as_many_points_as_its_arrays_have_or_as_asked(pcm, tmp_path):
    np.savez("a.npz", points=np.stack([tiny.piece("rod", n, 3000) for n in range(3)]))
    assert pcm("prepare", "arrays", "a.npz", "--json").json["points"] == 3000
    assert pcm("prepare", "arrays", "a.npz", "--points", 500, "--json").json["points"] == 500
    assert open_set("arrays").points.shape == (3, 500, 3)
    assert pcm("prepare", "arrays", "a.npz", "--points", 10**6).status == 2


def test_validation_holds_back_as_many_as_asked(pcm):
    points = np.stack([tiny.piece("box", n, 64) for n in range(100)])
    np.savez(
        "a.npz", points=points, labels=np.arange(100) % 2, split=["train"] * 90 + ["test"] * 10
    )
    made = pcm("prepare", "arrays", "a.npz", "--validation", 30, "--json").json
    assert made["splits"] == {"train": 60, "val": 30, "test": 10}
    assert "Only 4" in pcm("prepare", "arrays", "a.npz", "--validation", 80).err
