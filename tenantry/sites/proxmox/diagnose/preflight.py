"""Checks whether a site can be used at all, whichever the tenant."""

from collections.abc import Iterator
from dataclasses import replace

from tenantry.fleet.findings import Finding, Severity, failed, ok, warning
from tenantry.sites.proxmox.diagnose.privileges import Rights
from tenantry.sites.proxmox.plan import access
from tenantry.sites.proxmox.plan.evacuation import check_listed_hosts
from tenantry.sites.proxmox.plan.layout import Segment
from tenantry.sites.proxmox.plan.network import isolation
from tenantry.sites.proxmox.plan.placement.placer import by_host
from tenantry.sites.proxmox.plan.placement.suitability import check_data_storage, obstacles
from tenantry.sites.proxmox.plan.snapshot import Survey
from tenantry.sites.proxmox.settings import ProxmoxSettings

# The first release that can import a disk image by the API alone.
_OLDEST_RELEASE = (8, 4)


def check_setup(rights: Rights) -> list[Finding]:
    """Reports a site that was never set up, with one remedy in place of one for each missing right."""
    if rights.roles.keys() & access.ROLES.keys():
        return []
    return [
        failed("not-set-up", "the site has none of Tenantry's roles; run what `tenantry site-setup` prints")
    ]


def check_cluster(survey: Survey) -> Iterator[Finding]:
    """Checks the Proxmox version, the quorum, and the shared pool and group."""
    release = ".".join(map(str, survey.release))
    if survey.release < _OLDEST_RELEASE:
        yield failed(
            "version-too-old", f"Proxmox VE {release} cannot import a disk image; upgrade to 8.4 or 9"
        )
    if not survey.quorate:
        offline = ", ".join(host.name for host in survey.hosts if not host.online) or "its peers"
        yield failed("no-quorum", f"the cluster has no quorum, and so takes no change; bring back {offline}")
    for kind, name, known in (
        ("pool", access.PARENT_POOL, survey.pools),
        ("group", access.CONTROLLER_GROUP, survey.groups),
    ):
        if name not in known:
            yield failed(
                "not-set-up",
                f"there is no {kind} {name}. As root on a host, run:",
                f"pveum {kind} add {name}",
            )


def check_hardware(site: ProxmoxSettings, survey: Survey) -> Iterator[Finding]:
    """Warns of each storage for data disks, and each granted device, that no host can give a VM."""
    hosts = [host for host in survey.hosts if host.online and site.takes_vms(host.name)]
    for storage in site.data_disks:
        found = {host.name: list(check_data_storage(survey, host, storage)) for host in hosts}
        if all(found.values()):
            yield from (replace(each, severity=Severity.WARNING) for each in by_host(found))
    for mapping in site.granted_devices:
        if places := [
            f"{len(each.devices[mapping])} on {each.name}" for each in hosts if mapping in each.devices
        ]:
            yield ok("devices", f"{mapping}: {', '.join(places)}")
        else:
            yield warning(
                "device-missing",
                f"no usable host has a device of the PCI mapping {mapping}. Add one under Datacenter > "
                "Resource Mappings. If it has one, the mapping is hidden; as root on a host, run:",
                access.grant_command(access.device_right(mapping), "--groups", access.PROVISIONER_GROUP),
            )


def check_hosts(site: ProxmoxSettings, survey: Survey) -> Iterator[Finding]:
    """Checks each allowed host. One that lacks something only gets a warning if another host is usable."""
    segment = (
        None if site.network.vnet else Segment(site.network.bridge, site.network.vlan, mtu=site.network.mtu)
    )
    allowed = [host for host in survey.hosts if site.allows_host(host.name)]
    if not allowed:
        known = ", ".join(host.name for host in survey.hosts)
        yield failed("host-not-allowed", f"the site's `hosts` matches no host; choose from {known}")
    found = {
        host.name: list(obstacles(site, survey, host, segment))
        for host in allowed
        if not site.is_emptying(host.name)
    }
    # A run only warns of these, so that one stale name stops no tenant.
    yield from (replace(each, severity=Severity.FAILED) for each in check_listed_hosts(site, survey))
    if usable := [name for name, reasons in found.items() if not reasons]:
        release = ".".join(map(str, survey.release))
        yield ok(
            "hosts", f"{', '.join(usable)}: online, with Proxmox VE {release}, the storage and the bridge"
        )
    for finding in by_host(found):
        yield (
            replace(finding, severity=Severity.WARNING)
            if usable and finding.code != "host-offline"
            else finding
        )
    if site.firewall.isolate:
        yield from isolation.check_site(site, survey)
