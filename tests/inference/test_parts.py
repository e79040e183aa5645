from pathlib import Path

import numpy as np
import pytest
import tiny
import trimesh

import pcmamba
from pcmamba.report.render import colours_of
from pcmamba.scans.write import write_ply


@pytest.fixture(scope="module")
def part_run(tmp_path_factory):
    return tiny.shared_run(tmp_path_factory, tiny.train_parts)


def test_every_point_gets_a_part_of_its_category(part_run):
    cloud = tiny.shape("rod", points=5000)
    result = pcmamba.load(part_run).classify(30 * cloud + 1e6, category="Rod")
    assert (result.label, list(result.parts)) == ("rod", ["2", "3"])
    assert result.parts["3"] == (result.labels == 3).sum() == 5000 - result.parts["2"]
    assert (result.labels == 2 + (cloud[:, 1] > 0)).mean() > 0.8


def test_a_labelled_copy_keeps_the_mesh_and_overwrites_nothing(pcm, part_run):
    mesh = trimesh.creation.icosphere()
    for folder in "a", "b":
        write_ply(f"{folder}/ball.ply", mesh.vertices, mesh.faces)
    Path("parts").mkdir()
    Path("parts/ball.parts.ply").write_bytes(b"mine")
    Path("empty.ply").touch()
    outcome = pcm("classify", ".", "--model", part_run, "--category", "ball", "--json")
    first, second, failed = outcome.json
    assert (outcome.status, failed["output"]) == (1, None)
    assert Path("parts/ball.parts.ply").read_bytes() == b"mine"
    assert [Path(row["output"]).name[:6] for row in (first, second)] == ["ball-2", "ball-3"]

    copy = pcmamba.read_scan(first["output"])
    assert np.array_equal(copy.vertices, mesh.vertices) and np.array_equal(copy.faces, mesh.faces)
    assert np.bincount(copy.labels).tolist() == list(first["parts"].values())
    colours = trimesh.load(first["output"], process=False).visual.vertex_colors[:, :3]
    assert np.array_equal(colours, colours_of(copy.labels))


def test_the_table_counts_the_parts(pcm, part_run):
    scan = tiny.write_shape("a.ply", "rod")
    outcome = pcm("classify", scan, "gone", "--model", part_run, "--category", "rod", "--out", "o")
    _, output, *counts = outcome.out.splitlines()[3].split()
    assert Path(output) == Path("o/a.parts.ply") and sum(map(int, counts)) == 600


@pytest.mark.parametrize(
    "options, message",
    [
        ([], "--category with one of: ball, rod"),
        (["--category", "road"], "Did you mean 'rod'"),
        (["--category", "rod", "--out", "a.ply"], "cannot write in a.ply"),
        (["--category", "rod", "--csv", "a.csv"], "this model labels parts"),
    ],
)
def test_wrong_options_write_nothing(pcm, part_run, options, message):
    outcome = pcm("classify", tiny.write_shape("a.ply", "rod"), "--model", part_run, *options)
    assert outcome.status == 2 and message in outcome.err
    assert list(Path().iterdir()) == [Path("a.ply")]
