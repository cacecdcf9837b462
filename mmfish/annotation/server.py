"""The HTTP server of the local pages. It binds to loopback and requires a per-run token."""

from __future__ import annotations

import hmac
import logging
import os
import re
import secrets
import sys
import threading
import webbrowser
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import cv2
import msgspec
import numpy as np

from mmfish.errors import MmfishError
from mmfish.io.files import escape_invalid_utf8
from mmfish.serialization import encode_json

logger = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 2**20  # holds an outline of about 25,000 points
_CONTENT_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
# Any port, because an SSH tunnel may change it. No other host name, to prevent DNS rebinding.
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
# Resources are addressed by number, never by a path.
_API_PATH = re.compile(r"/api/([a-z_]+)(?:/([0-9]{1,9}))?")
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class Page:
    """A page and its API. Handlers in `queries` and `actions` run one at a time."""

    index_file: str  # served at "/", relative to this package
    queries: Mapping[str, Callable[[int | None], Any]]  # GET /api/NAME[/NUMBER], returns JSON
    actions: Mapping[str, tuple[type, Callable[[Any], Any]]]  # POST /api/NAME: schema and handler
    read_image: Callable[[int], np.ndarray]  # GET /api/image/NUMBER: (H, W, 3) RGB


class PageServer(ThreadingHTTPServer):
    """Serves `page` on 127.0.0.1. Port 0 selects a free port."""

    allow_reuse_address = sys.platform != "win32"  # there it lets two servers bind one port
    request_queue_size = 64  # a browser requests all modules of a page at once

    def __init__(self, page: Page, port: int = 0) -> None:
        self.page, self.token = page, secrets.token_urlsafe(24)
        self.handler_lock, self.decoder_lock = threading.Lock(), threading.Lock()
        # URLs mirror the directories, so relative imports resolve for the type checker too.
        package = Path(__file__).parent
        self.static_files = {
            f"/{file.relative_to(package).as_posix()}": file
            for file in package.glob("**/static/*")
            if file.suffix in _CONTENT_TYPES
        } | {"/": package / page.index_file}
        try:
            super().__init__(("127.0.0.1", port), _RequestHandler)
        except OSError as error:
            raise MmfishError(f"Cannot use port {port}: {error.strerror}.") from error

    @property
    def url(self) -> str:
        """The token is in the URL fragment, which browsers never send in a request."""
        return f"http://127.0.0.1:{self.server_port}/#{self.token}"

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], ConnectionError):  # a closed tab
            super().handle_error(request, client_address)


def serve_page(page: Page, port: int, open_browser: bool, note: str) -> None:
    """Log the address of `page` and then `note`, and serve the page until Ctrl+C."""
    with PageServer(page, port) as server:
        # The page is unusable without its address, so a caller who has not configured logging,
        # and therefore sees only warnings, must still get it.
        level = logging.INFO if logger.isEnabledFor(logging.INFO) else logging.WARNING
        logger.log(level, f"Review page: {server.url}")
        logger.info(note)
        # Without a desktop, `webbrowser` would start a text browser in this terminal.
        has_desktop = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
        if open_browser and has_desktop:
            threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
        with suppress(KeyboardInterrupt):
            server.serve_forever()
        server.handler_lock.acquire()  # waits for the running action and blocks later ones


class _RequestHandler(BaseHTTPRequestHandler):
    server: PageServer
    timeout = 60
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        if self._is_same_origin() and (file := self.server.static_files.get(self.path)):
            self._send_body(file.read_bytes(), f"{_CONTENT_TYPES[file.suffix]}; charset=utf-8")
        else:
            self._handle_api_request()

    def do_POST(self) -> None:
        self._handle_api_request()

    def log_message(self, format: str, *args: Any) -> None:
        """Suppress the access log."""

    def _is_same_origin(self) -> bool:
        host, origin = self.headers.get("Host", ""), self.headers["Origin"]
        return bool(_LOOPBACK_HOST.fullmatch(host)) and origin in (None, f"http://{host}")

    def _handle_api_request(self) -> None:
        token = self.headers.get("X-Token", "").encode()
        if not self._is_same_origin() or not hmac.compare_digest(token, self.server.token.encode()):
            return self._send_error(HTTPStatus.FORBIDDEN, "Open the address shown in the terminal.")
        page, route = self.server.page, _API_PATH.fullmatch(self.path)
        name, number = (route[1], route[2] and int(route[2])) if route else ("", None)
        try:
            if self.command == "POST" and name in page.actions:
                self._handle_action(*page.actions[name])
            elif self.command == "GET" and name in page.queries:
                self._send_result(page.queries[name], number)
            elif self.command == "GET" and name == "image" and isinstance(number, int):
                self._send_image(number)
            else:
                self._send_error(HTTPStatus.NOT_FOUND, "There is no such page.")
        except MmfishError as error:
            self._send_error(HTTPStatus.CONFLICT, str(error))
        except OSError as error:
            message = f"Cannot access {error.filename or 'a file'}: {error.strerror or error}."
            self._send_error(HTTPStatus.CONFLICT, message)

    def _handle_action(self, request_type: type, handler: Callable[[Any], Any]) -> None:
        try:
            length = int(self.headers.get("Content-Length", 0))
            if not 0 < length <= MAX_REQUEST_BYTES:
                raise ValueError(f"Content-Length must be 1 to {MAX_REQUEST_BYTES}, not {length}")
            request: Any = msgspec.json.decode(self.rfile.read(length), type=request_type)
        except (ValueError, msgspec.DecodeError) as error:
            return self._send_error(HTTPStatus.BAD_REQUEST, f"Invalid request: {error}.")
        self._send_result(handler, request)

    def _send_result(self, handler: Callable[[Any], Any], argument: Any) -> None:
        with self.server.handler_lock:
            body = encode_json(handler(argument))
        self._send_body(body)

    def _send_image(self, number: int) -> None:
        with self.server.decoder_lock:
            pixels = cv2.cvtColor(self.server.page.read_image(number), cv2.COLOR_RGB2BGR)
        _, jpeg = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 95])
        self._send_body(jpeg.tobytes(), "image/jpeg")

    def _send_error(self, status: HTTPStatus, message: str) -> None:
        self._send_body(encode_json({"error": escape_invalid_utf8(message)}), status=status)

    def _send_body(
        self,
        body: bytes,
        content_type: str = "application/json",
        status: HTTPStatus = HTTPStatus.OK,
    ) -> None:
        self.send_response(status)
        headers = {"Content-Type": content_type, "Content-Length": len(body), **_SECURITY_HEADERS}
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)
