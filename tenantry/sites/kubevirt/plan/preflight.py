"""Finds what would stop a run half way, and the edits that a live VM cannot take."""

from collections.abc import Iterator

from tenantry.fleet.findings import Finding, failed, warning
from tenantry.fleet.schema.values import format_size
from tenantry.sites.kubevirt.plan import objects
from tenantry.sites.kubevirt.plan.features import Features
from tenantry.sites.kubevirt.plan.model import KubeVirtPlan, KubeVirtTenant
from tenantry.sites.kubevirt.plan.snapshot import Snapshot, Vm

_GATES = "`spec.configuration.developerConfiguration.featureGates` of the KubeVirt object"
_DEFAULT_CLASS_ANNOTATIONS = (
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.kubevirt.io/is-default-virt-class",
)


def check_features(plan: KubeVirtPlan, features: Features) -> Iterator[Finding]:
    if plan.new_machines and not features.bridges_pod_network:
        setting = "`spec.configuration.network.permitBridgeInterfaceOnPodNetwork`"
        yield failed("not-set-up", f"KubeVirt would refuse its VMs; set {setting} in the KubeVirt object")
    if plan.tenant.has_csi and not features.hotplugs_volumes:
        problem = "KubeVirt could plug no volume into its VMs"
        yield failed("not-set-up", f"{problem}; add HotplugVolumes to {_GATES}, or set `csi: false`")


def check_storage(plan: KubeVirtPlan, snapshot: Snapshot) -> Iterator[Finding]:
    tenant, classes = plan.tenant, snapshot.storage_classes
    needed = [
        ("volumeClasses", each) for each in tenant.site.volume_classes_of(tenant.name) if tenant.has_csi
    ]
    if plan.new_machines and tenant.site.disk_class:
        needed.append(("diskClass", tenant.site.disk_class))
    elif plan.new_machines and not any(map(_is_default, classes.values())):
        yield failed("storage-missing", "the host cluster has no default StorageClass; set `diskClass`")
    for field, name in needed:
        if name not in classes:
            others = ", ".join(sorted(classes)) or "none"
            problem = f"the host cluster has no StorageClass {name}; correct `{field}`. It has {others}"
            yield failed("storage-missing", problem)


def _is_default(storage_class: objects.Json) -> bool:
    annotations = storage_class["metadata"].get("annotations") or {}
    return any(annotations.get(each) == "true" for each in _DEFAULT_CLASS_ANNOTATIONS)


def check_edits(plan: KubeVirtPlan, snapshot: Snapshot) -> Iterator[Finding]:
    tenant, contents = plan.tenant, snapshot.contents
    for each in plan.vms:
        if service := contents.own(objects.SERVICE).get(each.name):
            yield from _check_service(tenant, service["spec"])
        if each.live:
            vm = contents.vms[each.name]
            yield from _check_address(tenant, each.name, vm, snapshot)
            yield from _check_disk(each.name, vm, each.machine.size.disk, snapshot)
            yield from _check_placement(tenant, vm, snapshot)


def _check_service(tenant: KubeVirtTenant, live: objects.Json) -> Iterator[Finding]:
    settings = tenant.site.talos_service
    # A cluster may give a Service the default class.
    for field, wanted in (("type", settings.type), ("loadBalancerClass", settings.load_balancer_class)):
        if wanted not in (None, live.get(field)):
            yield failed(
                "cannot-change",
                f"talosService.{field} cannot change from {live.get(field) or 'none'} to {wanted}: the "
                "nodes' certificates cover only the addresses that they have; put it back",
            )


def _check_address(tenant: KubeVirtTenant, node: str, vm: Vm, snapshot: Snapshot) -> Iterator[Finding]:
    given = snapshot.contents.address_of(node)
    if vm.address and given not in (None, vm.address):
        yield failed(
            "address-changed",
            f"the Service of {node} has {given}, but the node's certificate covers only {vm.address}. Add "
            f"{node} to `retired` to replace it, or run this and then `up`, which asks for the old address",
            f"kubectl -n {objects.namespace_of(tenant.name)} delete service {node}",
        )


def _claim_of(vm: Vm, snapshot: Snapshot) -> objects.Json:
    """Returns the spec of its disk's claim, which is empty until CDI has made that."""
    return dict(snapshot.contents.every(objects.CLAIM).get(vm.disk_name, {}).get("spec", {}))


def _check_disk(node: str, vm: Vm, wanted: int, snapshot: Snapshot) -> Iterator[Finding]:
    if wanted == vm.size.disk:
        return
    change = f"the disk of {node} cannot go from {format_size(vm.size.disk)} to {format_size(wanted)}"
    remedy = "put `disk` back, or add the node to `retired` to replace it"
    claim = _claim_of(vm, snapshot)
    name = claim.get("storageClassName", "")
    if wanted < vm.size.disk:
        yield failed("cannot-change", f"{change}: a disk never shrinks; {remedy}")
    elif not snapshot.storage_classes.get(name, {}).get("allowVolumeExpansion"):
        yield failed("cannot-change", f"{change}: its StorageClass {name} expands no volume; {remedy}")
    elif claim.get("volumeMode") != "Block" and not snapshot.installation.features.expands_disk_files:
        reason = f"it is a file, which grows only with ExpandDisks in {_GATES}"
        yield failed("cannot-change", f"{change}: {reason}; add that, or {remedy}")


def _check_placement(tenant: KubeVirtTenant, vm: Vm, snapshot: Snapshot) -> Iterator[Finding]:
    site, selector = tenant.site, vm.row["spec"]["template"]["spec"].get("nodeSelector") or {}
    disk_class = _claim_of(vm, snapshot).get("storageClassName")
    for field, differs in (
        ("diskClass", site.disk_class and disk_class not in (None, site.disk_class)),
        ("nodeSelector", selector != site.node_selector),
    ):
        if differs:
            text = (
                f"some VMs keep the `{field}` that they were made with; to replace one, add it to `retired`"
            )
            yield warning("differs-from-files", text)
