"""Says how a tenant's firewall and load balancers differ from its files."""

from collections.abc import Iterator, Sequence

from tenantry.fleet.plan.cluster import API_PORT
from tenantry.sites.hetzner.diagnose import firewall_rules
from tenantry.sites.hetzner.plan import labels
from tenantry.sites.hetzner.plan.model import HetznerTenant
from tenantry.sites.hetzner.plan.snapshot import Firewall, LoadBalancer


def find(
    tenant: HetznerTenant, firewalls: Sequence[Firewall], load_balancers: Sequence[LoadBalancer]
) -> list[str]:
    return [
        *_firewall_drift(tenant, firewalls, load_balancers),
        *_load_balancer_drift(tenant, load_balancers),
    ]


def _firewall_drift(
    tenant: HetznerTenant, firewalls: Sequence[Firewall], load_balancers: Sequence[LoadBalancer]
) -> Iterator[str]:
    name = labels.firewall_name(tenant.name)
    if (firewall := firewall_rules.own_firewall(tenant.name, firewalls)) is None:
        yield f"firewall {name} is gone"
        return
    yield from (f"firewall {name} lacks the rule {each}" for each in firewall_rules.missing(tenant, firewall))
    added = firewall_rules.added(tenant, firewall, load_balancers)
    yield from (f"firewall {name} has the further rule {each}" for each in added)
    if labels.tenant_selector(tenant.name) not in firewall.selectors:
        yield f"firewall {name} is no longer applied to the tenant's servers"


def _load_balancer_drift(tenant: HetznerTenant, load_balancers: Sequence[LoadBalancer]) -> Iterator[str]:
    own = {each.name: each for each in load_balancers if each.owner == tenant.name}
    for listener in (*(() if tenant.is_hosted else (None,)), *tenant.spec.listeners):
        name = labels.load_balancer_name(tenant.name, listener)
        ports = [each.port for each in tenant.spec.listeners[listener].ports] if listener else [API_PORT]
        if name not in own:
            yield f"load balancer {name} is gone"
        elif not own[name].selectors:
            yield f"load balancer {name} has lost its targets"
        elif lost := sorted({*ports} - {each.port for each in own[name].services}):
            yield f"load balancer {name} no longer serves port {', '.join(map(str, lost))}"
