"""What KubeVirt's mutating webhooks write into a VM and a VMI."""

import copy
import uuid

from tenantry.sandbox.kubernetes.client import Json
from tenantry.sandbox.kubernetes.quantities import amount, canonical
from tenantry.sandbox.sites.kubevirt.objects import at


def for_vm(spec: Json, *, is_new: bool) -> Json:
    """Upstream decodes the spec and encodes it again, which also rewrites each quantity."""
    spec = copy.deepcopy(spec)
    template = spec["template"]
    template["metadata"] = {"creationTimestamp": None, **at(template, "metadata", {})}
    domain = _with_machine(template.setdefault("spec", {}))
    if is_new and not at(domain, "firmware.uuid"):
        domain.setdefault("firmware", {})["uuid"] = str(uuid.uuid4())
    sizes = [at(domain, f"resources.{part}", {}) for part in ("requests", "limits")]
    for volume in spec.get("dataVolumeTemplates", ()):
        volume["metadata"] = {"creationTimestamp": None, **at(volume, "metadata", {})}
        sizes += [at(volume, f"spec.{part}.resources.requests", {}) for part in ("storage", "pvc")]
    for each in sizes:
        each.update({name: canonical(value) for name, value in each.items()})
    for name in at(domain, "memory", {}).keys() & {"guest", "maxGuest"}:
        domain["memory"][name] = canonical(domain["memory"][name])
    return spec


def for_vmi(spec: Json) -> Json:
    """A VM's template is judged with these too, but is stored without them."""
    spec = copy.deepcopy(spec)
    domain = _with_machine(spec)
    devices, resources = domain.setdefault("devices", {}), domain["resources"]
    requests = {**resources.get("limits", {}), **resources.get("requests", {})}
    if guest := at(domain, "memory.guest"):
        requests.setdefault("memory", guest)
    elif "memory" in requests:
        domain.setdefault("memory", {})["guest"] = requests["memory"]
    resources["requests"] = requests
    cpu = domain.setdefault("cpu", {})
    if not any(map(cpu.get, ("cores", "sockets", "threads"))):
        asked = amount(at(resources, "limits.cpu") or requests.get("cpu"))
        cpu |= {"cores": 1, "threads": 1, "sockets": max(1, int(asked.to_integral_value("ROUND_UP")))}
    cpu.setdefault("model", "host-model")
    disks = devices.setdefault("disks", [])
    named = {each["name"] for each in (*disks, *devices.get("filesystems", ()))}
    disks += [{"name": each["name"]} for each in spec.get("volumes", ()) if each["name"] not in named]
    for disk in (each for each in disks if not each.keys() & {"cdrom", "lun"}):
        disk.setdefault("disk", {}).setdefault("bus", "sata")
    if not (spec.get("networks") or devices.get("interfaces")) and at(
        devices, "autoattachPodInterface", True
    ):
        spec["networks"] = [{"name": "default", "pod": {}}]
        devices["interfaces"] = [{"name": "default", "bridge": {}}]
    spec.setdefault("evictionStrategy", "None")
    return spec


def vcpus_of(spec: Json) -> int:
    cores, sockets, threads = (
        at(spec, f"domain.cpu.{part}") or 1 for part in ("cores", "sockets", "threads")
    )
    return int(cores * sockets * threads)


def _with_machine(spec: Json) -> Json:
    spec.setdefault("architecture", "amd64")
    domain: Json = spec.setdefault("domain", {"devices": {}})
    domain["machine"] = {"type": at(domain, "machine.type") or "q35"}
    domain.setdefault("resources", {})
    return domain
