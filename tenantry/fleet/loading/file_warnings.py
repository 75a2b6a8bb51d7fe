"""Warns about what is valid in a fleet but probably a mistake. Warnings block nothing."""

import os
from collections.abc import Iterator
from dataclasses import replace

from tenantry.fleet import sops_files
from tenantry.fleet.checks import secret_warnings
from tenantry.fleet.checks.hosting import HOSTING, hosting_warnings
from tenantry.fleet.checks.node_warnings import node_warnings
from tenantry.fleet.findings import Finding, Location, Severity, invalid_file, shortened
from tenantry.fleet.loading.fleet import Fleet
from tenantry.fleet.loading.profile_warnings import profile_warnings
from tenantry.fleet.loading.regular_files import SUFFIXES
from tenantry.fleet.schema.secrets import Grantees
from tenantry.fleet.schema.state import backend_problem
from tenantry.fleet.suggestions import suggestion
from tenantry.sites import kind_of

_IGNORED_SUFFIXES = (".md", ".orig", ".bak", ".swp")


def find_warnings(fleet: Fleet) -> list[Finding]:
    findings = [
        *_unread_files(fleet),
        *_dangling_references(fleet),
        *_backend_warnings(fleet),
        *_site_warnings(fleet),
        *_runner_warnings(fleet),
        *_secret_warnings(fleet),
        *_grantee_warnings(fleet),
        *_hosting_warnings(fleet),
        *profile_warnings(fleet),
        # A patch in the defaults is every tenant's.
        *{each for tenant in fleet.tenants.values() for each in node_warnings(tenant)},
    ]
    return sorted(replace(finding, severity=Severity.WARNING) for finding in findings)


def _unread_files(fleet: Fleet) -> Iterator[Finding]:
    for path in (fleet.folder / "tenants").glob("*"):
        is_deliberate = path.name.startswith((".", "README", "CODEOWNERS", "OWNERS")) or path.name.endswith(
            "~"
        )
        if not (is_deliberate or path.suffix.lower() in (*SUFFIXES, *_IGNORED_SUFFIXES)):
            is_folder = not path.is_symlink() and path.is_dir()
            remedy = "move its files up" if is_folder else f"name it {path.name.partition('.')[0]}.yaml"
            yield invalid_file(path, f"this is not read; if it is meant to be, {remedy}")
    for path in fleet.folder.glob("*"):
        if path.suffix.lower() in SUFFIXES and path.stem != "fleet" and not path.name.startswith("."):
            yield invalid_file(path, "this is not read; if it is a tenant's, move it into tenants/")


def _dangling_references(fleet: Fleet) -> Iterator[Finding]:
    names = fleet.names()
    for name, site in fleet.sites.items():
        # Path.is_file raises if the name is too long.
        if (ca := kind_of(site).credentials(site).ca_file) and not os.path.isfile(ca):  # noqa: PTH113
            yield fleet.document.finding(
                ("sites", name, "caFile"), f"there is no file {shortened(str(ca), 400)}; `up` will need it"
            )
        for location, tenant in kind_of(site).tenants_named(site):
            if tenant not in names:
                message = f"there is no tenant file {tenant}.yaml yet; {suggestion(tenant, names)}"
                yield fleet.document.finding(("sites", name, *location), message)
            elif tenant in fleet.tenants and (home := fleet.tenants[tenant].spec.site) != name:
                message = f"{tenant} is on site {home}, so this has no effect; see docs/isolation.md"
                yield fleet.document.finding(("sites", name, *location), message)


def _backend_warnings(fleet: Fleet) -> Iterator[Finding]:
    if (backend := fleet.file.state.backend) and (problem := backend_problem(backend)):
        yield fleet.document.finding(("state", "backend"), problem)
    if problem := fleet.file.state.backups_problem(fleet.file.backups):
        yield fleet.document.finding(("state", "secretsProvider"), problem)


def _secret_warnings(fleet: Fleet) -> Iterator[Finding]:
    yield from secret_warnings.of_defaults(fleet.document)
    # A profile is several tenants'.
    yield from {
        each for tenant in fleet.tenants.values() for each in secret_warnings.of_tenant_file(tenant.document)
    }
    names = fleet.names()
    if fleet.file.sops and fleet.file.sops.age_key == fleet.file.backups.age_key:
        yield fleet.document.finding(
            ("backups", "ageKey"),
            "this is the key of `sops.ageKey`, with whose public half any tenant can forge a backup; "
            "make another with `age-keygen`",
        )
    for path in (fleet.folder / sops_files.FOLDER).glob("*") if fleet.file.sops else ():
        if path.suffix.lower() in SUFFIXES and path.stem not in names and not path.name.startswith("."):
            yield invalid_file(path, "this is not read; if it is meant to be, name it TENANT.yaml")


def _grantee_warnings(fleet: Fleet) -> Iterator[Finding]:
    names = fleet.names()
    grants: dict[Location, Grantees] = {
        **{("secrets", name): each.tenants for name, each in fleet.file.secrets.items()},
        **{("dnsZones", name): each.tenants for name, each in fleet.file.dns_zones.items()},
    }
    if hosting := fleet.file.hosting:
        grants[HOSTING] = hosting.tenants
        grants |= {
            (*HOSTING, "oidcIssuers", at): each.tenants for at, each in enumerate(hosting.oidc_issuers)
        }
    for location, tenants in grants.items():
        for index, tenant in enumerate(() if tenants == "all" else tenants):
            if tenant not in names:
                remedy = (
                    "for every tenant, write `tenants: all`" if tenant == "all" else suggestion(tenant, names)
                )
                message = f"there is no tenant file {tenant}.yaml yet; {remedy}"
                yield fleet.document.finding((*location, "tenants", index), message)


def _hosting_warnings(fleet: Fleet) -> Iterator[Finding]:
    if hosting := fleet.file.hosting:
        yield from hosting_warnings(fleet.document, hosting, fleet.tenants)
        names = fleet.names()
        named: dict[Location, str | None] = {("addresses", name): name for name in hosting.addresses}
        for location, name in {**named, ("managementTenant",): hosting.management_tenant}.items():
            if name and name not in names:
                message = f"there is no tenant file {name}.yaml yet; {suggestion(name, names)}"
                yield fleet.document.finding((*HOSTING, *location), message)


def _site_warnings(fleet: Fleet) -> Iterator[Finding]:
    for name, site in fleet.sites.items():
        for location, message in kind_of(site).site_warnings(site):
            yield fleet.document.finding(("sites", name, *location), message)


def _runner_warnings(fleet: Fleet) -> Iterator[Finding]:
    names, runner = fleet.names(), fleet.file.runner
    references: list[tuple[Location, str]] = [
        *((("tenants", name), name) for name in runner.tenants),
        *((("canaries", index), name) for index, name in enumerate(runner.canaries)),
    ]
    for location, name in references:
        if name not in names and name not in runner.destroy:
            message = f"there is no tenant file {name}.yaml; {suggestion(name, names)}"
            yield fleet.document.finding(("runner", *location), message)
    for index, name in enumerate(runner.destroy):
        message = f"`up` and `run` destroy {name}. Once it is gone, remove this and its file"
        if name not in names:
            message = f"{name} is destroyed if it is live, but has no file; {suggestion(name, names)}"
        yield fleet.document.finding(("runner", "destroy", index), message)
