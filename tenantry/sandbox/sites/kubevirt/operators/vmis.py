"""The VMI controller and virt-handler: a VMI gets its pods, and its status follows them and its guest."""

from tenantry.sandbox.faults import Faults
from tenantry.sandbox.kubernetes.client import Json, KubernetesError, now
from tenantry.sandbox.sites.kubevirt.guest import Guest
from tenantry.sandbox.sites.kubevirt.host_cluster import HostCluster
from tenantry.sandbox.sites.kubevirt.objects import (
    CLAIM,
    DATA_VOLUME,
    POD,
    QUOTA,
    VM,
    VMI,
    at,
    claim_name_of,
    condition,
    condition_of,
    has_ended,
    holds,
    is_hotpluggable,
    is_leaving,
    is_owned_by,
    place_of,
    uid_of,
)
from tenantry.sandbox.sites.kubevirt.operators import data_volumes, pod_specs, vms
from tenantry.sandbox.sites.kubevirt.operators.task_gate import TaskGate

FINALIZER = "foregroundDeleteVirtualMachine"

# A reason and a message.
_Problem = tuple[str, str]
_NOT_MIGRATABLE = "NotMigratable", "live migration is not simulated"


class VmiController:
    def __init__(self, cluster: HostCluster, guests: dict[str, Guest], faults: Faults) -> None:
        self._cluster = cluster
        self._guests = guests
        self._hotplug_gate = TaskGate(faults, "hotplug")

    async def sync(self, vmi: Json) -> None:
        cluster, problem = self._cluster, None
        pod, guest = self._launcher_of(vmi), self._guests.get(uid_of(vmi))
        if is_leaving(vmi):
            await cluster.delete(POD, pod)
        if has_ended(vmi):
            await self._release(vmi, pod)
            return
        if pod is None and at(vmi, "status.phase") == "Pending" and not is_leaving(vmi):
            problem = await self._launch(vmi)
            pod = self._launcher_of(vmi)
        phase = _phase(vmi, pod, guest)
        status = {**vmi["status"], "phase": phase}
        if phase != vmi["status"]["phase"]:
            history = status.get("phaseTransitionTimestamps", [])
            status["phaseTransitionTimestamps"] = [
                *history,
                {"phase": phase, "phaseTransitionTimestamp": now()},
            ]
        if pod and guest and phase in ("Scheduled", "Running"):
            plugged, problem = await self._plug(vmi, pod)
            status |= _details(vmi, pod, guest, plugged)
            problem = ("Synchronizing with the Domain failed.", guest.problem) if guest.problem else problem
        status["conditions"] = _conditions({**vmi, "status": status}, pod, problem)
        await cluster.set_status(VMI, vmi, status)

    def _launcher_of(self, vmi: Json) -> Json | None:
        return self._cluster.find(POD, place_of(vmi)[0], pod_specs.launcher_name(vmi))

    async def _release(self, vmi: Json, pod: Json | None) -> None:
        """An ended VMI can go once its pod has. Its VM must have seen the end too, if it has one."""
        cluster = self._cluster
        if not any(is_owned_by(vmi, vm) for vm in cluster.all(VM, place_of(vmi)[0])):
            vmi = await cluster.set_finalizer(VMI, vmi, vms.FINALIZER, present=False)
        if pod is None:
            self._guests.pop(uid_of(vmi), None)
            await cluster.set_finalizer(VMI, vmi, FINALIZER, present=False)

    async def _launch(self, vmi: Json) -> _Problem | None:
        cluster, namespace = self._cluster, place_of(vmi)[0]
        volumes = (each for each in vmi["spec"].get("volumes", ()) if not is_hotpluggable(each))
        for name in filter(None, map(claim_name_of, volumes)):
            if (volume := cluster.find(DATA_VOLUME, namespace, name)) and not data_volumes.is_usable(volume):
                return None
            if not cluster.find(CLAIM, namespace, name):
                return "FailedPvcNotFound", f"failed to render launch manifest: didn't find PVC {name}"
        quota_keys = {key for each in cluster.all(QUOTA, namespace) for key in at(each, "spec.hard", ())}
        return await self._create(pod_specs.launcher(vmi, quota_keys), "failed to create virtual machine pod")

    async def _plug(self, vmi: Json, launcher: Json) -> tuple[set[str], _Problem | None]:
        """Returns the names of the hot-plugged volumes that the guest has."""
        cluster, namespace = self._cluster, place_of(vmi)[0]
        claims = {
            each["name"]: claim_name_of(each)
            for each in filter(is_hotpluggable, vmi["spec"].get("volumes", ()))
            if data_volumes.is_usable(volume := cluster.find(DATA_VOLUME, namespace, claim_name_of(each)))
            or (volume is None and cluster.find(CLAIM, namespace, claim_name_of(each)))
        }
        ready = {each["name"] for each in at(vmi, "status.volumeStatus", ()) if each.get("phase") == "Ready"}
        wanted = pod_specs.attachment(launcher, list(claims.values()))
        pod = cluster.find(POD, *place_of(wanted))
        if claims and not (pod and holds(pod, "Ready")):
            is_due = pod is None and self._hotplug_gate.lets_through(uid_of(vmi))
            problem = await self._create(wanted, "Error creating attachment pod") if is_due else None
            return ready & claims.keys(), problem
        for other in cluster.all(POD, namespace):
            if is_owned_by(other, launcher) and place_of(other) != place_of(wanted):
                await cluster.delete(POD, other)
        return set(claims), None

    async def _create(self, pod: Json, failure: str) -> _Problem | None:
        try:
            await self._cluster.create(POD, pod)
        except KubernetesError as error:
            return "FailedCreate", f"{failure}: {error}"
        return None


