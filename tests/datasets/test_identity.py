from pathlib import Path

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation
from scipy.special import sph_harm_y

from pcmamba.datasets import fingerprint as formula
from pcmamba.datasets.breaking.synthetic import synthetic_figure
from pcmamba.datasets.identity import (
    FINGERPRINT_SIZE,
    TWIN_DISTANCE,
    fingerprint,
    fingerprints,
    has_twin,
    twin_groups,
)
from pcmamba.datasets.prepared import open_set
from pcmamba.scans.handling import FRAGMENT_HANDLING
from pcmamba.scans.model_input import to_model_input
from pcmamba.scans.read import as_scan
from pcmamba.scans.write import write_ply


def lump(seed):
    rng = np.random.default_rng(seed)
    ball = trimesh.creation.icosphere(3)
    waves = np.sin(ball.vertices @ rng.normal(size=(3, 3)) * 2 + rng.uniform(0, 6, 3))
    return trimesh.Trimesh((ball.vertices + 0.3 * waves) * [1, 1.5, 2], ball.faces, process=False)


def moved(points, seed=0):
    return Rotation.random(random_state=seed).apply(np.array(points)) * 25.4 + 100


def of(*scans):
    return fingerprints([to_model_input(as_scan(scan), FRAGMENT_HANDLING) for scan in scans])


@settings(max_examples=10, deadline=None)
@given(st.integers(0, 1000))
def test_a_fingerprint_does_not_depend_on_pose_unit_or_place(seed):
    points = lump(seed).vertices + np.random.default_rng(seed).normal(size=(642, 3)) * 0.01
    np.testing.assert_allclose(fingerprint(moved(points, seed)), fingerprint(points), atol=0.2)


def test_the_harmonics_are_scipy_s():
    directions = Rotation.random(5, random_state=0).apply([0, 0, 1])
    x, y, z = directions.T
    for degree, found in formula._expansion(np.eye(5), directions).items():
        orders = np.arange(-degree, degree + 1)
        expected = sph_harm_y(degree, orders, np.arccos(z)[:, None], np.arctan2(y, x)[:, None])
        np.testing.assert_allclose(found, expected * np.sqrt(4 * np.pi), atol=1e-9)


def test_a_mirror_image_a_neighbour_and_a_shell_are_other_pieces():
    whole = lump(0)
    x = whole.triangles_center[:, 0]
    patch, neighbour = (whole.submesh([side], append=True) for side in (x > 0, x <= 0))
    mirrored = trimesh.Trimesh(patch.vertices * [-1, 1, 1], patch.faces)
    inner = trimesh.Trimesh(patch.vertices - 0.08 * patch.vertex_normals, patch.faces)
    cloud = moved(trimesh.sample.sample_surface(patch, 5000, seed=0)[0])
    prints = of(patch, mirrored, neighbour, patch + inner, patch.subdivide(), cloud)
    assert twin_groups(prints).tolist() == [0, 1, 2, 3, 0, 0]


def test_plain_shapes_of_like_proportions_are_told_apart_by_their_clouds(pcm):
    Path("scans/pot").mkdir(parents=True)
    ball = trimesh.creation.icosphere(4)
    for name, sides in ("a", [1, 1, 1.1]), ("b", [1, 1.04, 1.1]):
        trimesh.Trimesh(ball.vertices * sides, ball.faces).export(f"scans/pot/{name}.ply")
    np.save("scans/pot/c.npy", moved(trimesh.load("scans/pot/a.ply").subdivide().vertices))
    made = pcm("prepare", "folder", "scans", "--json").json
    assert [each["ids"] for each in made["duplicates"]] == [["pot/a.ply", "pot/c.npy"]]
    prepared = open_set("folder")
    assert prepared.among(prepared.shapes_of(np.array([0]))).all()
    assert prepared.lookalikes(np.array([0])).tolist() == [False, True, False]


def test_the_search_finds_what_comparing_every_pair_does():
    rng = np.random.default_rng(0)
    known = rng.normal(size=(5000, FINGERPRINT_SIZE)) * 20
    queries = known[:4500] + rng.normal(size=(4500, FINGERPRINT_SIZE)) * TWIN_DISTANCE / 7.7
    expected = (cdist(queries, known) < TWIN_DISTANCE).any(1)
    assert 0.2 < expected.mean() < 0.8
    np.testing.assert_array_equal(has_twin(queries, known), expected)
    assert not has_twin(queries, known[:0]).any()
    assert has_twin(queries[:0], known).shape == twin_groups(known[:0]).shape == (0,)
    assert set(twin_groups(known[[1, 0] * 500])) == {0, 1}


def test_twins_in_any_format_are_reported_and_share_a_split(pcm):
    for number in range(12):
        (folder := Path("scans", ["arm", "leg"][number % 2])).mkdir(parents=True, exist_ok=True)
        mesh = lump(number)
        mesh.export(folder / f"{number}.ply")
        finer = mesh.subdivide()
        trimesh.Trimesh(moved(finer.vertices, number), finer.faces).export(folder / f"{number}.stl")
    made = pcm("prepare", "terracotta", "scans", "--json").json
    pairs = [{Path(name).stem for name in each["ids"]} for each in made["duplicates"]]
    assert sorted(map(len, pairs)) == [1] * 12
    before = {(Path(s.id).stem, s.split) for s in open_set("terracotta").index.samples}
    assert len(before) == 12
    assert {split for _, split in before} == {"train", "val", "test"}

    for file in list(Path("scans").glob("*/*")):  # only their shapes link these to the earlier set
        if file.suffix == ".ply":
            mesh = trimesh.load(file)
            trimesh.Trimesh(moved(mesh.vertices), mesh.faces).export(file.with_suffix(".obj"))
        file.unlink()
    pcm("prepare", "terracotta", "scans", "--seed", 3)
    assert {(Path(s.id).stem, s.split) for s in open_set("terracotta").index.samples} == before


def test_other_pieces_of_a_figure_that_was_seen_are_known(pcm):
    seen, new = (synthetic_figure(np.random.default_rng([0, number])) for number in (0, 5))
    Path("figures").mkdir()
    write_ply(Path("figures/a.ply"), moved(seen.vertices), seen.faces, labels=seen.labels)
    write_ply(Path("figures/b.ply"), new.vertices, new.faces, labels=new.labels)
    write_ply(Path("figures/c.ply"), moved(new.vertices), new.faces, labels=new.labels)
    pcm("prepare", "synthetic", "--figures", 1, "--pieces", 1)
    made = pcm("prepare", "figures", "figures", "--pieces", 2, "--json").json
    shapes = open_set("synthetic").shapes_of(np.array([0]))
    assert open_set("figures").among(shapes).tolist() == [True] * 2 + [False] * 4
    assert [[Path(name).stem for name in each["ids"]] for each in made["duplicates"]] == [
        ["b", "c"]
    ]


def test_a_set_without_stored_fingerprints_has_the_same_ones(pcm, write_scans):
    pcm("prepare", "terracotta", write_scans("arm/a.xyz", "leg/b.xyz"))
    stored = open_set("terracotta").fingerprints
    Path("data/terracotta/fingerprints.npy").unlink()
    np.testing.assert_array_equal(open_set("terracotta").fingerprints, stored)


@pytest.mark.parametrize("points", [np.zeros((1, 3)), np.ones((64, 3)), np.eye(3)[[0, 1] * 40]])
def test_a_degenerate_cloud_has_a_finite_fingerprint(points):
    assert np.isfinite(fingerprint(points)).all()
