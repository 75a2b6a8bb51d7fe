"""A small API server that lists and watches, over HTTP/2 or HTTP/1.1, and misbehaves when a test says so."""

import base64
import json
import socket
import threading
import time
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import h2.config
import h2.connection
import h2.events
import h2.exceptions

from tenantry.sandbox.certificates import KeyPair, server_context

NODES, DEPLOYMENTS = "/api/v1/nodes", "/apis/apps/v1/deployments"
DAEMON_SETS = "/apis/apps/v1/namespaces/kube-system/daemonsets"
GONE = {
    "kind": "Status",
    "metadata": {},
    "status": "Failure",
    "code": 410,
    "message": "too old resource version",
}


def node(name, ready="True", **status):
    conditions = [{"type": "Ready", "status": ready, "message": "the kubelet says so"}]
    return {"metadata": {"name": name}, "spec": {}, "status": {"conditions": conditions, **status}}


def workload(namespace, name, available=1):
    counts = {"replicas": 1, "updatedReplicas": 1, "desiredNumberScheduled": 1, "updatedNumberScheduled": 1}
    return {
        "metadata": {"namespace": namespace, "name": name, "generation": 1},
        "spec": {"replicas": 1},
        "status": {
            "observedGeneration": 1,
            "availableReplicas": available,
            "numberAvailable": available,
            **counts,
        },
    }


class Objects:
    """Holds what a server has, by the path of its collection."""

    def __init__(self):
        self.stored, self.version, self.requests = {}, 0, []
        # If this is set, every list is refused with it.
        self.refusal = None

    def store(self, path, item, verb="MODIFIED"):
        """Returns the event."""
        self.version += 1
        item = {**item, "metadata": {**item["metadata"], "resourceVersion": str(self.version)}}
        key, stored = (
            (item["metadata"].get("namespace"), item["metadata"]["name"]),
            self.stored.setdefault(path, {}),
        )
        stored[key] = item
        if verb == "DELETED":
            del stored[key]
        return event(verb, item)

    def answer(self, url):
        """Returns the status and the body of a list, or None for a watch."""
        path, query = urlsplit(url).path, dict(parse_qsl(urlsplit(url).query))
        self.requests.append((path, query))
        if "watch" in query:
            return None
        if self.refusal:
            return self.refusal[0], json.dumps({"status": "Failure", "message": self.refusal[1]}).encode()
        name = query.get("fieldSelector", "").removeprefix("metadata.name=")
        items = [each for key, each in self.stored.get(path, {}).items() if name in ("", key[1])]
        first = int(query.get("continue", 0))
        last = first + int(query.get("limit", len(items)))
        metadata = {"resourceVersion": str(self.version), **({"continue": str(last)} if items[last:] else {})}
        return 200, json.dumps({"metadata": metadata, "items": items[first:last]}).encode()


def event(verb, item):
    return json.dumps({"type": verb, "object": item}).encode() + b"\n"


class Http2Peer:
    """Is the server's end of one connection, without a socket."""

    def __init__(self, objects):
        self._objects, self.watches, self._unsent = objects, {}, []
        self.connection = h2.connection.H2Connection(h2.config.H2Configuration(False, "ascii"))
        self.connection.initiate_connection()

    def receive(self, data):
        for each in self.connection.receive_data(data):
            if isinstance(each, h2.events.RequestReceived):
                url = dict(each.headers)[":path"]
                status, body = self._objects.answer(url) or (200, None)
                self.connection.send_headers(
                    each.stream_id, [(":status", str(status)), ("audit-id", str(uuid.uuid4()))]
                )
                if body is None:
                    self.watches[urlsplit(url).path] = each.stream_id
                else:
                    self._unsent.append((each.stream_id, body, True))

    def send(self, path, data, *, end=False):
        self._unsent.append((self.watches[path], data, end))

    def outgoing(self):
        while self._unsent:
            stream, data, end = self._unsent[0]
            room = min(self.connection.local_flow_control_window(stream), 2**14)
            if data and not room:
                break
            self.connection.send_data(stream, data[:room], end_stream=end and not data[room:])
            self._unsent[:1] = [(stream, data[room:], end)] if data[room:] else []
        return self.connection.data_to_send()


