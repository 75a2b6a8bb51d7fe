"""A Helm repository on loopback that asks for a login."""

import base64
import io
import tarfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import yaml


def packed(name, version, template):
    files = {
        "Chart.yaml": yaml.safe_dump({"apiVersion": "v2", "name": name, "version": version}),
        "templates/all.yaml": template,
    }
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w:gz") as tar:
        for path, text in files.items():
            (entry := tarfile.TarInfo(f"{name}/{path}")).size = len(text.encode())
            tar.addfile(entry, io.BytesIO(text.encode()))
    return archive.getvalue()


@contextmanager
def serving(login, name, version, template):
    """Yields the URL of a repository with one chart. `login` is USER:PASSWORD."""
    entry = {"apiVersion": "v2", "name": name, "version": version, "urls": ["chart.tgz"]}
    files = {
        "/index.yaml": yaml.safe_dump({"apiVersion": "v1", "entries": {name: [entry]}}).encode(),
        "/chart.tgz": packed(name, version, template),
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.headers.get("Authorization") != f"Basic {base64.b64encode(login.encode()).decode()}":
                self.send_error(401)
            elif self.path not in files:
                self.send_error(404)
            else:
                self.send_response(200)
                self.end_headers()
                self.wfile.write(files[self.path])

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
