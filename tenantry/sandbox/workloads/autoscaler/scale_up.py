"""Chooses the group to grow, and by how much: upstream's bin-packing estimator and least-waste expander."""

from collections.abc import Iterable, Mapping, Sequence

from tenantry.sandbox.kubernetes.client import Json
from tenantry.sandbox.workloads.autoscaler.scheduling import NodeInfo, place, requests_of, total_requests
from tenantry.sandbox.workloads.autoscaler.state import GroupState


def best_option(
    pods: Sequence[Json], groups: Iterable[GroupState], templates: Mapping[str, NodeInfo]
) -> tuple[GroupState, int] | None:
    options = [
        (state, packed)
        for state in groups
        if (template := templates.get(state.group.id))
        and (packed := _pack(pods, template, state.group.max - state.target))
    ]
    if not options:
        return None
    state, packed = min(options, key=lambda each: _waste(each[1], templates[each[0].group.id]))
    return state, len(packed)


def _pack(pods: Sequence[Json], template: NodeInfo, most: int) -> list[NodeInfo]:
    has, packed = template.amounts("allocatable"), list[NodeInfo]()

    def share(pod: Json) -> float:
        return sum(requests_of(pod)[name] / has[name] for name in ("cpu", "memory") if has[name])

    for pod in sorted(filter(template.fits, pods), key=share, reverse=True):
        if not place(pod, packed) and len(packed) < most:
            packed.append(NodeInfo(template.node, [*template.pods, pod]))
    return packed


def _waste(packed: Sequence[NodeInfo], template: NodeInfo) -> float:
    asked = total_requests(pod for each in packed for pod in each.pods[len(template.pods) :])
    has = template.amounts("capacity")
    return sum(1 - asked[name] / (has[name] * len(packed)) for name in ("cpu", "memory"))
