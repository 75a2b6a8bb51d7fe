"""Reads a tenant's namespace, or all tenants' at once."""

from collections.abc import Iterable, Mapping, Sequence

from lightkube.utils.quantity import parse_quantity

from tenantry.fleet.findings import failed, raise_for_failures
from tenantry.fleet.plan.cluster import Size
from tenantry.fleet.plan.external_services import address_in
from tenantry.sites.cloud.plan.marks import CA, Stage
from tenantry.sites.kubevirt.api.client import HostCluster, connect
from tenantry.sites.kubevirt.plan import objects, ownership
from tenantry.sites.kubevirt.plan.features import Features
from tenantry.sites.kubevirt.plan.model import KubeVirtTenant
from tenantry.sites.kubevirt.plan.objects import Json, Kind, is_own, name_in, namespace_of
from tenantry.sites.kubevirt.plan.site_checks import SETUP_COMMAND
from tenantry.sites.kubevirt.plan.snapshot import Contents, Installation, Snapshot, Vm, service_address
from tenantry.sites.reports import SiteRecord

# The site's credentials may list these in every namespace.
_READABLE = (
    *(each for each in objects.DECLARED if each != objects.SECRET),
    *(objects.INSTANCE, objects.DATA_VOLUME, objects.CLAIM),
)


def observe(tenant: KubeVirtTenant, *, to_write: bool) -> Snapshot:
    with connect(tenant.site) as api:
        if to_write:
            require_writable(api, tenant.name)
        return read_snapshot(api, tenant.name)


def require_writable(api: HostCluster, tenant: str) -> None:
    if not api.allows("create", objects.NAMESPACE):
        problem = "the site's `kubeconfig` may create no namespace; use the provisioner's, which this makes"
        raise_for_failures(tenant, [failed("privilege-missing", problem, SETUP_COMMAND)])


def read_snapshot(api: HostCluster, tenant: str) -> Snapshot:
    return Snapshot(api.server, read_contents(api, tenant), storage_classes(api), read_installation(api))


def storage_classes(api: HostCluster) -> dict[str, Json]:
    return _by_name(api.listed(objects.STORAGE_CLASS))


def read_installation(api: HostCluster) -> Installation:
    of_nodes = (
        address_in(each["address"])
        for host in api.listed(objects.HOST)
        for each in host.get("status", {}).get("addresses") or ()
        if each["type"] in ("InternalIP", "ExternalIP")
    )
    service = api.find(objects.SERVICE.named("kubernetes", "default"))
    return Installation(
        identity=api.uid(),
        missing_policies=_missing_policies(api),
        node_addresses=tuple(filter(None, of_nodes)),
        service_address=service_address(service) if service else None,
        features=Features.of(next(iter(api.listed(objects.KUBEVIRT)), {})),
    )


def _missing_policies(api: HostCluster) -> tuple[str, ...]:
    def is_in_force(name: str) -> bool:
        spec = (api.find(objects.ADMISSION_BINDING.named(name)) or {}).get("spec", {})
        is_bound = spec.get("policyName") == name and "Deny" in spec.get("validationActions", ())
        return is_bound and api.find(objects.ADMISSION_POLICY.named(name)) is not None

    names = (objects.PROVISIONER_POLICY, objects.SERVICES_POLICY)
    return tuple(name for name in names if not is_in_force(name))


def read_contents(
    api: HostCluster, tenant: str, kinds: Sequence[Kind] = (*_READABLE, objects.SECRET)
) -> Contents:
    api.require_kubevirt()
    name = namespace_of(tenant)
    namespace = api.find(objects.NAMESPACE.named(name))
    if namespace is None or not is_own(namespace, tenant):
        return Contents(tenant, namespace)
    rows = {kind: _by_name(api.listed(kind, name)) for kind in kinds if kind != objects.SECRET}
    if objects.SECRET in kinds and api.allows("list", objects.SECRET, name):
        secrets = api.listed(objects.SECRET, name)
        rows[objects.SECRET] = _by_name(objects.SECRET.named("") | _metadata(each) for each in secrets)
    return _contents(tenant, namespace, rows)


def read_vms(api: HostCluster, tenant: str) -> Contents:
    """Reads only what tells whether each VM runs, and why not."""
    return read_contents(api, tenant, (objects.VM, objects.INSTANCE, objects.DATA_VOLUME))


def read_all(api: HostCluster) -> dict[str, Contents]:
    """Returns each namespace that has a tenant's name, by that tenant. It has no Secrets."""
    api.require_kubevirt()
    spaces = _by_name(api.listed(objects.NAMESPACE))
    rows: dict[str, dict[Kind, dict[str, Json]]] = {
        name: {kind: {} for kind in _READABLE} for name in spaces if name.startswith(objects.NAMESPACE_PREFIX)
    }
    for kind in _READABLE:
        for row in api.objects(kind.version, kind.name):
            if inside := rows.get(row["metadata"]["namespace"]):
                inside[kind][name_in(row)] = row
    tenants = {name.removeprefix(objects.NAMESPACE_PREFIX): name for name in rows}
    return {tenant: _contents(tenant, spaces[name], rows[name]) for tenant, name in tenants.items()}


def record(tenant: KubeVirtTenant, *, to_write: bool) -> SiteRecord | None:
    with connect(tenant.site) as api:
        if to_write:
            require_writable(api, tenant.name)
        contents = read_contents(api, tenant.name)
    if contents.is_foreign:
        raise_for_failures(tenant.name, ownership.check_namespace(contents))
    found, vms = contents.record, contents.vms
    if not (found or vms):
        return None
    ca = found.mark.ca if found else objects.labels_in(next(iter(vms.values())).row).get(CA, "")
    # A node's Service outlives its VM.
    known = {*tenant.virtual_nodes, *contents.own(objects.SERVICE), *vms}
    lost = sorted(node for node in known if node not in vms or vms[node].stage is not Stage.STARTED)
    return SiteRecord(ca, None, list(ownership.check_names(contents)), lost)


def vm_of(row: Json, instance: Json | None) -> Vm:
    is_up = instance is not None and not objects.is_being_deleted(instance)
    domain = (instance if instance and is_up else row["spec"]["template"])["spec"]["domain"]
    cpu, disk = domain.get("cpu", {}), row["metadata"].get("annotations", {}).get(objects.DISK, "")
    size = Size(
        cpu=cpu.get("cores", 1) * cpu.get("sockets", 1) * cpu.get("threads", 1),
        memory=bytes_in(domain.get("memory", {}).get("guest", "0")),
        disk=int(disk) if disk.isdecimal() else 0,
    )
    return Vm(row, instance, size)


def bytes_in(quantity: object) -> int:
    return int(parse_quantity(str(quantity)) or 0)


def _contents(tenant: str, namespace: Json, rows: Mapping[Kind, Mapping[str, Json]]) -> Contents:
    own = {name: row for name, row in rows[objects.VM].items() if is_own(row, tenant)}
    vms = {name: vm_of(row, rows[objects.INSTANCE].get(name)) for name, row in own.items()}
    return Contents(tenant, namespace, rows, vms)


def _metadata(secret: Json) -> Json:
    """Leaves out the annotations too, in which kubectl may have put the data."""
    kept = ("name", "namespace", "uid", "labels")
    return {"metadata": {key: value for key, value in secret["metadata"].items() if key in kept}}


def _by_name(rows: Iterable[Json]) -> dict[str, Json]:
    return {name_in(each): each for each in rows}
