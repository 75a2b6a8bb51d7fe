"""Puts a tenant on the CloudStack simulator with the product's own resources, but without Pulumi or Talos."""

from dataclasses import replace

from pydantic import SecretStr

from tenantry.clients.clock import SYSTEM_CLOCK
from tenantry.sites.cloudstack import resources
from tenantry.sites.cloudstack.plan import marks
from tenantry.sites.cloudstack.plan.model import PLATFORM, project_of
from tenantry.sites.cloudstack.plan.roles import key_roles
from tenantry.sites.cloudstack.resources.network import stored_form
from tenantry.sites.plans import PlanContext
from tests.support.clock import SimulatedClock

CA = "c" * 32
USER_DATA = "machine:\n  token: the-cluster-s-own-secret\n"


def quiet(_line):
    pass


def skip_waits(site, monkeypatch):
    """Makes every pause take no time. The site's running jobs end instead, as they would meanwhile."""
    clock = SimulatedClock()

    def sleep(seconds, interrupt=None):
        site.settle()
        return clock.sleep(seconds, interrupt)

    # So that no job ends by itself, however slow this machine is.
    site.cloud.jobs.seconds = 600
    monkeypatch.setattr(SYSTEM_CLOCK, "sleep", sleep)
    monkeypatch.setattr(SYSTEM_CLOCK, "monotonic", clock.monotonic)
    return clock


def make_live(site, name, **fields):
    """Makes a tenant whose VMs run and whose cluster counts as bootstrapped."""
    site.write_tenant(name, **{"id": 1} | fields)
    return Run(site, name).create().release()


def give_project(site, tenant, project="given"):
    """Makes the operator an ordinary user, alice, and gives the tenant a project of which she is a member."""
    site.add_project(project)
    site.add_account("alice", project=project)
    site.cloud.settings.allow_user_expunge_recover_vm = True
    site.configure(tenants={tenant: {"project": project}})
    site.act_as("alice")


class Run:
    """Holds the resources that a run would declare now, in the order in which they are made."""

    def __init__(self, site, name, ca=CA, **context):
        self.tenant = tenant = site.tenant(name)
        self.plan = site.kind.plan(tenant, site.kind.observe(tenant, to_write=True), PlanContext(**context))
        self.machines = site.kind.machines(tenant)
        site.setenv(CLOUDSTACK_ENDPOINT=site.endpoint)
        site.schematics.update(each.id for each in self.plan.templates.values())
        common = {"endpoint": site.endpoint, "tenant": name, "given_project": project_of(tenant), "ca": ca}
        self.resources = {
            (model.__name__, inputs["name"]): model(**common, **inputs)
            for model, inputs in self._declared(ca)
        }

    def __getitem__(self, key):
        """Takes a resource's class and name, or the class of which there is one."""
        (found,) = (each for own, each in self.resources.items() if key in (own, own[0]))
        return found

    def create(self):
        self.resources = {key: each.create(quiet) for key, each in self.resources.items()}
        return self

    def release(self):
        for each in self.plan.cluster.machines:
            self.machines.release(each.name)
        self.machines.mark_bootstrapped()
        self["UserDataErasure"].create(quiet)
        return self

    def drifted(self):
        """Names the resources for which a refresh would find work."""
        return [
            key
            for key, each in self.resources.items()
            if (live := each.read()) is None or live.model_dump() != each.model_dump()
        ]

    def delete(self):
        for each in reversed(self.resources.values()):
            each.delete(quiet)

    def _declared(self, ca):
        plan, name, site = self.plan, self.tenant.name, self.tenant.site
        is_made, mark = not project_of(self.tenant), plan.record.mark
        if is_made:
            yield (
                resources.Project,
                {"name": marks.project_name(name), "limits": plan.limits, "peak": plan.peak},
            )
        yield (
            resources.Network,
            {
                "name": marks.NETWORK_NAME,
                "cidr": str(plan.cluster.subnet),
                "zone": site.zone,
                "offering": site.network_offering,
                "record": stored_form(replace(plan.record, mark=replace(mark, ca=ca))),
                "serial": mark.serial + 1,
                "bootstrapped": mark.bootstrapped,
            },
        )
        for role in key_roles(self.tenant) if is_made else ():
            yield resources.Account, {"name": marks.account_name(name, role), "role": role}
            yield (
                resources.Key,
                {"name": marks.key_user_name(name, role, plan.record.generation), "role": role},
            )
        yield resources.Firewall, {"name": marks.EGRESS_NAME, "rules": plan.egress}
        for each in plan.load_balancers:
            address = {"name": marks.load_balancer_name(name, each.listener), "listener": each.listener}
            yield resources.LoadBalancer, address | {"forwardings": each.forwardings}
            yield resources.Firewall, address | {"rules": each.ingress}
        yield from ((resources.AffinityGroup, {"name": each}) for each in plan.affinity_groups)
        for template, schematic in plan.templates.items():
            url = schematic.disk_image(site.image_factory, PLATFORM, self.tenant.settings.talos)
            yield resources.Template, {"name": template, "zone": site.zone, "url": url}
        yield from ((resources.Vm, self._vm(each)) for each in plan.cluster.machines)
        identities = {each.name: each.identity for each in plan.cluster.machines}
        yield resources.UserDataErasure, {"name": "user-data", "identities": identities}

    def _vm(self, machine):
        return {
            "name": machine.name,
            "identity": machine.identity,
            "pool": machine.pool,
            "private_address": str(machine.private_address),
            "talos_port": machine.talos_port,
            "offering": machine.size.model,
            "disk": machine.size.disk,
            "template": self.plan.template_of(machine.pool),
            "affinity_group": marks.affinity_group_name(self.tenant.name, machine.pool),
            "user_data": SecretStr(USER_DATA if machine.name in self.plan.new_machines else ""),
            "user_data_limit": self.tenant.site.user_data_limit,
        }
