"""What only a real API server and a real engine can show of fences and of stopped runs."""

import signal
from pathlib import Path

import pytest

from tenantry.clients.kubernetes.node_admin import NodeAdmin
from tests.support.site import eventually, manifest

pytestmark = pytest.mark.long


def test_a_lost_node_is_removed_with_its_attachments_and_cannot_register_again(site):
    def refusal():
        return cluster.kubectl("create", "--dry-run=server", "-f", "-", given=node, expect=None).stderr

    cluster, node = site.management, "{apiVersion: v1, kind: Node, metadata: {name: lost}}"
    source = {"attacher": "example.com", "nodeName": "lost", "source": {"persistentVolumeName": "data"}}
    attachment = manifest("VolumeAttachment", "data", source, "storage.k8s.io/v1")
    attachment["metadata"]["finalizers"] = ["external-attacher/example-com"]
    cluster.apply(manifest("Node", "lost", {}), attachment)
    in_use = '{"status": {"volumesInUse": ["kubernetes.io/csi/example.com^data"]}}'
    cluster.kubectl("patch", "node", "lost", "--subresource=status", "--type=merge", "-p", in_use)
    with NodeAdmin(Path(cluster.kubeconfig).read_text()) as api:
        for _ in range(2):
            api.fence("lost")
        assert (api.fenced(), api.volumes_attached_to("lost")) == ({"lost"}, ["data"])
        api.cordon("lost")
        eventually(lambda: api.node("lost").is_left_cordoned)
        api.forget_mounts("lost")
        assert "volumesInUse" not in cluster.nodes()["lost"]["status"]
        api.delete_node("lost")
        api.delete_attachments("lost")
        assert cluster.get("volumeattachments") == []
        eventually(lambda: "Tenantry removed lost" in refusal())
        cluster.kubectl("create", "--dry-run=server", "-f", "-", given=node.replace("lost", "other"))
        api.unfence("lost")
        assert api.fenced() == set()
        eventually(lambda: not refusal())


@pytest.mark.minutes(2)
def test_an_upgrade_that_is_stopped_finishes_the_node_in_hand_and_begins_no_other(site):
    site.write_tenant("acme", id=1, pools={"general": {"count": 2}})
    site.tenantry("up")
    site.write_tenant("acme", id=1, pools={"general": {"count": 2}}, talos="1.12.7", kubernetes="1.34.4")
    with site.fault(stage="boot", delay=5), site.running("up") as up:
        up.says("upgrading acme-general-1")
        up.send_signal(signal.SIGTERM)
        up.stderr.read()
    nodes = site.cluster("acme").nodes()
    assert [name for name, node in nodes.items() if node["spec"].get("unschedulable")] == []
    assert [nodes[f"acme-general-{number}"]["status"]["nodeInfo"]["osImage"] for number in (1, 2)] == [
        "Talos (v1.12.7)",
        "Talos (v1.12.6)",
    ]
    site.write_tenant("acme", id=1, pools={"general": {"count": 1}}, talos="1.12.7", kubernetes="1.34.4")
    site.tenantry("up")
    kubelets = [
        node["status"]["nodeInfo"]["kubeletVersion"] for node in site.cluster("acme").nodes().values()
    ]
    assert kubelets == ["v1.34.4", "v1.34.4"]
    assert site.changes("preview") == []
