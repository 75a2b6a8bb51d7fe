"""virt-controller's VirtualMachine controller: it makes a VM's DataVolumes, and starts and stops its VMI."""

import copy
import uuid

from tenantry.sandbox.kubernetes.client import Json, KubernetesError
from tenantry.sandbox.sites.kubevirt.host_cluster import HostCluster
from tenantry.sandbox.sites.kubevirt.objects import (
    DATA_VOLUME,
    VM,
    VMI,
    at,
    claim_name_of,
    condition_of,
    has_ended,
    is_leaving,
    is_owned_by,
    place_of,
    run_strategy_of,
    uid_of,
)
from tenantry.sandbox.sites.kubevirt.operators import data_volumes, template_changes, vm_status
from tenantry.sandbox.sites.kubevirt.operators.pod_specs import CREATED_BY

FINALIZER = "kubevirt.io/virtualMachineControllerFinalize"

# For a VM whose firmware UUID was taken out after its creation.
_FIRMWARE_NAMESPACE = uuid.UUID("6a1a24a1-4061-4607-8bf4-a3963d0c5895")


class VmController:
    def __init__(self, cluster: HostCluster) -> None:
        self._cluster = cluster
        # The template's spec at the last start of each VM, which upstream keeps in a ControllerRevision.
        self._started_with: dict[str, Json] = {}

    async def sync(self, vm: Json) -> None:
        cluster, failure = self._cluster, ""
        if not is_leaving(vm):
            vm = await cluster.set_finalizer(VM, vm, FINALIZER, present=True)
            try:
                failure = await self._follow_spec(vm)
            except KubernetesError as error:
                if error.status == 409:
                    raise
                failure = f"Failure while starting VMI: {error}"
            vm = await self._apply_volume_requests(vm)
        elif self._vmi_of(vm) is None or "orphan" in at(vm, "metadata.finalizers", ()):
            await cluster.set_finalizer(VM, vm, FINALIZER, present=False)
            return
        else:
            await cluster.delete(VMI, self._vmi_of(vm))
        vmi = self._vmi_of(vm)
        reason = await self._follow_template(vm, vmi) if vmi and not is_leaving(vmi) else ""
        await cluster.set_status(VM, vm, vm_status.status_of(vm, vmi, self._volumes_of(vm), failure, reason))
        if vmi and has_ended(vmi):
            await cluster.set_finalizer(VMI, vmi, FINALIZER, present=False)

    def _vmi_of(self, vm: Json) -> Json | None:
        vmi = self._cluster.find(VMI, *place_of(vm))
        return vmi if vmi and is_owned_by(vmi, vm) else None

    def _volumes_of(self, vm: Json) -> list[Json]:
        names = map(claim_name_of, at(vm, "spec.template.spec.volumes", ()))
        return [each for name in names if (each := self._cluster.find(DATA_VOLUME, place_of(vm)[0], name))]

    async def _follow_spec(self, vm: Json) -> str:
        """Returns why the VM cannot go on. A halted VM gets its DataVolumes too."""
        volumes = [await self._data_volume(vm, each) for each in vm["spec"].get("dataVolumeTemplates", ())]
        for volume in volumes:
            if (bound := condition_of(volume, "Bound")).get("reason") == "ErrExceededQuota":
                return f"Error encountered while creating DataVolumes: {bound['message']}"
        if all(map(data_volumes.is_usable, volumes)) or run_strategy_of(vm) == "Halted":
            await self._follow_run_strategy(vm)
        return ""

    async def _data_volume(self, vm: Json, template: Json) -> Json:
        """One that exists is used as it is, whatever its template now says."""
        namespace, metadata = place_of(vm)[0], template["metadata"]
        if found := self._cluster.find(DATA_VOLUME, namespace, metadata["name"]):
            return found
        volume = DATA_VOLUME.new(
            namespace,
            metadata["name"],
            labels={**at(metadata, "labels", {}), CREATED_BY: uid_of(vm)},
            annotations=metadata.get("annotations"),
            ownerReferences=VM.owning(vm),
        )
        return await self._cluster.create(DATA_VOLUME, {**volume, "spec": template["spec"]})

    async def _follow_run_strategy(self, vm: Json) -> None:
        strategy, vmi = run_strategy_of(vm), self._vmi_of(vm)
        request: Json = next(iter(at(vm, "status.stateChangeRequests", ())), {})
        if vmi is None:
            starts = {
                "Always": True,
                "Once": True,
                "RerunOnFailure": at(vm, "status.runStrategy") != strategy,
            }.get(strategy) or (strategy != "Halted" and request.get("action") == "Start")
            if starts and not vm_status.is_backing_off(vm):
                await self._start(vm)
            return
        is_over = has_ended(vmi) and strategy in ("Always", "RerunOnFailure")
        if strategy == "RerunOnFailure" and at(vmi, "status.phase") == "Failed" and not request:
            status = {**vm["status"], "stateChangeRequests": [{"action": "Start"}]}
            await self._cluster.set_status(VM, vm, status)
        elif strategy == "Halted" or is_over or request.get("uid") == uid_of(vmi):
            await self._cluster.delete(VMI, vmi)

    async def _start(self, vm: Json) -> None:
        template, (namespace, name) = vm["spec"]["template"], place_of(vm)
        generation = {vm_status.GENERATION: str(vm["metadata"]["generation"])}
        vmi = VMI.new(
            namespace,
            name,
            labels=at(template, "metadata.labels"),
            annotations={**at(template, "metadata.annotations", {}), **generation},
            finalizers=[FINALIZER],
            ownerReferences=VM.owning(vm),
        )
        spec = copy.deepcopy(template["spec"])
        spec["domain"].setdefault("firmware", {}).setdefault(
            "uuid", str(uuid.uuid5(_FIRMWARE_NAMESPACE, name))
        )
        self._started_with[uid_of(vm)] = template["spec"]
        await self._cluster.create(VMI, {**vmi, "spec": spec})

    async def _apply_volume_requests(self, vm: Json) -> Json:
        """Writes each hot-plugged volume into the VMI and into the VM's own template."""
        if not (requests := at(vm, "status.volumeRequests")):
            return vm
        vm, vmi = copy.deepcopy(vm), copy.deepcopy(self._vmi_of(vm))
        for holder in filter(None, [vm["spec"]["template"], vmi]):
            for request in requests:
                holder["spec"] = template_changes.with_volume_request(holder["spec"], request)
        if vmi and not is_leaving(vmi):
            await self._cluster.replace(VMI, vmi)
        vm = await self._cluster.replace(VM, vm)
        return await self._cluster.set_status(VM, vm, {**vm["status"], "volumeRequests": []})

    async def _follow_template(self, vm: Json, vmi: Json) -> str:
        """Returns why the VM needs a restart. Once it does, that stays so, even if the edit is undone."""
        wanted = vm["spec"]["template"]["spec"]
        started_with = self._started_with.get(uid_of(vm), wanted)
        if reason := condition_of(vm, "RestartRequired").get("message"):
            return str(reason)
        if reason := template_changes.restart_reason(started_with, wanted):
            return reason
        updated = copy.deepcopy(vmi)
        for key in template_changes.PLACEMENT:
            updated["spec"].pop(key, None)
            updated["spec"] |= {key: wanted[key]} if key in wanted else {}
        if sockets := at(wanted, "domain.cpu.sockets"):
            updated["spec"]["domain"]["cpu"]["sockets"] = sockets
        updated["metadata"]["annotations"][vm_status.GENERATION] = str(vm["metadata"]["generation"])
        if updated != vmi:
            await self._cluster.replace(VMI, updated)
        return ""
