"""The names, flags and files of a tenant's cluster-autoscaler."""

import json

from tenantry.fleet.schema.autoscaler import Autoscaler

# In the tenant's management namespace: the release, its Deployment and its Secret.
RELEASE = "autoscaler"
# In the tenant's cluster: the release of its roles, and the user that they are bound to.
ACCESS_RELEASE = "tenantry-autoscaler"
USER = "tenantry:autoscaler"
# The keys of the Secret. The pod gets all but the server's key, which only the controller reads.
KUBECONFIG, CONFIG = "kubeconfig", "config.json"
CLIENT_CERTIFICATE, CLIENT_KEY = "client.crt", "client.key"
SERVER_CERTIFICATE, SERVER_KEY = "server.crt", "server.key"
TLS_FILES = (CLIENT_CERTIFICATE, CLIENT_KEY, SERVER_CERTIFICATE, SERVER_KEY)
FOLDER = "/etc/autoscaler"

# A Node that has one of these is still starting, so its pods need no other.
_STARTUP_TAINTS = ("node.cloudprovider.kubernetes.io/uninitialized", "node.cilium.io/agent-not-ready")


def server_name(namespace: str) -> str:
    """Returns the name under which the pod dials the controller. In TLS, it says whose autoscaler calls."""
    return f"controller.{namespace}.svc"


def config(settings: Autoscaler, namespace: str) -> str:
    """Returns the file of `--cloud-config`."""
    files = {"cert": CLIENT_CERTIFICATE, "key": CLIENT_KEY, "cacert": SERVER_CERTIFICATE}
    address = f"{server_name(namespace)}:{settings.address.port}"
    return json.dumps({"address": address, **{key: f"{FOLDER}/{name}" for key, name in files.items()}})


def flags(settings: Autoscaler) -> list[str]:
    """Returns only flags that every minor from 1.30 on has."""
    return [
        "--cloud-provider=externalgrpc",
        f"--cloud-config={FOLDER}/{CONFIG}",
        f"--kubeconfig={FOLDER}/{KUBECONFIG}",
        # Before 1.33, it would choose among the pools that fit at random.
        "--expander=least-waste",
        *(f"--startup-taint={key}" for key in _STARTUP_TAINTS),
        # DaemonSets take room on each new node, but are no reason to keep one.
        "--force-ds=true",
        "--ignore-daemonsets-utilization=true",
        # A pod of CoreDNS would keep its node, although it can move.
        "--skip-nodes-with-system-pods=false",
        # A dead node is healing's to judge, which spares one with data disks.
        "--scale-down-unready-enabled=false",
        # By default an empty pool looks like its last node for ten years, whatever its file says since.
        "--node-info-cache-expire-time=1m",
        f"--scan-interval={settings.scan_interval}s",
        f"--scale-down-unneeded-time={settings.scale_down_unneeded_time}s",
        f"--scale-down-delay-after-add={settings.scale_down_delay_after_add}s",
        f"--max-node-provision-time={settings.max_node_provision_time}s",
    ]
