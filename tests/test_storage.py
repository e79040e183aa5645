from pathlib import Path

import pytest

from pcmamba import storage
from pcmamba.errors import PcmError
from pcmamba.scans.handling import InputHandling


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    storage.write_text(file := tmp_path / "a.txt", "old")
    with pytest.raises(OSError, match="full"), storage.atomic_write(file) as draft:
        draft.write_text("half")
        raise OSError("the disk is full")
    assert file.read_text() == "old" and list(tmp_path.iterdir()) == [file]


def test_a_second_writer_is_refused(tmp_path):
    with storage.write_lock(tmp_path / "run"), pytest.raises(PcmError, match="another pcm"):
        storage.write_lock(tmp_path / "run").__enter__()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"format_version": 2, "new": 1}', "format 2.*Upgrade"),
        ('{"format_version": 1, "points": -1}', "damaged .points"),
        ('{"format_version": 1', "damaged"),
        ("[]", "damaged"),
    ],
)
def test_a_record_that_cannot_be_read_names_its_file(text, cause):
    with pytest.raises(PcmError, match=f"set.json: .*{cause}"):
        storage.parse_record(InputHandling, text, Path("set.json"))
