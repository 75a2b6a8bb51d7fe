"""How a fleet reaches the sandbox's host cluster, and how the sandbox's subnet is divided for it."""

from ipaddress import IPv4Network
from pathlib import Path

from tenantry.sandbox.record import API_PORT, Folder, SandboxRecord, host_address

TITLE = "KubeVirt"
OPTIONS = ()
TAKES_SETUP_SCRIPT = True
# Talos's own ranges are the host cluster's.
DEFAULTS = {"podSubnet": "10.243.0.0/16", "serviceSubnet": "10.95.0.0/16"}

_SETTINGS = """\
    kind: kubevirt
    kubeconfig: {{env: KUBEVIRT_KUBECONFIG}}
    hostCluster:
      podSubnet: 10.244.0.0/16
      serviceSubnet: 10.96.0.0/12
      networks: [{subnet[10]}/32, {subnet[96]}/27, {subnet[128]}/25]
    imageFactory: {factory}
    diskClass: disks
    volumeClasses: [fast]
"""


def hosts(subnet: IPv4Network) -> dict[str, str]:
    return {f"kv{index + 1}": str(host_address(subnet, index)) for index in range(3)}


def hidden_addresses(subnet: IPv4Network) -> IPv4Network:
    return list(subnet.subnets(2))[2]


def kubeconfig_file(folder: Folder, account: str) -> Path:
    return folder.run / f"{account}.kubeconfig"


def endpoint(record: SandboxRecord) -> str:
    return f"https://{record.address}:{API_PORT}"


def settings(record: SandboxRecord) -> str:
    return _SETTINGS.format(subnet=record.subnet, factory=record.factory)


def environment(folder: Folder, _: SandboxRecord) -> dict[str, str]:
    return {
        "KUBEVIRT_KUBECONFIG": str(kubeconfig_file(folder, "provisioner")),
        "SANDBOX_PREVIEW_KUBECONFIG": str(kubeconfig_file(folder, "previewer")),
    }
