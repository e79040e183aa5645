"""Serves the page to this computer alone.

Every address begins with a random token. A request must name this server as its host, which stops
another site from reaching it under a name of its own, and may come from no other origin. Pieces
are asked for by number, so no request names a file.
"""

import json
import secrets
import sys
from dataclasses import replace
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qsl

import numpy as np
from pydantic import TypeAdapter

from pcmamba.errors import PcmError, UsageError
from pcmamba.ops.process import one_thread
from pcmamba.report.console import plain
from pcmamba.review import shapes
from pcmamba.review.labels_file import Change
from pcmamba.review.session import Session

LOOPBACK = "127.0.0.1"
PAGE = Path(__file__).with_name("page")
FILES = {
    "": ("index.html", "text/html"),
    "page.css": ("page.css", "text/css"),
    **{
        f"{name}.js": (f"{name}.js", "text/javascript")
        for name in ("page", "store", "viewer", "show")
    },
}
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
MOST_BYTES = 4_000_000
Reply = tuple[bytes, str]  # and its media type


class Server(ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # where it would let two servers share a port
    request_queue_size = 64

    def __init__(self, session: Session, port: int) -> None:
        try:
            super().__init__((LOOPBACK, port), _Handler)
        except (OSError, OverflowError) as error:
            raise UsageError(f"--port {port}: cannot be used ({error}). Leave it out.") from None
        self.session, self.token = session, secrets.token_urlsafe(18)
        port = self.server_address[1]
        self.hosts = f"{LOOPBACK}:{port}", f"localhost:{port}"
        self.url = f"http://{self.hosts[0]}/{self.token}/"

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # a tab was closed
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 60

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        token, slash, name = path[1:].partition("/")
        if not (slash and self._is_allowed(token)):
            self._refuse(HTTPStatus.FORBIDDEN, "Open the address that `pcm review` printed.")
            return
        try:
            numbers = {key: int(value) for key, value in parse_qsl(query)}
            with one_thread():
                reply = self._post(name) if self.command == "POST" else self._get(name, numbers)
        except PcmError as error:
            self._refuse(HTTPStatus.CONFLICT, str(error))
        except OSError as error:  # a full disk, a drive that was unplugged
            self._refuse(HTTPStatus.CONFLICT, f"{error.filename}: {error.strerror}.")
        except ValueError:
            self._refuse(HTTPStatus.BAD_REQUEST, "The request was not understood.")
        else:
            if reply:
                self._send(HTTPStatus.OK, *reply)
            else:
                self._refuse(HTTPStatus.NOT_FOUND, "There is no such page.")

    do_POST = do_GET

    def _is_allowed(self, token: str) -> bool:
        host = self.headers.get("Host")
        return (
            host in self.server.hosts
            and self.headers.get("Origin") in (None, f"http://{host}")
            and secrets.compare_digest(token.encode(), self.server.token.encode())
        )

    def _get(self, name: str, numbers: dict[str, int]) -> Reply | None:
        session, row = self.server.session, numbers.get("id", -1)
        if name in FILES:
            file, kind = FILES[name]
            return (PAGE / file).read_bytes(), f"{kind}; charset=utf-8"
        if name == "state":
            return self._state(numbers)
        if name == "similar":
            return _json(session.similar(row))
        if name == "thumbnail":
            return shapes.thumbnail(np.asarray(session.result(row).cloud)), "image/jpeg"
        if name == "shape":
            scan = session.scan(row)
            parts = session.classifier.label_points(scan) if numbers.get("parts") else None
            return shapes.packed(replace(scan, labels=parts)), "application/octet-stream"
        return None

    def _post(self, name: str) -> Reply | None:
        length = int(self.headers.get("Content-Length", 0))
        if not 0 <= length <= MOST_BYTES:
            raise ValueError
        body, session = self.rfile.read(length), self.server.session
        if name == "decide":
            session.decide(TypeAdapter(list[Change]).validate_json(body))
            return _json({})
        return _json(session.learn()) if name == "learn" else None

    def _state(self, numbers: dict[str, int]) -> Reply:
        return _json(self.server.session.state(numbers.get("have", 0), numbers.get("lessons", 0)))

    def _refuse(self, status: HTTPStatus, message: str) -> None:
        self._send(status, plain(message).encode(), "text/plain; charset=utf-8")

    def _send(self, status: HTTPStatus, body: bytes, kind: str) -> None:
        self.send_response(status)
        for name, value in {**HEADERS, "Content-Type": kind, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        """A log would hold the token."""


def _json(document: Any) -> Reply:
    return json.dumps(document, allow_nan=False).encode(), "application/json"
