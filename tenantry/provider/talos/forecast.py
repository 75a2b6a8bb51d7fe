"""Says in a preview what a change to the roster means for each node."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from tenantry.fleet.plan import registry_logins
from tenantry.fleet.plan.effects import Effect
from tenantry.fleet.plan.machine_config import needs_a_reboot
from tenantry.fleet.schema.values import format_size
from tenantry.provider.rollout.node_spec import NodeSpec, manifests_differ


def effects(
    before: Mapping[str, NodeSpec],
    after: Mapping[str, NodeSpec],
    removals: Mapping[str, NodeSpec] | None = None,
    returning: Collection[str] = (),
) -> list[Effect]:
    """Returns one line for each effect, with the names of all the nodes that it applies to.

    `removals` are the nodes to remove, as the site describes them. `returning` are the machines that were to
    be removed, and are wanted again.
    """
    known = {**before, **(removals or {})}
    nodes_by_effect: dict[Effect, list[str]] = defaultdict(list)
    for name in sorted({*known, *after}):
        for effect in _node_effects(known.get(name), after.get(name), is_returning=name in returning):
            nodes_by_effect[effect].append(name)
    members = [name for name, spec in after.items() if spec.control_plane]
    if (
        len(members) == 1
        and members[0] in before
        and any(_reboot_causes(before[members[0]], after[members[0]]))
    ):
        nodes_by_effect[Effect("the cluster has no API while its one control-plane node reboots", True)] = (
            members
        )
    if manifests_differ(before.values(), after.values()):
        text = "Talos's bootstrap manifests are applied again, and no object is deleted"
        nodes_by_effect[Effect(text, False)] = members
    return [
        Effect(f"{effect.text}: {', '.join(names)}", effect.disrupts)
        for effect, names in nodes_by_effect.items()
    ]


def _node_effects(old: NodeSpec | None, new: NodeSpec | None, *, is_returning: bool) -> Iterator[Effect]:
    if old is None or new is None:
        if old:
            yield Effect(_removal(old), True)
        elif new and new.control_plane and is_returning:
            yield Effect("joins the control plane again, and is wiped first if etcd had expelled it", True)
        elif new and is_returning:
            yield Effect(
                "joins as a worker again, and is rebooted first if it has run on without its Node", True
            )
        else:
            yield Effect(
                "joins the control plane" if new and new.control_plane else "joins as a worker", False
            )
    elif old.identity != new.identity:
        yield Effect("replaced by a new machine", True)
    else:
        yield from _changes_in_place(old, new)


def _changes_in_place(old: NodeSpec, new: NodeSpec) -> Iterator[Effect]:
    pace = "one at a time" if new.max_unavailable == 1 else f"{new.max_unavailable} at a time"
    found = [Effect(f"rebooted {pace}, for {cause}", True) for cause in _reboot_causes(old, new)]
    if old.kubernetes != new.kubernetes:
        found.append(Effect(f"Kubernetes goes from {old.kubernetes} to {new.kubernetes}, {pace}", True))
    yield from found
    if not found and old.patches != new.patches:
        yield Effect("reconfigured without a reboot", False)
    if not any(_reboot_causes(old, new)) and registry_logins.differ(old.patches, new.patches):
        yield Effect("pods' images are pulled with the former registry logins until it is rebooted", False)
    if old.roles != new.roles:
        yield Effect("its Node gets other role labels", False)
    for taint in (each for each in new.taints if each["effect"] == "NoExecute" and each not in old.taints):
        yield Effect(f"pods that do not tolerate {taint['key']} are evicted", True)


def _removal(spec: NodeSpec) -> str:
    etcd = "taken out of etcd, " if spec.control_plane else ""
    if spec.is_reachable:
        return f"drained, {etcd}and {'deleted' if spec.handle else 'wiped for reuse'}"
    if spec.holds_volumes:
        return f"out of reach, so {etcd}fenced, and its Node and pods deleted unless a volume is attached"
    return f"out of reach, so {etcd}fenced, its Node and pods deleted, and its volumes detached by force"


def _reboot_causes(old: NodeSpec, new: NodeSpec) -> Iterator[str]:
    if old.talos != new.talos:
        yield f"Talos {new.talos}, from {old.talos}"
    elif old.schematic != new.schematic:
        yield "other extensions"
    if old.size != new.size:
        sizes = (
            ("cpu", "vCPUs", str),
            ("memory", "of memory", format_size),
            ("disk", "of disk", format_size),
        )
        changed = [
            f"{show(getattr(new.size, field))} {unit} (from {show(getattr(old.size, field))})"
            for field, unit, show in sizes
            if getattr(old.size, field) != getattr(new.size, field)
        ]
        yield ", ".join(changed) or "other virtual hardware"
    if needs_a_reboot(old.patches, new.patches):
        yield "its config"
