"""What an edit of a VM's template means for its running VMI, under the default strategy, LiveUpdate."""

import copy

from tenantry.sandbox.kubernetes.client import Json
from tenantry.sandbox.kubernetes.quantities import amount
from tenantry.sandbox.sites.kubevirt.objects import at, is_hotpluggable

PLACEMENT = "nodeSelector", "affinity", "tolerations"

_HOTPLUG_RATIO = 4


def restart_reason(started_with: Json, wanted: Json) -> str:
    """Takes two specs of the template. Nothing migrates here, so no memory can be plugged in."""
    if _fixed_part(started_with) != _fixed_part(wanted):
        return "a non-live-updatable field was changed in the template spec"
    before, after = (at(each, "domain.cpu.sockets", 1) for each in (started_with, wanted))
    if after < before:
        return "Reduction of CPU socket count requires a restart"
    if after > at(started_with, "domain.cpu.maxSockets", before * _HOTPLUG_RATIO):
        return "CPU sockets updated in template spec to a value higher than what's available"
    if amount(at(started_with, "domain.memory.guest")) != amount(at(wanted, "domain.memory.guest")):
        return "memory updated in template spec. Memory-hotplug is only available for migratable VMs"
    return ""


def with_volume_request(spec: Json, request: Json) -> Json:
    """Returns the spec with a volume plugged in or taken out. Doing it twice is harmless."""
    added = request.get("addVolumeOptions")
    name = (added or request["removeVolumeOptions"])["name"]
    spec = _without_volumes(spec, {name})
    if added:
        spec["volumes"].append({"name": name, **added["volumeSource"]})
        spec["domain"]["devices"]["disks"].append(added["disk"])
    return spec


def _without_volumes(spec: Json, names: set[str]) -> Json:
    spec = copy.deepcopy(spec)
    for holder, key in ((spec, "volumes"), (spec["domain"]["devices"], "disks")):
        holder[key] = [each for each in holder.get(key, ()) if each["name"] not in names]
    return spec


def _fixed_part(spec: Json) -> Json:
    spec = _without_volumes(spec, {each["name"] for each in spec.get("volumes", ()) if is_hotpluggable(each)})
    spec["domain"].setdefault("cpu", {}).pop("sockets", None)
    spec["domain"].setdefault("memory", {}).pop("guest", None)
    return {key: value for key, value in spec.items() if key not in PLACEMENT}
