"""What `tenantry init` writes for a Proxmox site."""

import re
from contextlib import suppress
from ipaddress import IPv4Network
from string import Template

from tenantry.sites.scaffolds import FirstSite, Scaffold, yaml_scalar

_CA_FILE = "pve-root-ca.pem"
_SETTINGS = Template("""\
    kind: proxmox
    endpoint: $endpoint
    token: {env: PROXMOX_VE_API_TOKEN}
    $ca
    images: local
    bootDisks: local-lvm
    volumes: {type: zfspool, pool: "tank/tenants/{tenant}", size: 500Gi}
    network: {bridge: vmbr0, cidr: $cidr, $layout}
    firewall:
      # Keeps each tenant from its neighbours, the hosts and all private networks.
      isolate: true
      # managementTenant: hub    # if the management cluster is one of the tenants
""")


def _settings(first_site: FirstSite) -> str:
    return _SETTINGS.substitute(
        endpoint=yaml_scalar(first_site.endpoint),
        ca=f"caFile: {_CA_FILE}"
        if first_site.ca_file
        else f"# caFile: {_CA_FILE}    # a copy of /etc/pve/{_CA_FILE}",
        cidr=yaml_scalar(first_site.cidr),
        layout=f"prefix: {_tenant_prefix(first_site.cidr)}, "
        + (f"gateway: {yaml_scalar(first_site.gateway)}" if first_site.gateway else "vlanBase: 1000"),
    )


def _tenant_prefix(cidr: str) -> int:
    """Returns the prefix length of a tenant's subnet: 24, unless fewer than seven of those would fit."""
    with suppress(ValueError):
        return min(max(24, IPv4Network(cidr).prefixlen + 3), 27)
    return 24


def _warnings(first_site: FirstSite) -> list[str]:
    if re.search(r":\d+", first_site.endpoint):
        return []
    return ["The endpoint has no port, so 443 is used. Without a proxy in front, Proxmox is on 8006."]


SCAFFOLD = Scaffold(
    title="Proxmox",
    endpoint="https://pve.example.com:8006",
    settings=_settings,
    job_secrets={
        "apply": ["PROXMOX_VE_API_TOKEN: ${{ secrets.PROXMOX_VE_API_TOKEN }}"],
        "preview": ["PROXMOX_VE_API_TOKEN: ${{ secrets.PROXMOX_PREVIEW_TOKEN }}"],
    },
    ca_file=_CA_FILE,
    warnings=_warnings,
)
