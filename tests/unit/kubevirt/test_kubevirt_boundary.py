"""What a tenant's NetworkPolicies let through, as the sandbox's network plugin judges it."""

import pytest

from tenantry.sandbox.network.policy import Connection, Peer, allows
from tenantry.sites.cloud.plan import marks
from tenantry.sites.kubevirt.plan import boundary
from tests.support import kubevirt_fleets as kubevirt

OF_CDI = {"app": "containerized-data-importer"}


def pod(number, namespace, labels):
    row = {"metadata": {"namespace": namespace, "labels": labels}, "spec": {"containers": []}}
    return Peer(f"10.244.0.{number}", row, {"kubernetes.io/metadata.name": namespace})


# No address here is dialled.
PEERS = {
    "vm": pod(1, "vms-acme", marks.owned_by("acme")),
    "own vm": pod(2, "vms-acme", marks.owned_by("acme")),
    "importer": pod(3, "vms-acme", OF_CDI),
    "cdi": pod(4, "cdi", OF_CDI),
    "other vm": pod(5, "vms-globex", marks.owned_by("globex")),
    "own control plane": pod(6, "hosted-acme", {}),
    "other control plane": pod(7, "hosted-globex", {}),
    "endpoint": Peer(kubevirt.ENDPOINT),
    "host": Peer("127.70.0.2"),
    "link-local": Peer("169.254.1.1"),
    "outside": Peer("127.99.0.1"),
}


@pytest.mark.parametrize(
    ("source", "dest", "port", "is_allowed"),
    [
        ("vm", "own vm", 10250, True),
        ("vm", "endpoint", 6443, True),
        ("vm", "own control plane", 50001, True),
        ("vm", "outside", 443, True),
        ("importer", "outside", 443, True),
        ("cdi", "importer", 8443, True),
        ("outside", "vm", 50000, True),
        ("outside", "vm", 30080, True),
        ("vm", "other vm", 50000, False),
        ("vm", "other control plane", 6443, False),
        ("vm", "own control plane", 2379, False),
        ("vm", "cdi", 8443, False),
        ("vm", "host", 6443, False),
        ("vm", "link-local", 80, False),
        ("importer", "endpoint", 6443, False),
        ("other vm", "importer", 8443, False),
        ("cdi", "vm", 10250, False),
        ("outside", "vm", 10250, False),
    ],
)
def test_only_what_a_tenant_needs_passes(tmp_path, source, dest, port, is_allowed):
    policies = [
        boundary.isolation(kubevirt.tenant(tmp_path)),
        boundary.control_plane("acme", kubevirt.ENDPOINT),
    ]
    assert allows(policies, Connection(PEERS[source], PEERS[dest], port)) is is_allowed
