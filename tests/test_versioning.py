import json
from importlib import import_module
from pathlib import Path

import pytest

from pcmamba import versioning
from pcmamba.errors import PcmError
from pcmamba.records import Record
from pcmamba.scans.handling import InputHandling
from pcmamba.versioning import Change, dump_record, parse_record

SOURCE = Path("set.json")


class Inner(Record):
    width: int = 1
    clean: bool = True
    passes: int = 1
    added: str = "default"


class Outer(Record):
    inner: list[Inner]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"format_version": 3, "new": 1}', "format 3.*Upgrade"),
        ('{"format_version": 2, "new": 1}', "'new'.*Upgrade"),
        ('{"format_version": 2, "written_by": "0.10.0", "frame": "new"}', "0.10.0.*Upgrade"),
        ('{"format_version": 1, "frame": "new"}', "damaged .frame"),
        ('{"format_version": 1, "points": -1}', "damaged .points"),
        ('{"format_version": 1', "damaged"),
        ("[]", "damaged"),
    ],
)
def test_a_record_that_cannot_be_read_names_its_file_and_the_cause(text, cause):
    with pytest.raises(PcmError, match=f"set.json: .*{cause}"):
        parse_record(InputHandling, text, SOURCE)


def test_a_later_release_is_read_if_it_holds_nothing_new():
    text = '{"format_version": 2, "written_by": "7.0.0", "points": 64}'
    assert parse_record(InputHandling, text, SOURCE).points == 64


def test_an_older_record_opens_whatever_was_added_renamed_or_removed(monkeypatch):
    implied = {"clean": False, "passes": lambda old: old["size"] * 2}
    change = Change(renamed={"size": "width"}, removed=("gone",), implied=implied)
    monkeypatch.setitem(versioning.CHANGES, (2, "Inner"), change)
    old = {"format_version": 1, "inner": [{"size": 3, "gone": 0}, {"size": 1, "clean": True}]}
    read = parse_record(Outer, json.dumps(old), SOURCE)
    assert read.inner == [Inner(width=3, clean=False, passes=6), Inner(passes=2)]
    assert parse_record(Outer, dump_record(read), SOURCE) == read
    assert parse_record(Inner, '{"format_version": 2}', SOURCE) == Inner()


def test_what_a_user_gives_stays_strict(monkeypatch):
    monkeypatch.setitem(versioning.CHANGES, (2, "Inner"), Change(removed=("gone",)))
    with pytest.raises(ValueError, match="gone"):
        Inner(gone=1)


def test_every_change_names_a_record_and_its_keys():
    import_module("pcmamba.api.ablation")  # and with it every stored record
    kinds, pending = {}, [Record]
    while pending:
        kind = pending.pop()
        kinds[kind.__name__] = set(kind.model_fields)
        pending += kind.__subclasses__()
    for (_, name), change in versioning.CHANGES.items():
        assert {*change.renamed.values(), *change.implied} <= kinds[name]
        assert not {*change.renamed, *change.removed} & kinds[name]
