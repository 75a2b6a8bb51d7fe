import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from tenantry.automation import batch, exit_codes
from tenantry.automation.cli import findings_report, options
from tenantry.automation.cli.findings_report import Section
from tenantry.automation.engine.runner import Runner
from tenantry.clients.cluster_doctor import ClusterDoctor, management_findings
from tenantry.clients.kubernetes import health
from tenantry.clients.kubernetes.client import Kubernetes, management_kubeconfig
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.findings import Finding, Severity, failed, findings_in, unverified
from tenantry.fleet.health.readiness import management_namespace
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant
from tenantry.sites import kind_of
from tenantry.sites.reports import Diagnosis, SiteReport


@click.command()
@options.tenants
@options.fleet
@options.parallel
@options.json
@options.verbose
def doctor(names: tuple[str, ...], folder: Path, parallel: int, as_json: bool) -> None:
    """It changes nothing. It exits 1 if a check fails; one that it could not make is marked unverified."""
    fleet = load_fleet(folder)
    chosen = fleet.names(names)
    sites = findings_report.by_site(fleet, names)

    def examine(name: str) -> SiteReport[Diagnosis]:
        return kind_of(fleet.sites[name]).diagnose(fleet.sites[name], sites[name])

    def section(name: str) -> Section:
        found = findings_report.faults_in_files(fleet, name)
        if tenant := fleet.tenants.get(name):
            of_the_site = examinations[tenant.spec.site]
            on_site = of_the_site.tenants[name]
            # A failure is repeated, since it may be why the tenant is refused.
            said = [each for each in of_the_site.findings if each.severity is not Severity.FAILED]
            found += [each for each in on_site.findings if each not in said]
            found += [*_management(tenant), *_cluster(runner, tenant, on_site)]
        return Section("tenant", name, found)

    with ThreadPoolExecutor(parallel) as pool:
        examinations = dict(zip(sites, pool.map(examine, sites), strict=True))
        runner = batch.runner_or_reason(fleet) if any(sites.values()) else ""
        sections = [Section("site", name, each.findings) for name, each in examinations.items()]
        sections += pool.map(section, chosen)
    if not names:
        sections += findings_report.without_a_file(
            fleet, (name for each in examinations.values() for name in each.live)
        )
    passed = not findings_report.tally(sections)[Severity.FAILED]
    findings_report.show(sections, passed=passed, as_json=as_json)
    sys.exit(exit_codes.OK if passed else exit_codes.FAILED)


def _management(tenant: Tenant[SiteSettings]) -> list[Finding]:
    try:
        if kubeconfig := management_kubeconfig(tenant):
            with Kubernetes(kubeconfig) as management:
                return management_findings(management, management_namespace(tenant.name))
    except TenantryError as error:
        return findings_in(error)
    return []


def _cluster(runner: Runner | str, tenant: Tenant[SiteSettings], on_site: Diagnosis) -> list[Finding]:
    stored = findings_report.stored_or_reason(runner, tenant.name)
    if isinstance(stored, str):
        return [
            failed("state-unreadable", stored),
            unverified("not-checked", "its cluster, without the state"),
        ]
    if moved := findings_report.on_another_site(tenant, stored):
        return moved
    try:
        kubeconfig, talosconfig = map(stored.admin_credential, ("Kubeconfig", "Talosconfig"))
        if kubeconfig and talosconfig and (on_site.is_live or stored.nodes):
            with health.health_checker(kubeconfig, management_kubeconfig(tenant)) as clusters:
                return ClusterDoctor(tenant, clusters, talosconfig, on_site).findings(stored.intended_nodes)
    except TenantryError as error:
        return [unverified("not-checked", f"its cluster: {error}")]
    if on_site.is_live and stored.ca is None:
        return [
            failed(
                "state-missing",
                "it is live, but the state does not hold it; see docs/troubleshooting.md",
            )
        ]
    routes = "the routes to its subnet, and its gateway, DNS, NTP and registries, until it has nodes"
    return [unverified("not-checked", f"{routes}. `tenantry site-setup {tenant.name}` lists them")]
