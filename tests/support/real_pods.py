"""Hand-written pods with real containers, in a namespace of the sandbox's management cluster."""

import json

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
        return self.python(pod, _DIAL.format(targets=json.dumps(targets))).split()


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
