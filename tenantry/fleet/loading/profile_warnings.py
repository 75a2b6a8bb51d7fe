"""Warns about what merging and including have met, and about faults in profiles that no tenant shows."""

from collections.abc import Iterator

from tenantry.fleet.document import Document, value_in
from tenantry.fleet.errors import FileError
from tenantry.fleet.findings import Finding, abridged
from tenantry.fleet.loading.fleet import Fleet, add_secret_findings
from tenantry.fleet.loading.layout import EXTENDS, FILES, SHARED
from tenantry.fleet.loading.profiles import Composer
from tenantry.fleet.loading.validation import validate
from tenantry.fleet.schema.tenant_file import TenantFile


def profile_warnings(fleet: Fleet) -> Iterator[Finding]:
    documents = [fleet.document, *(tenant.document for tenant in fleet.tenants.values())]
    yield from {warning for document in documents for warning in document.warnings}
    if SHARED in fleet.tenants and (fleet.folder / FILES / SHARED).exists():
        message = f"{FILES}/{SHARED}/ is every tenant's, so this tenant must not be allowed to write there"
        yield fleet.tenants[SHARED].document.finding((), message)
    composer = Composer(fleet.folder)
    shown = {(each.file, each.line) for findings in fleet.findings.values() for each in findings}
    found = {each for name in composer.profile_files for each in _faults_by_itself(composer, name)}
    yield from (each for each in found if (each.file, each.line) not in shown)


def _faults_by_itself(composer: Composer, name: str) -> list[Finding]:
    """Checks a profile that no tenant may be using yet, or whose faulty value every tenant overrides."""
    try:
        profile = composer.profile(name)
        composer.profiles_of(Document(profile.file, {EXTENDS: name}, {}))
    except FileError as error:
        return error.findings
    data = {key: value for key, value in profile.data.items() if key != EXTENDS}
    # What a mapping lacks, a tenant's file may add. A null removes what another profile sets.
    faults = [
        each
        for each in validate(TenantFile, profile, data).findings
        if each.message.startswith("unknown key")
        or not isinstance(value_in(data, each.location), dict | None)
    ]
    return abridged(add_secret_findings(profile, faults))
