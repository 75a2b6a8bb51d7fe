"""Reads one tenant's project for a sweep, in five lists. It stops while few requests are left."""

from tenantry.fleet.errors import TenantryError
from tenantry.sites.cloud.diagnose.tenants import live_tenant
from tenantry.sites.cloud.plan.marks import MarkError
from tenantry.sites.hetzner.api import rows
from tenantry.sites.hetzner.api.client import SWEEP_RESERVE, connect
from tenantry.sites.hetzner.diagnose.inventory import HetznerInventory, machine_states
from tenantry.sites.hetzner.plan import labels
from tenantry.sites.hetzner.plan.labels import mark_in
from tenantry.sites.hetzner.plan.model import HetznerTenant


def read(tenant: HetznerTenant) -> HetznerInventory:
    api, name = connect(tenant, reserve=SWEEP_RESERVE), tenant.name
    row = api.named("networks", labels.NETWORK_NAME)
    network = rows.network(row) if row else None
    if network and network.owner not in (None, name):
        # With the wrong token, nothing shows whether the tenant is live in its own project.
        raise TenantryError(
            f"The token of {name}, from {tenant.site.token_of(name, tenant.spec.id)}, opens the project of "
            f"{network.owner}. Give {name} the token of a project of its own."
        )
    network_id, now = network.id if network else None, api.clock.now()
    servers = [rows.server(each, network_id, now) for each in api.list("servers")]

    def without_a_record(damage: str) -> HetznerInventory:
        damaged = {name: damage} if damage else {}
        return HetznerInventory(
            {}, damaged=damaged, tenant=name, servers=servers, requests_left=api.remaining
        )

    if not (network and network.owner):
        lost = f"Its servers are there, but no network {labels.NETWORK_NAME} has its labels."
        has_servers = any(each.owner == name for each in servers)
        return without_a_record(f"{lost} `tenantry doctor {name}` says more." if has_servers else "")
    try:
        mark = mark_in(network.labels)
    except MarkError as error:
        return without_a_record(str(error))
    addresses = [rows.primary_ip(each) for each in api.list("primary_ips") if each["type"] == "ipv4"]
    live = live_tenant(mark, machine_states(name, servers, addresses))
    return HetznerInventory(
        {name: live},
        tenant=name,
        servers=servers,
        firewalls=[rows.firewall(each) for each in api.list("firewalls")],
        load_balancers=[rows.load_balancer(each, network_id) for each in api.list("load_balancers")],
        requests_left=api.remaining,
    )
