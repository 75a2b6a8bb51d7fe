"""Finds the bound volumes that no node can reach, such as those of a host whose last worker has left."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tenantry.fleet.findings import Finding, failed
from tenantry.fleet.health.readiness import NodeState

_CONTROL_PLANE_TAINT = "node-role.kubernetes.io/control-plane"
_MOST_SHOWN = 20


@dataclass(frozen=True)
class BoundVolume:
    name: str
    # NAMESPACE/NAME
    claim: str
    # It needs a node that fits one of these, each of which gives the allowed values of some labels.
    terms: Sequence[Mapping[str, Sequence[str]]]

    def fits(self, node: NodeState) -> bool:
        return any(
            all(node.labels.get(label) in values for label, values in term.items()) for term in self.terms
        )


def check_volumes(volumes: Iterable[BoundVolume], nodes: Iterable[NodeState]) -> Iterator[Finding]:
    usable = [node for node in nodes if _CONTROL_PLANE_TAINT not in node.taint_keys]
    stranded = [volume for volume in volumes if volume.terms and not any(map(volume.fits, usable))]
    for volume in stranded[:_MOST_SHOWN]:
        needed = ", ".join(f"{label}={'|'.join(values)}" for label, values in volume.terms[0].items())
        yield failed(
            "volumes-stranded",
            f"volume {volume.name} of claim {volume.claim} needs a node with {needed}, and there is none; "
            "add a worker while that host may take one, or delete the claim",
        )
