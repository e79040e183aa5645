import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from pcmamba.scans.formats import isolation
from pcmamba.scans.formats.isolation import DecoderError, isolated


def test_one_process_serves_every_file():
    assert isolated(os.getpid, size=0) == isolated(os.getpid, size=0) != os.getpid()


def test_a_crash_is_one_error():
    with pytest.raises(DecoderError, match="crashed"):
        isolated(os._exit, 139, size=0)
    assert isolated(abs, -1, size=0) == 1


def test_a_hang_is_one_error(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(DecoderError, match="was stopped"):
        patch.setattr(isolation, "SECONDS", 0.2)
        isolated(time.sleep, 600, size=0)
    assert isolated(abs, -1, size=0) == 1


@pytest.mark.skipif("sys.platform != 'linux'")
def test_memory_is_bounded():
    with pytest.raises(DecoderError, match="out of memory"):
        isolated(bytes, 2 * isolation.MEMORY, size=0)


def test_what_a_library_prints_is_not_shown(capfd):
    assert isolated(os.write, 1, b"noise", size=0) == 5
    assert capfd.readouterr() == ("", "")


def test_threads_get_their_own_answers():
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda number: isolated(abs, -number, size=0), range(100))
        assert list(answers) == list(range(100))
