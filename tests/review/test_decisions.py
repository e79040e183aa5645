"""Decisions on disk, and learning from them, through a session without its page."""

from contextlib import contextmanager

import numpy as np
import pytest
import tiny

import pcmamba
from pcmamba.api.review import Review
from pcmamba.evaluation.cross_validation import folds_by_statue
from pcmamba.models.lineage import Seen
from pcmamba.review.labels_file import UNDECIDED, Change


@contextmanager
def sitting(scans, run, **options):
    with Review(scans, run, **options) as review:
        review.session.finished.wait()
        yield review.session


def ids(session):
    return {piece["name"]: row for row, piece in enumerate(session.state()["pieces"])}


def decide(session, name, **to):
    row = ids(session)[name]
    session.decide([Change(id=row, to=to, was=session.state()["decisions"].get(row, UNDECIDED))])


def shown(session):
    decisions = session.state()["decisions"]
    return {name: decisions[row]["label"] for name, row in ids(session).items() if row in decisions}


def label_all(session):
    for name in ids(session):
        decide(session, name, label=name[:-6], statue=f"00{name[-5]}")


def test_only_decisions_are_written_and_prepare_reads_them(scans, run, saved, tmp_path):
    with sitting(scans, run) as session:
        assert not (scans / "labels.csv").exists()
        decide(session, "ball-0.ply", label="=1+1", statue="007")
        decide(session, "rod-0.ply", label="手")
        decide(session, "rod-1.ply", note='ask "Li", later')
        decide(session, "rod-2.ply", label="rod")
        decide(session, "rod-2.ply", label="")
        assert shown(session) == {"ball-0.ply": "=1+1", "rod-0.ply": "手", "rod-1.ply": ""}
    assert saved() == {"ball-0.ply": "'=1+1", "rod-0.ply": "手", "rod-1.ply": ""}
    prepared = pcmamba.prepare("terracotta", scans, data_dir=tmp_path / "data")
    assert (prepared.classes, prepared.skipped) == (["=1+1", "手"], [])


def test_labels_follow_files_that_are_renamed_or_swapped(scans, run, saved):
    with sitting(scans, run) as session:
        for name in "ball-0", "rod-0", "box-0", "box-1":
            decide(session, f"{name}.ply", label=name)
    (scans / "crate").mkdir()
    for old, new in ("box-0", "crate/x"), ("ball-0", "t"), ("rod-0", "ball-0"), ("t", "rod-0"):
        (scans / f"{old}.ply").rename(scans / f"{new}.ply")
    tiny.write_shape(scans / "box-1.ply", "box", 99)  # exported again
    expected = {"crate/x": "box-0", "ball-0": "rod-0", "rod-0": "ball-0", "box-1": "box-1"}
    expected = {f"{name}.ply": label for name, label in expected.items()}
    rows = pcmamba.classify(scans, run, labels=scans / "labels.csv")
    assert {r.file[len(str(scans)) + 1 :]: r.your_label for r in rows if r.your_label} == expected
    with sitting(scans, run) as session:
        assert shown(session) == saved() == expected


def test_the_users_catalogue_and_an_edit_meanwhile_are_kept(scans, run):
    path = scans / "labels.csv"
    path.write_text("Pit 1\n文件;部位;坑\nball-0;Torso;K1\ngone.ply;arm;K2\n", "utf-8")
    with sitting(scans, run) as session:
        assert shown(session) == {"ball-0.ply": "Torso"}
        path.write_text(path.read_text("utf-8") + "rod-1.ply;hand;K3\n", "utf-8")
        decide(session, "ball-0.ply", note="a;b")
        assert shown(session) == {"ball-0.ply": "Torso", "rod-1.ply": "hand"}
    title, header, first, *rest = path.read_text("utf-8-sig").splitlines()
    assert (title, rest) == ("Pit 1", ["gone.ply;arm;K2", "rod-1.ply;hand;K3"])
    assert header.startswith("文件;部位;坑;statue;note") and first.startswith(
        'ball-0;Torso;K1;;"a;b"'
    )


