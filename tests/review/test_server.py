import json
from http.client import HTTPConnection
from urllib.parse import quote

import numpy as np
import pytest
import tiny
import trimesh
from fuzzing import byte_edits, fuzz, value_edits, with_bytes_edited, with_values_edited
from hypothesis import strategies as st

from pcmamba.api.review import Review
from pcmamba.review import shapes
from pcmamba.scans.scan import Scan

DECISION = json.dumps([{"id": 0, "to": {"label": "x"}, "was": {"label": ""}}])


@pytest.fixture
def review(scans, run):
    (scans / "outside.ply").symlink_to(tiny.write_shape(scans.parent / "outside.ply", "rod"))
    (scans / "empty.ply").touch()
    with Review(scans, run) as running:
        running.session.finished.wait()
        yield running


def ask(review, path, body=None, token=None, **headers):
    connection = HTTPConnection(*review.server.server_address)
    method = "POST" if body else "GET"
    connection.request(method, f"/{token or review.server.token}/{path}", body, headers)
    response = connection.getresponse()
    return response.status, response.read()


def test_only_the_page_itself_may_read_or_change_anything(review, saved):
    assert review.server.server_address[0] == "127.0.0.1"
    for stranger in {"token": "guess"}, {"Host": "other.test"}, {"Origin": "http://other.test"}:
        assert ask(review, "state", **stranger)[0] == 403
        assert ask(review, "decide", DECISION, **stranger)[0] == 403
    assert not saved()
    assert ask(review, "decide", DECISION)[0] == 200 and saved() == {"ball-0.ply": "x"}


def test_nothing_outside_the_folder_is_served_and_bad_requests_are_refused(review, scans, saved):
    state = json.loads(ask(review, "state")[1])
    assert len(state["pieces"]) == 15 and state["failures"][0].startswith("empty.ply")
    assert ask(review, "../server.py")[0] == 404
    assert [ask(review, f"shape?id={row}")[0] for row in (0, -1, 15, "a")] == [200, 409, 409, 400]
    (scans / "ball-0.ply").unlink()
    (scans / "ball-0.ply").symlink_to(scans.parent / "outside.ply")
    assert ask(review, "shape?id=0")[0] == 409
    assert ask(review, "decide", "{")[0] == 400
    for label in "?", "a\\nb":
        assert ask(review, "decide", DECISION.replace("x", label))[0] == 409
    assert not saved()


@fuzz(60, values=value_edits, damage=byte_edits)
def test_a_mutated_decision_is_saved_whole_or_refused(review, scans, values, damage):
    (scans / "labels.csv").unlink(missing_ok=True)
    fields = {"label": "x", "statue": "007", "note": "worn"}
    sound = [{"id": row, "to": fields, "was": dict.fromkeys(fields, "")} for row in (0, 1)]
    odd = json.dumps(with_values_edited(sound, values)).encode()
    body = with_bytes_edited(json.dumps(sound).encode(), damage) if damage else odd
    status = ask(review, "decide", body)[0]
    decisions = json.loads(ask(review, "state")[1])["decisions"]
    if status != 200:
        assert status in (400, 409) and not decisions
        return
    for change in json.loads(body):
        for field, text in change["to"].items():
            assert decisions.get(str(int(change["id"])), {}).get(field, "") == text.strip()


@fuzz(
    60,
    path=st.sampled_from(["state?have=1&lessons=0", "shape?id=1&parts=1", "thumbnail?id=1"]),
    edits=byte_edits,
)
def test_a_mutated_address_gets_an_answer(review, path, edits):
    address = quote(with_bytes_edited(path.encode(), edits), safe="?&=")
    assert ask(review, address)[0] in (200, 400, 404, 409)


def test_a_large_mesh_is_lightened_and_keeps_its_size(monkeypatch):
    monkeypatch.setattr(shapes, "MOST_FACES", 5000)
    ball = trimesh.creation.icosphere(5, radius=30)
    packed = shapes.packed(Scan(np.array(ball.vertices) + 5e6, np.array(ball.faces)))
    header = json.loads(packed[4 : 4 + int.from_bytes(packed[:4], "little")])
    assert header["radius"] == pytest.approx(30, rel=0.02)
    assert 2000 < dict(header["arrays"])["faces"] / 12 <= 5000
