"""Compares a tenant's NICs and firewalls with those that the files give."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tenantry.fleet.findings import Finding, Severity, failed, warning
from tenantry.fleet.tenant import Tenant
from tenantry.sites.proxmox.plan.layout import Layout, Segment, layout_for
from tenantry.sites.proxmox.plan.ledger import Ledger
from tenantry.sites.proxmox.plan.network import firewall, isolation, records
from tenantry.sites.proxmox.plan.network.firewall import VmFirewall
from tenantry.sites.proxmox.plan.network.isolation import NOT_ISOLATED
from tenantry.sites.proxmox.plan.snapshot import Snapshot, VmConfig, properties
from tenantry.sites.proxmox.settings import ProxmoxSettings


def check_network(
    tenant: Tenant[ProxmoxSettings],
    layout: Layout,
    snapshot: Snapshot,
    ledger: Ledger,
    live: Mapping[int, VmFirewall],
) -> Iterator[Finding]:
    if not tenant.site.firewall.isolate:
        yield failed(
            "not-isolated", f"{NOT_ISOLATED}: fleet.yaml does not set the site's `firewall.isolate: true`"
        )
    rules = firewall.rules(tenant, layout, snapshot.ledgers, snapshot.hosted_address)
    for each in (
        *isolation.check_site(tenant.site, snapshot),
        *isolation.exceptions(tenant, rules, snapshot),
        *isolation.further_exceptions(tenant, layout, snapshot),
    ):
        yield each if each.severity is Severity.OK else replace(each, severity=Severity.FAILED)
    yield from check_vm_networks(tenant, snapshot, ledger, live)


def check_vm_networks(
    tenant: Tenant[ProxmoxSettings], snapshot: Snapshot, ledger: Ledger, live: Mapping[int, VmFirewall]
) -> Iterator[Finding]:
    """Reports the VMs whose NICs or firewall differ from the plan."""
    layout = layout_for(tenant.site, tenant.name, tenant.spec.id)
    rules = (
        firewall.rules(tenant, layout, snapshot.ledgers, snapshot.hosted_address)
        if tenant.site.firewall.isolate
        else None
    )
    for node, vmid in ledger.vmids.items():
        if config := snapshot.configs.get(vmid):
            entry = ledger.nodes[node]
            # A NIC on a network that is no longer granted counts as a stray one.
            names = [name for name in entry.hardware.networks if name in layout.networks]
            segments = [layout.segment, *(nic.segment for nic in layout.nics(entry.slot, names))]
            wanted = (
                firewall.firewall_for_vm(tenant.site, layout, entry.slot, names, rules) if rules else None
            )
            for problem in _deviations(config, segments, live[vmid], wanted):
                yield failed("not-isolated", f"{NOT_ISOLATED}: VM {vmid} ({node}) {problem}")


def isolation_limits(
    tenant: Tenant[ProxmoxSettings], layout: Layout, snapshot: Snapshot
) -> Iterator[Finding]:
    """Warns about the operator's choices that no VM's firewall rule can make safe."""
    if any(pool.addresses for pool in tenant.static_pools.values()):
        yield warning("not-isolated", "its static machines are no VMs, so only your network can confine them")
    blocks = (layout, *(layout.networks[name] for name in records.networks_in_use(tenant)))
    for bridge in dict.fromkeys(b.segment.bridge for b in blocks if not (b.segment.vlan or b.segment.zone)):
        if any(found.vlans for host in snapshot.hosts if (found := host.interfaces.get(bridge))):
            problem = f"its NICs have no VLAN, so they can tag frames for any that {bridge} carries"
            yield warning("not-isolated", f"{problem}; the rules do not look inside those")


def _deviations(
    config: VmConfig, segments: Sequence[Segment], live: VmFirewall, wanted: VmFirewall | None
) -> Iterator[str]:
    nics = {key: properties(value) for key, value in config.options.items() if re.fullmatch(r"net\d+", key)}
    expected = {f"net{index}": segment for index, segment in enumerate(segments)}
    # A further NIC that is missing reaches nothing. It may be waiting for the VM's next start.
    present = {key: nics.get(key, {}) for key in expected if key in nics or key == "net0"}
    differences = {
        f"has another NIC, {', '.join(sorted(nics.keys() - expected))}": bool(nics.keys() - expected)
    }
    for key, nic in present.items():
        segment = expected[key]
        text = f"is not on {segment} alone" if key == "net0" else f"does not have {key} on {segment} alone"
        attached = nic.get("bridge"), nic.get("tag"), nic.get("trunks")
        differences[text] = attached != (segment.bridge, segment.vlan and str(segment.vlan), None)
    if wanted:
        differences |= {
            f"has the firewall off on {'its NIC' if len(segments) == 1 else key}": nic.get("firewall") != "1"
            for key, nic in present.items()
        }
        differences |= {
            "has its firewall off, or other options than it should": live.options != wanted.options,
            "may send from other addresses than it should": live.source_sets != wanted.source_sets,
            "has other rules than the files give": live.rules != wanted.rules,
        }
    if found := [text for text, holds in differences.items() if holds]:
        yield f"{', and '.join(found)}; `tenantry up --refresh` puts it right"
