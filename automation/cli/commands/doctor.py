import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import click

from tenantry.automation import batch, exit_codes
from tenantry.automation.cli import findings_report, options
from tenantry.automation.cli.findings_report import FindingsSection
from tenantry.automation.engine import dns_records
from tenantry.automation.engine.state.stored import StoredStack
from tenantry.clients import tenant_secrets
from tenantry.clients.cluster_doctor import ClusterDoctor, add_on_findings, management_findings
from tenantry.clients.hosted.doctor import HostedDoctor
from tenantry.clients.hosted.management import hosting_findings
from tenantry.clients.kubernetes import health
from tenantry.clients.kubernetes.client import management_kubeconfig
from tenantry.clients.kubernetes.plain_objects import PlainObjects
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.findings import Finding, Severity, failed, failures, findings_in, unverified
from tenantry.fleet.loading.fleet import Fleet, load_fleet
from tenantry.fleet.plan.hosted import refusals
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant
from tenantry.sites import kind_of
from tenantry.sites.reports import Diagnosis, SiteReport
from tenantry.sites.state import OutdatedStateError, refuse_outdated_state


@click.command()
@options.tenants
@options.fleet
@options.parallel
@options.json
@options.verbose
def doctor(names: tuple[str, ...], folder: Path, parallel: int, as_json: bool) -> None:
    """This command changes nothing, and exits 1 if a check fails.

    A check that could not be made is marked unverified.
    """
    sections = examine(load_fleet(folder), names, parallel)
    passed = not findings_report.tally(sections)[Severity.FAILED]
    findings_report.show(sections, passed=passed, as_json=as_json)
    sys.exit(exit_codes.OK if passed else exit_codes.FAILED)


def examine(fleet: Fleet, names: Sequence[str], parallel: int) -> list[FindingsSection]:
    """Checks the named tenants and their sites. Without names, it checks the whole fleet."""
    chosen = fleet.names(names)
    sites = findings_report.tenants_by_site(fleet, names)
    tenants = {tenant.name: tenant for each in sites.values() for tenant in each}

    def diagnose_site(name: str) -> SiteReport[Diagnosis]:
        return kind_of(fleet.sites[name]).diagnose(fleet.sites[name], sites[name])

    def section(name: str) -> FindingsSection:
        found = findings_report.file_findings(fleet, name)
        if tenant := tenants.get(name):
            site_report = site_reports[tenant.spec.site]
            on_site = site_report.tenants[name]
            # Of the site's findings only failures are repeated, since they may be why the tenant is refused.
            already_shown = [each for each in site_report.findings if each.severity is not Severity.FAILED]
            found += [each for each in on_site.findings if each not in already_shown]
            values, unreadable = tenant_secrets.read(tenant)
            found += [each for error in unreadable for each in findings_in(error)]
            found += _check_management(tenant)
            # The cluster's events may quote a secret.
            conceal = tenant_secrets.concealer(values)
            stored = findings_report.stored_or_reason(runner, name)
            found += () if isinstance(stored, str) else dns_records.findings(tenant, stored)
            in_cluster = _check_cluster(stored, tenant, on_site)
            found += [replace(each, message=conceal(each.message)) for each in in_cluster]
        return FindingsSection("tenant", name, found)

    with ThreadPoolExecutor(parallel) as pool:
        site_reports = dict(zip(sites, pool.map(diagnose_site, sites), strict=True))
        runner = batch.runner_or_reason(fleet) if any(sites.values()) else ""
        sections = [FindingsSection("site", name, each.findings) for name, each in site_reports.items()]
        sections += pool.map(section, chosen)
    if not names:
        sections += findings_report.orphan_sections(
            fleet, (name for each in site_reports.values() for name in each.live)
        )
    return sections


def _check_management(tenant: Tenant[SiteSettings]) -> list[Finding]:
    """Checks the management cluster, if the tenant has controllers or is hosted."""
    try:
        if kubeconfig := management_kubeconfig(tenant):
            with PlainObjects(kubeconfig) as management:
                found = management_findings(management, tenant)
                may_host = tenant.is_hosted and not failures(found)
                return [*found, *(hosting_findings(management, tenant) if may_host else ())]
    except TenantryError as error:
        return findings_in(error)
    return []


def _check_cluster(
    stored: StoredStack | str, tenant: Tenant[SiteSettings], on_site: Diagnosis
) -> list[Finding]:
    """Checks the tenant's state and its live cluster, or says why it could not."""
    if isinstance(stored, str):
        return [
            failed("state-unreadable", stored),
            unverified("not-checked", "its cluster, without the state"),
        ]
    if moved := findings_report.check_site_unchanged(tenant, stored):
        return moved
    try:
        if stored.ca:
            refuse_outdated_state(tenant.name, stored.serial, on_site.serial)
    except OutdatedStateError as error:
        return [failed("state-outdated", str(error)), unverified("not-checked", "its cluster, by this state")]
    if stored.was_hosted not in (None, tenant.is_hosted):
        return [
            failed("cannot-change", str(refusals.refused_switch(tenant.name, was_hosted=stored.is_hosted)))
        ]
    return [*_check_hosted(stored, tenant), *_check_nodes(stored, tenant, on_site)]


def _check_hosted(stored: StoredStack, tenant: Tenant[SiteSettings]) -> list[Finding]:
    if not (stored.hosted_address and stored.secrets):
        return []
    kubeconfig = stored.admin_credential("Kubeconfig")
    return HostedDoctor(tenant, stored.secrets, stored.hosted_address, kubeconfig).findings()


def _check_nodes(stored: StoredStack, tenant: Tenant[SiteSettings], on_site: Diagnosis) -> list[Finding]:
    try:
        kubeconfig, talosconfig = map(stored.admin_credential, ("Kubeconfig", "Talosconfig"))
        if kubeconfig and talosconfig and (on_site.is_live or stored.is_bootstrapped):
            with health.health_checker(kubeconfig, management_kubeconfig(tenant)) as health_checker:
                examiner = ClusterDoctor(tenant, health_checker, talosconfig, on_site, tenant.is_hosted)
                found = examiner.findings(stored.intended_nodes)
            is_reachable = all(each.code != "api-unreachable" for each in found)
            return [*found, *(add_on_findings(tenant, kubeconfig) if is_reachable else ())]
    except TenantryError as error:
        return [unverified("not-checked", f"its cluster: {error}")]
    if on_site.is_live and stored.ca is None:
        return [
            failed(
                "state-missing",
                "it is live, but the state does not hold it; if the backend is the right one, run "
                f"`tenantry recover {tenant.name}`",
            )
        ]
    routes = "its routes, DNS, NTP and registries, until it has nodes"
    return [unverified("not-checked", f"{routes}. `tenantry site-setup {tenant.name}` lists them")]
