import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

COMMANDS = ["prepare", "pretrain", "finetune", "eval", "ablate", "profile", "classify"]
COMMANDS += ["embed", "runs"]


def test_help_and_the_package_import_no_torch():
    script = (
        "import sys, pcmamba; from pcmamba.cli.main import app\n"
        "app(['finetune', '--help'], standalone_mode=False); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


@pytest.mark.parametrize("command", COMMANDS)
def test_every_help_has_an_example(pcm, command):
    assert f"Example: pcm {command}" in pcm(command, "--help").out


def test_version_names_the_device_and_the_back_end(pcm):
    words = pcm("--version").out
    assert words.startswith("pcmamba 0.") and "device" in words and "back end" in words


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("pcm fine", ["finetune"]),
        ("pcm prepare terr", ["terracotta"]),
        ("pcm finetune mlg", ["mlgtm", "mlgtm-small"]),
        ("pcm finetune mlgtm --preset obj", ["obj-bg", "obj-only"]),
    ],
)
def test_shell_completion(pcm, monkeypatch, typed, offered):
    monkeypatch.setenv("_PCM_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", typed)
    monkeypatch.setenv("COMP_CWORD", str(typed.count(" ")))
    assert pcm().out.split() == offered


def test_a_name_that_the_stream_cannot_encode(tmp_path):
    command = [sys.executable, "-m", "pcmamba", "classify", "俑.ply"]
    narrow = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run(command, cwd=tmp_path, env=narrow, capture_output=True)
    assert done.returncode == 1 and b"u4fd1.ply" in done.stdout and b"Traceback" not in done.stderr


def test_help_shows_arguments_without_their_python_types(pcm):
    shown = pcm("classify", "--help").out
    assert "pcm classify [OPTIONS] FILE_OR_FOLDER... " in shown and "<" not in shown


def test_help_shows_flags_as_flags_and_only_choices_that_work(pcm):
    pretrain, finetune = pcm("pretrain", "--help").out, pcm("finetune", "--help").out
    assert re.search(r"--resume +Continue", pretrain) and "<bool>" not in pcm("--help").out
    assert "point-mae" in pretrain and "pointnet" not in pretrain
    assert "shapenetpart," in finetune and "shapenet," not in finetune


@pytest.mark.parametrize(
    "command",
    ["classify locked/a.ply", "prepare folder locked/a", "review locked/a", "eval locked/a"],
)
def test_what_lies_in_a_locked_folder_is_not_called_missing(pcm, monkeypatch, command):
    def stat(path, *arguments, real=os.stat, **options):
        if Path(str(path)).parent.name == "locked":
            raise PermissionError(13, "Permission denied", str(path))
        return real(path, *arguments, **options)

    monkeypatch.setattr(os, "stat", stat)
    outcome = pcm(*command.split())
    assert outcome.status == 1 and "permission" in (outcome.out + outcome.err).lower()
