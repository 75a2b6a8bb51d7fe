"""What an edit of the files does to the tenant's mark, and which edits a live cluster cannot take.

`servers` has the labels of each of the tenant's servers, by its name.
"""

from collections.abc import Collection, Iterator, Mapping

from tenantry.fleet.findings import Finding, failed
from tenantry.fleet.plan.cluster import TALOS_CONTRACT
from tenantry.fleet.schema.tenant_file import CONTROL_PLANE
from tenantry.sites.cloud.plan.marks import CA, IDENTITY, Labels, Mark, Stage, stage_of
from tenantry.sites.cloud.plan.model import CloudTenant

_DESTROY = "put it back, or destroy the tenant first"


def next_mark(tenant: CloudTenant, before: Mark | None, servers: Mapping[str, Labels]) -> Mark:
    """Returns the mark for the current files, with the fingerprints and serial that the site has."""
    settings = tenant.settings
    # If the mark was deleted by hand, the servers still show whose cluster this is.
    used = [each for each in servers.values() if stage_of(each) is not Stage.HELD]
    identities = [int(each[IDENTITY]) for each in servers.values() if each.get(IDENTITY, "").isdecimal()]
    return Mark(
        tenant=tenant.name,
        id=tenant.spec.id,
        site=tenant.spec.site,
        contract=before.contract if before else TALOS_CONTRACT,
        pod_subnet=settings.pod_subnet,
        service_subnet=settings.service_subnet,
        cni=settings.cni,
        ca=before.ca if before else next((each.get(CA, "") for each in used), ""),
        current_ca=before.current_ca if before else "",
        serial=before.serial if before else max(identities, default=0),
        bootstrapped=before.bootstrapped if before else bool(used),
        is_hosted=tenant.is_hosted,
    )


def check_fixed_settings(
    before: Mark, mark: Mark, of_network: Mapping[str, tuple[object, object]]
) -> Iterator[Finding]:
    """`of_network` has the live and the wanted value of each setting that the tenant's network fixes."""
    marked = f"its project is marked with it; {_DESTROY}"
    changes: list[tuple[str, object, object, str]] = [
        ("site", before.site, mark.site, marked),
        ("id", before.id, mark.id, marked),
        *((name, old, new, f"its network has it; {_DESTROY}") for name, (old, new) in of_network.items()),
    ]
    if before.bootstrapped:
        reason = "the cluster is bootstrapped, and its pods would lose their network; put it back"
        changes += [
            ("podSubnet", before.pod_subnet, mark.pod_subnet, reason),
            ("serviceSubnet", before.service_subnet, mark.service_subnet, reason),
            ("cni", before.cni, mark.cni, reason),
        ]
    for name, old, new, reason in changes:
        if old != new:
            yield failed("cannot-change", f"{name} cannot change from {old} to {new}: {reason}")


def check_control_plane(
    tenant: CloudTenant, servers: Mapping[str, Labels], addressed: Collection[str]
) -> Iterator[Finding]:
    """Refuses to replace a member that is not in `retired`, as taking a name out of that list would.

    `addressed` are the nodes for which the site keeps an address. One whose server is gone is being healed.
    """
    wanted = tenant.virtual_nodes
    unnamed = sorted(
        node
        for node, labels in servers.items()
        if tenant.pool_of(node) == CONTROL_PLANE
        and stage_of(labels) is Stage.STARTED
        and node not in (*wanted, *tenant.spec.retired)
    )
    known = {*servers, *addressed}
    joining = [node for node, pool in wanted.items() if pool == CONTROL_PLANE and node not in known]
    if unnamed and joining:
        problem = f"{', '.join(joining)} would replace {', '.join(unnamed)} in the control plane"
        yield failed("cannot-change", f"{problem}; to allow that, name what leaves in `retired`")
