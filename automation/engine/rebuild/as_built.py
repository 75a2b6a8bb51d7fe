"""Works out what each node was last given, from what it is seen to run. Nothing here does I/O.

The rebuilt state must hold that, and not what the files say, so that the next run applies the difference.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from ipaddress import IPv4Address

from tenantry.clients.talos.node import ConfigChange
from tenantry.fleet.health.readiness import NodeState
from tenantry.fleet.plan.cluster import ClusterPlan, Size
from tenantry.fleet.schema.tenant_file import CONTROL_PLANE
from tenantry.fleet.schema.values import parse_release
from tenantry.provider.rollout.node_spec import NodeSpec

# A node cannot say which patches made its config. Each of these changes nothing, but makes the patches
# differ from the files' in the way that Talos reported, so that the preview foretells any reboot.
_UNKNOWN_PATCHES = {
    ConfigChange.NONE: [],
    ConfigChange.LIVE: ['{"machine": {}}'],
    ConfigChange.REBOOT: ['{"machine": {"env": {}}}'],
}


@dataclass(frozen=True)
class LiveCluster:
    # Each machine that has joined the cluster, or has its config, by its node's name, in the plan's order.
    nodes: Mapping[str, NodeSpec]
    # Of those, the ones that the next run must look at: they were silent, or left halfway through a change.
    unsettled: frozenset[str] = frozenset()
    api_answers: bool = True

    def oldest(self, field: str) -> str:
        """Returns the lowest version of "talos" or "kubernetes" that a node runs."""
        return min((str(getattr(spec, field)) for spec in self.nodes.values()), key=parse_release)


def running(spec: NodeSpec, talos: str, schematic: str, kubernetes: str) -> NodeSpec:
    """Returns the spec as it was when the files named this software."""
    installer = spec.installer.replace(f"{spec.schematic}:v{spec.talos}", f"{schematic}:v{talos}")
    patches = [each.replace(spec.installer, installer) for each in spec.patches]
    software = {"talos": talos, "schematic": schematic, "kubernetes": kubernetes}
    return spec.model_copy(update={**software, "installer": installer, "patches": patches})


def with_pending(spec: NodeSpec, change: ConfigChange) -> NodeSpec:
    """Returns the spec of a node that needs this change to get the config of `spec`."""
    return spec.model_copy(update={"patches": [*spec.patches, *_UNKNOWN_PATCHES[change]]})


def with_roles(spec: NodeSpec, node: NodeState | None) -> NodeSpec:
    """Returns the spec with those of its role labels that the Node has, and with their values there."""
    if node is None:
        return spec
    return spec.model_copy(
        update={"roles": {key: node.labels[key] for key in spec.roles if key in node.labels}}
    )


def unlisted_static_nodes(plan: ClusterPlan, registered: Mapping[str, NodeState]) -> dict[str, NodeSpec]:
    """Returns the static machines that are Nodes, but not in the files. No site has a record of those.

    The tenant can write Nodes, so only a name that Tenantry would give, where it may have one, counts.
    """
    if not plan.machines:
        return {}
    tenant, planned = plan.tenant.name, {machine.name for machine in plan.machines}
    template, found = NodeSpec.of(plan, plan.machines[0]), {}
    networks = [*plan.static_networks, *([] if plan.site_gives_addresses else [plan.subnet])]
    for name, node in registered.items():
        address = _static_address(tenant, node)
        if name in planned or address is None or address == plan.api_address:
            continue
        if not any(address in each for each in networks):
            continue
        prefix, suffix = f"{tenant}-", f"-{str(address).replace('.', '-')}"
        if name.startswith(prefix) and name.endswith(suffix):
            pool = name.removeprefix(prefix).removesuffix(suffix)
            found[name] = template.model_copy(
                update={
                    **dict.fromkeys(["address", "identity"], str(address)),
                    **{"pool": pool, "control_plane": pool == CONTROL_PLANE, "platform": "metal"},
                    **{"handle": "", "size": Size(), "under_ccm": False, "taints": [], "patches": []},
                    **{"private_address": "", "boots_configured": False, "is_behind_nat": False},
                }
            )
    return found


def _static_address(tenant: str, node: NodeState) -> IPv4Address | None:
    prefix = f"static://{tenant}/"
    try:
        return (
            IPv4Address(node.provider_id.removeprefix(prefix))
            if node.provider_id.startswith(prefix)
            else None
        )
    except ValueError:
        return None