class TlsApi:
    """Serves HTTP/2 on loopback, to clients with a certificate from its CA."""

    def __init__(self, protocol="h2"):
        self.objects, self.peers, self._protocol = Objects(), {}, protocol
        self._lock, self.port = threading.Lock(), 0
        self.replace_ca()
        self.start()

    def replace_ca(self):
        self._ca = KeyPair.new_authority("kubernetes")
        self._tls = server_context(self._ca.issue("api", hosts=["127.0.0.1"]), self._ca.certificate)
        self._tls.set_alpn_protocols([self._protocol])

    def kubeconfig(self):
        admin = self._ca.issue("admin")
        cluster = {"certificate-authority-data": self._ca.certificate}
        user = {"client-certificate-data": admin.certificate, "client-key-data": admin.key}
        cluster, user = (
            {key: base64.b64encode(each.encode()).decode() for key, each in part.items()}
            for part in (cluster, user)
        )
        return kubeconfig(cluster | {"server": f"https://127.0.0.1:{self.port}"}, user)

    def start(self):
        self._listener = socket.create_server(("127.0.0.1", self.port))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, args=[self._listener], daemon=True).start()

    def stop(self):
        with suppress(OSError), self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)
        self.drop_connections()

    def drop_connections(self):
        for secured in list(self.peers):
            with suppress(OSError):
                socket.socket.shutdown(secured, socket.SHUT_RDWR)

    def change(self, path, item):
        with self._lock:
            self._send(path, self.objects.store(path, item))

    def send(self, path, data):
        with self._lock:
            self._send(path, data)

    def is_watched(self, path, count=1):
        return sum(path in each.watches for each in list(self.peers.values())) == count

    def _send(self, path, data):
        for peer in list(self.peers.values()):
            if path in peer.watches:
                peer.send(path, data)

    def _accept(self, listener):
        with suppress(OSError):
            while plain := listener.accept()[0]:
                threading.Thread(target=self._serve, args=[plain], daemon=True).start()

    def _serve(self, plain):
        with (
            suppress(OSError, h2.exceptions.H2Error),
            self._tls.wrap_socket(plain, server_side=True) as secured,
        ):
            peer = self.peers[secured] = Http2Peer(self.objects)
            try:
                while self._take_turn(secured, peer):
                    pass
            finally:
                del self.peers[secured]

    def _take_turn(self, secured, peer):
        data = None
        secured.settimeout(0.02)
        with suppress(TimeoutError):
            data = secured.recv(2**16)
        with self._lock:
            peer.receive(data or b"")
            outgoing = peer.outgoing()
        secured.settimeout(30)
        secured.sendall(outgoing)
        return data != b""


class PlainApi(ThreadingHTTPServer):
    """Serves HTTP/1.1 on loopback. A watch gets the events since its version, and ends on time."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.objects, self.events = Objects(), []
        self.hangs = False
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def kubeconfig(self):
        return kubeconfig({"server": f"http://127.0.0.1:{self.server_port}"}, {})

    def change(self, path, item, verb="MODIFIED"):
        data = self.objects.store(path, item, verb)
        self.events.append((self.objects.version, data))


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, body = self.server.objects.answer(self.path) or (200, None)
        self.send_response(status)
        self.end_headers()
        with suppress(OSError):
            self.wfile.writelines(self._events() if body is None else [body])

    def _events(self):
        query = dict(parse_qsl(urlsplit(self.path).query))
        version, end = int(query["resourceVersion"]), time.monotonic() + int(query["timeoutSeconds"])
        while self.server.hangs or time.monotonic() < end:
            for number, data in () if self.server.hangs else list(self.server.events):
                if number > version:
                    version = number
                    yield data
            time.sleep(0.02)

    def log_message(self, *_):
        pass


def kubeconfig(cluster, user):
    entries = {"cluster": cluster, "user": user, "context": {"cluster": "a", "user": "a"}}
    lists = {f"{kind}s": [{"name": "a", kind: each}] for kind, each in entries.items()}
    return json.dumps({"current-context": "a", **lists})
