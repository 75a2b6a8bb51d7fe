"""Converts a cluster's node pools."""

from collections.abc import Iterator, Sequence
from ipaddress import IPv4Address
from typing import Any

from pydantic import ValidationError

from tenantry.automation.importing.claudie import hetzner
from tenantry.automation.importing.claudie.manifest import Cluster, DynamicPool, NodePool, Spec, StaticPool
from tenantry.automation.importing.claudie.notes import Notes, Place
from tenantry.fleet.checks.files import check_worker_labels
from tenantry.fleet.schema.tenant_file import Nodes
from tenantry.fleet.secret_scanning import find_inline_secrets

Fields = dict[str, Any]


def on_hetzner(spec: Spec, names: Sequence[str]) -> list[DynamicPool]:
    """Returns those of the named pools that are Hetzner's servers."""
    pools = map(spec.pool, dict.fromkeys(names))
    return [
        each
        for each in pools
        if isinstance(each, DynamicPool) and spec.provider_type(each.provider_spec.name) == "hetzner"
    ]


def control_plane(spec: Spec, cluster: Cluster, notes: Notes) -> Fields:
    """Merges the control pools into one. The cluster must have a pool on Hetzner."""
    pools = [spec.pool(name) for name in dict.fromkeys(cluster.pools.control)]
    own, place = on_hetzner(spec, cluster.pools.control), cluster.pools.at("control")
    if own:
        fields = _servers(own[0], notes) | _node_settings(own[0], notes, is_worker=False)
        _note_worker_fields(own[0], notes)
    else:
        fields = {"location": on_hetzner(spec, cluster.pools.compute)[0].provider_spec.region}
    for pool in pools:
        if not own or pool is not own[0]:
            notes.left_out(
                pool.at(),
                f"the control plane of {cluster.name} is one pool of servers in {fields['location']}, "
                "so only the number of this pool's nodes counts towards it",
            )
    wanted = sum(map(_least_nodes, pools))
    count = next((each for each in (1, 3) if each >= wanted), 5)
    if count != wanted:
        notes.changed(place, f"the control plane has {count} nodes, not {wanted}; it may have 1, 3 or 5")
    return {"count": count} | fields


def worker_pool(spec: Spec, pool: NodePool, notes: Notes) -> Fields | None:
    """Returns None for a pool that cannot be carried over."""
    if isinstance(pool, StaticPool):
        return _machines(pool, notes) | _node_settings(pool, notes)
    assert isinstance(pool, DynamicPool)
    if (kind := spec.provider_type(pool.provider_spec.name)) != "hetzner":
        notes.left_out(pool.at(), f"pool {pool.name} is on {kind}; add a pool on Hetzner in its place")
        return None
    if disk := (50 if pool.storage_disk_size is None else max(0, pool.storage_disk_size)):
        source = ", which is Claudie's default" if pool.storage_disk_size is None else ""
        reason = f"its nodes get no disk of {disk} GB for Longhorn{source}; use Hetzner's CSI driver"
        notes.left_out(pool.at("storageDiskSize"), reason)
    return _size(pool, notes) | _servers(pool, notes) | _node_settings(pool, notes)


def _note_worker_fields(control: DynamicPool, notes: Notes) -> None:
    if control.storage_disk_size:
        notes.left_out(control.at("storageDiskSize"), "a control plane gets no disk for Longhorn")
    if control.autoscaler.max:
        notes.changed(control.at("autoscaler"), "a control plane has a fixed size, so only `min` counts")
        if control.count:
            notes.left_out(control.at("count"), "the pool has `autoscaler` too")


def _least_nodes(pool: NodePool) -> int:
    if isinstance(pool, DynamicPool):
        return pool.autoscaler.min if pool.autoscaler.max else pool.count
    return len(pool.nodes) if isinstance(pool, StaticPool) else 0


def _size(pool: DynamicPool, notes: Notes) -> Fields:
    least, most = int(pool.autoscaler.min), int(pool.autoscaler.max)
    if not most:
        return {"count": int(pool.count)}
    notes.changed(
        pool.at("autoscaler"),
        f"it stays at its `min` of {least} until fleet.yaml has `management.autoscaler`",
    )
    if pool.count:
        notes.left_out(pool.at("count"), "the pool has `autoscaler` too")
    return {"min": least, "max": most}


def _servers(pool: DynamicPool, notes: Notes) -> Fields:
    where = pool.provider_spec
    if where.zone:
        notes.left_out(
            where.at("zone"), f"Hetzner has no datacenters any more; the location is {where.region}"
        )
    if pool.image:
        notes.changed(pool.at("image"), f"the nodes run Talos, not {pool.image}")
    for value, place, reason in (
        (where.external_network_name, where.at("externalNetworkName"), "it is for OpenStack"),
        (pool.machine_spec, pool.at("machineSpec"), "on Hetzner the server type gives the size"),
        (pool.spot, pool.at("spot"), "Hetzner has no spot servers"),
    ):
        if value:
            notes.left_out(place, reason)
    if not (size := hetzner.size_if_retired(pool.server_type, where.region)):
        return {"location": where.region, "serverType": pool.server_type}
    cpu, memory, disk = size
    notes.changed(
        pool.at("serverType"),
        f"Hetzner has retired {pool.server_type} in {where.region}, so the pool gets the cheapest type "
        f"with at least its {cpu} vCPUs, {memory}Gi of memory and {disk}Gi of disk",
    )
    return {"location": where.region, "cpu": cpu, "memory": f"{memory}Gi", "disk": f"{disk}Gi"}


def _machines(pool: StaticPool, notes: Notes) -> Fields:
    notes.changed(
        pool.at("nodes"),
        "Tenantry uses no SSH, so no `secretRef` or `username`; boot each machine into Talos maintenance "
        "mode, and it is wiped when it joins",
    )
    if pool.ssh_port is not None:
        notes.left_out(pool.at("sshPort"), "Talos has no SSH")
    addresses = []
    for node in pool.nodes:
        if isinstance(node.endpoint, IPv4Address):
            addresses.append(str(node.endpoint))
        else:
            notes.left_out(node.at("endpoint"), "a static machine needs an IPv4 address; add it by that")
    return {"addresses": addresses}


def _node_settings(pool: NodePool, notes: Notes, *, is_worker: bool = True) -> Fields:
    """Returns the labels, annotations and taints that a tenant's file can hold."""

    def fits(fields: Fields, place: Place) -> bool:
        if problem := next(_problems(fields, is_worker), None):
            notes.left_out(place, problem)
        return not problem

    settings: Fields = {
        field: {
            key: text or ""
            for key, text in given.items()
            if fits({field: {key: text or ""}}, pool.at(field, key))
        }
        for field, given in (("labels", pool.labels), ("annotations", pool.annotations))
    }
    taints: dict[str, str] = {}
    for taint in pool.taints:
        text = f"{taint.key}{'=' if taint.value else ''}{taint.value}:{taint.effect}"
        if taint.key in taints:
            notes.left_out(taint.at(), "a pool may have one taint for each key, and the first is kept")
        elif fits({"taints": [text]}, taint.at()):
            taints[taint.key] = text
    return {field: each for field, each in (settings | {"taints": [*taints.values()]}).items() if each}


def _problems(fields: Fields, is_worker: bool) -> Iterator[str]:
    yield from (f"this is {kind}, which no file may hold" for _, kind in find_inline_secrets(fields))
    try:
        nodes = Nodes.model_validate(fields)
    except ValidationError as error:
        yield error.errors()[0]["msg"].removeprefix("Value error, ")
    else:
        yield from (each.message for each in check_worker_labels(nodes, ()) if is_worker)
