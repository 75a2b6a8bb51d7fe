"""Readies a cluster for Helm to install or upgrade an add-on, where Helm alone would fail or do less.

Each step reads before it writes, so it can be repeated.
"""

from collections.abc import Sequence

from tenantry.clients.helm import releases
from tenantry.clients.helm.keeping import BUILT_IN_NAMESPACES, KEPT, is_kept, mark_as_kept, namespace_named
from tenantry.clients.helm.records import Record
from tenantry.clients.helm.release_health import shortfall
from tenantry.clients.helm.releases import ReleaseId
from tenantry.clients.kubernetes.objects import Json, one_line
from tenantry.clients.kubernetes.plain_objects import PlainObjects
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.plan import helm_values, manifests
from tenantry.fleet.plan.manifests import Manifest
from tenantry.fleet.schema.add_ons import Installation, merged

_POD_SECURITY = "tenantry/pod-security"


def prepare(api: PlainObjects, wanted: Installation, objects: Sequence[Manifest]) -> None:
    """`objects` are its manifests, with their secrets. Raises a `TemporaryError` until Helm may start."""
    release = ReleaseId(wanted.namespace, wanted.name)
    records = releases.records_of(api, release)
    deployed = next((each for each in records if each.is_deployed), None)
    if wanted.chart and not helm_values.split(wanted.values).sent:
        # An upgrade that is given no values takes those of the last revision.
        for record in records:
            releases.rewrite(api, record, record.without_values())
    if wanted.chart and not deployed and wanted.namespace not in BUILT_IN_NAMESPACES:
        _offer_namespace(api, release)
    changed = [each for each in objects if not (deployed and deployed.prints(each))]
    _hand_over(api, release, changed)
    if not wanted.chart:
        # Only now, since a definition that was just applied may have ended a version.
        _follow_served_versions(api, records, objects)
    if wanted.pod_security:
        _retry_refused_pods(api, release, wanted.pod_security)


def restore_deleted(api: PlainObjects, installed: Installation) -> None:
    """Makes again what was deleted by hand from a release of manifests. A refresh does not notice that."""
    release = ReleaseId(installed.namespace, installed.name)
    deployed = next((each for each in releases.records_of(api, release) if each.is_deployed), None)
    for manifest in installed.manifests:
        owned = release.owning(manifest)
        # An object that Helm's record lacks would outlast the release.
        is_deleted = deployed and deployed.prints(manifest) and api.get(owned) is None
        if is_deleted and not api.try_to_apply(owned):
            raise TenantryError(
                f"{manifest['kind']} {manifests.name_of(manifest)} was deleted, and the cluster refuses to "
                "make it again. Check its admission policies and quotas."
            )


def _offer_namespace(api: PlainObjects, release: ReleaseId) -> None:
    """Lets a chart hold the Namespace that it is installed in. Helm would create that twice, and fail."""
    namespace = namespace_named(release.namespace)
    marks = {"metadata": merged(release.marks, {"annotations": KEPT})}
    if (live := api.get(namespace)) is None:
        # Helm gives this label to a namespace that it creates.
        api.create(merged(merged(namespace, marks), {"metadata": {"labels": {"name": release.namespace}}}))
    elif _is_free(api, live, release):
        api.patch(namespace, marks)


def _hand_over(api: PlainObjects, release: ReleaseId, objects: Sequence[Manifest]) -> None:
    """Applies, as the release's own, the objects that Helm would not adopt or must find already there.

    An object that the API refuses, or that another release holds, is left for Helm to report.
    """
    kinds = set(map(manifests.kind_of, objects))
    awaited = []
    for manifest in objects:
        is_used_definition = manifests.kind_defined_by(manifest) in kinds
        if _take(api, release, manifest, is_used_definition) and is_used_definition:
            awaited += _versions_served(manifest)
    api.forget_kinds()
    if missing := [each["kind"] for each in awaited if not api.serves(each)]:
        raise TemporaryError(f"the API does not serve {one_line(missing[0])}: check its definition")


def _take(api: PlainObjects, release: ReleaseId, manifest: Manifest, is_needed_first: bool) -> bool:
    """Returns whether it applied the object."""
    owned = release.owning(manifest)
    live, is_namespace = api.get(owned), manifests.is_namespace(manifest)
    is_home = is_namespace and manifests.name_of(manifest) == release.namespace
    if live is None:
        is_due = is_needed_first or is_home
    elif _is_free(api, live, release):
        mark_as_kept(api, live)
        api.patch(live, {"metadata": release.marks})
        # Helm's own patch of a custom resource has only what differs between two of its revisions.
        is_due = True
    else:
        # Once applied, a Namespace's label outlasts a `podSecurity` that goes in the same run.
        is_due = releases.owner_of(live) == release and (is_needed_first or is_namespace)
    is_applied = is_due and api.try_to_apply(owned)
    if is_applied and is_home:
        mark_as_kept(api, owned)
    return is_applied


def _is_free(api: PlainObjects, live: Json, release: ReleaseId) -> bool:
    """Says whether the release may take over an object that is not its own."""
    if (owner := releases.owner_of(live)) in (None, release):
        return owner is None
    records = releases.records_of(api, owner)
    if is_kept(live):
        # It keeps the marks of a release that has dropped it, or that was only offered it.
        return not any(each.holds(live) for each in records)
    return not records


def _follow_served_versions(
    api: PlainObjects, records: Sequence[Record], objects: Sequence[Manifest]
) -> None:
    """Lets manifests leave a version that the API has dropped. It asks only about those no longer in use."""
    in_use = {(str(each["apiVersion"]), str(each["kind"])) for each in objects}

    def version_of(written: Json) -> str | None:
        version: str = written["apiVersion"]
        return version if (version, written["kind"]) in in_use else api.served_version(written)

    for record in records:
        releases.rewrite(api, record, record.as_served(version_of))


def _versions_served(definition: Manifest) -> list[Json]:
    spec = definition["spec"]
    return [
        {"apiVersion": f"{spec['group']}/{each['name']}", "kind": spec["names"]["kind"]}
        for each in spec["versions"]
        if each.get("served")
    ]


def _retry_refused_pods(api: PlainObjects, release: ReleaseId, level: str) -> None:
    """A controller whose pods were refused tries again after up to 17 minutes, or once its object changes."""
    for kind in ("DaemonSet", "Deployment", "StatefulSet"):
        for live in releases.managed_objects(api, "apps/v1", kind):
            if releases.owner_of(live) == release and shortfall(live):
                api.patch(live, {"metadata": {"annotations": {_POD_SECURITY: level}}})
