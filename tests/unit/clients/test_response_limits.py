"""The Kubernetes client against a server that a hostile tenant might put at its API's address."""

import gzip
import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx2
import lightkube
import pytest

from tenantry.clients.kubernetes import response_limits
from tenantry.clients.kubernetes.client import Kubernetes
from tenantry.clients.waiting import TemporaryError

NO_NODES = json.dumps({"apiVersion": "v1", "kind": "NodeList", "metadata": {}, "items": []}).encode()


def kubeconfig_for(server):
    entries = {"cluster": {"server": server}, "context": {"cluster": "a", "user": "a"}, "user": {}}
    return {
        "current-context": "a",
        **{f"{kind}s": [{"name": "a", kind: each}] for kind, each in entries.items()},
    }


@contextmanager
def client_that_is_sent(chunks, headers=()):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            with suppress(OSError):
                self.wfile.writelines(chunks)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with Kubernetes(json.dumps(kubeconfig_for(f"http://127.0.0.1:{server.server_port}"))) as client:
            yield client


def test_lightkube_keeps_its_http_client_where_the_adapter_looks():
    config = lightkube.KubeConfig.from_dict(kubeconfig_for("http://127.0.0.1:1"))
    with lightkube.Client(config) as client:
        http_client = response_limits.http_client_of(client)
        assert (type(http_client), http_client.base_url) == (httpx2.Client, "http://127.0.0.1:1")
    assert http_client.is_closed


def test_a_response_within_the_limits_is_read():
    with client_that_is_sent([b" " * 20_000, NO_NODES]) as client:
        assert client.nodes() == {}


@pytest.mark.parametrize(("limit", "value"), [("MAX_BYTES", 10_000), ("MAX_SECONDS", -1)])
def test_a_response_beyond_a_limit_is_cut_off(monkeypatch, limit, value):
    monkeypatch.setattr(response_limits, limit, value)
    with (
        client_that_is_sent([b" " * 20_000, NO_NODES]) as client,
        pytest.raises(TemporaryError, match="too large or too slow"),
    ):
        client.nodes()


@pytest.mark.parametrize("body", [b"<html>", b"", b'{"items": 1}'])
def test_a_malformed_response_is_an_api_that_is_not_ready(body):
    with client_that_is_sent([body]) as client, pytest.raises(TemporaryError, match="API is not ready"):
        client.nodes()


def test_a_server_that_answers_with_any_object_is_not_taken_for_a_cluster():
    with client_that_is_sent([b"{}"]) as client, pytest.raises(TemporaryError, match="not a Namespace"):
        client.require_serving()


def test_a_compressed_response_is_not_expanded():
    with (
        client_that_is_sent([gzip.compress(NO_NODES)], [("Content-Encoding", "gzip")]) as client,
        pytest.raises(TemporaryError),
    ):
        client.nodes()
