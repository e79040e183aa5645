"""The manual names only options, settings and pages that exist."""

import re
import shlex
from itertools import pairwise
from pathlib import Path

import pytest
import typer

from pcmamba.cli.main import app
from pcmamba.presets import preset_names
from pcmamba.training.settings import resolve_settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def commands_in(page):
    """The words after `pcm`, in blocks of code and in running text."""
    text = page.read_text(encoding="utf-8").replace("\\\n", " ")
    lines = re.findall(r"(?:^|`|&& )pcm ([^`&\n]+)", text, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def values_of(option, words):
    return [value for word, value in pairwise(words) if word == option]


@each_page
def test_commands_have_their_options(page):
    group = typer.main.get_command(app)
    for words in commands_in(page):
        names = [word for word in words if word in group.commands][:1]
        assert names or words[0].startswith("--"), words
        commands = group, *(group.commands[name] for name in names)
        known = {option for each in commands for taken in each.params for option in taken.opts}
        assert {word for word in words if word.startswith("--")} <= known | {"--help"}, words


@each_page
def test_training_commands_resolve(page):
    for command, *words in commands_in(page):
        if command in ("finetune", "pretrain") and words and words[0] in preset_names("models"):
            (preset,) = values_of("--preset", words) or ["shapenet"]
            resolve_settings(words[0], preset, values_of("--set", words))


@each_page
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text(encoding="utf-8")):
        name, _, anchor = target.partition("#")
        file = page.parent / name if name else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", file.read_text(encoding="utf-8"), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
            assert anchor in anchors, target


def test_the_commands_are_found():
    assert ["review", "./scans"] in commands_in(ROOT / "README.md")
    assert sum(len(commands_in(page)) for page in PAGES) > 100
