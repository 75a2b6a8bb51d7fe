"""Placement's filters, apart from capacity: what a host must have before it can take a tenant's VM."""

from collections.abc import Iterable, Iterator, Mapping

from tenantry.fleet.findings import Finding, failed
from tenantry.sites.proxmox.plan import access
from tenantry.sites.proxmox.plan.backing import lacks_dataset
from tenantry.sites.proxmox.plan.layout import Segment
from tenantry.sites.proxmox.plan.ledger import NodeHardware
from tenantry.sites.proxmox.plan.snapshot import Host, Survey
from tenantry.sites.proxmox.settings import ProxmoxSettings

BRIDGE_KINDS = ("bridge", "OVSBridge")
_LONGEST_INTERFACE_NAME = 15
_USUAL_MTU = 1500
# Proxmox puts a VLAN on no other kind of port. A NIC with an unusual name may be `unknown`.
_PHYSICAL_KINDS = ("eth", "bond", "vlan", "unknown")
_OWN_BRIDGE_REMEDY = "make it VLAN-aware (System > Network), and use a VLAN that the host does not"
_KINDS_WITHOUT_CONTENT = {
    "import": ("lvm", "lvmthin", "zfspool", "zfs", "rbd", "iscsi", "iscsidirect", "pbs"),
    "images": ("cephfs", "pbs"),
}


def obstacles(
    site: ProxmoxSettings,
    survey: Survey,
    host: Host,
    segment: Segment | None = None,
    volumes: Iterable[Mapping[str, str]] = (),
    boot_storage: str | None = None,
) -> Iterator[Finding]:
    """Says why a host cannot take a VM, capacity aside. The messages leave out the host's name."""
    if not site.allows_host(host.name):
        yield failed("host-not-allowed", "it is not among the site's `hosts`")
        return
    if site.is_emptying(host.name):
        setting = "lost" if host.name in site.lost else "draining"
        yield failed("host-not-allowed", f"it is in the site's `{setting}`")
        return
    if not host.online:
        yield failed("host-offline", "it is offline")
        return
    if host.figures is None:
        yield failed("privilege-missing", "its figures are hidden: the provisioner lacks Sys.Audit on /nodes")
    boot_storage = boot_storage or site.boot_storage(host.name)
    field = "bootDisksByHost" if boot_storage in site.boot_disks_by_host.values() else "bootDisks"
    yield from _check_storage(survey, host, "images", site.images, "import")
    yield from _check_storage(survey, host, field, boot_storage, "images")
    if segment:
        yield from _check_network(host, segment)
    for definition in volumes:
        if lacks_dataset(host, definition):
            yield failed("backing-missing", f"it has no ZFS dataset {definition['pool']}")


def hardware_obstacles(
    survey: Survey, host: Host, hardware: NodeHardware, segments: Iterable[Segment]
) -> Iterator[Finding]:
    """Says why a host that is up cannot give a VM this hardware, and NICs on these segments."""
    for storage in dict.fromkeys(disk.storage for disk in hardware.disks):
        yield from check_data_storage(survey, host, storage)
    for segment in segments:
        yield from _check_network(host, segment)
    for mapping in dict.fromkeys(hardware.pci):
        if mapping not in host.devices:
            problem = f"the PCI mapping {mapping} has no device there"
            yield failed("device-missing", f"{problem}; see Datacenter > Resource Mappings")


def check_data_storage(survey: Survey, host: Host, storage: str) -> Iterator[Finding]:
    return _check_storage(survey, host, "dataDisks", storage, "images")


def _check_storage(survey: Survey, host: Host, field: str, name: str, content: str) -> Iterator[Finding]:
    storage = host.storages.get(name)
    fit = (each for each, found in host.storages.items() if content in found.content)
    others = sorted(each for each in fit if not each.startswith(access.storage_id("")))
    remedy = f"set `{field}` to {' or '.join(others[:5]) or f'one with {content} content'}"
    if name not in survey.storages:
        yield failed("storage-missing", f"there is no storage {name}; {remedy}")
    elif storage is None or not storage.available:
        state = "not enabled" if storage is None else "not active"
        yield failed("storage-missing", f"storage {name} is {state} there; see Datacenter > Storage")
    elif storage.kind in _KINDS_WITHOUT_CONTENT[content]:
        problem = f"storage {name} is of type {storage.kind}, which cannot hold {content} content"
        yield failed("storage-wrong-kind", f"{problem}; {remedy}")
    elif content not in storage.content:
        command = f"pvesm set {name} --content {','.join(sorted({*storage.content, content}))}"
        yield failed("storage-wrong-kind", f"storage {name} does not allow {content} content; run:", command)


