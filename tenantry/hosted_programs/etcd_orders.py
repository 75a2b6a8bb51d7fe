"""Where a member without data takes the runner's order. It is reached by port-forwarding, with mutual TLS."""

import logging
import ssl
import threading
from collections.abc import Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from tenantry.hosted_programs.etcd_api import ORDER_PORT, RUNNER, EtcdError
from tenantry.hosted_programs.etcd_empty_member import EmptyMember

_log = logging.getLogger(__name__)

_PIECE_BYTES = 2**16


class OrderServer(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, address: str, tls: ssl.SSLContext, member: EmptyMember, done: threading.Event) -> None:
        super().__init__((address, ORDER_PORT), _Handler)
        self._tls, self.member, self.done = tls, member, done

    def finish_request(self, request: Any, client_address: Any) -> None:
        """Shakes hands in the request's own thread, so that a silent client holds up no other."""
        request.settimeout(60)
        try:
            with self._tls.wrap_socket(request, server_side=True) as secured:
                super().finish_request(secured, client_address)
        except OSError as error:
            _log.info("a connection failed: %s", error)


class _Handler(BaseHTTPRequestHandler):
    server: OrderServer

    def do_GET(self) -> None:
        self._reply(HTTPStatus.OK, self.server.member.reason)

    def do_POST(self) -> None:
        body = self._body()
        try:
            # The API server has a certificate of the same CA.
            if (("commonName", RUNNER),) not in self.connection.getpeercert()["subject"]:
                raise EtcdError("only the runner gives orders")
            if self.path == "/bootstrap":
                self.server.member.bootstrap()
            elif self.path == "/restore":
                self.server.member.restore(body)
            else:
                raise EtcdError(f"there is no order {self.path}")
        except (EtcdError, OSError, ValueError) as error:
            _log.info("%s failed: %s", self.path, error)
            for _ in body:  # the client reads no reply until it has sent all
                pass
            self._reply(HTTPStatus.CONFLICT, str(error))
            return
        try:
            self._reply(HTTPStatus.OK, "")
        finally:
            self.server.done.set()

    def log_message(self, format: str, *args: Any) -> None:
        """The runner asks several times a second."""

    def _body(self) -> Iterator[bytes]:
        left = int(self.headers.get("Content-Length", 0))
        while left > 0:
            if not (piece := self.rfile.read(min(left, _PIECE_BYTES))):
                raise ConnectionError("the request broke off")
            left -= len(piece)
            yield piece

    def _reply(self, status: HTTPStatus, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())
