"""What a season of sorting needs: learning from a few labels, second scans, and little waiting.

    python benchmarks/sorting.py [--model M] [--figures 20] [--pieces 150] [--collection PLY...]

`--pieces 3000` is a whole season. The pieces are plain cuts (plain_pieces.py) of the labelled
figures in `--collection`, which the model must not have been trained on; without it they are cuts
of made-up figures, which are like its training data. No answer of an earlier run is used.
"""

import argparse
import json
import logging
import os
import shutil
import tempfile
import time
from pathlib import Path
from unittest import mock
from urllib.request import urlopen

import numpy as np
import trimesh
from plain_pieces import CLASSES, plain_pieces, read_figure, subset
from scipy.spatial.transform import Rotation

import pcmamba
from pcmamba.datasets.breaking import posing, shaping
from pcmamba.datasets.breaking.kit import load_kit
from pcmamba.datasets.breaking.synthetic import synthetic_figure
from pcmamba.datasets.sources.names import class_named
from pcmamba.evaluation.metrics import class_means
from pcmamba.scans.write import write_ply

# The joint in the middle of each part, and the part's radius in metres.
JOINTS = {
    "head": ("head", 0.17),
    "torso": ("spine_02", 0.22),
    "elbow": ("lowerarm_l", 0.13),
    "knee": ("calf_l", 0.17),
    "hand": ("hand_l", 0.2),
    "foot": ("foot_l", 0.22),
}
DRAWS, TUNINGS = 20, 3  # of the labelled pieces: for the last layer, and for the whole model
NOISE, ROUGH_NOISE = 0.001, 0.005  # of a piece's length


def six_parts(rng: np.random.Generator) -> dict[str, trimesh.Trimesh]:
    """Of one figure, with a build and a pose of its own."""
    kit = load_kit()
    rest, joints = shaping.shaped(kit, True, rng)
    stretches = shaping.bone_stretches(kit, True, rng)
    room = posing.clearance(kit, rest, joints, stretches)
    turns = posing.random_pose(kit, posing.choose(posing.LEGS, rng), room, rng)
    posed = posing.skinned(rest, kit.skin, posing.bone_transforms(kit, joints, turns, stretches))
    figure, parts = trimesh.Trimesh(posed, kit.faces, process=False), {}
    for name, (joint, radius) in JOINTS.items():
        side = np.array([rng.choice([-1, 1]), 1, 1])
        centre = kit.at(joint) + rng.normal(scale=0.01, size=3)
        offsets = kit.vertices * side - centre
        near = np.linalg.norm(offsets, axis=1) < radius * rng.uniform(0.85, 1.15)
        if name in ("hand", "foot"):  # with the wrist or the ankle, and no more of the limb
            above = kit.at({"hand": "lowerarm_l", "foot": "calf_l"}[name]) - centre
            near &= offsets @ above / np.linalg.norm(above) < rng.uniform(0.02, 0.07)
        if name != "head":
            limb = {"torso": "body", "elbow": "arm", "hand": "arm"}.get(name, "leg")
            near &= kit.labels == CLASSES.index(limb)
        if name not in ("head", "torso"):
            near &= kit.vertices[:, 0] * side[0] > 0
        parts[name] = subset(figure, np.flatnonzero(near[kit.faces].all(1)))
    return parts


def write_turned(path: Path, vertices: np.ndarray, faces: np.ndarray | None, rng) -> Path:
    write_ply(path, Rotation.random(random_state=rng).apply(vertices), faces)
    return path


def write_six_classes(folder: Path, figures: int, rng: np.random.Generator) -> None:
    for figure in range(figures):
        for name, mesh in six_parts(rng).items():
            path = folder / name / f"figure-{figure}" / "piece.ply"
            write_turned(path, mesh.vertices, mesh.faces, rng)


