import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from automation import batch, checkup, exit_codes, options
from automation.checkup import Section
from automation.runner import Runner
from clients import health
from clients.diagnosing import Diagnostician, management_findings
from clients.kubernetes import Kubernetes, management_kubeconfig
from clients.sites import SiteReport, TenantFindings, client_for
from fleet.errors import TenantryError
from fleet.findings import Finding, Verdict, failed, findings_in, unverified
from fleet.loading import load_fleet
from fleet.readiness import management_namespace
from fleet.sites import Site
from fleet.tenant import Tenant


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
    sites = checkup.by_site(fleet, names)

    def examine(name: str) -> SiteReport[TenantFindings]:
        return client_for(fleet.sites[name]).examine(fleet.sites[name], sites[name])

    def section(name: str) -> Section:
        found = checkup.faults_in_files(fleet, name)
        if tenant := fleet.tenants.get(name):
            of_the_site = examinations[tenant.spec.site]
            on_site = of_the_site.tenants[name]
            # A failure is repeated, since it may be why the tenant is refused.
            said = [each for each in of_the_site.findings if each.verdict is not Verdict.FAILED]
            found += [each for each in on_site.findings if each not in said]
            found += [*_management(tenant), *_cluster(runner, tenant, on_site)]
        return Section("tenant", name, found)

    with ThreadPoolExecutor(parallel) as pool:
        examinations = dict(zip(sites, pool.map(examine, sites), strict=True))
        runner = batch.runner_or_reason(fleet) if any(sites.values()) else ""
        sections = [Section("site", name, each.findings) for name, each in examinations.items()]
        sections += pool.map(section, chosen)
    if not names:
        sections += checkup.without_a_file(
            fleet, (name for each in examinations.values() for name in each.live)
        )
    passed = not checkup.tally(sections)[Verdict.FAILED]
    checkup.show(sections, passed=passed, as_json=as_json)
    sys.exit(exit_codes.OK if passed else exit_codes.FAILED)


def _management(tenant: Tenant[Site]) -> list[Finding]:
    try:
        if kubeconfig := management_kubeconfig(tenant):
            with Kubernetes(kubeconfig) as management:
                return management_findings(management, management_namespace(tenant.name))
    except TenantryError as error:
        return findings_in(error)
    return []


def _cluster(runner: Runner | str, tenant: Tenant[Site], on_site: TenantFindings) -> list[Finding]:
    stored = checkup.stored_or_reason(runner, tenant.name)
    if isinstance(stored, str):
        return [
            failed("state-unreadable", stored),
            unverified("not-checked", "its cluster, without the state"),
        ]
    if moved := checkup.on_another_site(tenant, stored):
        return moved
    try:
        kubeconfig, talosconfig = map(stored.admin_credential, ("Kubeconfig", "Talosconfig"))
        if kubeconfig and talosconfig and (on_site.is_live or stored.nodes):
            with health.inspector(kubeconfig, management_kubeconfig(tenant)) as clusters:
                return Diagnostician(tenant, clusters, talosconfig, on_site).findings(stored.intended_nodes)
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
