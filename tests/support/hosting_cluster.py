"""A management API in a dict, and the state of a tenant that it hosts."""

import json
from contextlib import contextmanager

from tenantry.automation.engine.state.stored import PendingOperation, StoredStack
from tenantry.clients.helm.records import Record
from tenantry.components.type_tokens import HOSTED, RELEASE
from tenantry.fleet.schema.add_ons import merged
from tenantry.sites.state import StoredResource
from tests.support.json_server import serving
from tests.unit.clients.test_plain_objects import kubeconfig

CA = "f" * 32
NAMESPACE = "/api/v1/namespaces/hosted-acme"
_KINDS = [
    {"name": "namespaces", "kind": "Namespace"},
    {"name": "secrets", "kind": "Secret", "namespaced": True},
]


class HostingCluster:
    def __init__(self, ca):
        """`ca` is the mark of the namespace hosted-acme, or None if there is no such namespace."""
        self.objects = {NAMESPACE: {"metadata": {"annotations": {"tenantry/ca": ca}}}} if ca else {}
        self.reads, self.writes, self.login = [], [], ""

    def answer(self, method, url, _, body):
        if url.path == "/api/v1":
            return 200, {"resources": _KINDS}
        if url.path == f"{NAMESPACE}/secrets":
            listed = [each for path, each in self.objects.items() if path.startswith(url.path)]
            return 200, {"metadata": {}, "items": listed}
        if method == "GET":
            self.reads.append(url.path)
        else:
            self.writes.append(f"{method} {url.path.rpartition('/')[2]}")
        if url.path not in self.objects:
            return 404, {"kind": "Status", "code": 404, "message": "not found"}
        if method == "PATCH":
            self.objects[url.path] = merged(self.objects[url.path], body)
        return 200, self.objects.pop(url.path) if method == "DELETE" else self.objects[url.path]

    def add_revision(self, number, status):
        labels = {"owner": "helm", "name": "control-plane", "status": status, "version": str(number)}
        metadata = {
            "name": f"v{number}",
            "namespace": "hosted-acme",
            "labels": labels,
            "resourceVersion": "1",
        }
        content = {"info": {"status": status}, "chart": {"metadata": {"version": "0.1.0"}}}
        data = Record(metadata, content).as_secret_data()
        self.objects[f"{NAMESPACE}/secrets/v{number}"] = {"metadata": metadata, "data": data}

    def revision(self, number):
        return Record.of(self.objects[f"{NAMESPACE}/secrets/v{number}"])


@contextmanager
def hosting_cluster(ca):
    cluster = HostingCluster(ca)
    with serving(cluster.answer) as server:
        cluster.login = kubeconfig(server)
        yield cluster


def _resource(parent, token, name, **fields):
    return StoredResource(f"urn:pulumi:acme::tenantry::{parent}${token}::{name}", token, True, **fields)


def _in_management(parent, token, name, **inputs):
    provider = f"urn:pulumi:acme::tenantry::{parent}$pulumi:providers:kubernetes::management::1"
    return _resource(parent, token, name, provider=provider, inputs=inputs)


def _namespace(parent, name):
    return _in_management(parent, "kubernetes:core/v1:Namespace", name, metadata={"name": name})


def _release(parent, namespace, name):
    made = _in_management(parent, RELEASE, name)
    made.inputs.update(namespace=namespace, name=name)
    return made


HOSTED_NAMESPACE = _namespace(HOSTED, "hosted-acme")
CONTROL_PLANE = _release(HOSTED, "hosted-acme", "control-plane")
CONTROLLERS = [_namespace("controllers", "tenantry-acme"), _release("controllers", "tenantry-acme", "ccm")]


def state_in(cluster, *resources, **pending):
    """Returns a state that was last applied to the cluster. Each keyword is an action that was killed."""
    login = {"kubeconfig": {"plaintext": json.dumps(cluster.login)}}
    own = [
        _resource("", "tenantry:talos:Secrets", "secrets", outputs={"fingerprint": CA}),
        _resource(HOSTED, "pulumi:providers:kubernetes", "management", outputs=login),
    ]
    return StoredStack([*own, *resources], [PendingOperation(*each) for each in pending.items()], exists=True)
