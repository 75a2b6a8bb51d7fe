"""A small HTTP server on loopback, for stand-ins that answer in JSON."""

import json
import threading
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


@contextmanager
def serving(answer, tls=None, address="127.0.0.1"):
    """Yields the server's URL. `answer(method, url, headers, body)` returns a status and the reply's data.

    The data of a redirect is its location.
    """

    class Handler(BaseHTTPRequestHandler):
        def handle_any(self):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
            status, data = answer(self.command, urlsplit(self.path), self.headers, body)
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            if status == HTTPStatus.FOUND:
                self.send_header("Location", data)
            self.end_headers()
            self.wfile.write(json.dumps(data).encode())

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_any  # noqa: N815

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((address, 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://{address}:{server.server_port}"
        finally:
            server.shutdown()
