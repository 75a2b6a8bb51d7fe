"""Checks a FakeCluster against what its tenant's file asks for."""

from tenantry.provider.talos import Rollout
from tests.support.fake_cluster.machine import version_in


def assert_converged(stack):
    """Every node that the file asks for is in service as the file describes it, and there is no other."""
    cluster, specs = stack.cluster, stack.specs
    assert cluster.violations == []
    kept = {each.node for each in cluster.objects.attachments.values() if stack.out_of_reach.get(each.node)}
    assert cluster.objects.nodes.keys() - (kept - specs.keys()) == specs.keys()
    assert not cluster.objects.fenced & specs.keys()
    members = [name for name, spec in specs.items() if spec.control_plane]
    control_plane = sorted([*members, *(each.hostname for each in cluster.hosted)])
    assert sorted(each.machine.hostname for each in cluster.etcd.members) == control_plane
    assert sorted(each.hostname for each in cluster.api_servers) == control_plane
    own = [each for each in cluster.machines.values() if each.size or _belongs_to(each, cluster)]
    assert sorted(each.hostname for each in own) == sorted({*specs, *stack.out_of_reach})
    for name, spec in specs.items():
        _assert_in_service(name, spec, cluster.machines[spec.route.node], cluster.objects.nodes[name])
    if stack.tenant.notes:
        assert cluster.objects.inline["notes"] == stack.tenant.notes
    assert stack.state[Rollout].read(stack.environment).drifted == []


def assert_second_run_changes_nothing(stack):
    before = len(stack.cluster.events)
    assert stack.preview() == []
    stack.up(refresh=True)
    assert stack.cluster.events[before:] == []


def _belongs_to(machine, cluster):
    return machine.stored_config and machine.stored_config["cluster"]["id"] == cluster.id


def _assert_in_service(name, spec, machine, node):
    assert node.is_ready and not node.is_cordoned and machine.has_ended_boot, name
    assert (node.machine, node.boot_id) == (machine.uuid, machine.boot_id), name
    assert machine.identity == spec.identity, name
    assert (machine.software, node.kubelet) == ((spec.talos, spec.schematic), spec.kubernetes), name
    assert machine.bridge == node.pod_subnet, name
    assert set(node.taints) == {taint["key"] for taint in spec.taints}, name
    assert node.roles == spec.roles, name
    if spec.handle:
        assert (machine.size, node.provider_id) == (spec.size, machine.provider_id), name
    if spec.control_plane:
        assert version_in(machine.config["cluster"]["apiServer"]) == spec.kubernetes, name
