"""A place that cannot be written, or that another command is writing."""

import errno
import os
from pathlib import Path

import pytest

from pcmamba.storage import write_lock


def test_a_read_only_folder(pcm, work, monkeypatch):
    def refusing(call):  # as the system would; permissions do not bind root
        def patched(path, *arguments, **options):
            if Path(path).absolute().is_relative_to(Path("out").absolute()) and path != Path("out"):
                raise OSError(errno.EROFS, "Read-only file system", str(path))
            return call(path, *arguments, **options)

        return patched

    Path("out").mkdir()
    for name in ("open", "mkdir"):
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))
    result = pcm(*work.arguments)
    message = result.err.splitlines()[-1]
    assert result.status == 1 and "out" in message and "Read-only" in message
    assert ".lock" not in message and "Epoch" not in result.err


def test_a_second_command_is_refused_and_changes_nothing(pcm, work):
    if work.name == "ablate":
        pytest.skip("several commands share a study")
    assert pcm(*work.arguments).status == 0
    before = work.product()
    (place,) = Path("out").glob("[!.]*")
    with write_lock(place):
        result = pcm(*work.arguments)
    assert result.status == 1 and f"{place}: another pcm command" in result.err
    assert work.product() == before
