"""Links, pipes and modes survive a write. Every one of them is made in a temporary folder."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from pcmamba import storage
from pcmamba.errors import PcmError

pytestmark = pytest.mark.skipif(os.name == "nt", reason="links, pipes and modes as POSIX has them")


@pytest.mark.parametrize("exists", [True, False])
def test_a_link_is_written_through(tmp_path, exists):
    (link := tmp_path / "link.csv").symlink_to("elsewhere/real.csv")
    if exists:
        storage.write_text(tmp_path / "elsewhere/real.csv", "old")
    storage.write_text(link, "new")
    assert link.is_symlink() and (tmp_path / "elsewhere/real.csv").read_text() == "new"


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_file_keeps_its_mode_and_its_draft_is_private(tmp_path, mode):
    (file := tmp_path / "a.csv").touch()
    file.chmod(mode)
    with storage.atomic_write(file) as draft:
        draft.write_text("new")
        assert stat.S_IMODE(draft.stat().st_mode) == 0o600
    assert (stat.S_IMODE(file.stat().st_mode), file.read_text()) == (mode, "new")


def test_a_pipe_gets_the_text_and_stays_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    (link := tmp_path / "link").symlink_to(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    storage.write_text(link, "rows")
    assert os.read(reader, 100) == b"rows" and pipe.is_fifo() and link.is_symlink()
    os.close(reader)


def test_the_longest_name_and_two_threads(tmp_path):
    file = tmp_path / f"{'n' * 251}.csv"
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda n: storage.write_text(file, str(n % 10) * 1000), range(40)))
    assert len(set(file.read_text())) == 1 and list(tmp_path.iterdir()) == [file]


def test_a_linked_folder_keeps_its_link_mode_and_hidden_entries(tmp_path):
    (real := tmp_path / "disk/set").mkdir(0o700, parents=True)
    storage.write_text(real / ".git/HEAD", "mine")
    (real / "old.npy").touch()
    (link := tmp_path / "set").symlink_to(real)
    with storage.atomic_folder(link) as draft:
        (draft / "new.npy").touch()
        with pytest.raises(PcmError, match="another pcm"), storage.write_lock(real):
            pass
    assert link.is_symlink() and stat.S_IMODE(real.stat().st_mode) == 0o700
    assert sorted(path.name for path in real.iterdir()) == [".git", "new.npy"]
    assert (real / ".git/HEAD").read_text() == "mine"


def test_hidden_entries_outlive_a_kill_between_the_renames(tmp_path):
    storage.write_text(tmp_path / ".set.previous/.notes", "mine")
    with storage.atomic_folder(tmp_path / "set") as draft:
        (draft / "new.npy").touch()
    assert (tmp_path / "set/.notes").read_text() == "mine"
