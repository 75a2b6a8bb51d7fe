"""Refuses a project that is another tenant's, and any object that has one of our names but not our label."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from tenantry.fleet.findings import Finding, failed
from tenantry.sites.hetzner.plan import labels
from tenantry.sites.hetzner.plan.model import HetznerPlan
from tenantry.sites.hetzner.plan.snapshot import Labelled, Snapshot


def check_project(tenant: str, snapshot: Snapshot) -> Iterator[Finding]:
    """A token reaches all of its project, and so do the controllers that hold it. Labels separate nothing."""
    network = snapshot.network
    objects = [*([network] if network else []), *snapshot.servers, *snapshot.load_balancers]
    if others := sorted({each.owner for each in objects if each.owner and each.owner != tenant}):
        yield failed(
            "token-shared",
            f"its token opens the project of {', '.join(others)}; make a project for {tenant} alone, and "
            "give it that one's token",
        )
    elif network and network.owner is None:
        yield _unmarked("network", network, tenant)


def check_names(plan: HetznerPlan, snapshot: Snapshot) -> Iterator[Finding]:
    wanted: Mapping[str, tuple[Sequence[Labelled], Collection[str]]] = {
        "server": (snapshot.servers, {each.name for each in plan.servers}),
        "primary IP": (snapshot.primary_ips, {each.primary_ip for each in plan.servers}),
        "load balancer": (snapshot.load_balancers, {each.name for each in plan.load_balancers}),
        "placement group": (snapshot.placement_groups, plan.placement_groups),
        "firewall": (snapshot.firewalls, [plan.firewall.name]),
    }
    for kind, (objects, names) in wanted.items():
        for each in objects:
            if each.name in names and each.owner != plan.tenant.name:
                yield _unmarked(kind, each, plan.tenant.name)


def _unmarked(kind: str, found: Labelled, tenant: str) -> Finding:
    return failed(
        "unmarked",
        f"the {kind} {found.name} (id {found.id}) lacks the label {labels.tenant_selector(tenant)}, so it is "
        "left alone; put its labels back if it is this tenant's, or else rename it",
    )
