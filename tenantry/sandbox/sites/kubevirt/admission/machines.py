"""The rules for a whole VirtualMachine, and for a whole VMI."""

from collections.abc import Collection, Iterator

from tenantry.sandbox.kubernetes.client import Json
from tenantry.sandbox.kubernetes.quantities import amount
from tenantry.sandbox.sites.kubevirt.admission import compute, data_volumes, defaults, disks, networks
from tenantry.sandbox.sites.kubevirt.admission.names import is_dns_label
from tenantry.sandbox.sites.kubevirt.objects import CONTROLLER, at

_RUN_STRATEGIES = "Halted", "Manual", "Always", "RerunOnFailure", "Once"
_EVICTION_STRATEGIES = "None", "LiveMigrate", "LiveMigrateIfPossible", "External"
_DNS_POLICIES = "", "ClusterFirstWithHostNet", "ClusterFirst", "Default", "None"
_RESERVED_LABELS = {
    f"kubevirt.io/{name}"
    for name in (
        *("created-by", "migrationJobUID", "nodeName"),
        *("migrationTargetNodeName", "schedulable", "install-strategy"),
    )
}


def check_vm(vm: Json, user: str, gates: Collection[str]) -> Iterator[str]:
    """A VM that asks for no memory passes. Only its VMI is refused."""
    spec = vm["spec"]
    for name in sorted(spec.keys() & {"instancetype", "preference"}):
        yield f"Failure to find {name}: the sandbox has none"
    yield from _check_metadata(at(spec, "template.metadata", {}), user, gates)
    yield from check_spec("spec.template.spec", spec["template"]["spec"], gates)
    yield from data_volumes.check_templates(vm)
    if spec.keys() >= {"running", "runStrategy"}:
        yield "Running and RunStrategy are mutually exclusive."
    elif "running" not in spec and spec.get("runStrategy") not in _RUN_STRATEGIES:
        strategy = spec.get("runStrategy")
        yield "RunStrategy must be specified" if strategy is None else f"Invalid RunStrategy ({strategy})"


def check_vmi(vmi: Json, before: Json | None, user: str, gates: Collection[str]) -> Iterator[str]:
    if before:
        if user != CONTROLLER and vmi["spec"] != before["spec"]:
            yield "update of VMI object is restricted"
        return
    yield from _check_metadata(vmi["metadata"], user, gates)
    yield from check_spec("spec", vmi["spec"], gates)
    domain = vmi["spec"]["domain"]
    if not (amount(at(domain, "resources.requests.memory")) or at(domain, "memory.hugepages")):
        yield (
            "no memory requested, at least one of 'spec.domain.memory.guest', "
            "'spec.domain.memory.hugepages.size' or 'spec.domain.resources.requests.memory' must be set"
        )


def check_spec(field: str, spec: Json, gates: Collection[str]) -> Iterator[str]:
    spec = defaults.for_vmi(spec)
    if (hostname := spec.get("hostname")) and not is_dns_label(hostname):
        yield f"{field}.hostname does not conform to the kubernetes DNS_LABEL rules"
    yield from compute.check(f"{field}.domain", spec["domain"])
    yield from disks.check(field, spec, gates)
    yield from networks.check(field, spec)
    if spec["evictionStrategy"] not in _EVICTION_STRATEGIES:
        yield f"{field}.evictionStrategy is set with an unrecognized option: {spec['evictionStrategy']}"
    if spec.get("startStrategy", "Paused") != "Paused":
        yield f"{field}.startStrategy is set with an unrecognized option: {spec['startStrategy']}"
    if spec["architecture"] != "amd64" and "MultiArchitecture" not in gates:
        yield f"MultiArchitecture feature gate is not enabled, invalid entry {field}.architecture"
    if at(spec, "domain.devices.hostDevices") and "HostDevices" not in gates:
        yield "Host Devices feature gate is not enabled in kubevirt-config"
    yield from _check_dns(spec.get("dnsPolicy", ""), at(spec, "dnsConfig.nameservers", []))


def _check_metadata(metadata: Json, user: str, gates: Collection[str]) -> Iterator[str]:
    if user != CONTROLLER and at(metadata, "labels", {}).keys() & _RESERVED_LABELS:
        yield "creation of the following reserved kubevirt.io/ labels on a VMI object is prohibited"
    if "hooks.kubevirt.io/hookSidecars" in at(metadata, "annotations", {}) and "Sidecar" not in gates:
        yield "sidecar feature gate is not enabled in kubevirt-config"


def _check_dns(policy: str, nameservers: list[str]) -> Iterator[str]:
    if policy not in _DNS_POLICIES:
        yield f"DNSPolicy: {policy} is not supported"
    if policy == "None" and not nameservers:
        yield "must provide at least one DNS nameserver when `dnsPolicy` is None"
    if len(nameservers) > 3:
        yield f"must not have more than 3 nameservers: {nameservers}"
