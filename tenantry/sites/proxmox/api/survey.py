"""Reads what is the same for every tenant of a site. Nothing here writes."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from ipaddress import IPv4Address
from typing import Any

from tenantry.fleet.plan.external_services import address_in
from tenantry.sites.proxmox.api.client import Proxmox, ProxmoxError, Row, in_parallel
from tenantry.sites.proxmox.plan import access, ledger, user_cfg
from tenantry.sites.proxmox.plan.snapshot import (
    Figures,
    Guest,
    Host,
    HostStorage,
    Interface,
    Survey,
    properties,
)
from tenantry.sites.proxmox.settings import Grant, ProxmoxSettings

_EVERY_VLAN = (range(1, 4095),)
_LISTS = (
    "/version",
    "/cluster/status",
    "/cluster/firewall/options",
    "/access/groups",
    "/pools",
    "/cluster/resources",
    "/storage",
)


def survey(api: Proxmox, site: ProxmoxSettings, *, scan: bool = True) -> Survey:
    """Reads the site's hosts, guests, pools and storages.

    `scan` also lists the ZFS datasets and checks the rights to CPU types. Neither suits a read-only login.
    """
    version, members, firewall, groups, pools, rows, storages = in_parallel(api.get, _LISTS)
    grants = site.tenants.values()
    givers: tuple[ProxmoxSettings | Grant, ...] = (site, *grants)
    stores = [each for giver in givers for each in (giver.volumes, *(giver.volume_classes or {}).values())]
    kinds = {each.type for each in stores if each}
    has_vnets = any(each.vnet for giver in givers for each in (giver.network, *giver.networks.values()))
    known_as = {row["name"]: row.get("ip") for row in members if row["type"] == "node"}

    devices = _devices(api, site)

    def host(node: Row) -> Host:
        found = _host(
            api, node, rows, known_as.get(node["node"]), zfs=scan and "zfspool" in kinds, vnets=has_vnets
        )
        return replace(found, devices=devices.get(found.name, {}))

    hosts = in_parallel(
        host, sorted((row for row in rows if row["type"] == "node"), key=lambda row: row["node"])
    )
    guests, ledgers = guests_in(rows), ledgers_in(pools)
    return Survey(
        release=release_in(version),
        # A host by itself has no such row.
        quorate=all(row.get("quorate") for row in members if row["type"] == "cluster"),
        firewall_is_on=bool(int(firewall.get("enable", 0))),
        filters_arp=bool(int(firewall.get("ebtables", 1))),
        hosts=tuple(hosts),
        guests=guests,
        pools=frozenset(row["poolid"] for row in pools),
        groups=frozenset(row["groupid"] for row in groups),
        ledgers=ledgers,
        storages=_definitions(storages),
        members=frozenset(row["name"] for row in members if row["type"] == "node" and row.get("online")),
        ceph_pools=_ceph_pools(api, hosts) if "rbd" in kinds else None,
        user_cfg_bytes=_user_cfg_bytes(pools, groups, guests, ledgers),
        forbidden_cpu_types=frozenset(
            each for each in site.cpu_types if scan and not _may_set_cpu_type(api, each, release_in(version))
        ),
    )


def release_in(version: Row) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version["version"])[:2]))


def guests_in(resources: list[Row]) -> dict[int, Guest]:
    return {row["vmid"]: _guest(row) for row in resources if row["type"] in ("qemu", "lxc")}


def ledgers_in(pools: list[Row]) -> dict[str, ledger.Ledger]:
    return ledger.decode_all({row["poolid"]: row.get("comment", "") for row in pools})


def storage_definitions(api: Proxmox) -> dict[str, dict[str, str]]:
    return _definitions(api.get("/storage"))


def datasets_on(api: Proxmox, host: str) -> dict[str, int] | None:
    """Returns the free space of each ZFS dataset, which Proxmox calls `size`. None if the host cannot say."""
    rows = _get_if_supported(api, f"/nodes/{host}/scan/zfs")
    return None if rows is None else {row["pool"]: int(row.get("size", 0)) for row in rows}


def _devices(api: Proxmox, site: ProxmoxSettings) -> dict[str, dict[str, frozenset[str]]]:
    """Returns, by host and granted mapping, the addresses of the PCI devices."""
    found: dict[str, dict[str, frozenset[str]]] = defaultdict(dict)
    granted = site.granted_devices
    for row in api.get("/cluster/mapping/pci") if granted else ():
        for device in map(properties, row.get("map", ()) if row["id"] in granted else ()):
            on_host = found[device["node"]]
            on_host[row["id"]] = on_host.get(row["id"], frozenset()) | {device["path"]}
    return found


def _may_set_cpu_type(api: Proxmox, cpu_type: str, release: tuple[int, ...]) -> bool:
    right = access.cpu_right(cpu_type)
    if right is None or release < access.FIRST_WITH_CPU_MAPPINGS:
        return True
    return "Mapping.Use" in api.get("/access/permissions", path=right.path).get(right.path, ())


def _user_cfg_bytes(
    pools: list[Row], groups: list[Row], guests: dict[int, Guest], ledgers: dict[str, ledger.Ledger]
) -> dict[str, int]:
    users = {user for row in groups for user in row.get("users", "").split(",")}
    members = defaultdict(list)
    for guest in guests.values():
        members[guest.pool].append(guest.vmid)
    sizes = {}
    for row in pools:
        parent, _, tenant = row["poolid"].partition("/")
        if parent == access.PARENT_POOL and tenant:
            storages = ledgers[tenant].storages if tenant in ledgers else {}
            identities = (access.identity(tenant, each, storages) for each in access.CONTROLLERS)
            sizes[tenant] = user_cfg.size_of(
                tenant,
                row.get("comment", ""),
                members[row["poolid"]],
                [each for each in identities if each.user in users],
                ledgers[tenant].token_generation if tenant in ledgers else 0,
            )
    return sizes


def _definitions(rows: list[Row]) -> dict[str, dict[str, str]]:
    return {row["storage"]: {key: str(value) for key, value in row.items()} for row in rows}


def _host(api: Proxmox, node: Row, rows: list[Row], known_as: str | None, *, zfs: bool, vnets: bool) -> Host:
    name, online = node["node"], node.get("status") == "online"
    interfaces: list[Row] = []
    try:
        interfaces += api.get(f"/nodes/{name}/network") if online else []
        interfaces += api.get(f"/nodes/{name}/network", type="any_bridge") if online and vnets else []
    except ProxmoxError as error:
        if error.code != "host-offline":
            raise
        online = False
    is_shown = node.get("maxmem") and node.get("maxcpu")
    addresses: Iterator[IPv4Address | None] = map(
        address_in, [known_as, *(row.get("address") for row in interfaces)]
    )
    return Host(
        name=name,
        online=online,
        figures=Figures(node["maxcpu"], node["maxmem"], node.get("mem", 0)) if is_shown else None,
        storages={
            row["storage"]: _storage(row)
            for row in rows
            if row["type"] == "storage" and row.get("node") == name
        },
        interfaces={row["iface"]: _interface(row) for row in interfaces},
        addresses=frozenset(filter(None, addresses)),
        datasets=datasets_on(api, name) if online and zfs else None,
    )


def _storage(row: Row) -> HostStorage:
    return HostStorage(
        kind=row.get("plugintype", ""),
        available=row.get("status") == "available",
        shared=bool(row.get("shared")),
        content=frozenset(row.get("content", "").split(",")),
        size=row.get("maxdisk", 0),
        used=row.get("disk", 0),
    )


def _interface(row: Row) -> Interface:
    port, tag = row.get("vlan-raw-device"), row.get("vlan-id") or row["iface"].removeprefix("vlan")
    return Interface(
        kind=row["type"],
        vlans=_vlans(row),
        ports=tuple(each for each in row.get("bridge_ports", "").split() if each != "none"),
        is_vlan_aware=bool(row.get("bridge_vlan_aware")),
        vlan_on=f"{port}.{tag}" if port else "",
        has_address=bool(row.get("address") or row.get("address6")),
        mtu=int(row["mtu"]) if row.get("mtu") else None,
    )


def _vlans(row: Row) -> tuple[range, ...]:
    """Returns the VLAN ids that a bridge can carry."""
    if row.get("bridge_vlan_aware"):
        stretches = re.findall(r"(\d+)(?:-(\d+))?", str(row.get("bridge_vids", "2-4094")))
        return (range(1, 2), *(range(int(first), int(last or first) + 1) for first, last in stretches))
    # Otherwise Proxmox makes a bridge for each VLAN, over this one's ports.
    return (
        _EVERY_VLAN
        if row["type"] == "OVSBridge" or row.get("bridge_ports", "none") not in ("", "none")
        else ()
    )


def _guest(row: Row) -> Guest:
    figures = row.get("maxcpu", 0), row.get("maxmem", 0), row.get("memhost") or row.get("mem", 0)
    cpus, memory, used_memory = map(int, figures)
    status = row.get("status", "unknown")
    return Guest(
        row["vmid"], row["node"], row.get("pool"), status, cpus, memory, used_memory, "hastate" in row
    )


def _ceph_pools(api: Proxmox, hosts: list[Host]) -> frozenset[str] | None:
    answers = (_get_if_supported(api, f"/nodes/{host.name}/ceph/pool") for host in hosts if host.online)
    rows = next((answer for answer in answers if answer is not None), None)
    return None if rows is None else frozenset(row["pool_name"] for row in rows)


def _get_if_supported(api: Proxmox, path: str) -> Any:
    """Reads the path, or returns None on a server error, which a host without ZFS or Ceph gives."""
    try:
        return api.get(path)
    except ProxmoxError as error:
        if error.status < 500:
            raise
    return None
