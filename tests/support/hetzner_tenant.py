"""Puts a tenant on the Hetzner simulator with the product's own resources, but without Pulumi or Talos."""

from copy import copy
from dataclasses import asdict, replace
from types import SimpleNamespace

from pydantic import SecretStr

from tenantry.clients.clock import SYSTEM_CLOCK
from tenantry.sites.cloud.plan import marks
from tenantry.sites.hetzner import resources
from tenantry.sites.hetzner.plan import labels
from tests.support.clock import SimulatedClock

CA = "c" * 32
USER_DATA = "machine:\n  token: the-cluster-s-own-secret\n"


def ignore_progress(_line):
    pass


def skip_waits(site, monkeypatch):
    """Makes every pause take no time. The site's running actions end instead, as they would meanwhile."""
    clock = SimulatedClock()

    def sleep(seconds, interrupt=None):
        site.settle()
        return clock.sleep(seconds, interrupt)

    site.cloud.shutdown_seconds = 0
    monkeypatch.setattr(SYSTEM_CLOCK, "sleep", sleep)
    monkeypatch.setattr(SYSTEM_CLOCK, "monotonic", clock.monotonic)
    monkeypatch.setattr("hcloud._client.time", SimpleNamespace(sleep=sleep))
    return clock


def create_tenant(site, name, **fields):
    """Makes a tenant whose servers run and whose cluster counts as bootstrapped."""
    site.write_tenant(name, **{"id": 1} | fields)
    return Run(site, name).create().release()


class Run:
    """Holds the resources that a run would declare now. It leaves the tenant's token in the environment."""

    def __init__(self, site, name):
        self.plan = site.plan(name)
        self._connect(site)
        # By name, in the order in which they are made.
        self.resources = {each.name: each for each in self._declared(self.plan)}

    def on(self, site):
        """Returns this run as if it had been on another site, to which its cloud has been restored."""
        moved, tenant = copy(self), site.tenant(self.plan.tenant.name)
        connection = {**self.plan.cluster.connection, "endpoint": site.endpoint}
        cluster = replace(self.plan.cluster, tenant=tenant, connection=connection)
        moved.plan = replace(self.plan, tenant=tenant, cluster=cluster)
        moved._connect(site)
        moved.resources = {
            name: each.with_fields(endpoint=site.endpoint) for name, each in self.resources.items()
        }
        return moved

    def _connect(self, site):
        tenant = self.plan.tenant
        self.machines = site.kind.machines(tenant)
        self._common = {"endpoint": site.endpoint, "tenant": tenant.name}
        site.setenv(HCLOUD_ENDPOINT=site.endpoint, HCLOUD_TOKEN=site.project(tenant.name).token)

    def __getitem__(self, name):
        return self.resources[name]

    def create(self):
        self.resources = {name: each.create(ignore_progress) for name, each in self.resources.items()}
        return self

    def release(self):
        for each in self.plan.servers:
            self.machines.release(each.name)
        self.machines.mark_bootstrapped()
        return self

    def delete(self):
        for each in reversed(self.resources.values()):
            each.delete(ignore_progress)

    def _declared(self, plan):
        yield resources.Network(
            **self._common,
            ip_range=str(plan.cluster.subnet),
            zone=plan.zone,
            mark=replace(plan.mark, ca=CA).steady_labels(),
            serial=plan.mark.serial + 1,
            bootstrapped=plan.mark.bootstrapped,
        )
        yield from map(self._load_balancer, plan.load_balancers)
        rules = [*map(asdict, plan.firewall.rules)]
        yield resources.Firewall(**self._common, name=plan.firewall.name, rules=rules)
        yield from (resources.PlacementGroup(**self._common, name=name) for name in plan.placement_groups)
        for each in plan.servers:
            yield from self._node(each)

    def _load_balancer(self, planned):
        return resources.LoadBalancer(
            **self._common,
            name=planned.name,
            labels={marks.LISTENER: planned.listener} if planned.listener else {},
            location=planned.location,
            load_balancer_type=planned.type,
            selector=planned.selector,
            services=[*map(asdict, planned.services)],
            private_address=str(planned.private_address or ""),
        )

    def _node(self, planned):
        machine, private = planned.machine, str(planned.machine.private_address or "")
        yield resources.PrimaryIp(
            **self._common,
            name=planned.primary_ip,
            location=planned.location,
            labels={labels.NODE: planned.name} | ({labels.PRIVATE_ADDRESS: private} if private else {}),
        )
        yield resources.Server(
            **self._common,
            name=planned.name,
            labels={marks.POOL: machine.pool, marks.CA: CA},
            identity=machine.identity,
            location=planned.location,
            server_type=machine.size.model,
            image=planned.image or 0,
            primary_ip=planned.primary_ip,
            placement_group=planned.placement_group or "",
            private_address=private,
            user_data=SecretStr(USER_DATA if planned.is_new else ""),
        )
