"""A loopback HTTP server. Every download in these tests goes to it."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class MirrorHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        range_header = self.headers.get("Range")
        server.requests.append((self.path, range_header))
        if server.error_statuses:
            self.send_empty_response(server.error_statuses.pop(0))
        elif self.path not in server.files:
            self.send_empty_response(404)
        else:
            offset = int(range_header.removeprefix("bytes=").removesuffix("-")) if range_header else 0
            self.send_content(server.files[self.path], offset if server.supports_ranges else 0)

    def send_empty_response(self, status):
        self.send_response(status)
        self.send_header("Retry-After", self.server.retry_after)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def send_content(self, content, offset):
        if offset >= len(content):
            self.send_empty_response(416)
            return
        self.send_response(206 if offset else 200)
        if offset:
            self.send_header("Content-Range", f"bytes {offset}-{len(content) - 1}/{len(content)}")
        self.send_header("Content-Length", str(len(content) - offset))
        self.end_headers()
        cutoffs = self.server.cutoffs.get(self.path)
        self.wfile.write(content[offset : cutoffs.pop(0) if cutoffs else None])
        self.server.after_response()

    def log_message(self, *arguments):
        pass


class MirrorServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), MirrorHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.requests = []  # (path, Range header)
        self.error_statuses = []  # returned in turn, before any content
        self.retry_after = "0"
        self.cutoffs = {}  # by path, the offsets at which successive responses are interrupted
        self.supports_ranges = True
        self.after_response = lambda: None


@pytest.fixture
def mirror(monkeypatch):
    """A running server without files, set as NEARKIN_MIRROR."""
    with MirrorServer() as server:
        monkeypatch.setenv("NEARKIN_MIRROR", server.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("NEARKIN_DATA", raising=False)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()
