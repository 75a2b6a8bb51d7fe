"""Finds what a run must not touch. Pulumi's plugin applies and deletes by name, whoever made the object."""

import re
from collections.abc import Collection, Iterator

from tenantry.fleet.findings import Finding, failed
from tenantry.sites.cloud.plan.marks import TENANT
from tenantry.sites.kubevirt.plan import access, boundary, objects
from tenantry.sites.kubevirt.plan.objects import Kind, is_being_deleted, is_own, namespace_of
from tenantry.sites.kubevirt.plan.snapshot import Contents


def check_namespace(contents: Contents) -> Iterator[Finding]:
    tenant, namespace = contents.tenant, namespace_of(contents.tenant)
    if contents.is_foreign:
        yield failed(
            "object-unmarked",
            f"the namespace {namespace} lacks its label. If it is another's, give the tenant another name; "
            "otherwise have the host cluster's administrator run this",
            f"kubectl label namespace {namespace} {TENANT}={tenant}",
        )
    elif contents.namespace and contents.record and is_being_deleted(contents.namespace):
        yield failed("namespace-deleted", f"someone is deleting {namespace}; run again once it is gone")


def check_names(contents: Contents) -> Iterator[Finding]:
    """Finds each object that lacks the label, but has a name that some run of the tenant may have given."""
    tenant, namespace = contents.tenant, namespace_of(contents.tenant)
    for kind in objects.DECLARED:
        for name, row in sorted(contents.every(kind).items()):
            if not is_own(row, tenant) and _could_be_own(tenant, kind, name):
                yield failed(
                    "object-unmarked",
                    f"{kind.name} {namespace}/{name} has one of its names, but not its label. If it is "
                    "another's, move it out of the namespace; otherwise run this",
                    f"kubectl -n {namespace} label {kind.plural} {name} {TENANT}={tenant}",
                )


def check_volumes(contents: Contents, *, may_adopt: bool) -> Iterator[Finding]:
    tenant = contents.tenant
    if contents.volumes and not (contents.record or contents.vms or may_adopt):
        yield failed(
            "volumes-kept",
            f"its namespace has volumes that an earlier {tenant} left; let it have them by setting the "
            f"site's `tenants.{tenant}.adoptVolumes`, or delete them with this",
            f"tenantry destroy {tenant} --delete-volumes",
        )


def absent(contents: Contents, names: Collection[tuple[Kind, str]]) -> set[tuple[Kind, str]]:
    """Returns those of these objects that are proven not to exist."""

    def is_absent(kind: Kind, name: str) -> bool:
        if kind in contents.rows or contents.namespace is None:
            return name not in contents.every(kind)
        # Secrets cannot always be listed. Kubernetes deletes a token with its account.
        role, _, generation = name.partition("-token-")
        return role in access.RULES and generation.isdecimal() and role not in contents.every(objects.ACCOUNT)

    return {each for each in names if is_absent(*each)}


def unwanted(contents: Contents, names: Collection[tuple[Kind, str]]) -> Iterator[tuple[Kind, str]]:
    """Yields each object that has the label and one of Tenantry's names, but is not among these."""
    for kind in objects.DECLARED:
        for name in sorted(contents.own(kind)):
            if (kind, name) not in names and _could_be_own(contents.tenant, kind, name):
                yield kind, name


def _could_be_own(tenant: str, kind: Kind, name: str) -> bool:
    node, role = rf"{tenant}-.+-\d+", "|".join(access.RULES)
    patterns = {
        objects.VM: node,
        objects.SERVICE: node,
        objects.SECRET: rf"{node}|({role})-token-\d+",
        objects.POLICY: f"{boundary.ISOLATION}|{boundary.CONTROL_PLANE}",
        objects.QUOTA: boundary.QUOTA_NAME,
    }
    return re.fullmatch(patterns.get(kind, role), name) is not None