def _phase(vmi: Json, pod: Json | None, guest: Guest | None) -> str:
    phase = str(vmi["status"]["phase"])
    if phase == "Pending":
        return "Scheduling" if pod else "Failed" if is_leaving(vmi) else phase
    if pod is None or pod["status"]["phase"] in ("Succeeded", "Failed"):
        has_shut_down = phase == "Running" and (is_leaving(vmi) or (guest and guest.has_shut_down))
        return "Succeeded" if has_shut_down else "Failed"
    if phase == "Scheduling":
        return "Scheduled" if guest and holds(pod, "Ready") else phase
    return "Running" if guest and guest.has_started else phase


def _details(vmi: Json, pod: Json, guest: Guest, plugged: set[str]) -> Json:
    spec, host, address = vmi["spec"], pod["spec"]["nodeName"], pod["status"]["podIP"]
    on_the_pod_network = [each["name"] for each in spec.get("networks", ()) if "pod" in each]

    def volume_status(volume: Json) -> Json:
        status = {"name": volume["name"], "target": ""}
        if is_hotpluggable(volume):
            status |= {"hotplugVolume": {}, "phase": "Ready" if volume["name"] in plugged else "Pending"}
        return status

    return {
        "nodeName": host,
        "activePods": {uid_of(pod): host},
        "currentCPUTopology": guest.topology,
        "memory": dict.fromkeys(["guestAtBoot", "guestCurrent"], spec["domain"]["memory"]["guest"]),
        "interfaces": [
            {"name": name, "ipAddress": address, "ipAddresses": [address], "infoSource": "domain"}
            for name in on_the_pod_network
        ],
        "volumeStatus": list(map(volume_status, spec.get("volumes", ()))),
    }


def _conditions(vmi: Json, pod: Json | None, problem: _Problem | None) -> list[Json]:
    is_running = vmi["status"]["phase"] == "Running"
    if pod is None:
        ready = condition(vmi, "Ready", False, "PodNotExists", "virt-launcher pod has not yet been scheduled")
    elif is_leaving(pod) or has_ended(vmi):
        ready = condition(vmi, "Ready", False, "PodTerminating", "virt-launcher pod is terminating")
    elif not is_running:
        ready = condition(vmi, "Ready", False, "GuestNotRunning", "Guest VM is not reported as running")
    else:
        ready = condition(vmi, "Ready", holds(pod, "Ready"))
    found = [ready]
    if (scheduled := condition_of(pod, "PodScheduled")).get("status") == "False":
        found.append(condition(vmi, "PodScheduled", False, scheduled["reason"], scheduled["message"]))
    if problem:
        found.append(condition(vmi, "Synchronized", False, *problem))
    if is_running:
        found.append(condition(vmi, "LiveMigratable", False, *_NOT_MIGRATABLE))
        if at(vmi, "spec.domain.cpu.sockets", 1) != at(vmi, "status.currentCPUTopology.sockets"):
            found.append(condition(vmi, "HotVCPUChange", True))
    return found
