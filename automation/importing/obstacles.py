"""Says why Tenantry could not manage a hand-made cluster as it is. Nothing here does I/O."""

import json
from collections.abc import Iterator, Mapping

from tenantry.automation.importing.configs import Config
from tenantry.automation.importing.draft import cni_of
from tenantry.automation.importing.hand_made import HandMadeCluster, HandMadeNode
from tenantry.automation.importing.own_patches import has_static_address
from tenantry.fleet.plan.cluster import ClusterPlan, Machine
from tenantry.fleet.plan.machine_config import schematic_of, value_at
from tenantry.fleet.schema.tenant_file import Patch

# What a config has from the cluster's secrets.
_SECRET_PATHS = (
    *("machine.token", "machine.ca", "cluster.id", "cluster.secret", "cluster.token", "cluster.ca"),
    *("cluster.aggregatorCA", "cluster.serviceAccount", "cluster.etcd.ca"),
    "cluster.secretboxEncryptionSecret",
)
_FORMER_ENCRYPTION = "cluster.aescbcEncryptionSecret"
_UNSUPPORTED = {
    "cluster.externalCloudProvider.enabled": "runs under a cloud controller, which a static machine has not",
    "cluster.controlPlane.localAPIServerPort": "sets the API server's port, and Tenantry dials 6443",
    "cluster.network.cni.flannel": "has settings for Flannel, which a tenant's file cannot hold",
}
_SUBNETS = {"podSubnet": "cluster.network.podSubnets", "serviceSubnet": "cluster.network.serviceSubnets"}


def of_the_cluster(cluster: HandMadeCluster) -> Iterator[str]:
    """Yields the obstacles that no tenant file could remove."""
    names = {each.name for each in cluster.nodes}
    for name in sorted(cluster.registered - names):
        yield f"Node {name} is none of these machines. Add its address to --nodes, or delete it if it is gone"
    for name in sorted(names - cluster.registered):
        yield f"{name} has no Node of its host name. Let it join under that name, or leave it out"
    peers = {str(each.address) for each in cluster.nodes if each.is_control_plane}
    for member in (each for each in cluster.etcd_members if not each.addresses & peers):
        at = ", ".join(sorted(member.addresses)) or "no IPv4 address"
        yield f"etcd has a member at {at}. Give --nodes that address, or remove the member if it is gone"
    for software in ("talos", "kubelet"):
        if len(versions := {str(getattr(each.installed, software)) for each in cluster.nodes}) > 1:
            yield f"the nodes run {software} {' and '.join(sorted(versions))}. Finish that upgrade first"
    for node in cluster.nodes:
        yield from (f"{node.name} {reason}" for reason in _of_a_node(node))


def of_the_file(cluster: HandMadeCluster, plan: ClusterPlan) -> Iterator[str]:
    """Yields each way in which the files describe another cluster, so that a run would harm this one."""
    machines = {each.address: each for each in plan.machines}
    first, settings = cluster.nodes[0], plan.tenant.settings
    for address in sorted(machines.keys() - {each.address for each in cluster.nodes}):
        yield f"the file lists {address}, and --nodes does not. Add a new machine after the import"
    for node in cluster.nodes:
        if machine := machines.get(node.address):
            yield from _of_a_machine(node, machine, plan)
        else:
            yield f"the file does not list {node.address}. Add it to the `addresses` of a pool"
    live: dict[str, tuple[object, object]] = {
        "talos": (settings.talos, first.installed.talos),
        "kubernetes": (settings.kubernetes, first.installed.kubelet),
        "cni": (settings.cni, cni_of(first)),
    }
    for (field, path), wanted in zip(
        _SUBNETS.items(), (settings.pod_subnet, settings.service_subnet), strict=True
    ):
        live[field] = wanted, (first.config.at(path) or [wanted])[0]
    for field, (written, running) in live.items():
        if str(written) != str(running):
            yield f"`{field}` is {written}, but the cluster has {running}. Write that in the file"


