"""The real OpenStack services as site dc1 of a fleet, with no Pulumi and no management cluster.

`make_live` does by hand what the plugin would, and runs Tenantry's own resources for the rest.
"""

from contextlib import contextmanager
from dataclasses import asdict, replace
from urllib.parse import urlsplit

import yaml
from pydantic import SecretStr

from tenantry.clients import secrets
from tenantry.clients.talos.image_factory import register_empty
from tenantry.sandbox.certificates import KeyPair
from tenantry.sandbox.faults import Fault
from tenantry.sites.openstack import resources
from tenantry.sites.openstack.api.project import project_of
from tenantry.sites.openstack.plan import collections, firewall, names, quotas
from tests.support.contract_site import ContractSite
from tests.support.openstack_sandbox import BareOpenStack, OpenStackSandbox
from tests.support.tls_relay import tls_relay

CA = "c" * 32


def ignore(message):
    pass


@contextmanager
def keystone_behind_tls(site):
    """Points the fleet's login at an https address, and yields the file of its CA."""
    login, authority = site.clouds["admin"], KeyPair.new_authority("OpenStack")
    plain = urlsplit(login["auth"]["auth_url"])
    with tls_relay(plain.hostname, plain.port, authority) as port:
        auth = login["auth"] | {"auth_url": f"https://{plain.hostname}:{port}{plain.path}"}
        (file := site.root / "tls-clouds.yaml").write_text(
            yaml.safe_dump({"clouds": {"admin": login | {"auth": auth}}})
        )
        ca_file = authority.write(site.root, "ca")[0]
        with site.editing() as fleet:
            fleet["sites"]["dc1"] |= {"cloudsFile": str(file), "caFile": str(ca_file)}
        yield ca_file


class OpenStackFleet(OpenStackSandbox):
    """A whole sandbox, for journeys."""

    def floating_ips(self, project):
        """Returns the addresses by their keys."""
        listed = self.listed(project, "floatingips")
        return {each["description"].split()[2]: each["floating_ip_address"] for each in listed}


class OpenStackSite(BareOpenStack, ContractSite):
    """Its tenants have a VIP, unless a test sets `octavia`."""

    kind_name = "openstack"

    def __init__(self, cloud, root, patch):
        BareOpenStack.__init__(self, cloud.sandbox)
        ContractSite.__init__(self, None, root, patch)
        (self.fleet / "tenants").mkdir(parents=True)
        (self.fleet / "fleet.yaml").write_text((self.sandbox.folder.fleet / "fleet.yaml").read_text())
        self.configure(cloudsFile=str(self.clouds_file), octavia=False)
        self.setenv(TENANTRY_FLEET=str(self.fleet), PULUMI_CONFIG_PASSPHRASE="a passphrase")

    def address(self, tenant_id, slot):
        return str(self.sandbox.record.subnet[256 * tenant_id + slot])

    def configure(self, **fields):
        with self.editing() as fleet:
            fleet["sites"]["dc1"] |= fields

    def lose_reply(self, request):
        self.sandbox.inject(Fault(request=request, effect="lose-reply", times=1))

    def project(self, name):
        return project_of(self.tenant(name))

    def declared(self, name, **fields):
        """Writes the tenant's file if fields are given, and returns the resources of its next run."""
        if fields:
            self.write_tenant(name, **fields)
        self.setenv(**secrets.resolve_all(self.kind.tenant_credentials(self.tenant(name)).environment))
        return Declared(self, self.plan(name))

    def make_live(self, name, **fields):
        run = self.declared(name, **fields)
        run.make_scope()
        run.make_network()
        for planned in run.plan.servers:
            run.server(planned.name).create(ignore)
            self.kind.machines(run.plan.tenant).release(planned.name)
        self.kind.machines(run.plan.tenant).mark_bootstrapped()
        return run


