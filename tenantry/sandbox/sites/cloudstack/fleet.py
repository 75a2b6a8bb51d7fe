"""How a fleet reaches the simulated CloudStack, and how the sandbox's subnet is divided for it."""

import json
from ipaddress import IPv4Network
from pathlib import Path

from tenantry.sandbox.record import API_PORT, Folder, SandboxRecord

TITLE = "CloudStack"
OPTIONS = ()
TAKES_SETUP_SCRIPT = False
DEFAULTS: dict[str, str] = {}

_SETTINGS = """\
    kind: cloudstack
    endpoint: {endpoint}
    apiKey: {{env: CLOUDSTACK_KEY}}
    secretKey: {{env: CLOUDSTACK_SECRET}}
    zone: zone1
    imageFactory: {record.factory}
    network: {network}
    diskOffering: custom
    csiNodeKey: true
"""
# How the two variables with each user's keys start.
_VARIABLES = {"operator": "CLOUDSTACK", "admin": "SANDBOX_ROOT", "reader": "SANDBOX_PREVIEW"}


def public_addresses(subnet: IPv4Network) -> IPv4Network:
    """Returns the subnet's second quarter. The first is for the sandbox itself and for static machines."""
    return list(subnet.subnets(2))[1]


def hidden_addresses(subnet: IPv4Network) -> IPv4Network:
    return list(subnet.subnets(2))[2]


def guest_network(subnet: IPv4Network) -> IPv4Network:
    """Returns the start of the last quarter, where nothing listens."""
    return next(list(subnet.subnets(2))[3].subnets(new_prefix=24))


def keys_file(folder: Folder) -> Path:
    return folder.run / "keys.json"


def key_variables(keys: dict[str, list[str]]) -> dict[str, str]:
    """Takes each user's API key and secret key, by its name."""
    return {
        f"{prefix}_{part}": value
        for user, prefix in _VARIABLES.items()
        for part, value in zip(("KEY", "SECRET"), keys[user], strict=True)
    }


def endpoint(record: SandboxRecord) -> str:
    return f"http://{record.address}:{API_PORT}/client/api"


def settings(record: SandboxRecord) -> str:
    return _SETTINGS.format(record=record, endpoint=endpoint(record), network=guest_network(record.subnet))


def environment(folder: Folder, record: SandboxRecord) -> dict[str, str]:
    keys = json.loads(keys_file(folder).read_text())
    return {"CLOUDSTACK_ENDPOINT": endpoint(record), **key_variables(keys)}