def of_the_secrets(node: HandMadeNode, wanted: Config) -> Iterator[str]:
    if differing := [path for path in _SECRET_PATHS if node.config.at(path) != wanted.at(path)]:
        yield f"{node.name} has other {', '.join(differing)}. Give --secrets a control-plane node's config"


def of_the_config(node: HandMadeNode, wanted: Config) -> Iterator[str]:
    """Yields what the node would lose for good with the wanted config."""
    yield from of_the_secrets(node, wanted)
    if node.config.at(_FORMER_ENCRYPTION) not in (None, wanted.at(_FORMER_ENCRYPTION)):
        yield f"{node.name} would lose {_FORMER_ENCRYPTION}, which opens Secrets. Keep its value in a patch"


def of_the_draft(
    cluster: HandMadeCluster, plan: ClusterPlan, patches: Mapping[str, list[Patch]]
) -> Iterator[str]:
    """Yields what the nodes have that a written file would lose. Its author may decide otherwise."""
    first, machines = cluster.nodes[0], {each.address: each for each in plan.machines}
    for node in cluster.nodes:
        own, machine = patches[node.name], machines[node.address]
        links = [each if "kind" in each else value_at(each, "machine.network") for each in own]
        if f'"{node.address}/' in json.dumps(links):
            yield (
                f"{node.name} has its address in its config, which a pool's patch cannot hold. Give "
                "the tenant its `subnet` and `gateway` in fleet.yaml, and Tenantry writes the address"
            )
        elif node.is_control_plane:
            parts = _differing_parts(own, patches[first.name])
            parts += [] if node.setup.extensions == first.setup.extensions else ["extensions"]
            if parts:
                yield f"{node.name} and {first.name} must be made alike, and differ in {', '.join(parts)}"
        if node.installed.schematic not in ("", schematic_of(plan, machine).id):
            yield (
                f"{node.name} runs schematic {node.installed.schematic}, which is more than a sorted list of "
                "official extensions. Write its `kernelArgs` in the file; Tenantry builds no overlay"
            )


def _of_a_node(node: HandMadeNode) -> Iterator[str]:
    if node.setup.platform != "metal":
        yield f"runs Talos for {node.setup.platform}, but a static machine gets the image for metal"
    if node.setup.has_secure_boot:
        yield "boots with Secure Boot, and would not boot Tenantry's unsigned images"
    yield from (reason for path, reason in _UNSUPPORTED.items() if node.config.at(path))
    for field, path in _SUBNETS.items():
        if any(":" in each for each in node.config.at(path) or ()):
            yield f"has IPv6 in its {field}, and Tenantry's clusters have IPv4 only"


def _of_a_machine(node: HandMadeNode, machine: Machine, plan: ClusterPlan) -> Iterator[str]:
    if machine.name != node.name:
        yield f"{node.name} would be renamed. Add `{node.address}: {node.name}` to its pool's `hostnames`"
    if machine.is_control_plane != node.is_control_plane:
        yield f"{node.name} belongs under `{'controlPlane' if node.is_control_plane else 'pools'}`"
    link = machine.link
    if link and (link.gateway or node.is_control_plane) and link.name != node.setup.link:
        yield f"{node.name} has its address on {node.setup.link}, but `link` in fleet.yaml is {link.name}"
    if link and link.gateway and not has_static_address(node, plan):
        yield (
            f"the config of {node.name} does not have {node.address}/{plan.subnet.prefixlen} with a default "
            f"route by {link.gateway}. In fleet.yaml, correct `subnet` and `gateway`, or remove `gateway`"
        )


def _differing_parts(one: list[Patch], other: list[Patch]) -> list[str]:
    def parts(patches: list[Patch]) -> Iterator[tuple[str, str]]:
        for patch in patches:
            if "kind" in patch:
                yield patch["kind"], repr(patch)
                continue
            for top in patch.keys() & {"machine", "cluster"}:
                yield from ((f"{top}.{key}", repr(value)) for key, value in patch[top].items())

    return sorted({name for name, _ in {*parts(one)} ^ {*parts(other)}})
