import json
from http.client import HTTPConnection

import numpy as np
import pytest
import tiny
import trimesh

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


def test_a_large_mesh_is_lightened_and_keeps_its_size(monkeypatch):
    monkeypatch.setattr(shapes, "MOST_FACES", 5000)
    ball = trimesh.creation.icosphere(5, radius=30)
    packed = shapes.packed(Scan(np.array(ball.vertices) + 5e6, np.array(ball.faces)))
    header = json.loads(packed[4 : 4 + int.from_bytes(packed[:4], "little")])
    assert header["radius"] == pytest.approx(30, rel=0.02)
    assert 2000 < dict(header["arrays"])["faces"] / 12 <= 5000
