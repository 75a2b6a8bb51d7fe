"""What the feature suite needs to know of each kind of site. Its tenant is always acme, with id 1.

To put a new kind through the suite, add a subclass and list it in KINDS.
"""

from contextlib import contextmanager

from tests.support.site import eventually, run

TENANT = "acme"


class Kind:
    # The fixture that lends a running sandbox.
    fixture = "site"
    # Whether Tenantry makes its machines. If so, it also has `machines`, `cpus`, `power_off`, `delete` and
    # `open_firewall`, which act on the site behind Tenantry's back.
    makes_machines = True
    # A gauge that only this kind reports.
    gauge = ""
    # What `audit` calls a firewall that was opened.
    opened_firewall_code = ""

    def __init__(self, site, *, is_hosted=False):
        self.site, self.is_hosted = site, is_hosted

    def write(self, *, members=1, workers=1, cpu=None, **fields):
        """Its nodes are acme-cp-N and acme-general-N. `cpu` is the workers'."""
        general = self.pool("general", workers) | ({"cpu": cpu} if cpu else {})
        pools = {"general": general} if workers else {}
        control_plane = {"hosted": True, "count": members} if self.is_hosted else self.pool("cp", members)
        self.site.write_tenant(TENANT, id=1, controlPlane=control_plane, pools=pools, **fields)

    def pool(self, name, count):
        return {"count": count}

    def address(self, node):
        """Returns where the node is dialled."""
        raise NotImplementedError

    def private_address(self, node):
        """Returns the address that the node itself has. Behind NAT, that is not where it is dialled."""
        return self.address(node)

    def talosctl(self, node, *arguments, **options):
        return self.site.talosctl(
            TENANT, self.address(node), *arguments, node=self.private_address(node), **options
        )

    @contextmanager
    def read_only(self):
        """Leaves the fleet with only the credential that a pull request's check has."""
        yield


class Proxmox(Kind):
    gauge = "tenantry_host_cpus"
    opened_firewall_code = "not-isolated"

    def address(self, node):
        _, pool, number = node.split("-")
        return self.site.address(1, {"cp": 2, "general": 9}[pool] + int(number))

    @contextmanager
    def read_only(self):
        env = self.site.env
        self.site.env = env | {"PROXMOX_VE_API_TOKEN": env["SANDBOX_PREVIEW_TOKEN"]}
        yield
        self.site.env = env

    def machines(self):
        """Returns, by node, what tells its machine from a successor."""
        return {name: vm["smbios1"] for name, vm in self.site.vms(TENANT).items()}

    def cpus(self, node):
        return self.site.vms(TENANT)[node]["maxcpu"]

    def power_off(self, node):
        self.site.admin("POST", f"{self._path(node)}/status/stop")

    def delete(self, node):
        path = self._path(node)
        # Or a controller might start it again between these two requests.
        with self.site.fault(request="POST .*/status/start", times=5):
            self.power_off(node)
            self.site.admin("DELETE", path)

    def open_firewall(self):
        rules = f"{self._path('acme-cp-1')}/firewall/rules"
        self.site.sandbox.as_root(f"pvesh create {rules} --type out --action ACCEPT --enable 1")

    def _path(self, node):
        return self.site.vms(TENANT)[node]["path"]


class Hetzner(Kind):
    fixture = "hetzner"
    gauge = "tenantry_project_cpus"
    opened_firewall_code = "firewall-changed"

    def address(self, node):
        return self.site.public_address(TENANT, node)

    @contextmanager
    def read_only(self):
        with self.site.editing() as fleet:
            token = fleet["sites"]["dc1"]["token"]
            fleet["sites"]["dc1"]["token"] = {"file": token["file"].replace("tokens", "read-only-tokens")}
        yield
        with self.site.editing() as fleet:
            fleet["sites"]["dc1"]["token"] = token

    def machines(self):
        return {name: server["id"] for name, server in self.site.servers(TENANT).items()}

    def cpus(self, node):
        return self.site.servers(TENANT)[node]["server_type"]["cores"]

    def power_off(self, node):
        self.site.power_off(TENANT, node)

    def delete(self, node):
        self.site.delete_server(TENANT, node)

    def open_firewall(self):
        (firewall,) = self.site.listed(TENANT, "firewalls").values()
        ssh = {"direction": "in", "protocol": "tcp", "port": "22", "source_ips": ["0.0.0.0/0"]}
        rules = [{key: value for key, value in each.items() if value} for each in firewall["rules"]]
        self.site.api(TENANT, "POST", f"/firewalls/{firewall['id']}/actions/set_rules", rules=[*rules, ssh])

    def is_empty(self):
        return not self.site.leftovers(1)


class CloudStack(Kind):
    fixture = "cloudstack"
    gauge = "tenantry_project_cpus"
    opened_firewall_code = "firewall-changed"
    _PROJECT = f"tenantry-{TENANT}"

    def address(self, node):
        return self._api_address()["ipaddress"]

    def private_address(self, node):
        return self.site.vms(self._PROJECT)[node]["nic"][0]["ipaddress"]

    @contextmanager
    def read_only(self):
        env = self.site.env
        self.site.env = env | {
            f"CLOUDSTACK_{part}": env[f"SANDBOX_PREVIEW_{part}"] for part in ("KEY", "SECRET")
        }
        yield
        self.site.env = env

    def machines(self):
        return {name: vm["id"] for name, vm in self.site.vms(self._PROJECT).items()}

    def cpus(self, node):
        return self.site.vms(self._PROJECT)[node]["cpunumber"]

    def power_off(self, node):
        self.site.power_off(self._PROJECT, node)

    def delete(self, node):
        self.site.delete_vm(self._PROJECT, node)

    def open_firewall(self):
        self.site.admin(
            "createFirewallRule", ipaddressid=self._api_address()["id"], protocol="tcp", startport=22
        )

    def is_empty(self):
        return not self.site.leftovers()

    def _api_address(self):
        return next(each for each in self.site.listed(self._PROJECT, "addresses") if each["issourcenat"])


