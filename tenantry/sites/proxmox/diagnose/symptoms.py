"""Finds the causes in Proxmox of a live tenant's unhealthy Nodes or controllers."""

from collections import Counter
from collections.abc import Iterator, Mapping

from tenantry.fleet.findings import Finding, failed, ok
from tenantry.fleet.tenant import Tenant
from tenantry.sites.proxmox.diagnose.privileges import Reach
from tenantry.sites.proxmox.plan import access, workloads
from tenantry.sites.proxmox.plan.planning import ProxmoxPlan
from tenantry.sites.proxmox.plan.snapshot import Snapshot, properties
from tenantry.sites.proxmox.plan.vms import uuid_of
from tenantry.sites.proxmox.settings import ProxmoxSettings

# The privileges of each controller's token. None if the token is gone or disabled.
Tokens = Mapping[str, Reach | None]


def placement_summary(plan: ProxmoxPlan) -> Finding:
    hosts = Counter(plan.new_machines.values())
    places = ", ".join(f"{count} on {host}" for host, count in sorted(hosts.items()))
    return ok(
        "placement", f"its new VMs have free ids, and fit: {places}" if hosts else "its VMs are all there"
    )


def check_machines(tenant: Tenant[ProxmoxSettings], snapshot: Snapshot) -> Iterator[tuple[str, Finding]]:
    """Yields each node whose VM is missing, stopped or on an offline host, with the finding."""
    refresh = f"run: tenantry up {tenant.name} --refresh"
    for node, vmid in _active_nodes(snapshot):
        guest = snapshot.guests.get(vmid)
        if vmid in snapshot.free_vmids:
            yield node, failed("vm-missing", f"VM {vmid} does not exist; {refresh}")
        elif guest and not ((host := snapshot.host(guest.host)) and host.online):
            yield node, failed("host-offline", f"the host of VM {vmid}, {guest.host}, is offline")
        elif guest and guest.status == "stopped":
            yield node, failed("vm-stopped", f"VM {vmid} is stopped; {refresh}")


def check_controller_tokens(
    tenant: Tenant[ProxmoxSettings], snapshot: Snapshot, tokens: Tokens
) -> Iterator[Finding]:
    """Reports a controller's token that is gone or lacks a privilege."""
    refresh = f"run: tenantry up {tenant.name} --refresh"
    for identity in workloads.identities(tenant):
        if snapshot.ledger is None or identity.controller not in tokens:
            continue
        token, reach = identity.token(snapshot.ledger.token_generation), tokens[identity.controller]
        if reach is None:
            yield failed(
                "login-refused", f"token {token} is gone, or its user is disabled; enable it, or {refresh}"
            )
            continue
        for right in identity.rights:
            if lacking := sorted({*access.ROLES[right.role]} - reach.get(right.path, frozenset())):
                command = access.grant_command(right, "--users", identity.user, "--tokens", token)
                problem = f"{token} lacks {', '.join(lacking)} on {right.path}"
                yield failed("privilege-missing", f"{problem}. As root on a host, run:", command)


def check_ccm_visibility(
    tenant: Tenant[ProxmoxSettings], snapshot: Snapshot, tokens: Tokens
) -> Iterator[tuple[str, Finding]]:
    """Yields each node whose VM the CCM cannot find.

    The CCM finds a VM by its name and UUID, if its token can see the VM.
    """
    reach = tokens.get("ccm")
    for node, vmid in _active_nodes(snapshot):
        if not (snapshot.ledger and (config := snapshot.configs.get(vmid))):
            continue
        wanted = node, uuid_of(tenant.spec.site, node, vmid, snapshot.ledger.nodes[node].generation)
        if reach is not None and "VM.Audit" not in reach.get(f"/vms/{vmid}", ()):
            problem = f"the CCM's token lacks VM.Audit on /vms/{vmid}"
            yield (
                node,
                failed("privilege-missing", f"{problem}; look for a NoAccess entry with: pveum acl list"),
            )
        elif (
            config.options.get("name"),
            properties(config.options.get("smbios1", "")).get("uuid"),
        ) != wanted:
            remedy = f"run: tenantry up {tenant.name} --refresh"
            yield node, failed("vm-altered", f"the name or UUID of VM {vmid} was changed by hand; {remedy}")


def _active_nodes(snapshot: Snapshot) -> list[tuple[str, int]]:
    ledger = snapshot.ledger
    return (
        [(node, vmid) for node, vmid in ledger.vmids.items() if not ledger.nodes[node].retired]
        if ledger
        else []
    )