def write_collection(folder: Path, figures: list[Path], count: int, rng) -> list[trimesh.Trimesh]:
    """About `count` pieces, as CLASS/STATUE/NUMBER.ply."""
    meshes: list[trimesh.Trimesh] = []
    statues = len(figures) or max(count // 40, 8)
    for number in range(statues):
        if figures:
            statue, whole = figures[number].stem.rsplit("-", 1)[0], read_figure(figures[number])
        else:
            scan, statue = synthetic_figure(rng), f"figure-{number}"
            whole = trimesh.Trimesh(scan.vertices, scan.faces, process=False), scan.labels
        # A cut that falls apart shares its islands with the cuts that are made from it.
        cuts = [
            c for c in plain_pieces(*whole, rng) if c.size != "eighth" and c.mesh.body_count == 1
        ]
        for row in rng.permutation(len(cuts))[: -(-count // statues)]:
            mesh, label = cuts[row].mesh, CLASSES[cuts[row].label]
            write_ply(folder / label / statue / f"{len(meshes)}.ply", mesh.vertices, mesh.faces)
            meshes.append(mesh)
    return meshes


def write_rough_scans(scans: Path, folder: Path, rng: np.random.Generator) -> None:
    """A collection unlike the training data: each piece from one side, by a poor scanner."""
    for file in sorted(scans.rglob("*.ply")):
        mesh = trimesh.load(file, process=False)
        points, faces = trimesh.sample.sample_surface(mesh, 20_000, seed=rng.integers(2**31))
        facing = mesh.face_normals[faces] @ rng.normal(size=3) > 0
        points = points[facing if facing.mean() > 0.25 else ~facing]
        points += rng.normal(scale=ROUGH_NOISE * mesh.extents.max(), size=points.shape)
        write_ply(folder / file.relative_to(scans), points)


def truth(rows: list[pcmamba.Result]) -> tuple[np.ndarray, np.ndarray]:
    """Each piece's class and statue."""
    labels, statues = zip(*(Path(row.file).parts[-3:-1] for row in rows))
    return np.array([class_named(label, CLASSES) for label in labels]), np.array(statues)


def largest_pieces(folder: Path, model: str) -> list[pcmamba.Result]:
    return [row for row in pcmamba.classify(folder, model) if row.piece == 1]


def taught(classifier, rows, chosen: np.ndarray):
    """The head that Learn makes from the `chosen` rows, and its answers for all."""
    from pcmamba.review.learning import Example, learn

    labels, statues = truth(rows)
    head = learn(classifier, [Example(rows[n], str(labels[n]), statues[n]) for n in chosen]).head
    return head.applied(rows)


def few_labels(classifier, rows, each: int, rng: np.random.Generator) -> dict[str, float]:
    """Labels from half of the statues, scored on the other half. Balanced accuracy."""
    labels, statues = truth(rows)
    scores: dict[str, list[float]] = {"untuned": [], "learnt": [], "unfamiliar": []}
    for _ in range(DRAWS):
        names = rng.permutation(np.unique(statues))
        known = np.isin(statues, names[: max(len(names) // 2, 1)])
        pools = [np.flatnonzero(known & (labels == name)) for name in np.unique(labels)]
        chosen = np.concatenate([rng.permutation(pool)[:each] for pool in pools])
        after = taught(classifier, rows, chosen)
        for name, answers in ("untuned", rows), ("learnt", after):
            right = np.array([row.label for row in answers]) == labels
            tested = [~known & (labels == label) for label in np.unique(labels[~known])]
            scores[name].append(np.mean([right[some].mean() for some in tested]))
        scores["unfamiliar"].append(np.mean([after[n].answer is None for n in np.where(~known)[0]]))
    scores["better"] = list(np.greater(scores["learnt"], scores["untuned"]))
    return {name: float(np.mean(values)) for name, values in scores.items()}


def fine_tuned(rows, folder: Path, rng: np.random.Generator) -> list[float]:
    """As `few_labels` with ten a class, but by `pcm finetune`: one draw, untuned and tuned."""
    labels, statues = truth(rows)
    names = rng.permutation(np.unique(statues))
    known = np.isin(statues, names[: max(len(names) // 2, 1)])
    for name in CLASSES:
        for row in rng.permutation(np.flatnonzero(known & (labels == name)))[:10]:
            target = folder / "scans" / name / statues[row]
            target.mkdir(parents=True, exist_ok=True)
            shutil.copy(rows[row].file, target)
    pcmamba.prepare("terracotta", folder / "scans", data_dir=folder)
    run = pcmamba.finetune("mlgtm-small", "terracotta", data_dir=folder, out=folder / "run").run
    tested = [row for row, is_known in zip(rows, known) if not is_known]
    tuned = [row for row in pcmamba.classify([row.file for row in tested], run) if row.piece == 1]
    true = np.array([CLASSES.index(label) for label in labels[~known]])
    rights = (np.array([row.label for row in each]) == labels[~known] for each in (tested, tuned))
    return [float(class_means(right, true)) for right in rights]


def untaught(classifier, rows) -> float:
    """The share of a class that is `unfamiliar`, after five pieces of each of the others."""
    labels, statues = truth(rows)
    known, shares = np.isin(statues, np.unique(statues)[:5]), []
    for name in np.unique(labels):
        after = taught(classifier, rows, np.flatnonzero(known & (labels != name)))
        shares.append(np.mean([after[n].answer is None for n in np.flatnonzero(labels == name)]))
    return float(np.mean(shares))


def write_second_scans(folder: Path, meshes, count: int, rng) -> None:
    """Turned, in another unit, resampled as a cloud and noisy. Each keeps its piece's number."""
    for number in rng.choice(len(meshes), count, replace=False):
        mesh = meshes[number]
        points = trimesh.sample.sample_surface(mesh, 20_000, seed=rng.integers(2**31))[0]
        points += rng.normal(scale=NOISE * mesh.extents.max(), size=points.shape)
        write_turned(folder / "again" / "again" / f"{number}.ply", 1000 * points, None, rng)


def timed(call, *arguments, **options):
    start = time.perf_counter()
    return call(*arguments, **options), time.perf_counter() - start


def page_times(folder: Path, model: str, rows) -> None:
    """What the page waits for, with no answer kept. Starting Python and drawing are not counted."""
    from pcmamba.api.review import Review

    def get(path: str) -> bytes:
        with urlopen(review.url + path) as response:
            return response.read()

    labels, statues = truth(rows)
    chosen = np.random.default_rng(0).permutation(len(rows))[:500]
    lines = [f"{rows[n].file},{labels[n]},{statues[n]}\n" for n in chosen]
    (folder / "labels.csv").write_text("file,label,statue\n" + "".join(lines))
    start = time.perf_counter()
    with mock.patch.dict(os.environ, PCM_CACHE="off"), Review(folder, model) as review:
        while not json.loads(get("state"))["pieces"]:
            time.sleep(0.05)
        get("shape?id=0")
        print(f"The first piece: {time.perf_counter() - start:.1f} s")
    with Review(folder, model) as review:
        review.session.finished.wait()
        waits = [timed(get, f"shape?id={number}")[1] for number in range(20)]
        print(f"The next piece, before any prefetching: median {np.median(waits):.3f} s")
        print(f"Learning from {len(chosen)} labels: {timed(review.session.learn)[1]:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="bundled")
    parser.add_argument("--figures", type=int, default=20, help="for the six classes")
    parser.add_argument("--pieces", type=int, default=150)
    parser.add_argument("--collection", type=Path, nargs="+", default=[])
    parser.add_argument("--seed", type=int, default=0, help="the settings were chosen on seed 1")
    options = parser.parse_args()
    rng, model = np.random.default_rng(options.seed), options.model
    logging.getLogger("pcmamba").setLevel(logging.ERROR)
    classifier = pcmamba.load(model)
    with tempfile.TemporaryDirectory() as name:
        six, scans, rough = Path(name, "six"), Path(name, "scans"), Path(name, "rough")
        os.environ["PCM_CACHE"] = str(Path(name, "cache"))

        write_six_classes(six, options.figures, rng)
        rows = largest_pieces(six, model)
        scores = few_labels(classifier, rows, 5, rng)
        print(f"Six classes, five pieces each, on other figures: {scores['learnt']:.1%}")
        print(f"  unfamiliar: {scores['unfamiliar']:.1%} of the taught classes", end=", ")
        print(f"{untaught(classifier, rows):.1%} of a class that was left out")

        meshes = write_collection(scans, options.collection, options.pieces, rng)
        rows, seconds = timed(largest_pieces, scans, model)
        write_rough_scans(scans, rough, rng)
        rough_rows = largest_pieces(rough, model)
        for title, each in {"as cut": rows, "rough scans": rough_rows}.items():
            scores = few_labels(classifier, each, 10, rng)
            print(f"Ten pieces a class, {title}: {scores['learnt']:.1%}", end=", ")
            print(f"and untuned {scores['untuned']:.1%}; better in {scores['better']:.0%} of draws")
        if model == "bundled":  # which the preset starts from
            draws = [fine_tuned(rough_rows, Path(name, f"tuned-{n}"), rng) for n in range(TUNINGS)]
            pairs = "; ".join(f"{after:.1%} and {before:.1%}" for before, after in draws)
            print(f"  by `pcm finetune`, and untuned: {pairs}")
        page_times(scans, model, rows)

        new = min(200, len(meshes) // 3)
        write_second_scans(scans, meshes, new, rng)
        again = timed(pcmamba.classify, scans, model)[1]
        with mock.patch.dict(os.environ, PCM_CACHE="off"):
            alone = timed(pcmamba.classify, scans / "again", model)[1]
        print(f"{len(meshes)} scans: {seconds:.1f} s. With {new} new ones: {again:.1f} s")
        print(f"  the new ones alone: {alone:.1f} s", end="; ")
        print(f"with none that is new: {timed(pcmamba.classify, scans, model)[1]:.1f} s")
        groups = pcmamba.duplicates(scans, model)
        false = [group for group in groups if len({Path(file).stem for file in group}) > 1]
        found = len(groups) - len(false)
        print(f"Second scans: {found} of {new} found, and {len(false)} false groups")
        for group in false:
            print("  " + ", ".join(Path(file).relative_to(scans).as_posix() for file in group))


if __name__ == "__main__":
    main()
