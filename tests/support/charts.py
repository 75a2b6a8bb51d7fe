"""A chart repository of a test's own, and values of every shape to try on its charts."""

import base64
import io
import json
import tarfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SIGNATURE = "4dabf18193072939515e22adb298388d"
UNKNOWN = "04da6b54-80e4-46f7-96ec-b56ff0331ba9"
# Each is spelt as in a YAML file.
SCALARS = [
    *("null", "~", "[]", "{}", "''", "no", "'no'", "On", "y", "true", "text", "0", "-0.0", "1.0", "1.10"),
    *("0644", "0o17", "0x1F", "1_000", "1e3", "1e-7", "9007199254740993", "123456789012345678901234567890"),
    *("2024-01-01", "'1:30'", "'{{ .Release.Name }}'", "'<no value>'", '"a\\n---\\nb: \\t\\x7f\\u2028"'),
    *("é😀", "'\\ud83d\\ude00'", SIGNATURE, UNKNOWN, "6a19a0b0-7e62-4c92-b797-7f8e31da9cc2"),
]
KEYS = ["a", "b", "c", "a.b", "__internal", "on", "1", "😀", "$patch", SIGNATURE]


def random_yaml(random, depth=3, keys=KEYS, scalars=SCALARS):
    """Returns a value in YAML's flow style. Keys repeat so often that two such values overlap."""
    shape = random.random()
    if depth == 0 or shape < 0.3:
        return random.choice(scalars[:2] if shape < 0.1 else scalars)
    if shape < 0.45:
        items = (random_yaml(random, depth - 1, keys, scalars) for _ in range(random.randint(1, 3)))
        return f"[{', '.join(items)}]"
    chosen = dict.fromkeys([random.choice(keys[:2]), *random.sample(keys, 2)])
    return "{" + ", ".join(f"{key}: {random_yaml(random, depth - 1, keys, scalars)}" for key in chosen) + "}"


def printing_chart(name, defaults, subchart_defaults=None):
    """Returns the files of a chart that puts its values, as JSON in base64, into a ConfigMap."""
    files = {
        "Chart.yaml": f"apiVersion: v2\nname: {name}\nversion: 1.0.0\n",
        "values.yaml": defaults,
        "templates/values.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Chart.Name }}\n"
        "data:\n  values: {{ toJson .Values | b64enc }}\n",
    }
    if subchart_defaults is not None:
        files["Chart.yaml"] += "dependencies: [{name: inner, alias: part, version: 1.0.0}]\n"
        inner = printing_chart("inner", subchart_defaults)
        files |= {f"charts/inner/{path}": text for path, text in inner.items()}
    return files


def printed_values(config_map):
    return json.loads(base64.b64decode(config_map["data"]["values"]))


def archive_of(files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for path, text in files.items():
            member = tarfile.TarInfo(f"chart/{path}")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


@contextmanager
def repository(charts, login=""):
    """Serves charts at version 1.0.0, by name, and yields its URL. `login` is USER:PASSWORD."""
    entries = {
        name: [{"apiVersion": "v2", "name": name, "version": "1.0.0", "urls": [f"{name}.tgz"]}]
        for name in charts
    }
    bodies = {f"/{name}.tgz": archive_of(files) for name, files in charts.items()}
    bodies["/index.yaml"] = json.dumps({"apiVersion": "v1", "entries": entries}).encode()
    expected = f"Basic {base64.b64encode(login.encode()).decode()}" if login else None

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            is_let_in = self.headers["Authorization"] == expected
            self.send_response(401 if not is_let_in else 200 if self.path in bodies else 404)
            self.end_headers()
            self.wfile.write(bodies.get(self.path, b"") if is_let_in else b"")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
