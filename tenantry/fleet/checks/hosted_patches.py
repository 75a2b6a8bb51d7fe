"""Refuses the parts of a hosted tenant's patches that only a control-plane machine would act on.

Under `cluster`, all is refused that is not known to take effect, so a new field of Talos's fails safe.
"""

from collections.abc import Iterator
from typing import Any

from tenantry.fleet.checks.written_patches import WrittenPatch, written_patches
from tenantry.fleet.document import value_in
from tenantry.fleet.findings import Finding, Location, shortened
from tenantry.fleet.plan.hosted.flags import ALLOWED, DELETION
from tenantry.fleet.plan.machine_config import RESERVED_PATHS, value_at
from tenantry.fleet.secret_references import is_reference
from tenantry.fleet.suggestions import suggestion
from tenantry.fleet.tenant import Tenant

_READ_BY_WORKERS = ("clusterName", "discovery")
_OUTSIDE_CLUSTER = (
    "machine.acceptedCAs",
    "machine.controlPlane",
    "machine.features.kubernetesTalosAPIAccess",
)
_VIP_KINDS = ("Layer2VIPConfig", "HCloudVIPConfig")
# The fields that do the job instead, by the last key of the patch.
_INSTEAD = {
    "certSANs": "`endpointNames`",
    "image": "`kubernetes`",
    "resources": "`controlPlane.cpu` and `controlPlane.memory`",
    **dict.fromkeys(("inlineManifests", "extraManifests", "extraManifestHeaders"), "`addOns`"),
}
_NOTHING: tuple[object, ...] = (None, {}, [])


def check_hosted_patches(tenant: Tenant[Any]) -> Iterator[Finding]:
    for patch in written_patches(tenant) if tenant.is_hosted else ():
        for path, problem in _problems(patch):
            if patch.is_a_default:
                problem += (
                    f". {tenant.name} is hosted and gets every patch in `defaults`; "
                    "put this one in a profile for the tenants that are not"
                )
            yield patch.finding(path, problem)


def _problems(patch: WrittenPatch) -> Iterator[tuple[Location, str]]:
    if patch.kind in _VIP_KINDS:
        yield ("kind",), "a hosted control plane has no machine to hold a VIP; remove the patch"
    if patch.kind is not None:
        return
    for path in _OUTSIDE_CLUSTER:
        if value_at(patch.content, path) not in _NOTHING:
            yield _not_taken(tuple(path.split(".")))
    for key in _keys_at(patch, ("cluster",)):
        if key in ALLOWED:
            yield from _server_problems(patch, key)
        elif key == "network":
            yield from (_not_taken(("cluster", key, each)) for each in _keys_at(patch, ("cluster", key)))
        elif key not in _READ_BY_WORKERS:
            yield _not_taken(("cluster", key))


def _keys_at(patch: WrittenPatch, path: tuple[str, ...]) -> list[str]:
    """Lists the keys that set something. Other checks refuse a reserved one, and what is no mapping."""
    fields = value_in(patch.content, path)
    return [
        key
        for key, value in (fields.items() if isinstance(fields, dict) else ())
        if value not in _NOTHING and ".".join((*path, key)) not in RESERVED_PATHS
    ]


def _not_taken(path: tuple[str, ...]) -> tuple[Location, str]:
    remedy = f"remove it, and use {_INSTEAD[path[-1]]}" if path[-1] in _INSTEAD else "remove it"
    return path, f"a hosted control plane does not take this; {remedy}"


def _server_problems(patch: WrittenPatch, server: str) -> Iterator[tuple[Location, str]]:
    path = ("cluster", server)
    yield from (_not_taken((*path, key)) for key in _keys_at(patch, path) if key != "extraArgs")
    flags = value_in(patch.content, (*path, "extraArgs"))
    if not isinstance(value_in(patch.content, path), dict) or not isinstance(flags, dict | None):
        yield path, "write this as {extraArgs: {FLAG: VALUE}}"
    elif flags and patch.location[0] == "pools":
        yield path, "a pool's patches reach only its workers; move this to the tenant's own `patches`"
    else:
        for name, value in (flags or {}).items():
            if problem := _flag_problem(server, name, value):
                yield (*path, "extraArgs", name), problem


def _flag_problem(server: str, name: str, value: object) -> str | None:
    if name.startswith("oidc-"):
        return "a hosted API server does not take this flag; remove it, and use `access.oidc`"
    if (form := ALLOWED[server].get(name)) is None:
        hint = suggestion(shortened(name, 100), ALLOWED[server])
        return f"a hosted control plane takes only a few flags, and not this one; {hint}"
    if is_reference(value):
        return "a pod's flags cannot be kept secret; write the value out"
    return None if value == DELETION or form.accepts(value) else f"must be {form.description}"
