"""Judges by a cluster's own Nodes whether a resize or an upgrade took effect."""

from collections.abc import Iterable, Iterator, Mapping

from tenantry.automation.smoke_test.versions import Versions
from tenantry.clients.talos.node import release_in
from tenantry.fleet.health.readiness import NodeState
from tenantry.fleet.plan.cluster import Size
from tenantry.fleet.schema.values import format_gibibytes


def version_problems(names: Iterable[str], nodes: Mapping[str, NodeState], wanted: Versions) -> Iterator[str]:
    for name in names:
        node = nodes.get(name)
        if not (node and node.ready):
            yield f"Node {name} is not Ready"
        elif (release_in(node.os_image), release_in(node.kubelet)) != wanted:
            yield f"Node {name} runs {node.os_image} and Kubernetes {node.kubelet}"


def resize_problems(before: Size, after: Size, wanted: Size, *, at_least: bool = False) -> list[str]:
    """A Node reports less memory and disk than its machine has, so those need only have grown."""
    problems = []
    if after.cpu < wanted.cpu or (after.cpu > wanted.cpu and not at_least):
        problems.append(f"the worker's CPU count is {after.cpu}, not {wanted.cpu}")
    for what, old, new in (("memory", before.memory, after.memory), ("disk", before.disk, after.disk)):
        if old and new <= old:
            problems.append(f"the worker's {what} has not grown from {format_gibibytes(old)}")
    return problems
