"""Made-up shapes and very small models, for tests that need a trained run in a second or two."""

from pathlib import Path

import numpy as np

import pcmamba
from pcmamba.scans.write import write_ply

SHAPES = ("ball", "rod", "slab")
QUICK = ["points=64", "epochs=8", "batch_size=8", "lr=1e-2", "foreign=0", "precision=float32"]
MLGTM = [
    *QUICK,
    "model.architecture=mlgtm",  # without the relief branch of the fragment presets
    *("model.points=[32,8]", "model.widths=[16,32]", "model.part_widths=[16]"),
    *("model.neighbours=4", "model.state=4", "model.head=[32]", "model.dropout=0"),
]
MANBO = [
    *QUICK,
    *("model.patches=8", "model.patch_size=8", "model.encoder_width=8", "model.width=16"),
    *("model.depth=1", "model.state=4", "model.heads=2", "model.local_steps=0"),
    *("model.max_pooled=16", "model.part_widths=[16,16,16,16]", "model.decoder_depth=1"),
    *("model.head=[32]", "model.dropout=0"),
]
SETTINGS = {"mlgtm-small": MLGTM, "manbo-small": MANBO}


def as_options(settings):
    """["epochs=2"] -> ["--set", "epochs=2"]."""
    return [word for setting in settings for word in ("--set", setting)]


def shape(name, seed=0, points=600):
    """(points, 3) on the surface of a `ball`, `box`, `slab` or `rod` (along y)."""
    rng = np.random.default_rng(seed)
    cloud = rng.normal(size=(points, 3))
    if name in ("box", "slab"):
        cloud /= np.abs(cloud).max(1, keepdims=True)
    elif name == "rod":
        cloud /= np.linalg.norm(cloud[:, ::2], axis=1, keepdims=True)
        cloud[:, 1] = rng.uniform(-1, 1, points)
    else:
        cloud /= np.linalg.norm(cloud, axis=1, keepdims=True)
    sides = {"ball": 1, "box": (1, 0.8, 0.6), "slab": (1, 0.1, 0.8), "rod": (0.12, 1, 0.12)}[name]
    return cloud * sides * rng.uniform(0.9, 1.1, 3)


def piece(name, seed=0, points=600):
    """A `shape` with bends of its own. Two plain balls can be so alike that they are twins."""
    rng, cloud = np.random.default_rng([seed, 1]), shape(name, seed, points)
    return cloud + 0.1 * np.sin(cloud @ rng.normal(scale=2, size=(3, 3)) + rng.uniform(0, 6, 3))


def write_shape(path, name, seed=0, points=600):
    write_ply(path, shape(name, seed, points))
    return Path(path)


def write_classes(folder, count=10, names=SHAPES):
    """`folder/<name>/<name>-<number>.ply`, from seed 1000 on, so that small seeds are unseen."""
    for name in names:
        for number in range(count):
            write_ply(Path(folder, name, f"{name}-{number}.ply"), piece(name, 1000 + number))
    return Path(folder)


def write_parts(path, count=20):
    """For `pcm prepare arrays`: balls with the parts 0 and 1, rods with 2 and 3; odd ones above."""
    category = np.arange(2 * count) % 2
    points = np.stack([piece(SHAPES[c], 1000 + n, 128) for n, c in enumerate(category)])
    np.savez(
        path,
        points=points.astype(np.float32),
        parts=2 * category[:, None] + (points[:, :, 1] > 0),
        category=category,
        category_names=SHAPES[:2],
        part_offsets=[0, 2, 4],
    )
    return Path(path)


def train_classes(folder, model="mlgtm-small", settings=()):
    """Prepare `SHAPES` as `folder/data/terracotta`, train on them, and return the run's folder."""
    pcmamba.prepare("terracotta", write_classes(folder / "scans"), data_dir=folder / "data")
    return _train(folder, model, "terracotta", "terracotta", settings)


def train_parts(folder, model="mlgtm-small", settings=()):
    """The same for `write_parts`, as `folder/data/arrays`."""
    pcmamba.prepare("arrays", write_parts(folder / "parts.npz"), data_dir=folder / "data")
    return _train(folder, model, "shapenetpart", "arrays", settings)


def _train(folder, model, preset, data, settings):
    trained = pcmamba.finetune(
        model,
        preset,
        data=data,
        start="scratch",
        settings=[*SETTINGS[model], *settings],
        out=folder / f"{model}-{data}",
        data_dir=folder / "data",
        device="cpu",
    )
    return Path(trained.run)


_trained = {}


def shared_run(tmp_path_factory, train=train_classes):
    """A run that `train` makes once for the whole test session. Do not change it."""
    if train not in _trained:
        _trained[train] = train(tmp_path_factory.mktemp("tiny"))
    return _trained[train]
