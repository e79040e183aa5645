import shutil
from pathlib import Path

import numpy as np
import pytest
import trimesh

from pcmamba.datasets.prepared import open_set
from pcmamba.scans.handling import FRAGMENT_HANDLING
from pcmamba.scans.model_input import to_model_input
from pcmamba.scans.read import read_scan


def test_class_folders_of_mixed_formats_and_sizes(pcm, cloud, tmp_path):
    for name in "Vase", "bowl", "头部":
        (tmp_path / "scans" / name).mkdir(parents=True)
    trimesh.PointCloud(cloud(0, 50_000)).export("scans/头部/俑 01,a.PLY", "ply")
    trimesh.creation.icosphere(3).export("scans/Vase/a.obj")
    np.savetxt("scans/bowl/a.xyz", cloud(1, 500))
    result = pcm("prepare", "folder", "scans", "--up", "z", "--json")
    assert result.status == 0
    assert result.json["classes"] == ["Vase", "bowl", "头部"]
    assert result.json["splits"] == {"train": 3, "val": 0, "test": 0}
    prepared = open_set("folder")
    assert prepared.index.samples[2].id == "头部/俑 01,a.PLY"
    assert np.ptp(prepared.points[2], axis=0).argmax() == 1


def test_a_stored_cloud_is_what_classify_would_compute(pcm, write_scans):
    write_scans("arm/a.xyz", "leg/b.xyz")
    result = pcm("prepare", "terracotta", "scans")
    expected = to_model_input(read_scan("scans/leg/b.xyz"), FRAGMENT_HANDLING)
    np.testing.assert_array_equal(open_set("terracotta").points[1], expected)
    assert "No statue is given for 2 of 2" in result.err
    assert "Next: pcm finetune mlgtm-small --preset terracotta\n" in result.err


def test_body_parts_get_their_usual_names_and_others_keep_theirs(pcm, write_scans):
    names = ["Arms", "hands", "TORSO", "头部", "feet", "Plinth"]
    write_scans(*(f"{name}/a.xyz" for name in names))
    counts = pcm("prepare", "terracotta", "scans", "--json").json["class_counts"]
    totals = {name: sum(each.values()) for name, each in counts.items()}
    assert totals == dict.fromkeys(["arm", "hands", "body", "head", "feet", "Plinth"], 1)
    assert pcm("prepare", "folder", "scans", "--json").json["classes"] == sorted(names)


def test_split_and_statue_folders_in_any_case(pcm, write_scans, samples):
    write_scans("Train/cup/G1/a.xyz", "Train/jug/g1/b.xyz", "TEST/Cup/G2/c.xyz")
    write_scans("TEST/jug/G2/e.xyz")
    write_scans("validation/jug/G1-d.xyz")
    pcm("prepare", "folder", "scans")
    found = {Path(name).stem: (s.label, s.group, s.split) for name, s in samples("folder").items()}
    assert found == {
        "a": ("Cup", "G1", "train"),
        "b": ("jug", "G1", "train"),
        "c": ("Cup", "G2", "test"),
        "e": ("jug", "G2", "test"),
        "G1-d": ("jug", "", "val"),
    }


def test_split_folders_inside_the_classes_are_not_statues(pcm, write_scans, samples):
    pcm("prepare", "folder", write_scans("cup/train/a.xyz", "jug/test/b.xyz"))
    found = [(s.label, s.group, s.split) for s in samples("folder").values()]
    assert found == [("cup", "", "train"), ("jug", "", "test")]


def test_a_statue_in_both_train_and_test_folders_goes_to_train(pcm, write_scans):
    write_scans("train/arm/7/a.xyz", "test/leg/7/b.xyz", "test/leg/8/c.xyz")
    result = pcm("prepare", "terracotta", "scans", "--json")
    assert result.json["splits"] == {"train": 2, "val": 0, "test": 1}
    assert "The pieces of '7' were in train and test" in result.err


def test_a_folder_with_one_piece_is_no_statue(pcm, write_scans):
    write_scans("arm/a/mesh.xyz", "arm/b/mesh.xyz", "leg/c/mesh.xyz")
    shutil.copy("scans/arm/a/mesh.xyz", "scans/arm/a/mesh.txt")
    result = pcm("prepare", "terracotta", "scans", "--json")
    assert result.json["groups"] == 0
    assert "No statue is given for 4 of 4" in result.err


def test_uneven_depths_are_refused(pcm, write_scans):
    result = pcm("prepare", "terracotta", write_scans("arm/left/7/a.xyz", "head/7/b.xyz"))
    assert result.status == 1
    assert "arm/left/7/a.xyz and head/7/b.xyz lie at different depths" in result.err


