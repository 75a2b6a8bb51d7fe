"""How a fleet reaches the simulated Proxmox."""

from tenantry.sandbox.record import PROXMOX_PORT, Folder, SandboxRecord

TITLE = "Proxmox"
OPTIONS = ("proxmox", "hosts", "equipped")
TAKES_SETUP_SCRIPT = True
DEFAULTS: dict[str, str] = {}

_SETTINGS = """\
    kind: proxmox
    endpoint: {endpoint}
    token: {{env: PROXMOX_VE_API_TOKEN}}
    caFile: pve-root-ca.pem
    imageFactory: {record.factory}
    vmidBase: 100000
    images: local
    bootDisks: local-lvm
    volumes: {{type: dir, path: "/srv/tenants/{{tenant}}"}}
    network: {{bridge: vmbr0, cidr: {record.subnet}, prefix: 24, vlanBase: 1000}}
    firewall: {{isolate: true}}
"""
# Nothing ever dials or binds an address of the second network.
_EQUIPMENT = """\
    dataDisks: [local-lvm, tank, ceph]
    volumeClasses: {fast: {type: dir, path: "/srv/fast/{tenant}"}}
    networks: {storage: {bridge: vmbr1, cidr: 10.65.0.0/16, vlanBase: 2000, mtu: 9000}}
    tenants: {acme: {pci: [a4000], networks: [storage]}}
"""


def endpoint(record: SandboxRecord) -> str:
    return f"https://{record.address}:{PROXMOX_PORT}"


def settings(record: SandboxRecord) -> str:
    equipment = _EQUIPMENT if record.options.equipped else ""
    return _SETTINGS.format(record=record, endpoint=endpoint(record)) + equipment


def environment(folder: Folder, record: SandboxRecord) -> dict[str, str]:
    return {
        "PROXMOX_VE_ENDPOINT": endpoint(record),
        "PROXMOX_VE_API_TOKEN": folder.provisioner_token.read_text(),
        "SANDBOX_PREVIEW_TOKEN": folder.preview_token.read_text(),
        "SANDBOX_ADMIN_TOKEN": record.admin_token,
    }
