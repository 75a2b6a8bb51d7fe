"""What a preview says that an edit will do to the nodes."""

import pytest

from tenantry.provider.rollout.node_spec import NodeSpec
from tenantry.provider.talos.forecast import effects
from tests.support import fleets


def specs(folder, **fields):
    cluster = fleets.plan(fleets.tenant(folder, **{"pools": {"a": {}}, **fields})).cluster
    return {each.name: NodeSpec.of(cluster, each) for each in cluster.machines}


@pytest.mark.parametrize(
    ("fields", "lines"),
    [
        ({}, []),
        (
            {"patches": [{"machine": {"sysctls": {"a": "b"}}}]},
            ["planned: reconfigured without a reboot: acme-a-1, acme-cp-1"],
        ),
        (
            {"patches": [{"machine": {"features": {"hostDNS": {"forwardKubeDNSToHost": False}}}}]},
            ["planned: reconfigured without a reboot: acme-a-1, acme-cp-1"],
        ),
        (
            {"pools": {"a": {"patches": [{"machine": {"features": {"diskQuotaSupport": False}}}]}}},
            ["disruptive: rebooted one at a time, for its config: acme-a-1"],
        ),
        (
            {"controlPlane": {"patches": [{"cluster": {"coreDNS": {"image": "example.com/dns:1"}}}]}},
            [
                "planned: reconfigured without a reboot: acme-cp-1",
                "planned: Talos's bootstrap manifests are applied again, and no object is deleted: acme-cp-1",
            ],
        ),
        (
            {"proxy": {"http": "http://example.com"}},
            [
                "disruptive: rebooted one at a time, for its config: acme-a-1, acme-cp-1",
                "disruptive: the cluster has no API while its one control-plane node reboots: acme-cp-1",
            ],
        ),
        (
            {"pools": {"a": {"memory": "8Gi", "maxUnavailable": 2}}},
            ["disruptive: rebooted 2 at a time, for 8Gi of memory (from 4Gi): acme-a-1"],
        ),
        (
            {"pools": {"a": {"taints": ["example.com/a:NoExecute"]}}},
            [
                "planned: reconfigured without a reboot: acme-a-1",
                "disruptive: pods that do not tolerate example.com/a are evicted: acme-a-1",
            ],
        ),
        (
            {"controlPlane": {"cpu": 4}},
            [
                "disruptive: rebooted one at a time, for 4 vCPUs (from 2): acme-cp-1",
                "disruptive: the cluster has no API while its one control-plane node reboots: acme-cp-1",
            ],
        ),
        (
            {"retired": ["acme-a-1"]},
            ["disruptive: drained, and deleted: acme-a-1", "planned: joins as a worker: acme-a-2"],
        ),
    ],
)
def test_a_preview_says_what_an_edit_is(tmp_path, fields, lines):
    assert list(map(str, effects(specs(tmp_path), specs(tmp_path, **fields)))) == lines
