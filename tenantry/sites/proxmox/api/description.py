"""Describes a site for a bug report. Each request may fail by itself, since the site may be the bug."""

from collections import Counter
from contextlib import suppress
from typing import Any

from tenantry.fleet.errors import TenantryError
from tenantry.fleet.schema.values import format_gibibytes
from tenantry.sites.proxmox.api.client import Proxmox, Row, in_parallel, login_for
from tenantry.sites.proxmox.settings import ProxmoxSettings
from tenantry.sites.reports import SiteDescription

_LISTS = ("/version", "/cluster/status", "/nodes", "/storage")


def describe(site: ProxmoxSettings) -> SiteDescription:
    def read(path: str) -> Any:
        with suppress(TenantryError):
            return Proxmox(login_for(site)).get(path)
        return ()

    version, members, hosts, storages = in_parallel(read, _LISTS)
    named = (*site.hosts, *site.draining, *site.lost, *(host for host, _ in site.hosts_and_ports))
    private_names = {
        **dict.fromkeys([*named, *(row["node"] for row in hosts)], "host"),
        **{row["name"]: "cluster" if row["type"] == "cluster" else "host" for row in members},
    }
    shape = {
        "Hosts": _hosts(hosts),
        "Endpoints": f"{len(site.endpoints)}, {_trust(site)}",
        "Login": "a token" if site.token else "a password",
        "Images": _storage(site.images, storages),
        "Boot disks": _storage(site.boot_disks, storages),
        "Volumes": site.volumes.type if site.volumes else "none",
        "Network": _network(site),
        "Isolation": "on" if site.firewall.isolate else "off",
        "Image Factory": "its own" if "image_factory" in site.model_fields_set else "the public one",
    }
    return SiteDescription(f"Proxmox VE {version['version']}" if version else "", shape, private_names)


def _hosts(rows: list[Row]) -> str:
    sizes = Counter(
        f"with {row['maxcpu']} CPUs and {format_gibibytes(row['maxmem'])}"
        if row.get("status") == "online" and row.get("maxcpu") and row.get("maxmem")
        else f"{row.get('status', 'unknown')}, of unknown size"
        for row in rows
    )
    return "; ".join(f"{count} {size}" for size, count in sizes.most_common()) or "not known"


def _trust(site: ProxmoxSettings) -> str:
    if site.insecure:
        return "not verified"
    return "verified with `caFile`" if site.ca_file else "verified with the system's CAs"


def _storage(name: str, rows: list[Row]) -> str:
    row = next((each for each in rows if each["storage"] == name), None)
    if row is None:
        return "not known"
    return f"{row['type']}, shared" if row.get("shared") else str(row["type"])


def _network(site: ProxmoxSettings) -> str:
    network = site.network
    if network.vnet:
        return "an SDN VNet for each tenant"
    if network.gateway:
        return "one flat LAN"
    return "one bridge, without VLANs" if network.vlan_base is None else "a VLAN for each tenant"
