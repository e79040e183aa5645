import pytest

from pcmamba import storage
from pcmamba.errors import PcmError


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    storage.write_text(file := tmp_path / "a.txt", "old")
    with pytest.raises(OSError, match="full"), storage.atomic_write(file) as draft:
        draft.write_text("half")
        raise OSError("the disk is full")
    assert file.read_text() == "old" and list(tmp_path.iterdir()) == [file]


def test_a_second_writer_is_refused(tmp_path):
    with storage.write_lock(tmp_path / "run"), pytest.raises(PcmError, match="another pcm"):
        storage.write_lock(tmp_path / "run").__enter__()
