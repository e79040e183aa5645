"""A command that is stopped anywhere, and given again, makes what an unbroken one makes."""

import errno
import os
import random
import re
import shutil
import signal
import sys
import time
from contextlib import suppress
from itertools import count
from multiprocessing import get_context
from pathlib import Path

import pytest

from pcmamba.datasets.prepared import open_set
from pcmamba.models.file import load_model
from pcmamba.training import loop

SIGNALS = int(os.environ.get("PCM_KILLS", 2))  # of each kind, for each command


@pytest.fixture
def quick_saves(monkeypatch):
    """The state is saved at each epoch's end."""
    monkeypatch.setattr(loop, "EPOCH_SAVE_SECONDS", 0)


def assert_nothing_half_made(whole):
    """A model that calls itself finished is the final one, and a set that opens is whole."""
    for file in Path("out").rglob("model.safetensors"):
        assert load_model(file).card.finished == (file.read_bytes() == whole[file])
    for file in Path("out").glob("[!.]*/set.json"):
        assert len(open_set(file.parent).points) == 21


def test_a_kill_before_any_rename(pcm, work, quick_saves, monkeypatch):
    """Only a rename changes what a reader sees, so these copies are all that a kill can leave."""
    numbers = count()

    def copying_first(rename):
        def patched(source, target):
            if Path(target).parts[0] == "out":
                shutil.copytree("out", f"killed/{next(numbers)}")
            rename(source, target)

        return patched

    with monkeypatch.context() as patched:
        for name in ("rename", "replace"):
            patched.setattr(os, name, copying_first(getattr(os, name)))
        for _ in range(2 if work.name == "prepare" else 1):  # the second replaces the first
            assert pcm(*work.arguments).status == 0
    whole, killed = work.product(), sorted(Path("killed").iterdir())
    assert len(killed) >= 5
    for folder in killed[:: 4 if work.name == "ablate" and SIGNALS <= 2 else 1]:
        shutil.rmtree("out")
        folder.rename("out")
        assert_nothing_half_made(whole)
        assert pcm(*work.arguments).status == 0 and work.product() == whole


def test_a_disk_that_fills_again_and_again(pcm, work, quick_saves, monkeypatch):
    assert pcm(*work.arguments).status == 0
    whole = work.product()
    shutil.rmtree("out")
    for room in count():  # for this many files
        files = count()

        def fsync(_, room=room, files=files):
            if next(files) >= room:
                raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr(os, "fsync", fsync)
        if (result := pcm(*work.arguments)).status == 0:
            break
        message = result.err.splitlines()[-1]
        assert re.fullmatch(r"Error: \S+: No space left on device.", message)
        assert ".partial" not in message and not list(Path("out").rglob("*.partial*"))
        assert_nothing_half_made(whole)
    assert room > 1 and work.product() == whole


@pytest.mark.skipif(sys.platform != "linux", reason="forks, to spare each command its imports")
def test_real_signals_at_random_moments(pcm, work, quick_saves, monkeypatch):
    def run():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with suppress(KeyboardInterrupt):  # one that came too late for the command
            os._exit(pcm(*work.arguments).status)

    def started():
        (command := get_context("fork").Process(target=run)).start()
        return command

    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    assert pcm(*work.arguments).status == 0
    whole, rng, start = work.product(), random.Random(0), time.monotonic()
    shutil.rmtree("out")
    started().join()
    seconds = time.monotonic() - start
    for _ in range(SIGNALS):
        shutil.rmtree("out")
        for stop in rng.sample([signal.SIGKILL, signal.SIGINT], 2):
            command = started()
            time.sleep(rng.uniform(0.2, 0.7) * seconds)
            with suppress(ProcessLookupError):
                os.kill(command.pid, stop)
            command.join()
            assert command.exitcode in (0, 130, -stop)
            assert_nothing_half_made(whole)
        assert pcm(*work.arguments).status == 0 and work.product() == whole


@pytest.mark.parametrize("work", ["finetune"], indirect=True)
def test_a_stopped_run_says_so_when_it_is_used(pcm, work, quick_saves, monkeypatch):
    rate = loop.learning_rate

    def stopping(settings, step, steps):
        return rate(settings, step, steps) if step < 4 else signal.default_int_handler(0, None)

    monkeypatch.setattr(loop, "learning_rate", stopping)
    stopped = pcm(*work.arguments)
    assert stopped.status == 130 and "--out out/run --resume" in stopped.err
    for use in (["eval", "out/run"], ["classify", "scans/rod", "--model", "out/run"]):
        assert "has not ended" in pcm(*use).err