def test_nothing_is_written_over_a_change_an_open_file_or_a_broken_one(scans, run, saved):
    with sitting(scans, run) as session:
        decide(session, "ball-0.ply", label="ball")
        stale = [Change(id=row, to={"label": "x"}, was={"label": ""}) for row in (1, 0)]
        with pytest.raises(pcmamba.PcmError, match="changed to 'ball' meanwhile"):
            session.decide(stale)
        (mark := scans / ".~lock.labels.csv#").touch()
        with pytest.raises(pcmamba.PcmError, match="open in a spreadsheet"):
            session.decide(stale[:1])
        assert saved() == {"ball-0.ply": "ball"}
        mark.unlink()
        (scans / "labels.csv").write_bytes(other := "file,label\nball-0.ply,头部\n".encode("gbk"))
        with pytest.raises(pcmamba.PcmError, match="not utf-8"):
            session.decide(stale[:1])
        assert (scans / "labels.csv").read_bytes() == other


def test_what_cannot_be_reviewed_is_refused(pcm, scans, run):
    pcmamba.classify(scans, run, csv="results.csv")
    for arguments, cause in [
        ((scans, "--labels", "results.csv"), "guesses"),
        ((scans, "--labels", "a.xlsx"), "CSV UTF-8"),
        (("gone",), "no such folder"),
        ((run.parent / "data",), "holds no scans"),
    ]:
        outcome = pcm("review", *arguments, "--model", run, "--no-browser")
        assert outcome.status and cause in outcome.err


def test_the_learnt_model_is_an_ordinary_one_and_is_used_next_time(pcm, scans, run, tmp_path):
    with sitting(scans, run) as session:
        with pytest.raises(pcmamba.PcmError, match="two classes"):
            session.learn()
        label_all(session)
        report = session.learn()
    box = next(each for each in report["classes"] if each["name"] == "box")
    assert (box["pieces"], box["scored"], box["before"]) == (5, 5, 0) and box["after"] >= 3
    assert any("not slab" in remark for remark in report["remarks"])

    tiny.write_shape(scans / "slab.ply", "slab")
    rows = pcmamba.classify(scans, report["file"])
    assert rows[-1].verdict == "unfamiliar"
    with sitting(scans, run) as session:
        pieces = {piece["name"]: piece for piece in session.state()["pieces"]}
    for row in rows:
        piece = pieces[row.file[len(str(scans)) + 1 :]]
        assert dict(piece["chances"]) == pytest.approx(row.probabilities, abs=1e-3)
    assert pieces["slab.ply"]["verdict"] == "unfamiliar"

    pcmamba.prepare("terracotta", scans, data_dir=tmp_path / "data")
    outcome = pcm("eval", report["file"], "--data", "terracotta", "--split", "all")
    assert outcome.status and "seen" in outcome.err


def test_no_piece_is_scored_by_a_model_that_learnt_its_statue(scans, run):
    with sitting(scans, run) as session:
        for name in ids(session):  # each statue is a class, so nothing about it can be known
            decide(session, name, label=name[:-6], statue=name[:-6])
        report = session.learn()
    assert [each["after"] for each in report["classes"]] == [0, 0, 0]
    assert [each["scored"] for each in report["classes"]] == [5, 5, 5]


def test_unlabelled_scans_come_first_and_learning_waits_for_every_label(scans, run):
    (scans / "labels.csv").write_text("file,label\nball-0.ply,ball\nball-1.ply,rod\n")
    review = Review(scans, run)
    with pytest.raises(pcmamba.PcmError, match="still being read"):
        review.session.learn()
    with review:
        review.session.finished.wait()
        assert list(ids(review.session))[-2:] == ["ball-0.ply", "ball-1.ply"]


def test_folds_keep_statues_and_twins_together_and_leave_out_what_was_seen():
    shapes = np.random.default_rng(0).normal(scale=100, size=(8, 59)).astype(np.float32)
    shapes[3] = shapes[0]
    statues, lineage = ["a", "a", "b", "", "", "c", "c", ""], [Seen(use="training", hashes=["5"])]
    folds = folds_by_statue(np.arange(8) % 2, statues, list("01234567"), shapes, lineage)
    assert folds.fold[0] == folds.fold[1] == folds.fold[3]
    assert sorted(row for _, test in folds for row in test) == [0, 1, 2, 3, 4, 7]
    assert len(list(folds)) == 4
