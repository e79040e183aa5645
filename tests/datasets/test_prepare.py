import errno
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

import pcmamba
from pcmamba.datasets import archives, clouds, prepared
from pcmamba.datasets.breaking.synthetic import synthetic_figure
from pcmamba.datasets.kinds import KINDS
from pcmamba.datasets.prepared import open_set
from pcmamba.errors import PcmError
from pcmamba.scans.write import write_ply
from pcmamba.storage import write_lock


@pytest.fixture
def scans(write_scans):
    return write_scans("arm/a.xyz", "leg/b.xyz")


def left_in_data():
    return sorted(path.name for path in Path("data").iterdir() if path.suffix != ".lock")


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "synthetic"])
def test_an_empty_folder_gets_the_page_the_files_and_the_command(pcm, kind):
    Path("empty").mkdir()
    result = pcm("prepare", kind, "empty")
    assert result.status == 1
    for text in KINDS[kind].page, KINDS[kind].expected, f"Run: pcm prepare {kind} ":
        assert text in result.err
    assert left_in_data() == []


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        (
            "obj-only",
            "(?s)hkust-vgd.*main_split_nobg.*scanobjectnn h5_files.zip --variant obj-only",
        ),
        ("modelnet40", "(?s)modelnet.cs.princeton.edu.*pcm prepare modelnet40"),
        ("synthetic", "Run: pcm prepare synthetic$"),
        ("pots", "--name pots"),
    ],
)
def test_opening_a_missing_set_says_how_to_get_it(tmp_path, name, advice):
    with pytest.raises(PcmError, match=advice):
        open_set(name, tmp_path)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("terracota scans", "Did you mean 'terracotta'?"),
        ("obj-bg scans", "--variant obj-bg"),
        ("terracotta", "needs a source"),
        ("synthetic scans", "takes no source"),
        ("synthetic --figures 0", "at least 1"),
        ("synthetic --seed -1", "at least 0"),
        ("folder scans --up w", "x, y, z"),
        ("folder scans --pieces 3", "is for figures and synthetic"),
        ("folder scans --name ../scans", "plain name"),
    ],
)
def test_wrong_usage(pcm, scans, arguments, cause):
    result = pcm("prepare", *arguments.split())
    assert result.status == 2
    assert cause in result.err


