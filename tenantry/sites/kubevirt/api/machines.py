"""Starts, stops, resizes and deletes a tenant's VMs: only those that bear its label.

A VM's handle is its name. Pulumi never changes a VM that it has made, so each later change is made here, as
a patch that leaves alone the volumes that the CSI controller has plugged in.
"""

import math
from collections.abc import Callable, Mapping

from tenantry.clients.waiting import Progress, TemporaryError
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.plan.cluster import Size
from tenantry.fleet.schema.values import MIB
from tenantry.sites.cloud.plan import marks
from tenantry.sites.cloud.plan.marks import Stage
from tenantry.sites.kubevirt.api.client import HostCluster
from tenantry.sites.kubevirt.api.snapshots import bytes_in, vm_of
from tenantry.sites.kubevirt.plan import nodes, objects
from tenantry.sites.kubevirt.plan.objects import Json, namespace_of
from tenantry.sites.kubevirt.plan.snapshot import Vm
from tenantry.sites.machines import Machines

# CDI keeps this part of a claim for the file system that holds the disk's image.
_FILE_SYSTEM_OVERHEAD = 1.06


class KubeVirtMachines(Machines):
    def __init__(self, connect: Callable[[], HostCluster], tenant: str) -> None:
        self._connect, self._tenant, self._namespace = connect, tenant, namespace_of(tenant)

    def handle_of(self, node: str) -> str:
        return objects.name_in(self._read(node).row)

    def needs_resize(self, handle: str, size: Size) -> bool:
        return _needs_resize(self._read(handle), size)

    def is_held(self, handle: str) -> bool:
        return self._read(handle).stage is Stage.HELD

    def describe(self, handle: str) -> Mapping[str, object]:
        vm = self._read(handle)
        return {"virtualMachine": vm.row, "instance": vm.instance}

    def stop(self, handle: str) -> None:
        """KubeVirt switches off a VM that hangs. One on a silent host is not proven to be off."""
        with self._connect() as api:
            vm = self._require(api, handle)
            if vm.row["spec"].get("runStrategy") != "Halted":
                api.change(vm.row, {"spec": {"runStrategy": "Halted"}})

            def still_runs() -> list[str]:
                instance = api.find(objects.INSTANCE.named(handle, self._namespace))
                return [f"its instance is still there: see whether host {vm.host} is up"] if instance else []

            api.wait(f"{handle} did not stop", still_runs)

    def start(self, handle: str, size: Size | None = None) -> None:
        with self._connect() as api:
            vm = self._require(api, handle)
            if not vm.may_be_started:
                return
            try:
                if size:
                    self._resize(api, vm, size)
            finally:
                # A node of the old size is better than none.
                api.change(vm.row, {"spec": {"runStrategy": "Always"}})

    def release(self, handle: str) -> None:
        with self._connect() as api:
            vm = self._require(api, handle)
            if vm.stage is Stage.RETIRED:
                raise TenantryError(f"The VM {handle} has left the cluster, and was not started. Run again.")
            api.change(vm.row, {**_staged(Stage.STARTED), "spec": {"runStrategy": "Always"}})

    def retire(self, handle: str) -> None:
        with self._connect() as api:
            if vm := self._find(api, handle):
                api.change(vm.row, _staged(Stage.RETIRED))

    def delete(self, handle: str, progress: Progress) -> None:
        with self._connect() as api:
            if vm := self._find(api, handle):
                api.delete_all([vm.row], progress)

    def delete_predecessor(self, handle: str, progress: Progress) -> None:
        """Deletes a VM that a run is about to make again, unless something has started it since the plan."""
        with self._connect() as api:
            if (vm := self._find(api, handle)) and vm.stage is Stage.STARTED:
                raise TenantryError(f"The VM {handle} was started after this run was planned. Run again.")
            api.delete_all([vm.row] if vm else [], progress)

    def mark_bootstrapped(self) -> None:
        with self._connect() as api:
            namespace = api.find(objects.NAMESPACE.named(self._namespace))
            if namespace is None or not objects.is_own(namespace, self._tenant):
                raise TenantryError(f"The namespace {self._namespace} is gone, or has lost its label.")
            api.change(namespace, {"metadata": {"labels": {marks.BOOTSTRAPPED: "true"}}})

    def _read(self, name: str) -> Vm:
        with self._connect() as api:
            return self._require(api, name)

    def _require(self, api: HostCluster, name: str) -> Vm:
        if vm := self._find(api, name):
            return vm
        raise TenantryError(f"{self._namespace} has no VM {name}. Run: tenantry up {self._tenant}")

    def _find(self, api: HostCluster, name: str) -> Vm | None:
        if not name.startswith(f"{self._tenant}-"):
            raise TenantryError(f"{name} is no node of {self._tenant}, so it was not touched.")
        row = api.find(objects.VM.named(name, self._namespace))
        if row and not objects.is_own(row, self._tenant):
            raise TenantryError(f"The VM {name} lacks the label of {self._tenant}, so it was not touched.")
        return vm_of(row, api.find(objects.INSTANCE.named(name, self._namespace))) if row else None

    def _resize(self, api: HostCluster, vm: Vm, size: Size) -> None:
        if not _needs_resize(vm_of(vm.row, None), size):
            return
        domain = nodes.compute(size)
        # Someone may have set these, and they multiply the cores.
        domain["cpu"] |= {"sockets": None, "threads": None}
        api.change(vm.row, {"spec": {"template": {"spec": {"domain": domain}}}})
        if size.disk > vm.size.disk:
            self._grow_claim(api, vm.disk_name, size.disk)
            api.change(vm.row, {"metadata": {"annotations": {objects.DISK: str(size.disk)}}})

    def _grow_claim(self, api: HostCluster, name: str, disk: int) -> None:
        """An edit of the VM's template would do nothing to a disk that exists."""
        claim = api.find(objects.CLAIM.named(name, self._namespace))
        if claim is None:
            raise TemporaryError(f"The disk {name} has no claim yet, so it cannot grow. Run again.")
        overhead = 1 if claim["spec"].get("volumeMode") == "Block" else _FILE_SYSTEM_OVERHEAD
        mebibytes = math.ceil(disk * overhead / MIB)
        if mebibytes * MIB > bytes_in(claim["spec"]["resources"]["requests"]["storage"]):
            api.change(claim, {"spec": {"resources": {"requests": {"storage": f"{mebibytes}Mi"}}}})


def _staged(stage: Stage) -> Json:
    return {"metadata": {"labels": {marks.STAGE: stage.value}}}


def _needs_resize(vm: Vm, size: Size) -> bool:
    return (vm.size.cpu, vm.size.memory) != (size.cpu, size.memory) or vm.size.disk < size.disk
