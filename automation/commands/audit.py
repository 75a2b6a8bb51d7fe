import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import click

from automation import batch, checkup, exit_codes, options
from automation.checkup import Section
from automation.runner import Runner
from automation.stored import StoredStack
from clients import secrets
from clients.searching import search
from clients.sites import client_for
from fleet.errors import InputError, TenantryError
from fleet.findings import Finding, Verdict, unverified
from fleet.loading import Fleet, load_fleet
from fleet.values import SecretRef


@click.command()
@options.tenants
@options.fleet
@options.parallel
@options.json
@options.verbose
def audit(names: tuple[str, ...], folder: Path, parallel: int, as_json: bool) -> None:
    """It changes nothing. It exits 1 on a leak, and also if it could not check everything."""
    fleet = load_fleet(folder)
    chosen = fleet.names(names)
    sites = checkup.by_site(fleet, names)
    reports = {name: client_for(fleet.sites[name]).audit(fleet.sites[name], sites[name]) for name in sites}
    audits = {each.name: reports[name].tenants[each.name] for name in sites for each in sites[name]}
    live = [name for name, found in audits.items() if found.is_live]
    runner = batch.runner_or_reason(fleet) if live else ""
    with ThreadPoolExecutor(parallel) as pool:
        stacks = dict(zip(live, pool.map(lambda name: _stored(runner, name), live), strict=True))
        known = _secrets(fleet, [each for each in stacks.values() if isinstance(each, StoredStack)])
        searches = dict(zip(live, pool.map(lambda name: _searched(stacks[name], known), live), strict=True))
    sections = [
        Section("tenant", name, [*audits[name].findings, *searches.get(name, ())], audits[name].reach)
        if name in audits
        else Section("tenant", name, checkup.faults_in_files(fleet, name))
        for name in chosen
    ]
    sections[:0] = [
        Section("site", name, report.findings) for name, report in reports.items() if report.findings
    ]
    if not names:
        sections += checkup.without_a_file(
            fleet, (name for report in reports.values() for name in report.live)
        )
    counts = checkup.tally(sections)
    passed = not (counts[Verdict.FAILED] or counts[Verdict.UNVERIFIED])
    checkup.show(sections, passed=passed, as_json=as_json)
    sys.exit(exit_codes.OK if passed else exit_codes.FAILED)


def _stored(runner: Runner | str, name: str) -> StoredStack | str:
    """Or why it cannot be had."""
    if isinstance(runner, str):
        return runner
    try:
        stored = runner.stored(runner.fleet.tenant(name))
    except TenantryError as error:
        return str(error)
    return stored if stored.admin_credential("Kubeconfig") else f"{runner.state} has no kubeconfig for it"


def _secrets(fleet: Fleet, stacks: list[StoredStack]) -> dict[str, str]:
    """What each is, by its value."""
    known = {secret: f"the secret of {token}" for stack in stacks for token, secret in stack.tokens.items()}
    for name, site in fleet.sites.items():
        for reference in (each for each in site.environment().values() if isinstance(each, SecretRef)):
            with suppress(InputError):  # a job may be given one site's secret alone
                known[site.secret_part(secrets.resolve(reference, "a secret"))] = (
                    f"the credential of site {name}"
                )
    return known


def _searched(stack: StoredStack | str, known: dict[str, str]) -> list[Finding]:
    if isinstance(stack, str):
        return [unverified("not-checked", f"whether its cluster holds a credential: {stack}")]
    return search(stack.admin_credential("Kubeconfig") or "", known)
