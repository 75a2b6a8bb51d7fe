"""How a fleet reaches the simulated Hetzner Cloud, and how the sandbox's subnet is divided for it."""

from ipaddress import IPv4Network
from pathlib import Path

from tenantry.sandbox.record import API_PORT, Folder, SandboxRecord

TITLE = "Hetzner"
OPTIONS = ()
TAKES_SETUP_SCRIPT = False
DEFAULTS: dict[str, str] = {}
TENANT_IDS = range(1, 255)

# Nothing listens at the discovery service: nodes only compare what their configs say.
_SETTINGS = """\
    kind: hetzner
    endpoint: {endpoint}
    token: {{file: "../run/tokens/{{id}}"}}
    locations: [fsn1, nbg1, hel1, ash, hil, sin]
    imageFactory: {record.factory}
    discovery: https://{record.address}:3000
    network: {network}
"""


def public_addresses(subnet: IPv4Network) -> IPv4Network:
    """Returns the subnet's second quarter. The first is for the sandbox itself and for static machines."""
    return list(subnet.subnets(2))[1]


def token_file(folder: Folder, tenant_id: int, *, read_only: bool = False) -> Path:
    return folder.run / ("read-only-tokens" if read_only else "tokens") / str(tenant_id)


def endpoint(record: SandboxRecord) -> str:
    return f"http://{record.address}:{API_PORT}/v1"


def settings(record: SandboxRecord) -> str:
    _, upper_half = record.subnet.subnets()
    return _SETTINGS.format(record=record, endpoint=endpoint(record), network=upper_half)


def environment(_: Folder, record: SandboxRecord) -> dict[str, str]:
    return {"HCLOUD_ENDPOINT": endpoint(record)}