def _check_network(host: Host, segment: Segment) -> Iterator[Finding]:
    name, found = segment.bridge, host.interfaces.get(segment.bridge)
    kinds = ("vnet",) if segment.zone else BRIDGE_KINDS
    if found is None and segment.zone:
        yield failed(
            "bridge-missing", f"it has no VNet {name} in zone {segment.zone}; make it, and apply the SDN"
        )
    elif found is None:
        yield failed(
            "bridge-missing", f"it has no bridge {name}; check `bridge`, or use `vnet` for an SDN VNet"
        )
    elif found.kind not in kinds:
        field = "vnet" if segment.zone else "bridge"
        yield failed("bridge-wrong-kind", f"{name} is of type {found.kind}, not a {field}; check `{field}`")
    elif segment.vlan and not any(segment.vlan in vlan_range for vlan_range in found.vlans):
        problem = f"bridge {name} does not carry VLAN {segment.vlan}"
        yield failed("bridge-wrong-kind", f"{problem}; make it VLAN-aware, with this id among its VLAN IDs")
    elif segment.vlan and found.kind == "bridge" and not found.is_vlan_aware:
        for reason in _reasons_against_own_bridge(host, name, segment.vlan):
            problem = f"bridge {name} is not VLAN-aware, and cannot get VLAN {segment.vlan}: {reason}"
            yield failed("bridge-wrong-kind", f"{problem}; {_OWN_BRIDGE_REMEDY}")
    if found and found.kind in BRIDGE_KINDS and segment.mtu and segment.mtu > (most := _mtu(host, name)):
        problem = f"bridge {name} has MTU {most}, so a VM with MTU {segment.mtu} would not start"
        yield failed("bridge-wrong-kind", f"{problem}; raise it (System > Network), or lower `mtu`")


def _mtu(host: Host, bridge: str) -> int:
    """Returns a bridge's MTU. Unless it is set, it is the smallest that a port has."""
    ports = (host.interfaces.get(port) for port in host.interfaces[bridge].ports)
    inherited = min((port.mtu or _USUAL_MTU for port in ports if port), default=_USUAL_MTU)
    return host.interfaces[bridge].mtu or inherited


def _reasons_against_own_bridge(host: Host, bridge: str, vlan: int) -> Iterator[str]:
    """Says why Proxmox cannot make the bridge BRIDGEvTAG, with each PORT.TAG in it, as it starts a VM."""
    virtual = {name for name, each in host.interfaces.items() if each.kind not in _PHYSICAL_KINDS}
    own = f"{bridge}v{vlan}"
    ports = [f"{port}.{vlan}" for port in host.interfaces[bridge].ports if port not in virtual]
    if host.interfaces[bridge].ports and not ports:
        yield "none of its ports is a NIC, a bond or a VLAN interface"
    for name in (own, *ports):
        if len(name) > _LONGEST_INTERFACE_NAME:
            yield f"the name {name} is longer than {_LONGEST_INTERFACE_NAME} characters"
    for name, other in host.interfaces.items():
        if name != own:
            yield from (f"{port} is a port of {name}" for port in other.ports if port in ports)
        if name in ports and other.has_address:
            yield f"{name} has an address of the host, which would stop working"
        elif name not in ports and other.vlan_on in ports:
            yield f"{name} has that VLAN on {other.vlan_on.rpartition('.')[0]}"
        elif f"{bridge}.{vlan}" in (name, other.vlan_on):
            # PORT.TAG takes the tagged frames before the bridge sees them.
            yield f"{name} has that VLAN on {bridge}, and would stop working"
