"""Downloads and workbooks with a few wrong bytes."""

import io
import pickle
import shutil
import tarfile
import zipfile

import numpy as np
import pytest
import tiny
from fuzzing import byte_edits, fuzz, with_bytes_edited, works_or_is_refused
from openpyxl import Workbook

import pcmamba
from pcmamba.datasets.prepared import open_set

CLOUDS = np.float32([tiny.piece(name, 0, 40) for name in tiny.SHAPES])


def arrays(save):
    save(data := io.BytesIO(), points=CLOUDS, labels=[0, 1, 0], class_names=["a", "b"])
    return data.getvalue()


def zipped():
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("set/train.npz", arrays(np.savez))
    return data.getvalue()


def tarred(mode):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode=mode) as archive:
        member, content = tarfile.TarInfo("set/train.npz"), arrays(np.savez)
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


def workbook():
    book = Workbook()
    for row in ("file", "label"), ("0.xyz", "arm"), ("1.xyz", "leg"), ("2.xyz", "arm"):
        book.active.append(row)
    book.save(data := io.BytesIO())
    return data.getvalue()


SOURCES = {
    "plain.npz": ("arrays", lambda: arrays(np.savez)),
    "packed.npz": ("arrays", lambda: arrays(np.savez_compressed)),
    "set.zip": ("arrays", zipped),
    "set.tar": ("arrays", lambda: tarred("w")),
    "set.tar.zst": ("arrays", lambda: tarred("w:zst")),
    "modelnet40_train_8192pts_fps.dat": (
        "modelnet40",
        lambda: pickle.dumps([list(CLOUDS), list(np.int32([[0], [1], [0]]))]),
    ),
    "list.xlsx": ("terracotta", workbook),
}


@pytest.mark.parametrize("name", SOURCES)
def test_a_damaged_source_gives_a_sound_set_or_a_clear_error(tmp_path, name):
    kind, written = SOURCES[name]
    data, file, sets = written(), tmp_path / "in" / name, tmp_path / "sets"
    file.parent.mkdir()
    for number, cloud in enumerate(CLOUDS):
        np.savetxt(file.with_name(f"{number}.xyz"), cloud)

    def prepared(content):
        file.write_bytes(content)
        shutil.rmtree(sets, ignore_errors=True)
        source = file.parent if kind == "modelnet40" else file
        return open_set(pcmamba.prepare(kind, source, points=32, data_dir=sets).name, sets)

    assert len(prepared(data).points) == len(CLOUDS)

    @fuzz(20, edits=byte_edits)
    def check(edits):
        with works_or_is_refused():
            assert np.isfinite(prepared(with_bytes_edited(data, edits)).points).all()

    check()
