"""Decides what to do about a tenant's failed nodes. In doubt it does nothing, and says why."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

# The site's statistics lag, and a machine that cannot start must not be tried at every sweep.
_BETWEEN_STARTS = timedelta(minutes=2)
# If its successor fails too, the machine was not the cause.
_BETWEEN_REPLACEMENTS = timedelta(hours=6)


@dataclass(frozen=True)
class NodeHealth:
    name: str
    is_control_plane: bool
    # A `MachineState.status`; static if its site makes no machines; unlisted if the site's record lacks it
    machine: str
    # Since when the runner itself has seen it not Ready.
    unready_since: datetime | None = None
    # What its site advises, if healing cannot reach the machine.
    remedy: str = ""
    # Whether its machine has data disks, which are deleted with it.
    holds_data: bool = False
    # Whether its hosted control plane has a problem. A successor might then be unable to join.
    is_host_failing: bool = False

    @property
    def is_failing(self) -> bool:
        return self.unready_since is not None or self.machine in ("stopped", "gone", "unknown")


@dataclass(frozen=True)
class HealingPlan:
    start: tuple[str, ...] = ()
    replace: str | None = None
    # Why a node that needs it is not replaced.
    held_back: str = ""


def plan_healing(
    nodes: Collection[NodeHealth],
    *,
    api_answers: bool,
    last_tried: Mapping[str, datetime],
    replace_after: int,
    now: datetime,
    removing: str | None = None,
) -> HealingPlan:
    """Returns the machines to start, or else the one node to replace, or else why none is replaced.

    `last_tried` has the time of each earlier "start NODE" and "replace NODE". `removing` is a node whose
    removal has begun, and so has to be finished.
    """

    def is_recent(what: str, interval: timedelta) -> bool:
        return what in last_tried and now - last_tried[what] < interval

    # Starting a machine costs no data, and may be what brings the quorum back. Only for that is one started
    # that healing has powered off.
    if stopped := [
        each.name
        for each in nodes
        if each.machine == "stopped"
        and not is_recent(f"start {each.name}", _BETWEEN_STARTS)
        and not (each.name == removing and api_answers)
    ]:
        return HealingPlan(start=tuple(stopped))
    overdue = [
        each
        for each in sorted(
            nodes, key=lambda each: (each.name != removing, not each.is_control_plane, each.name)
        )
        if each.machine == "gone"
        or each.name == removing
        or (
            each.machine != "stopped"
            and each.unready_since
            and (now - each.unready_since).total_seconds() >= replace_after
        )
    ]
    reasons = {}
    for each in overdue:
        was_replaced = each.machine != "gone" and is_recent(f"replace {each.name}", _BETWEEN_REPLACEMENTS)
        if reason := _reason_against(each, nodes, api_answers):
            reasons[each.name] = reason
        elif was_replaced and each.name != removing:
            reasons[each.name] = "it was replaced a short while ago, to no avail"
        else:
            return HealingPlan(replace=each.name)
        if each.name == removing:
            break  # no second removal begins before it is finished
    return HealingPlan(
        held_back="\n".join(f"{name} is not replaced: {reason}" for name, reason in reasons.items())
    )


def externally_failed_among(nodes: Collection[NodeHealth]) -> list[str]:
    """Returns the unready nodes that may have an outside cause. When it ends, their time restarts."""
    return [
        each.name
        for each in nodes
        if each.unready_since
        and (each.machine == "stopped" or _reason_against(each, nodes, api_answers=True))
    ]


def _reason_against(node: NodeHealth, nodes: Collection[NodeHealth], api_answers: bool) -> str:
    """Returns why it would be unsafe or useless to replace the node, or nothing."""
    others = [each for each in nodes if each.is_control_plane and each is not node]
    failing = sum(each.is_failing for each in nodes)
    remedy = f". {node.remedy}" if node.remedy else ""
    reasons = {
        "it is a static machine": node.machine == "static",
        "it is leaving, and the next run that succeeds removes it": node.machine == "unlisted",
        f"its machine exists, but not among the tenant's{remedy}": node.machine == "foreign",
        f"its host does not answer, and it may still be running there{remedy}": node.machine == "unknown",
        "it holds the cluster's only etcd; see `tenantry restore`": node.is_control_plane and len(others) < 2,
        "its data disks would be deleted with it; to give them up, name it in `retired`": node.holds_data
        and node.machine != "gone",
        "the cluster's API does not answer: it has no quorum, or the runner is cut off": not api_answers,
        "its hosted control plane is failing too": node.is_host_failing,
        "another control-plane node is failing too, so the quorum is at risk": node.is_control_plane
        and any(each.is_failing for each in others),
        f"{failing} of {len(nodes)} nodes fail together, so the cause is elsewhere": failing
        > max(1, len(nodes) // 3),
    }
    return next((reason for reason, holds in reasons.items() if holds), "")