def test_the_up_axis_is_kept_when_a_set_is_prepared_again(pcm, write_scans):
    pcm("prepare", "folder", write_scans("cup/a.xyz", "jug/b.xyz"), "--up", "z")
    first = open_set("folder")
    assert "Keeping --up z" in pcm("prepare", "folder", "scans").err
    assert open_set("folder").identity == first.identity
    assert "Up is now y, and was z" in pcm("prepare", "folder", "scans", "--up", "y").err
    assert open_set("folder").identity != first.identity


def test_a_fragment_is_taken_off_its_table_and_several_are_named(pcm, cloud):
    piece, other = cloud(0, 6000), cloud(1, 6000) + np.array([12, 0, 0])
    table = np.random.default_rng(0).uniform(-15, 15, (15_000, 3))
    table[:, 0] = piece[:, 0].min()
    Path("scans/arm").mkdir(parents=True)
    for name, points in ("alone", piece), ("lying", [*piece, *table]), ("two", [*piece, *other]):
        np.save(f"scans/arm/{name}.npy", points)
    result = pcm("prepare", "terracotta", "scans", "--json")
    assert "arm/lying.npy: set aside table" in result.err
    alone, lying = np.ptp(open_set("terracotta").points, axis=1)
    np.testing.assert_allclose(lying, alone, atol=0.1)
    [skipped] = result.json["skipped"]
    assert (Path(skipped["file"]).name, skipped["error"][:23]) == (
        "two.npy",
        "holds 2 separate pieces",
    )
    assert pcm("prepare", "folder", "scans", "--json").json["skipped"] == []


def test_copies_are_reported_with_their_conflicts(pcm, write_scans, samples):
    write_scans("train/arm/a.xyz", "test/leg/b.xyz")
    shutil.copy("scans/train/arm/a.xyz", "scans/test/leg/copy.txt")
    result = pcm("prepare", "terracotta", "scans", "--json")
    assert result.json["duplicates"] == [
        {"ids": ["test/leg/copy.txt", "train/arm/a.xyz"], "labels": ["arm", "leg"]}
    ]
    assert "Duplicates with different labels (arm, leg)" in result.err
    assert samples("terracotta")["test/leg/copy.txt"].split == "train"


def test_bad_files_are_named_and_the_rest_are_written(pcm, write_scans, cloud):
    scans = write_scans(*(f"arm/{n}.xyz" for n in range(3)), "leg/1.xyz", "leg/2.xyz", "loose.xyz")
    whole = trimesh.PointCloud(cloud(9)).export(file_type="ply")
    (scans / "leg/cut.ply").write_bytes(whole[:-200])
    (scans / "head").mkdir()
    for name in "head/empty.ply", "head/cad.step", "arm/photo.jpg", "arm/._0.xyz", "README.txt":
        (scans / name).touch()
    result = pcm("prepare", "terracotta", "scans", "--json")
    causes = {Path(each["file"]).name: each["error"] for each in result.json["skipped"]}
    assert result.status == 1
    assert causes.keys() == {"cad.step", "cut.ply", "empty.ply", "loose.xyz"}
    assert causes["empty.ply"].startswith("the file is empty")
    assert all(name in result.err for name in [*causes, "photo.jpg"])
    assert result.json["classes"] == ["arm", "leg"]
    assert len(open_set("terracotta").points) == 5


def test_adding_and_renaming_scans_keeps_earlier_pieces_in_their_splits(pcm, write_scans, samples):
    write_scans(*(f"{label}/{n}.xyz" for label in ("arm", "leg") for n in range(8)))
    pcm("prepare", "terracotta", "scans")
    before = {sample.hash: sample.split for sample in samples("terracotta").values()}
    write_scans(*(f"arm/new{n}.xyz" for n in range(6)))
    Path("scans/leg").rename("scans/Legs")
    assert pcm("prepare", "terracotta", "scans", "--seed", "5").status == 0
    after = {sample.hash: sample.split for sample in samples("terracotta").values()}
    assert set(before.values()) == {"train", "val", "test"}
    assert len(after) == 22
    assert before.items() <= after.items()


def test_the_data_folder_may_lie_inside_the_source(pcm, write_scans, monkeypatch):
    monkeypatch.chdir(write_scans("cup/a.xyz", "jug/b.xyz"))
    assert (
        pcm("prepare", "folder", ".", "--json").json == pcm("prepare", "folder", ".", "--json").json
    )


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        (["dig/2024/cup/a.xyz", "dig/2024/jug/a.xyz", "notes.txt"], ["cup", "jug"]),
        (["unsorted/a.xyz", "unsorted/b.xyz"], ["unsorted"]),
        (["arm/1/a.xyz", "arm/2/a.xyz"], ["arm"]),
    ],
)
def test_class_folders_are_found_below_a_wrapping_folder(pcm, write_scans, names, classes):
    assert pcm("prepare", "folder", write_scans(*names), "--json").json["classes"] == classes