@pytest.mark.parametrize("form", ["zip", "tar", "gztar", "xztar", "zstdtar"])
def test_an_archive_whole_and_truncated(pcm, scans, samples, form):
    archive = Path(shutil.make_archive("download", form, ".", "scans"))
    assert pcm("prepare", "terracotta", archive.name).status == 0
    assert Path(samples("terracotta")["arm/a.xyz"].source) == Path(archive.name, "scans/arm/a.xyz")
    assert {path.name for path in Path("data/terracotta").iterdir()} == {
        "fingerprints.npy",
        "points.npy",
        "set.json",
    }
    os.truncate(archive, archive.stat().st_size // 2)
    result = pcm("prepare", "terracotta", archive.name, "--name", "cut")
    assert result.status == 1
    assert "truncated or damaged" in result.err
    assert "Expected: " in result.err
    assert left_in_data() == ["terracotta"]


def test_a_tar_cut_between_two_files_is_not_taken_for_whole(pcm, scans):
    archive = shutil.make_archive("download", "tar", ".", "scans")
    with tarfile.open(archive) as tarred:
        last = tarred.getmembers()[-1].offset
    os.truncate(archive, last)
    assert "truncated" in pcm("prepare", "terracotta", archive).err


def test_an_archive_cannot_write_outside_its_folder(pcm, scans):
    with zipfile.ZipFile("a.zip", "w") as zipped:
        zipped.writestr("../../escaped", "")
    with tarfile.open("a.tar", "w") as tarred:
        tarred.add("a.zip", "../../escaped")
    assert pcm("prepare", "folder", "a.zip").status == pcm("prepare", "folder", "a.tar").status == 1
    assert left_in_data() == []


def test_a_tar_keeps_its_links_inside(pcm, scans):
    for name, target in ("inside", "a.xyz"), ("outside", str(scans / "arm/a.xyz")):
        link = tarfile.TarInfo("scans/arm/link.xyz")
        link.type, link.linkname = tarfile.SYMTYPE, target
        with tarfile.open(f"{name}.tar", "w") as tarred:
            tarred.add("scans")
            tarred.addfile(link)
    assert len(pcm("prepare", "folder", "inside.tar", "--json").json["duplicates"]) == 1
    assert "link.xyz is not a plain file" in pcm("prepare", "terracotta", "outside.tar").err


def test_a_zip_that_declares_too_much_is_refused_from_its_listing(pcm, monkeypatch):
    with zipfile.ZipFile("huge.zip", "w") as zipped:
        zipped.writestr("arm/a.xyz", "")
        zipped.filelist[0].file_size = 34 * 10**9
    monkeypatch.setattr(archives, "_write", None)
    assert "34.0 GB, and the limit is 30 GB" in pcm("prepare", "folder", "huge.zip").err


def test_the_names_in_a_zip_are_in_the_named_encoding(pcm, scans):
    with zipfile.ZipFile("a.zip", "w") as zipped:
        zipped.write("scans/arm/a.xyz", "QQQQ/a.xyz")
        zipped.write("scans/leg/b.xyz", "leg\\b.xyz")
    Path("a.zip").write_bytes(Path("a.zip").read_bytes().replace(b"QQQQ", "头部".encode("gbk")))
    assert "--encoding gbk" in pcm("prepare", "terracotta", "a.zip").err
    result = pcm("prepare", "terracotta", "a.zip", "--encoding", "gbk", "--json")
    assert result.json["classes"] == ["head", "leg"]


def test_a_set_keeps_its_hidden_files_and_its_link(pcm, scans, write_scans):
    Path("data").mkdir()
    Path("disk/.git").mkdir(parents=True)
    Path("disk/.notes").touch()
    Path("data/terracotta").symlink_to(Path("disk").absolute())
    assert pcm("prepare", "terracotta", "scans").status == 0
    assert pcm("prepare", "terracotta", write_scans("head/c.xyz")).status == 0
    assert Path("data/terracotta").is_symlink()
    assert len(open_set("disk").points) == 3
    assert {path.name for path in Path("disk").glob(".*")} == {".git", ".notes"}


def test_a_data_folder_may_start_at_home(scans, tmp_path, monkeypatch):
    for variable in "HOME", "USERPROFILE":
        monkeypatch.setenv(variable, str(tmp_path))
    assert Path(pcmamba.prepare("folder", scans, data_dir="~/x").path) == tmp_path / "x/folder"
    assert open_set("folder", "~/x").identity == open_set("~/x/folder").identity


@pytest.mark.skipif(os.name == "nt", reason="Windows does not let an open set be replaced")
def test_an_open_set_stays_whole_while_it_is_prepared_again(pcm, scans, write_scans, monkeypatch):
    pcm("prepare", "terracotta", "scans")
    first = open_set("terracotta")
    points = first.points.copy()
    read_record = prepared.read_record

    def replaced_after_its_index(*arguments):
        index = read_record(*arguments)
        monkeypatch.setattr(prepared, "read_record", read_record)
        Path("scans/arm/a.xyz").unlink()
        pcm("prepare", "terracotta", write_scans("head/c.xyz"))  # as many samples as before
        return index

    monkeypatch.setattr(prepared, "read_record", replaced_after_its_index)
    second = open_set("terracotta")
    assert second.index.classes == ["head", "leg"]
    assert not np.array_equal(second.points, points)
    np.testing.assert_array_equal(first.points, points)


def test_a_smaller_or_other_synthetic_set_replaces_none_unasked(pcm):
    pcm("prepare", "synthetic", "--figures", 2, "--pieces", 2)
    for option in "--figures", "--pieces", "--seed":
        assert f"was made with {option}" in pcm("prepare", "synthetic", option, 1).err
    assert "Keeping --figures 2" in pcm("prepare", "synthetic", "--pieces", 3).err
    assert len(open_set("synthetic").points) == 6
    pcm("prepare", "synthetic", "--figures", 1, "--pieces", 1, "--replace")
    assert len(open_set("synthetic").points) == 1


def test_a_set_from_elsewhere_is_replaced_only_when_asked(pcm, scans):
    pcm("prepare", "terracotta", "scans")
    shutil.copytree("scans", "moved")
    for arguments in ["terracotta", "moved"], ["folder", "scans", "--name", "terracotta"]:
        result = pcm("prepare", *arguments)
        assert result.status == 1
        assert "--replace" in result.err
    assert open_set("terracotta").index.source == str(scans.resolve())
    assert pcm("prepare", "terracotta", "moved", "--replace").status == 0
    assert Path(open_set("terracotta").index.source).name == "moved"


@pytest.mark.parametrize("name", ["notes.txt", "scans/set.json"])
def test_a_folder_with_other_things_in_it_is_never_replaced(pcm, scans, name):
    (mine := Path("data/terracotta", name)).parent.mkdir(parents=True)
    mine.touch()
    assert pcm("prepare", "terracotta", "scans", "--replace").status == 1
    assert mine.exists()


def test_a_full_disk_leaves_the_earlier_set_whole(pcm, scans, write_scans, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    pcm("prepare", "terracotta", "scans")
    write_scans("head/c.xyz")
    monkeypatch.setattr(clouds, "_write_header", full)
    assert "No space left" in pcm("prepare", "terracotta", "scans").err
    assert left_in_data() == ["terracotta"]
    assert open_set("terracotta").index.classes == ["arm", "leg"]


def test_a_second_command_on_the_same_set_is_refused(pcm, scans):
    with write_lock(Path("data/terracotta")):
        assert "another pcm command" in pcm("prepare", "terracotta", "scans").err


def test_synthetic_pieces_are_split_by_figure_and_repeat_with_the_seed(pcm, monkeypatch):
    # Whole figures, named by their largest part, and plinths would upset the even classes.
    monkeypatch.setattr("pcmamba.datasets.breaking.pieces.WHOLE_FIGURES", 0)
    monkeypatch.setattr("pcmamba.datasets.breaking.pieces.OTHERS", 0)
    pcm("prepare", "synthetic", "--figures", 4, "--pieces", 4)
    pcm("prepare", "synthetic", "--figures", 1, "--pieces", 4, "--name", "same")
    pcm("prepare", "synthetic", "--figures", 1, "--pieces", 4, "--name", "other", "--seed", 1)
    whole = open_set("synthetic")
    made = whole.index.samples
    assert len(made) == 16 and np.bincount(whole.labels).min() >= 3
    sides = sorted(split for _, split in {(sample.group, sample.split) for sample in made})
    assert sides == ["test", "train", "train", "val"]
    assert all(sample.tags.keys() == {"size", "kind"} for sample in made)
    np.testing.assert_array_equal(open_set("same").points, whole.points[:4])
    assert not {s.hash for s in open_set("other").index.samples} & {s.hash for s in made}


def test_figures_are_grouped_by_their_folder_or_their_own_name(pcm):
    figure = synthetic_figure(np.random.default_rng(0))
    Path("figures/general").mkdir(parents=True)
    for scale, name in enumerate(["general/standing", "general/kneeling", "archer-1"], 1):
        write_ply(
            Path(f"figures/{name}.ply"), figure.vertices * scale, figure.faces, labels=figure.labels
        )
    write_ply(Path("figures/bare.ply"), figure.vertices, figure.faces)
    result = pcm("prepare", "figures", "figures", "--pieces", 2, "--json")
    groups = [sample.group for sample in open_set("figures").index.samples]
    assert groups == ["archer-1"] * 2 + ["general"] * 4
    assert "has no labels" in result.json["skipped"][0]["error"]
