import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import click

from tenantry.automation import batch, exit_codes
from tenantry.automation.cli import findings_report, options
from tenantry.automation.cli.findings_report import FindingsSection
from tenantry.automation.engine.state.stored import StoredStack
from tenantry.clients import secrets, site_environment
from tenantry.clients.hosted.audit import audit_control_plane
from tenantry.clients.kubernetes.client import management_kubeconfig
from tenantry.clients.kubernetes.credential_search import CredentialSearch
from tenantry.fleet.errors import InputError
from tenantry.fleet.findings import Finding, Severity, failed, unverified
from tenantry.fleet.loading.fleet import Fleet, load_fleet
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant
from tenantry.sites import kind_of
from tenantry.sites.reports import Audit


@click.command()
@options.tenants
@options.fleet
@options.parallel
@options.json
@options.verbose
def audit(names: tuple[str, ...], folder: Path, parallel: int, as_json: bool) -> None:
    """This command exits 1 if it finds a leak, or if it could not check everything.

    It changes nothing, apart from running three short-lived pods beside each hosted control plane.
    """
    fleet = load_fleet(folder)
    chosen = fleet.names(names)
    sites = findings_report.tenants_by_site(fleet, names)
    reports = {name: kind_of(fleet.sites[name]).audit(fleet.sites[name], sites[name]) for name in sites}
    audits = {each.name: reports[name].tenants[each.name] for name in sites for each in sites[name]}
    runner = batch.runner_or_reason(fleet) if audits else ""
    with ThreadPoolExecutor(parallel) as pool:
        stacks = dict(
            zip(
                audits,
                pool.map(lambda name: findings_report.stored_or_reason(runner, name), audits),
                strict=True,
            )
        )
        credential_search = _credential_search(
            fleet, [each for each in stacks.values() if isinstance(each, StoredStack)]
        )

        def section(name: str) -> FindingsSection:
            if name not in audits:
                return FindingsSection("tenant", name, findings_report.file_findings(fleet, name))
            in_cluster = _audit_cluster(fleet.tenants[name], audits[name], stacks[name], credential_search)
            findings, tags = [*audits[name].findings, *in_cluster], fleet.tenants[name].settings.tags
            return FindingsSection("tenant", name, findings, audits[name].reach, tags)

        tenant_sections = list(pool.map(section, chosen))
    sections = [
        FindingsSection("site", name, each.findings) for name, each in reports.items() if each.findings
    ]
    sections += tenant_sections
    if not names:
        sections += findings_report.orphan_sections(
            fleet, (name for report in reports.values() for name in report.live)
        )
    counts = findings_report.tally(sections)
    passed = not (counts[Severity.FAILED] or counts[Severity.UNVERIFIED])
    findings_report.show(sections, passed=passed, as_json=as_json)
    sys.exit(exit_codes.OK if passed else exit_codes.FAILED)


def _credential_search(fleet: Fleet, stacks: list[StoredStack]) -> CredentialSearch:
    """Returns a search for every site credential and controller token that can be read here."""
    site_secrets: dict[str, str] = {}
    # A tenant's own credential is also that of its controllers, so the management cluster may hold it.
    tokens, kubeconfig = {}, None
    for name, site in fleet.sites.items():
        credentials = kind_of(site).credentials(site)
        for reference in site_environment.every_secret(site):
            with suppress(InputError):  # A CI job may be given only one site's secret.
                secret = credentials.secret_part(secrets.resolve(reference, "a secret"))
                if reference in credentials.secrets:
                    site_secrets[secret] = f"the credential of site {name}"
                else:
                    tokens[secret] = f"the credential in {reference}"
        for secret, tenant in credentials.secrets_in_files().items():
            (tokens if tenant else site_secrets)[secret] = f"the login of {tenant or f'site {name}'}"
    for domain, zone in fleet.file.dns_zones.items():
        with suppress(InputError):
            site_secrets[secrets.resolve(zone.credential, "a secret")] = f"the credential of zone {domain}"
    with suppress(InputError):
        kubeconfig = next(filter(None, map(management_kubeconfig, fleet.tenants.values())), None)
    tokens |= {
        secret: f"the secret of {token}" for stack in stacks for token, secret in stack.on_site.tokens.items()
    }
    return CredentialSearch(site_secrets, tokens, kubeconfig)


def _audit_cluster(
    tenant: Tenant[SiteSettings],
    on_site: Audit,
    stack: StoredStack | str,
    credential_search: CredentialSearch,
) -> list[Finding]:
    """Searches the tenant's cluster for credentials, or says why it could not."""
    if isinstance(stack, str):
        return [unverified("not-checked", f"its state and its cluster: {stack}")]
    if moved := findings_report.check_site_unchanged(tenant, stack):
        return moved
    if stack.is_hosted and not tenant.is_hosted:
        return [failed("cannot-change", "it is hosted, and was not checked; put `controlPlane.hosted` back")]
    if not (on_site.is_live or stack.hosted_address):
        return []
    hosted = audit_control_plane(tenant, credential_search) if tenant.is_hosted else []
    if kubeconfig := stack.admin_credential("Kubeconfig"):
        return [*hosted, *credential_search.search(kubeconfig, on_site.granted)]
    remedy = f"if that is lost, run `tenantry recover {tenant.name}`"
    return [*hosted, unverified("not-checked", f"its cluster: the state has no kubeconfig for it; {remedy}")]
