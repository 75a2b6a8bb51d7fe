"""A tenant whose control plane is pods in the sandbox's management cluster."""

import base64
import json
import ssl
import threading
from contextlib import contextmanager

import httpx2
import yaml

from tests.support.chaos import Victim
from tests.support.site import eventually, manifest

WITHOUT_CONTROLLERS = {"ccm": False, "csi": False}


class HostedTenant(Victim):
    """Its workers are NAME-general-N."""

    def __init__(self, site, number=1, name="acme"):
        super().__init__(site, number, name)
        self.namespace = f"hosted-{name}"

    def host(self, *, replicas=1, workers=1, **fields):
        """Writes its file."""
        pools = {"general": {"count": workers}} if workers else {}
        self.write({"controlPlane": {"hosted": True, "count": replicas}, "pools": pools, **fields})

    def cluster(self):
        return self.site.cluster(self.name)

    def in_management(self, *arguments, **options):
        return self.site.management.kubectl("--namespace", self.namespace, *arguments, **options)

    def pods(self, name=None):
        """Returns the control plane's pods that are not on their way out, such as those of `api-server`."""
        selector = ["--selector", f"app.kubernetes.io/name={name}"] if name else []
        found = self.site.management.get("pods", "--namespace", self.namespace, *selector)
        return {
            each["metadata"]["uid"]: each for each in found if "deletionTimestamp" not in each["metadata"]
        }

    def address(self):
        service = self.site.management.get("service", "endpoint", "--namespace", self.namespace)
        return service["status"]["loadBalancer"]["ingress"][0]["ip"]

    def assert_gone(self):
        super().assert_gone()
        assert f"{self.namespace} " not in self.site.management.kubectl("get", "namespaces").stdout
        eventually(lambda: f"{self.namespace}/" not in self.site.management.kubectl("get", "pv").stdout)


def keep_note(cluster, text):
    cluster.apply({**manifest("ConfigMap", "kept", None), "data": {"note": text}})


def kept_note(cluster):
    """Returns the note, once the API answers."""
    read = "get", "configmap", "kept", "--output=json", "--request-timeout=5s"
    answer = eventually(lambda: (done := cluster.kubectl(*read, expect=None)).returncode == 0 and done.stdout)
    return json.loads(answer)["data"]["note"]


def serving_version(cluster):
    return json.loads(cluster.kubectl("get", "--raw=/version").stdout)["gitVersion"]


@contextmanager
def polling(cluster):
    """Reads the note over a new connection ten times a second, with no retry. Yields each outcome so far."""
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    server, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    login = cluster.kubeconfig.with_suffix(".pem")
    login.write_bytes(
        b"".join(base64.b64decode(user[f"client-{part}-data"]) for part in ("certificate", "key"))
    )
    tls = ssl.create_default_context(cadata=base64.b64decode(server["certificate-authority-data"]).decode())
    tls.load_cert_chain(login)
    outcomes, stopped = [], threading.Event()

    def poll():
        while not stopped.wait(0.1):
            try:
                with httpx2.Client(verify=tls, trust_env=False, timeout=60) as client:
                    reply = client.get(f"{server['server']}/api/v1/namespaces/default/configmaps/kept")
                outcomes.append("ok" if reply.is_success else f"{reply.status_code} {reply.text}")
            except httpx2.HTTPError as error:
                outcomes.append(repr(error))

    (thread := threading.Thread(target=poll)).start()
    try:
        yield outcomes
    finally:
        stopped.set()
        thread.join()
