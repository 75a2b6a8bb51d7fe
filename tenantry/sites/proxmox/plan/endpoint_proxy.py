"""The HAProxy beside each controller, which gives it one URL for a site with several endpoints."""

from contextlib import suppress
from ipaddress import ip_address
from typing import Any

from tenantry.sites.proxmox.controller_settings import ControllerSettings
from tenantry.sites.proxmox.settings import ProxmoxSettings

# On the pod's own loopback. The proxy adds TLS, since each host has a certificate for its own name.
ADDRESS = "127.0.0.1:8006"
URL = f"http://{ADDRESS}"


def values(site: ProxmoxSettings, settings: ControllerSettings) -> dict[str, Any]:
    """Returns the chart's `proxy`."""
    return {
        "image": settings.images.proxy,
        "address": ADDRESS,
        "verify": not site.insecure,
        # The controllers' tokens may not read the quorum itself. The cluster has at least this many hosts.
        "quorum": len(site.endpoints) // 2 + 1,
        "servers": [_server(site, settings, host, port) for host, port in site.hosts_and_ports],
    }


def _server(site: ProxmoxSettings, settings: ControllerSettings, host: str, port: int) -> str:
    """Returns the address and the options of a `server` line."""
    with suppress(ValueError):
        address = f"[{host}]:{port}" if ip_address(host).version == 6 else f"{host}:{port}"
        # HAProxy matches no address in a certificate. The site's own CA vouches for the host all the same,
        # but that a public CA signed it proves nothing.
        return address if site.ca_file else f"{address} verifyhost {host}"
    names = f"verifyhost {host} sni str({host}) check-sni {host}"
    if alias := settings.host_aliases.get(host):
        return f"{alias}:{port} {names}"
    # HAProxy's own resolver follows a name that changes, but knows no search domains.
    return f"{host}:{port} {names}" + (" resolvers pod" if "." in host else "")
