"""Reads the host cluster for `doctor`, `audit` and the readiness gate. Nothing here writes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from tenantry.clients.hosted.endpoint import address_of
from tenantry.clients.kubernetes.client import Kubernetes, management_kubeconfig
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.findings import Finding, failed, findings_in, ok, unverified, warning
from tenantry.sites.cloud.diagnose.servers import not_running
from tenantry.sites.kubevirt.api import snapshots
from tenantry.sites.kubevirt.api.client import HostCluster, connect
from tenantry.sites.kubevirt.diagnose import symptoms
from tenantry.sites.kubevirt.diagnose.alterations import altered
from tenantry.sites.kubevirt.diagnose.audit import audit_tenant
from tenantry.sites.kubevirt.diagnose.inventory import inventory_of
from tenantry.sites.kubevirt.plan import objects, planning, site_checks
from tenantry.sites.kubevirt.plan.model import KubeVirtTenant
from tenantry.sites.kubevirt.plan.snapshot import Contents, Installation, Snapshot
from tenantry.sites.kubevirt.settings import KubeVirtSettings
from tenantry.sites.plans import PlanContext
from tenantry.sites.reports import Audit, Diagnosis, SiteDescription, SiteReport

_UNCHECKED = unverified("not-checked", "its namespace, until the host cluster can be read")


def statuses(connect_to_host: Callable[[], HostCluster], tenant: str) -> dict[str, str]:
    with connect_to_host() as api:
        contents = snapshots.read_vms(api, tenant)
    return {
        name: ": ".join(filter(None, [symptoms.status_of(vm), _cause(name, contents)]))
        for name, vm in contents.vms.items()
    }


def _cause(node: str, contents: Contents) -> str:
    vm = contents.vms[node]
    return "" if vm.is_running or vm.is_switched_off else symptoms.cause_of(vm, contents)


def remedies(tenant: KubeVirtTenant, failure: str) -> list[str]:
    """The rollout sees only that a node does not answer. The host cluster may know why."""
    if any(node in failure for node in tenant.virtual_nodes):
        with suppress(TenantryError), connect(tenant.site) as api:
            found = symptoms.not_started(snapshots.read_vms(api, tenant.name))
            return [f"The host cluster says that {finding}" for node, finding in found if node in failure]
    return []


def diagnose(site: KubeVirtSettings, tenants: Sequence[KubeVirtTenant]) -> SiteReport[Diagnosis]:
    try:
        with connect(site) as api:
            every, classes = snapshots.read_all(api), snapshots.storage_classes(api)
            installation = snapshots.read_installation(api)
            found = [
                ok("connection", f"{api.server} serves KubeVirt and CDI"),
                *site_checks.check_isolation(site, installation, every.values()),
                *_check_credential(api),
            ]
            if not api.allows("create", objects.NAMESPACE):
                problem = "the site's `kubeconfig` can only read; a run needs the provisioner's"
                found.append(failed("privilege-missing", problem))
            server = api.server
    except TenantryError as error:
        return SiteReport(findings_in(error), {each.name: Diagnosis([_UNCHECKED]) for each in tenants})
    # The site's own faults were told once, above.
    faultless = Installation(features=installation.features)
    diagnoses = {
        each.name: _diagnose_tenant(
            each, Snapshot(server, every.get(each.name, Contents(each.name)), classes, faultless)
        )
        for each in tenants
    }
    return SiteReport([*found, *site_checks.check_images(site)], diagnoses, list(inventory_of(every).tenants))


def _check_credential(api: HostCluster) -> Iterator[Finding]:
    if api.allows("list", objects.SECRET):
        problem = (
            "the site's `kubeconfig` can read every Secret of the host cluster; use the one that this makes"
        )
        yield failed("root-credential", problem, site_checks.SETUP_COMMAND)


def _diagnose_tenant(tenant: KubeVirtTenant, snapshot: Snapshot) -> Diagnosis:
    contents = snapshot.contents
    try:
        made = planning.plan(tenant, snapshot, PlanContext())
    except TenantryError as error:
        found = findings_in(error)
    else:
        found = [symptoms.placement_summary(made), *made.warnings]
    live = inventory_of({tenant.name: contents}).tenants.get(tenant.name)
    if live is None:
        return Diagnosis(found, is_live=bool(contents.vms))
    repair = f"tenantry up {tenant.name} --refresh"
    found += [warning("differs-from-files", text, repair) for _, text in altered(tenant, contents)]
    problems = dict(symptoms.not_started(contents)) | dict(not_running(tenant, live.machines))
    return Diagnosis(found, is_live=True, serial=live.serial, machine_problems=problems)


def audit(site: KubeVirtSettings, tenants: Sequence[KubeVirtTenant]) -> SiteReport[Audit]:
    try:
        with connect(site) as api:
            every = snapshots.read_all(api)
            found = [
                *site_checks.check_isolation(site, snapshots.read_installation(api), every.values()),
                *_check_credential(api),
                *_check_enforcement(api, tenants),
            ]
            bindings = [*api.listed(objects.BINDING), *api.listed(objects.CLUSTER_BINDING)]
    except TenantryError as error:
        return SiteReport(findings_in(error), {each.name: Audit([_UNCHECKED]) for each in tenants})
    audits = {}
    for tenant in tenants:
        try:
            audits[tenant.name] = audit_tenant(
                tenant, every.get(tenant.name, Contents(tenant.name)), bindings, address_of(tenant)
            )
        except TenantryError as error:
            audits[tenant.name] = Audit(findings_in(error))
    return SiteReport(found, audits, list(inventory_of(every).tenants))


def _check_enforcement(api: HostCluster, tenants: Sequence[KubeVirtTenant]) -> Iterator[Finding]:
    """Only in the management cluster does a run prove that NetworkPolicies are enforced."""
    with suppress(TenantryError):
        if kubeconfig := next(filter(None, map(management_kubeconfig, tenants)), None):
            # A proxy gives all of its clusters one CA, so only their answers can tell those apart.
            with Kubernetes(kubeconfig) as management:
                if management.uid() == api.uid():
                    return
    problem = "Tenantry runs no pod in the host cluster; check yourself that it enforces NetworkPolicies"
    yield warning("enforcement-unknown", problem)


def describe(site: KubeVirtSettings) -> SiteDescription:
    software = ""
    with suppress(TenantryError), connect(site) as api:
        software = f"KubeVirt on Kubernetes {api.version()}"
    shape = {
        "Nodes' Services": site.talos_service.type,
        "Volume classes": str(len(site.volume_classes)),
        "Image Factory": "its own" if "image_factory" in site.model_fields_set else "the public one",
    }
    return SiteDescription(software, shape, dict.fromkeys(site.tenants, "tenant"))