class Declared:
    def __init__(self, site, plan):
        self.site, self.plan, self.name = site, plan, plan.tenant.name
        self.place = asdict(plan.place)
        self.credentials, self.ports = {}, {}

    def project(self, **changes):
        plan, spec = self.plan, self.plan.tenant.spec
        inputs = {"tenant_id": spec.id, "site": spec.site, "ca": CA, "roles": plan.tenant.site.roles}
        return resources.TenantProject(place=self.place, quotas=quotas.quotas_of(plan), **inputs | changes)

    def record(self, **changes):
        mark = replace(self.plan.record.mark, ca=CA).steady_labels()
        inputs = vars(self.plan.record) | {"mark": mark, "serial": 1}
        return resources.SiteRecord(place=self.place, **inputs | changes)

    def credential(self, role):
        return resources.Credential(
            place=self.place, key=self.plan.credentials[role], reads_only=role == "ccm"
        )

    def security_group(self):
        tenant = self.plan.tenant
        hosted = str(self.plan.cluster.api_address) if tenant.is_hosted else ""
        rules = firewall.rules_of(tenant, self.plan.record.endpoint, hosted)
        return resources.SecurityGroup(place=self.place, key=names.security_group(self.name), rules=rules)

    def port(self, key, address, **inputs):
        where = {"network_id": self.network.id, "subnet_id": self.subnet.id}
        return resources.Port(place=self.place, key=key, address=str(address), **where, **inputs)

    def image(self, method="upload"):
        register_empty(self.plan.cluster.image_factory, ignore)
        ((key, url),) = self.plan.images.items()
        return resources.Image(place=self.place, key=key, url=url, method=method)

    def server(self, node, **changes):
        planned = next(each for each in self.plan.servers if each.name == node)
        inputs = {
            "identity": planned.machine.identity,
            "ca": CA,
            "labels": {names.ADDRESS: str(planned.machine.private_address), names.IMAGE: planned.image},
            "flavor_id": planned.flavor_id,
            "image_id": self.image_id,
            "group_id": self.groups[planned.group],
            # Talos takes this for no config, so the node starts no programs.
            "user_data": SecretStr("#cloud-config\n"),
            **self._nova_login(),
        }
        return resources.Server(place=self.place, key=node, **inputs | changes)

    def make_scope(self):
        if self.plan.place.project_name:
            self.project().create(ignore)
        self.stored_record = self.record().create(ignore)
        self.credentials = {role: self.credential(role).create(ignore) for role in self.plan.credentials}

    def make_network(self):
        """Makes all that a server needs."""
        plan, project, name = self.plan, self.site.project(self.name), self.name
        external, vip = plan.external_network[0], plan.cluster.private_vip
        self.network = project.create(collections.NETWORKS, name)
        fields = {"network_id": self.network.id, "cidr": str(plan.cluster.subnet), "ip_version": 4}
        self.subnet = project.create(collections.SUBNETS, name, **fields)
        router = project.create(collections.ROUTERS, name, external_gateway_info={"network_id": external})
        project.api.put(
            "network", f"/routers/{router.id}/add_router_interface", {"subnet_id": self.subnet.id}
        )
        self.group = self.security_group().create(ignore)
        self.ports = {
            each.name: self.port(
                each.name, each.private_address, security_group_id=self.group.object_id
            ).create(ignore)
            for each in plan.cluster.machines
        }
        if vip:
            self.ports[names.endpoint(name)] = self.port(names.vip_port(name), vip).create(ignore)
        for key in plan.floating_ips if plan.record.endpoint == "vip" else ():
            behind = {"floating_network_id": external, "port_id": self.ports[key].object_id}
            owner = {"description": names.mark(name, key), "project_id": project.id}
            project.api.post("network", "/floatingips", {"floatingip": behind | owner})
        self.image_id = self.image().create(ignore).object_id
        self.groups = {key: self.server_group(key).create(ignore).object_id for key in plan.server_groups}

    def login(self, role):
        """Logs in with one of the credentials that `make_scope` made."""
        made = self.credentials[role]
        auth = {
            "auth_url": self.plan.place.auth_url,
            "application_credential_id": made.credential_id,
            "application_credential_secret": made.secret.get_secret_value(),
        }
        return type(self.site.admin)(auth)

    def server_group(self, key):
        policy = self.plan.server_groups[key]
        return resources.ServerGroup(place=self.place, key=key, policy=policy, **self._nova_login())

    def _nova_login(self):
        login = self.credentials.get(names.PROVISIONER)
        return {"credential_id": login.credential_id, "credential_secret": login.secret} if login else {}
