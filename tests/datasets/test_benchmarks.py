import json
import os
import pickle
from pathlib import Path

import h5py
import numpy as np
import pytest
import trimesh

from pcmamba.datasets.prepared import open_set
from pcmamba.datasets.sources import modelnet, scanobjectnn, shapenetpart
from pcmamba.datasets.sources.pickles import load_arrays
from pcmamba.errors import PcmError
from pcmamba.evaluation.episodes import episode_rows


def new(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    return Path(name)


@pytest.fixture
def write_h5(cloud):
    def write(name, labels, first=0, **others):
        with h5py.File(new(name), "w") as file:
            file["data"] = np.float32([cloud(first + n) for n in range(len(labels))])
            file.update(label=np.array(labels), **others)

    return write


def summary(samples):
    return [(sample.label, sample.split) for sample in samples.values()]


def test_modelnet_meshes_are_turned_upright(pcm, samples):
    for number, name in enumerate(["night_stand/train/night_stand_0001", "bed/test/bed_0002"]):
        trimesh.creation.box([1, 2, 5 + number]).export(new(f"in/ModelNet40/{name}.off"))
    result = pcm("prepare", "modelnet40", "in")
    assert result.status == 0
    assert "train: 1 in place of 9,843" in result.err
    assert summary(samples("modelnet40")) == [("night_stand", "train"), ("bed", "test")]
    points = open_set("modelnet40").points
    assert points.shape == (2, 1200, 3)
    assert np.ptp(points[0], axis=0).argmax() == 1


def test_modelnet_resampled_names_a_missing_shape(pcm, cloud, samples):
    new("in/modelnet40_train.txt").write_text("tv_stand_0001\nbed_0001\n", encoding="utf-8")
    new("in/modelnet40_test.txt").write_text("bed_0002\n", encoding="utf-8")
    for seed, name in enumerate(["tv_stand/tv_stand_0001", "bed/bed_0002"]):
        np.savetxt(new(f"in/{name}.txt"), np.c_[cloud(seed), cloud(9)], delimiter=",")
    result = pcm("prepare", "modelnet40", "in", "--json")
    assert [Path(each["file"]).name for each in result.json["skipped"]] == ["bed_0001.txt"]
    assert summary(samples("modelnet40")) == [("tv_stand", "train"), ("bed", "test")]


def test_modelnet_from_its_pickled_cache_alone(pcm, cloud, samples):
    new("in/modelnet40_train.txt").write_text("xbox_0001\nbed_0001\n", encoding="utf-8")
    for half, labels in ("train", [39, 2]), ("test", [0]):
        clouds = [np.float32(np.c_[cloud(label), cloud(9)]) for label in labels]
        cache = pickle.dumps([clouds, [np.int32([label]) for label in labels]])
        new(f"in/modelnet40_{half}_8192pts_fps.dat").write_bytes(cache)
    assert pcm("prepare", "modelnet40", "in").status == 0
    expected = [("xbox", "train"), ("bed", "train"), ("airplane", "test")]
    assert summary(samples("modelnet40")) == expected
    Path("in/modelnet40_test_8192pts_fps.dat").write_bytes(pickle.dumps(os.getcwd))
    assert "it asks to run" in pcm("prepare", "modelnet40", "in").err


def test_modelnet_and_shapenetpart_hdf5_side_by_side(pcm, write_h5, samples):
    write_h5("in/modelnet40_ply_hdf5_2048/ply_data_train0.h5", [[39], [0]])
    write_h5("in/modelnet40_ply_hdf5_2048/ply_data_test0.h5", [[2]], 5)
    for seed, split in enumerate(["train", "val", "test"]):
        parts = np.arange(120)[None] % 2 + 4
        write_h5(f"in/hdf5_data/ply_data_{split}0.h5", [[1]], seed, pid=parts)
    assert "in place of 9,840" in pcm("prepare", "modelnet40", "in").err
    expected = [("xbox", "train"), ("airplane", "train"), ("bed", "test")]
    assert summary(samples("modelnet40")) == expected
    assert pcm("prepare", "shapenetpart", "in").status == 0
    assert summary(samples("shapenetpart")) == [("bag", "train"), ("bag", "val"), ("bag", "test")]
    assert set(open_set("shapenetpart").parts.ravel()) == {4, 5}


def test_shapenetpart_text_keeps_each_point_with_its_part(pcm, cloud):
    for split, names in {"train": ["a", "wrong"], "val": [], "test": []}.items():
        listed = json.dumps([f"shape_data/04379243/{name}" for name in names])
        new(f"in/train_test_split/shuffled_{split}_file_list.json").write_text(listed, "utf-8")
    points = cloud(0)
    np.savetxt(new("in/04379243/a.txt"), np.c_[points, points, 47 + (points[:, 1] > 0)])
    np.savetxt(new("in/04379243/wrong.txt"), np.c_[points, points, np.zeros(120)])
    result = pcm("prepare", "shapenetpart", "in", "--json")
    assert "from 47 to 49" in result.json["skipped"][0]["error"]
    prepared = open_set("shapenetpart")
    heights, parts = prepared.points[0, :, 1], prepared.parts[0]
    assert heights[parts == 47].max() < heights[parts == 48].min()
    assert (len(parts), prepared.index.part_offsets[-3:]) == (2048, [44, 47, 50])


def test_scanobjectnn_variants_keep_their_size(pcm, write_h5, samples):
    files = {
        "obj-bg": ("main_split/{}_objectdataset.h5", "bag"),
        "obj-only": ("main_split_nobg/{}_objectdataset.h5", "bin"),
        "pb-t50-rs": ("main_split/{}_objectdataset_augmentedrot_scale75.h5", "box"),
    }
    for label, (name, _) in enumerate(files.values()):
        write_h5(f"h5_files/{name.format('training')}", [label])
        write_h5(f"h5_files/{name.format('test')}", [14], 1)
    for variant, (_, label) in files.items():
        result = pcm("prepare", "scanobjectnn", "h5_files", "--variant", variant)
        assert f"--preset {variant}\n" in result.err
        assert summary(samples(variant)) == [(label, "train"), ("toilet", "test")]
        assert np.ptp(open_set(variant).points[0, :, 2]) == pytest.approx(10, abs=0.5)


def test_a_truncated_hdf5_file_leaves_no_set(pcm, write_h5):
    write_h5("in/ply_data_train0.h5", [0, 1])
    os.truncate("in/ply_data_train0.h5", 3000)
    result = pcm("prepare", "modelnet40", "in")
    assert result.status == 1
    assert "ply_data_train0.h5: truncated" in result.err
    assert not Path("data/modelnet40").exists()


def test_shapenet55_reads_its_own_lists(pcm, cloud, samples):
    lists = {"55/train": "02691156-a", "55/test": "04379243-b", "34/train": "04379243-b"}
    for seed, (name, shape) in enumerate(lists.items()):
        new(f"in/ShapeNet-{name}.txt").write_text(f"{shape}.npy\n", encoding="utf-8")
        np.save(new(f"in/shapenet_pc/{shape}.npy"), cloud(seed))
    assert "Next: pcm pretrain" in pcm("prepare", "shapenet55", "in").err
    assert sorted(summary(samples("shapenet55"))) == [("02691156", "train"), ("04379243", "test")]
    assert open_set("shapenet55").points.shape == (2, 2048, 3)


@pytest.mark.parametrize(
    ("protocol", "task"), [(2, "2way_1shot"), (4, "2way1shot"), (5, "2way1shot")]
)
def test_official_few_shot_folds(pcm, cloud, protocol, task):
    for fold, labels in enumerate([(7, 30), (30, 2)]):
        shapes = {
            half: [
                (np.c_[cloud(seed + c), cloud(0)], n, np.int32([c])) for n, c in enumerate(labels)
            ]
            for half, seed in (("train", 0), ("test", 100))
        }
        new(f"in/{task}/{fold}.pkl").write_bytes(pickle.dumps(shapes, protocol))
    made = pcm("prepare", "modelnet-fewshot", "in", "--json").json
    assert (made["splits"], made["duplicates"]) == ({"train": 4, "val": 0, "test": 4}, [])
    prepared = open_set("modelnet-fewshot")
    train, test, official = episode_rows(prepared, 2, 1, 1)
    assert (train.tolist(), test.tolist(), official) == ([4, 5], [6, 7], True)
    assert prepared.labels[train].tolist() == [30, 2]
    with pytest.raises(PcmError, match="no fold 5way_10shot/0"):
        episode_rows(prepared, 5, 10, 0)


def test_a_few_shot_file_cannot_run_code(pcm):
    class Intruder:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    new("in/5way_10shot/0.pkl").write_bytes(pickle.dumps({"train": Intruder()}))
    assert "it asks to run" in pcm("prepare", "modelnet-fewshot", "in").err
    assert not Path("ran").exists()


@pytest.mark.parametrize("protocol", range(2, 6))
def test_pickled_arrays_are_rebuilt_without_calling_numpy(protocol, tmp_path):
    numbers = [np.arange(6, dtype=">f4").reshape(2, 3), np.arange(6).reshape(2, 3).T, np.int32(7)]
    file = tmp_path / "arrays.pkl"
    file.write_bytes(pickle.dumps([*numbers, np.array([None])], protocol))
    *loaded, objects = load_arrays(file, "a list", list)
    assert all(map(np.array_equal, map(np.asarray, loaded), numbers))
    with pytest.raises(pickle.UnpicklingError, match="array of object"):
        np.asarray(objects)


@pytest.mark.parametrize("scene", ["wood_autmn", "wood_autumn_09-Dec-2011-15_44_05"])
def test_eth_holds_out_the_end_of_each_sequence_in_the_sensor_frame(pcm, cloud, samples, scene):
    header = "Time_in_sec,x,y,z,Intensities,2DscanId,PointId"
    names = [f"{scene}/csv_local/Hokuyo_{n}" for n in range(12)]
    for seed, name in enumerate([*names, f"{scene}/csv_global/PointCloud0"]):
        table = np.c_[np.arange(120) * 1e3, cloud(seed), np.ones((120, 3))]
        np.savetxt(new(f"in/{name}.csv"), table, delimiter=",", header=header, comments="")
    pcm("prepare", "eth", "in")
    found = samples("eth")
    assert list(found) == [f"wood_autumn/Hokuyo_{n}" for n in range(12)]
    assert [s.split for s in found.values()] == ["train"] * 8 + ["val"] + ["test"] * 3
    assert np.ptp(open_set("eth").points[0], axis=0).argmax() == 1


@pytest.mark.parametrize(
    ("kind", "source", "counts"),
    [
        ("modelnet40", "native/ModelNet40", [4, 0, 0]),
        ("modelnet40", "native/modelnet40_normal_resampled", [2, 0, 1]),
        ("shapenetpart", "native", [3, 0, 1]),
        ("eth", "eth", [2, 0, 2]),
        ("arrays", "shapenetpart/chairs_trainval_1024.npz", [117, 19, 29]),
    ],
)
def test_real_samples(pcm, real_data, kind, source, counts):
    result = pcm("prepare", kind, real_data / source, "--json")
    assert (result.status, list(result.json["splits"].values())) == (0, counts)


def test_class_lists_and_counts_match_the_real_ones(real_data):
    lists = real_data / "native/full_lists"

    def lines(name):
        return (lists / name).read_text(encoding="utf-8").split()

    assert lines("modelnet40_ply_hdf5_2048/shape_names.txt") == modelnet.CLASSES
    assert lines("scanobjectnn/shape_names_ext.txt") == scanobjectnn.CLASSES
    for half, count in modelnet.OFFICIAL.items():
        assert len(lines(f"modelnet40_normal_resampled/modelnet40_{half}.txt")) == count
    for split, count in shapenetpart.OFFICIAL.items():
        assert len(shapenetpart._listed(lists / "shapenetpart", split)) == count
    with np.load(real_data / "shapenetpart/test.npz") as real:
        assert real["part_offsets"].tolist() == shapenetpart.PART_OFFSETS
        assert real["synsets"].tolist() == shapenetpart.SYNSETS