class OpenStack(Kind):
    fixture = "openstack"
    gauge = "tenantry_project_cpus"
    opened_firewall_code = "firewall-changed"
    project = f"tenantry-{TENANT}"

    def address(self, node):
        return self.site.floating_ips(self.project)[f"{TENANT}-api"]

    def private_address(self, node):
        (port,) = (each for each in self.site.listed(self.project, "ports") if each["name"] == node)
        return port["fixed_ips"][0]["ip_address"]

    @contextmanager
    def read_only(self):
        with self.site.editing() as fleet:
            fleet["sites"]["dc1"]["cloud"] = "reader"
        yield
        with self.site.editing() as fleet:
            fleet["sites"]["dc1"]["cloud"] = "admin"

    def machines(self):
        return {name: server["id"] for name, server in self.site.servers(self.project).items()}

    def cpus(self, node):
        return self.site.servers(self.project)[node]["flavor"]["vcpus"]

    def power_off(self, node):
        self.site.power_off(self.project, node)

    def delete(self, node):
        self.site.delete_server(self.project, node)

    def open_firewall(self):
        groups = self.site.listed(self.project, "security_groups")
        group = next(each["id"] for each in groups if each["name"] == f"{TENANT}-nodes")
        ssh = {"direction": "ingress", "protocol": "tcp", "port_range_min": 22, "port_range_max": 22}
        path = "/v2.0/security-group-rules"
        self.site.admin.create("network", path, "security_group_rule", security_group_id=group, **ssh)

    def is_empty(self):
        return self.project not in self.site.projects()


class KubeVirt(Kind):
    fixture = "kubevirt"
    gauge = "tenantry_namespace_cpus"
    opened_firewall_code = "not-isolated"
    _NAMESPACE = f"vms-{TENANT}"

    def __init__(self, site, *, is_hosted=True):
        super().__init__(site, is_hosted=is_hosted)

    def address(self, node):
        return self.site.named("service", self._NAMESPACE)[node]["status"]["loadBalancer"]["ingress"][0]["ip"]

    def private_address(self, node):
        """Its own address changes, so Talos is asked by its host name."""
        return node

    @contextmanager
    def read_only(self):
        env = self.site.env
        self.site.env = env | {"KUBEVIRT_KUBECONFIG": env["SANDBOX_PREVIEW_KUBECONFIG"]}
        yield
        self.site.env = env

    def machines(self):
        return {name: vm["metadata"]["uid"] for name, vm in self.site.named("vm", self._NAMESPACE).items()}

    def cpus(self, node):
        return self.site.named("vmi", self._NAMESPACE)[node]["spec"]["domain"]["cpu"]["cores"]

    def power_off(self, node):
        self._kubectl("patch", "vm", node, "--type=merge", '--patch={"spec": {"runStrategy": "Halted"}}')

    def delete(self, node):
        self._kubectl("delete", "vm", node, "--cascade=foreground")

    def open_firewall(self):
        anywhere = '--patch=[{"op": "add", "path": "/spec/egress/-", "value": {}}]'
        self._kubectl("patch", "networkpolicy", "isolation", "--type=json", anywhere)

    def _kubectl(self, *arguments):
        self.site.management.kubectl("--namespace", self._NAMESPACE, *arguments)


class Static(Kind):
    makes_machines = False

    def __init__(self, site, *, is_hosted=False):
        super().__init__(site, is_hosted=is_hosted)
        self._plugged_in = set()
        own = {
            "subnet": f"{site.address(5, 0)}/24",
            "machines": f"{site.address(5, 10)}-{site.address(5, 99)}",
            "vip": site.address(5, 2),
            "link": "enp1s0",
        }
        with site.editing() as fleet:
            if is_hosted:
                del own["vip"]
            else:
                del fleet["management"]
            factory = fleet["sites"]["dc1"]["imageFactory"]
            fleet["sites"]["dc1"] = {"kind": "static", "imageFactory": factory, "tenants": {TENANT: own}}

    def pool(self, name, count):
        nodes = (f"{TENANT}-{name}-{number}" for number in range(1, count + 1))
        hostnames = {self.address(node): node for node in nodes}
        for address in hostnames.keys() - self._plugged_in:
            self.site.sandbox.add_machine(address)
            self._plugged_in.add(address)
        return {"addresses": list(hostnames), "hostnames": hostnames}

    def address(self, node):
        _, pool, number = node.split("-")
        return self.site.address(5, {"cp": 10, "general": 20}[pool] + int(number))

    def is_empty(self):
        """Waits until every machine is back in maintenance mode."""

        def is_reset(address):
            command = "talosctl", "version", "--insecure", "-e", address, "-n", address
            return "maintenance mode" in run(*command, env=self.site.env, expect=None).stderr

        return eventually(lambda: all(map(is_reset, self._plugged_in)))


KINDS = {
    "proxmox": Proxmox,
    "hetzner": Hetzner,
    "cloudstack": CloudStack,
    "openstack": OpenStack,
    "kubevirt": KubeVirt,
    "static": Static,
}
