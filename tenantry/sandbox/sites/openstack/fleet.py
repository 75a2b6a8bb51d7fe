"""How a fleet reaches the sandbox's OpenStack."""

from pathlib import Path

from tenantry.sandbox.record import API_PORT, Folder, SandboxRecord
from tenantry.sandbox.sites.openstack import layout

TITLE = "OpenStack"
OPTIONS = ("octavia",)
TAKES_SETUP_SCRIPT = False
DEFAULTS: dict[str, str] = {}

_SETTINGS = """\
    kind: openstack
    cloudsFile: ../run/clouds.yaml
    cloud: admin
    externalNetwork: {external_network}
    imageFactory: {record.factory}
    network: 10.0.0.0/24
"""


def clouds_file(folder: Folder) -> Path:
    return folder.run / "clouds.yaml"


def endpoint(record: SandboxRecord) -> str:
    return layout.KEYSTONE.url(f"http://{record.address}:{API_PORT}")


def settings(record: SandboxRecord) -> str:
    return _SETTINGS.format(record=record, external_network=layout.EXTERNAL_NETWORK)


def environment(folder: Folder, _: SandboxRecord) -> dict[str, str]:
    return {"OS_CLIENT_CONFIG_FILE": str(clouds_file(folder))}
