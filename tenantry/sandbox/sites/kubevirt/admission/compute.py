"""The rules for a VMI's CPU, memory, machine type and firmware."""

from collections.abc import Iterator

from tenantry.sandbox.kubernetes.client import Json
from tenantry.sandbox.kubernetes.quantities import amount
from tenantry.sandbox.sites.kubevirt.objects import at

_POLICIES = "", "force", "require", "optional", "disable", "forbid"


def check(field: str, domain: Json) -> Iterator[str]:
    yield from _check_resources(f"{field}.resources", domain["resources"])
    yield from _check_cpu(field, domain)
    if not (machine := domain["machine"]["type"]).startswith(("q35", "pc-q35")):
        yield f"{field}.machine.type is not supported: {machine} (allowed values: [q35* pc-q35*])"
    if at(domain, "firmware.bootloader", {}).keys() >= {"bios", "efi"}:
        yield f"{field}.firmware.bootloader has both EFI and BIOS, but they are mutually exclusive."
    has_smm = at(domain, "features.smm") is not None and at(domain, "features.smm.enabled", True)
    if has_secure_boot(domain) and not has_smm:
        yield f"{field} has EFI SecureBoot enabled. SecureBoot requires SMM, which is currently disabled."
    guest, most = amount(at(domain, "memory.guest")), amount(at(domain, "memory.maxGuest"))
    if 0 < most < guest:
        yield "Guest memory is greater than the configured maxGuest memory"
    if page := amount(size := at(domain, "memory.hugepages.pageSize")):
        asked = at(domain, "resources.requests.memory")
        if amount(asked) % page:
            yield f"{field}.resources.requests.memory '{asked}' is not a multiple of the page size '{size}'"


def has_secure_boot(domain: Json) -> bool:
    """EFI has it unless it is switched off."""
    efi = at(domain, "firmware.bootloader.efi")
    return efi is not None and bool(efi.get("secureBoot", True))


def _check_resources(field: str, resources: Json) -> Iterator[str]:
    for name in ("memory", "cpu"):
        request, limit = at(resources, f"requests.{name}"), at(resources, f"limits.{name}")
        for part, quantity in (("requests", request), ("limits", limit)):
            if amount(quantity) < 0:
                yield f"{field}.{part}.{name} '{quantity}': must be greater than or equal to 0."
        if 0 < amount(limit) < amount(request):
            yield f"{field}.requests.{name} '{request}' is greater than {field}.limits.{name} '{limit}'"
    if 0 < amount(memory := at(resources, "requests.memory")) < 10**6:
        yield f"{field}.requests.memory '{memory}': must be greater than or equal to 1M."


def _check_cpu(field: str, domain: Json) -> Iterator[str]:
    cpu = domain["cpu"]
    if 0 < cpu.get("maxSockets", 0) < cpu.get("sockets", 0):
        yield "Number of sockets in CPU topology is greater than the maximum sockets allowed"
    for feature in cpu.get("features", ()):
        if feature.get("policy", "") not in _POLICIES:
            yield f"CPU feature {feature['name']} uses policy {feature['policy']} that is not supported."
    if not cpu.get("dedicatedCpuPlacement"):
        if cpu.get("isolateEmulatorThread"):
            yield "IsolateEmulatorThread should be only set in combination with DedicatedCPUPlacement"
        return
    resources = f"{field}.resources"
    for name in ("memory", "cpu"):
        request, limit = (amount(at(domain, f"resources.{part}.{name}")) for part in ("requests", "limits"))
        if request and limit and request != limit:
            yield f"{resources}.requests.{name} must be equal to {resources}.limits.{name}"
    if amount(at(domain, "resources.requests.cpu")) % 1:
        yield "provided resources CPU requests must be an integer"
    if cpu.get("threads", 1) > 2:
        yield f"Not more than two threads must be provided at {field}.cpu.threads"
