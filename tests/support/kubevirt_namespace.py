"""A namespace of the sandbox's host cluster, with VMs that were written by hand."""

import json
from dataclasses import replace

from tenantry.clients.connections import session_trusting
from tenantry.sandbox.kubernetes.client import Login
from tenantry.sandbox.sites.kubevirt.objects import SECRET, SUBRESOURCES, at
from tests.support import real_pods
from tests.support.kubevirt_objects import edited, virtual_machine
from tests.support.site import eventually, manifest

# Talos takes this for no config, and waits in maintenance mode.
NO_CONFIG = "#cloud-config\n"


class VmNamespace(real_pods.Namespace):
    def __init__(self, site):
        super().__init__(site.management, "machines")
        self.site, self._http = site, session_trusting(site.sandbox.folder.authority)
        factory = site.sandbox.record.factory
        schematic = self._http.post(f"{factory}/schematics", "customization: {}").json()["id"]
        self.image = f"{factory}/image/{schematic}/v1.12.6/nocloud-amd64.raw.xz"

    def add_vm(self, name, changes=None, user_data=NO_CONFIG, **options):
        secret = {**SECRET.new("", name), "stringData": {"userdata": user_data}}
        self.apply(secret, edited(virtual_machine(name, self.image, **options), changes or {}))

    def expose(self, name, *ports):
        """Returns the address of a load balancer in front of the VM."""
        listed = [{"name": f"port-{port}", "port": port} for port in ports]
        self.apply(
            manifest("Service", name, {"type": "LoadBalancer", "selector": {"vm": name}, "ports": listed})
        )
        return self.when(f"service/{name}", "status.loadBalancer.ingress")[0]["ip"]

    def find(self, subject):
        return json.loads(self.kubectl("get", subject, "--ignore-not-found", "-o=json").stdout or "null")

    def when(self, subject, path, holds=bool):
        """Waits until the field at a dotted path is as wanted, and returns it."""
        return eventually(lambda: (found := at(self.find(subject), path)) and holds(found) and found)

    def when_it_is(self, name, word):
        self.when(f"vm/{name}", "status.printableStatus", word.__eq__)

    def when_it_says(self, subject, words):
        """Waits for a condition that has these words in its type, its reason or its message."""
        self.when(subject, "status.conditions", lambda conditions: words in json.dumps(conditions))

    def address_of(self, name):
        return self.when(f"vmi/{name}", "status.interfaces")[0]["ipAddress"]

    def patch(self, subject, changes):
        self.kubectl("patch", subject, "--type=merge", "--patch", json.dumps(edited({}, changes)))

    def login(self, name, *rules):
        """Makes a ServiceAccount with rules such as ("kubevirt.io", "virtualmachines", "get list")."""
        listed = [{"apiGroups": [g], "resources": r.split(), "verbs": v.split()} for g, r, v in rules]
        role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": name}}
        self.apply({**role, "rules": listed})
        self.kubectl("create", "serviceaccount", name)
        self.kubectl("create", "rolebinding", name, f"--role={name}", f"--serviceaccount={self.name}:{name}")
        token = self.kubectl("create", "token", name).stdout.strip()
        return replace(
            Login.from_kubeconfig(self.site.sandbox.folder.kubeconfig.read_text()), pair=None, token=token
        )

    def act(self, login, name, action):
        """Calls a subresource as `virtctl` does, and returns the reply."""
        path = f"/apis/{SUBRESOURCES}/v1/namespaces/{self.name}/virtualmachines/{name}/{action}"
        headers = {"Authorization": f"Bearer {login.token}"}
        return self._http.put(f"{self.site.sandbox.endpoint}{path}", json={}, headers=headers, timeout=30)
