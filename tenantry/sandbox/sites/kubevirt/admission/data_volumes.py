"""CDI's rules for a DataVolume, and the fewer that KubeVirt has for the template of one."""

from collections.abc import Iterator
from urllib.parse import urlsplit

from tenantry.sandbox.kubernetes.client import Json
from tenantry.sandbox.kubernetes.quantities import MIB, amount
from tenantry.sandbox.sites.kubevirt.objects import at, claim_name_of

_ACCESS_MODES = "ReadOnlyMany", "ReadWriteMany", "ReadWriteOnce", "ReadWriteOncePod"


def check(volume: Json, before: Json | None, claim: Json | None) -> Iterator[str]:
    """`claim` is the one that has the volume's name already, if any."""
    spec = volume["spec"]
    if before and before["spec"] != spec:
        yield "Cannot update DataVolume Spec"
    elif not before and claim and not _belongs_to_a_data_volume(claim):
        yield f"Destination PVC {claim['metadata']['namespace']}/{claim['metadata']['name']} already exists"
    elif problem := _problem_of_shape(spec):
        yield problem
    else:
        yield from _check_storage(spec)
        if (url := at(spec, "source.http.url")) is not None and urlsplit(url).scheme not in ("http", "https"):
            yield f"spec.source Invalid source URL scheme: {url}"


def check_templates(vm: Json) -> Iterator[str]:
    used = set(map(claim_name_of, at(vm, "spec.template.spec.volumes", ())))
    for index, template in enumerate(vm["spec"].get("dataVolumeTemplates", ())):
        field, own = f"spec.dataVolumeTemplate[{index}]", vm["metadata"]["namespace"]
        if not (name := at(template, "metadata.name")):
            yield f"'name' field must not be empty for DataVolumeTemplate entry {field}.name."
        elif problem := _problem_of_shape(template["spec"]):
            yield problem
        elif name not in used:
            yield f"DataVolumeTemplate entry {field} must be referenced in the VMI template's 'volumes' list"
        elif (namespace := at(template, "metadata.namespace", own)) != own:
            yield f"Embedded DataVolume namespace {namespace} differs from VM namespace {own}"


def _belongs_to_a_data_volume(claim: Json) -> bool:
    return any(each["kind"] == "DataVolume" for each in at(claim, "metadata.ownerReferences", ()))


def _problem_of_shape(spec: Json) -> str | None:
    if not spec.keys() & {"pvc", "storage"}:
        return "Missing Data volume PVC or Storage"
    if spec.keys() >= {"pvc", "storage"}:
        return "Duplicate storage definition, both target storage and target pvc defined"
    is_populated = spec["pvc" if "pvc" in spec else "storage"].keys() & {"dataSource", "dataSourceRef"}
    if len(spec.keys() & {"source", "sourceRef"}) + bool(is_populated) != 1:
        return "Data volume should have either Source, SourceRef, or be externally populated"
    if "source" in spec and len(spec["source"]) != 1:
        return "Multiple dataVolume sources" if spec["source"] else "Missing dataVolume valid source"
    return None


def _check_storage(spec: Json) -> Iterator[str]:
    name, storage = ("PVC", spec["pvc"]) if "pvc" in spec else ("Storage", spec["storage"])
    size, modes = at(storage, "resources.requests.storage"), storage.get("accessModes", [])
    is_clone = "sourceRef" in spec or spec.get("source", {}).keys() & {"pvc", "snapshot"}
    if size is None and (name == "PVC" or not is_clone):
        yield f"{name} size is missing"
    elif size is not None and amount(size) < MIB:
        yield f"{name} size should be at least 1MiB"
    if name == "PVC" and len(modes) != 1:
        yield "PVC multiple accessModes" if modes else "Required value: at least 1 access mode is required"
    for mode in modes:
        if mode not in _ACCESS_MODES:
            yield f'Unsupported value: "{mode}": supported values: {", ".join(_ACCESS_MODES)}'
