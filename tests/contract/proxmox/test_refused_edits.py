"""Edits that would harm a bootstrapped cluster. `up` refuses them before it starts Pulumi."""

import pytest

from tenantry.sites import machines_at

ACME = {"id": 1, "controlPlane": {"disk": "30Gi"}, "retired": ["acme-cp-1"]}


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ({"controlPlane": {}}, "cannot shrink from 30Gi to 20Gi"),
        ({"cni": "cilium"}, "cni cannot change from flannel to cilium: the cluster is bootstrapped"),
        ({"retired": []}, "acme-cp-1 would replace acme-cp-2"),
        ({"id": 7}, "id cannot change from 1 to 7"),
    ],
)
def test_what_would_harm_a_cluster_is_refused_before_anything_is_touched(proxmox, edit, words):
    proxmox.create_tenant("acme", **ACME)
    machines_at("acme", proxmox.plan("acme").cluster.connection).mark_bootstrapped()
    proxmox.write_tenant("acme", **ACME | edit)
    with proxmox.no_writes():
        assert words in proxmox.tenantry("up", expect=1).stderr
