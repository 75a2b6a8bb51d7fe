"""Hand-written pods with real containers, in a namespace of one of the sandbox's clusters."""

import base64
import json
import subprocess
from contextlib import contextmanager

from tenantry.sandbox.certificates import KeyPair
from tests.support.site import eventually, manifest

ETCD = "registry.k8s.io/etcd:v3.6.8"
OWN = "registry.example.com/tenantry-hosted:sandbox"


class Namespace:
    def __init__(self, cluster, name):
        self.cluster, self.name = cluster, name
        cluster.kubectl("create", "namespace", name)
        eventually(lambda: self.get("serviceaccounts"))

    def kubectl(self, *arguments, **options):
        return self.cluster.kubectl(f"--namespace={self.name}", *arguments, **options)

    @contextmanager
    def running(self, site, *arguments):
        """Yields the output of a kubectl, which is killed on leaving."""
        command = "kubectl", f"--kubeconfig={self.cluster.kubeconfig}", f"--namespace={self.name}", *arguments
        with subprocess.Popen(command, env=site.env, stdout=subprocess.PIPE, text=True) as kubectl:
            try:
                yield kubectl.stdout
            finally:
                kubectl.kill()

    def get(self, *arguments):
        return self.cluster.get(f"--namespace={self.name}", *arguments)

    def apply(self, *objects):
        self.cluster.apply(
            *({**each, "metadata": {**each["metadata"], "namespace": self.name}} for each in objects)
        )

    def status_when(self, name, holds):
        return eventually(lambda: holds(status := self.get("pod", name)["status"]) and status)

    def when_ready(self, name):
        return self.status_when(name, is_ready)

    def python(self, pod, code):
        """Runs a statement in a pod of the image OWN, and returns what it printed."""
        return self.kubectl("exec", pod, "--", "python", "-c", code).stdout.strip()

    def dial(self, pod, *targets):
        """Says of each (host, port) whether it is open, refused, dropped or unknown from that pod."""
        return self.python(pod, dialling(*targets)).split()


_DIAL = """
import socket
WORDS = {{ConnectionRefusedError: "refused", TimeoutError: "dropped", socket.gaierror: "unknown"}}
for host, port in {targets}:
    try:
        socket.create_connection((host, port), 2).close()
        print("open")
    except OSError as error:
        print(WORDS[type(error)])
"""


def dialling(*targets):
    return _DIAL.format(targets=json.dumps(targets))


def is_ready(status):
    return any((each["type"], each["status"]) == ("Ready", "True") for each in status.get("conditions", ()))


def script(name, code, **fields):
    """A container that runs Python. The sandbox finds it beside `tenantry-hosted`."""
    return {"name": name, "image": OWN, "command": ["python", "-u", "-c", code], **fields}


def pod(name, *containers, **spec):
    made = manifest("Pod", name, {"containers": list(containers), "terminationGracePeriodSeconds": 1, **spec})
    return {**made, "metadata": {"name": name, "labels": {"app": name}}}


def service(name, app, port, target, **spec):
    ports = [{"port": port, "targetPort": target}]
    return manifest("Service", name, {"selector": {"app": app}, "ports": ports, **spec})


def network_policy(name, app, **rules):
    spec = {"podSelector": {"matchLabels": {"app": app}}, "policyTypes": list(map(str.title, rules)), **rules}
    return manifest("NetworkPolicy", name, spec, "networking.k8s.io/v1")


_WEBHOOK = """
import http.server, json, ssl
class Deny(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        uid, status = review.pop("request")["uid"], {"message": "the webhook says no"}
        self.send_response(200)
        self.end_headers()
        verdict = {"uid": uid, "allowed": False, "status": status}
        self.wfile.write(json.dumps({**review, "response": verdict}).encode())
tls, server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), http.server.ThreadingHTTPServer(("", 8443), Deny)
tls.load_cert_chain("/tls/crt", "/tls/key")
server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
server.serve_forever()
"""


def deny_config_maps(cluster):
    """Runs a webhook that refuses new ConfigMaps in its own namespace, `webhook`, and returns that."""
    inside, authority = Namespace(cluster, "webhook"), KeyPair.new_authority("webhook")
    pair = authority.issue("deny", hosts=["deny.webhook.svc"])
    server = script("deny", _WEBHOOK, volumeMounts=[{"name": "tls", "mountPath": "/tls"}])
    server["readinessProbe"] = {"tcpSocket": {"port": 8443}, "periodSeconds": 1}
    webhook = {
        "name": "deny.example.com",
        "clientConfig": {
            "service": {"namespace": inside.name, "name": "deny"},
            "caBundle": base64.b64encode(authority.certificate.encode()).decode(),
        },
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": inside.name}},
        "rules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}
        ],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    inside.apply(
        {**manifest("Secret", "tls", None), "stringData": {"crt": pair.certificate, "key": pair.key}},
        pod("deny", server, volumes=[{"name": "tls", "secret": {"secretName": "tls"}}]),
        service("deny", "deny", 443, 8443),
    )
    inside.when_ready("deny")
    kind = "ValidatingWebhookConfiguration"
    cluster.apply({**manifest(kind, "deny", None, "admissionregistration.k8s.io/v1"), "webhooks": [webhook]})
    return inside
