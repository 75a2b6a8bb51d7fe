"""Makes and deletes a tenant's namespace. It stays for as long as it holds volumes, or anything foreign."""

from collections.abc import Iterator

from tenantry.clients.waiting import WARNING, Progress
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.schema.values import format_size
from tenantry.sites.cloud.plan import marks
from tenantry.sites.kubevirt.api.client import HostCluster
from tenantry.sites.kubevirt.api.snapshots import bytes_in, read_contents
from tenantry.sites.kubevirt.plan import access, objects, ownership
from tenantry.sites.kubevirt.plan.objects import Json, is_being_deleted, labels_in, namespace_of
from tenantry.sites.kubevirt.plan.snapshot import Contents

# The pods in which KubeVirt runs VMs do not meet `restricted`.
_LABELS = {"app.kubernetes.io/part-of": "tenantry", "pod-security.kubernetes.io/enforce": "baseline"}


def find_own(api: HostCluster, tenant: str) -> Json | None:
    """Returns the tenant's namespace, and refuses one of its name that lacks the label."""
    namespace = api.find(objects.NAMESPACE.named(namespace_of(tenant)))
    if namespace and not objects.is_own(namespace, tenant):
        raise TenantryError(f"The namespace {namespace_of(tenant)} lacks its label, so it was not touched.")
    return namespace


def require_same_host(api: HostCluster, tenant: str, identity: str) -> None:
    """In another cluster all of a tenant looks deleted, so a destroy would forget VMs that still run."""
    live, name = find_own(api, tenant), namespace_of(tenant)
    labels = labels_in(live) if live else {}
    # A cluster that was restored from a backup has the record, and a new identity.
    if marks.CA in labels or identity in (api.uid(), labels.get(objects.LOST_HOST)):
        return
    raise TenantryError(
        f"{api.server} is not the host cluster in which {tenant} was made, so nothing was deleted. Correct "
        "the site's `kubeconfig`. If that cluster is gone for good, have this one's administrator run: "
        f"kubectl create namespace {name}; "
        f"kubectl label namespace {name} {marks.TENANT}={tenant} {objects.LOST_HOST}={identity}"
    )


def await_deletion(api: HostCluster, tenant: str, progress: Progress) -> None:
    def problems() -> list[str]:
        namespace = api.find(objects.NAMESPACE.named(namespace_of(tenant)))
        is_going = namespace and objects.is_own(namespace, tenant) and is_being_deleted(namespace)
        return [f"{namespace_of(tenant)} is being deleted: see its conditions"] if is_going else []

    api.wait("An earlier namespace did not go", problems, progress)


def write(api: HostCluster, tenant: str, live: Json | None, labels: dict[str, str]) -> None:
    """Makes the namespace with these labels of Tenantry's, or gives them to the one that is `live`."""
    if live is None:
        api.create(objects.NAMESPACE.named(namespace_of(tenant), labels={**_LABELS, **labels}))
        return
    stale = {key: None for key in labels_in(live) if key.startswith("tenantry/")}
    # With the version, a run from another copy of the state cannot come between the check and the write.
    version = live["metadata"]["resourceVersion"]
    api.change(live, {"metadata": {"resourceVersion": version, "labels": {**stale, **_LABELS, **labels}}})


def bind_provisioner(api: HostCluster, tenant: str, progress: Progress) -> None:
    """Gives the provisioner its rights in the namespace, and waits until the API server has seen them."""
    binding = access.of_provisioner(tenant)

    def problems() -> list[str]:
        if api.find(binding) is None:
            api.create(binding)
        if api.allows("create", objects.SECRET, namespace_of(tenant)):
            return []
        return ["the site's `kubeconfig` must be that of the provisioner which `site-setup` makes"]

    api.wait(f"Tenantry got no rights in {namespace_of(tenant)}", problems, progress, seconds=30)


def vacate(api: HostCluster, tenant: str, progress: Progress) -> None:
    """Deletes all of the tenant but its volumes, whether or not the state knew it. The record goes last."""
    namespace = find_own(api, tenant)
    if namespace is None or is_being_deleted(namespace):
        return
    bind_provisioner(api, tenant, progress)
    contents = read_contents(api, tenant)
    rows = [contents.every(kind)[name] for kind, name in ownership.unwanted(contents, ())]
    # No VM may outlast its NetworkPolicies, and no CCM its Services.
    api.delete_all([each for each in rows if each["kind"] == objects.VM.name], progress)
    api.delete_all([each for each in rows if each["kind"] != objects.VM.name], progress)
    api.delete_all(list(read_contents(api, tenant).load_balancers.values()), progress)
    write(api, tenant, find_own(api, tenant), marks.owned_by(tenant))
    _delete_if_empty(api, tenant, progress)


def delete_unused(api: HostCluster, tenant: str) -> None:
    """Takes back the record of a tenant that never got a VM."""
    if read_contents(api, tenant).vms:
        raise TenantryError(f"{tenant} has VMs that its state lacks. Run: tenantry recover {tenant}")
    vacate(api, tenant, lambda _: None)


def kept_volumes(api: HostCluster, tenant: str, *, delete: bool) -> list[str]:
    contents = read_contents(api, tenant)
    volumes = contents.volumes
    # A live cluster's volume is unplugged too, while no pod uses it.
    if contents.record or contents.vms:
        if delete and volumes:
            raise TenantryError(f"{tenant} is still on its site, so none of its volumes was deleted.")
    elif contents.namespace and not (contents.is_foreign or is_being_deleted(contents.namespace)):
        api.delete_all(list(volumes.values()) if delete else [], lambda _: None)
        _delete_if_empty(api, tenant, lambda _: None)
    return sorted(map(_describe, volumes.values()))


def _delete_if_empty(api: HostCluster, tenant: str, progress: Progress) -> None:
    contents = read_contents(api, tenant)
    if foreign := ", ".join(_foreign(contents)):
        progress(f"{WARNING}the namespace {namespace_of(tenant)} stays, since it holds {foreign}")
    elif contents.namespace and not (contents.is_foreign or contents.record or contents.volumes):
        api.begin_deletion(contents.namespace)


def _foreign(contents: Contents) -> Iterator[str]:
    """Yields what someone else has put there. What has an owner goes or stays with that."""
    kinds = (
        objects.VM,
        objects.INSTANCE,
        objects.DATA_VOLUME,
        objects.CLAIM,
        objects.SERVICE,
        objects.SECRET,
    )
    for kind in kinds:
        for name, row in sorted(contents.every(kind).items()):
            is_a_volume = kind == objects.DATA_VOLUME and name in contents.volumes
            if not (is_a_volume or row["metadata"].get("ownerReferences") or is_being_deleted(row)):
                yield f"{kind.name} {name}"


def _describe(volume: Json) -> str:
    storage = volume["spec"].get("storage", {})
    # The CSI controller writes it in bytes.
    size = format_size(bytes_in(storage.get("resources", {}).get("requests", {}).get("storage", 0)))
    where = f"{volume['metadata']['namespace']}/{objects.name_in(volume)}"
    return f"{where} ({size} of {storage.get('storageClassName', 'the default class')})"
