"""Reads a fleet's folder. A broken fleet.yaml blocks everything; a broken tenant file, only its tenant."""

import json
import os
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic.alias_generators import to_camel

from tenantry.fleet import secret_scanning
from tenantry.fleet.checks import clashes, files, secrets
from tenantry.fleet.document import Document, source_of, value_in
from tenantry.fleet.errors import FileError, InputError
from tenantry.fleet.findings import MAX_PER_FILE, Finding, Location, abridged, invalid_file
from tenantry.fleet.loading import proposals
from tenantry.fleet.loading.layout import EXTENDS, FILES, PROFILES, SECRETS, SHARED, TENANTS
from tenantry.fleet.loading.profiles import Composer
from tenantry.fleet.loading.regular_files import SUFFIXES, read_document, yaml_files_in
from tenantry.fleet.loading.validation import ValidationResult, key_paths, listed, validate
from tenantry.fleet.schema.fleet_file import FleetFile
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.schema.tenant_file import TenantFile
from tenantry.fleet.schema.values import NAME_PATTERN, NAME_RULE
from tenantry.fleet.suggestions import suggestion
from tenantry.fleet.tenant import Tenant
from tenantry.sites import kind_named, kind_names

FOLDER_VARIABLE = "TENANTRY_FLEET"
# How the runner hands an `Origin` to the program.
ORIGIN_VARIABLE = "TENANTRY_ORIGIN"
# The runner sets this to a digest of the tenant's two files, once it has found no clash with another tenant.
VALIDATED_DIGEST_VARIABLE = "TENANTRY_UNRIVALLED"
DEFAULT_FOLDER = "stacks"

_NAMED_TENANTS = 5


@dataclass(frozen=True)
class Origin:
    """Where a fleet came from, if it was exported from Git or belongs to a pull request."""

    # The fleet's own folder, which has the secrets and the state that are not in Git.
    home: Path | None = None
    # The fleet.yaml to take endpoints and secret references from.
    base: Path | None = None

    def encode(self) -> str:
        return json.dumps([path and str(path.absolute()) for path in (self.home, self.base)])

    @classmethod
    def decode(cls, text: str | None) -> "Origin":
        return cls(*(path and Path(path) for path in json.loads(text or "[]")))


@dataclass(frozen=True)
class Fleet:
    """A loaded fleet. `tenants` has the valid tenants, and `findings` says what is wrong with the others."""

    folder: Path
    document: Document
    file: FleetFile
    sites: dict[str, SiteSettings]
    tenants: dict[str, Tenant[SiteSettings]]
    findings: dict[str, list[Finding]]
    origin: Origin = Origin()

    @property
    def home(self) -> Path:
        return self.origin.home or self.folder

    def names(self, asked: Sequence[str] = ()) -> list[str]:
        """Returns the tenants that were asked for, or else all of them, valid or not."""
        known = sorted({*self.tenants, *self.findings})
        for name in asked:
            if name not in known:
                raise InputError(
                    f"{self.folder / 'tenants'} has no tenant {name!r}; {suggestion(name, known)}"
                )
        return list(dict.fromkeys(asked)) or known

    def findings_for(self, name: str) -> Sequence[Finding]:
        """Returns what is wrong with a tenant's file, including its clashes with other tenants."""
        return self.findings.get(name) or self.tenants[name].clashes

    def faults_of(self, names: Iterable[str]) -> list[Finding]:
        """Returns what is wrong with these tenants. A fault in a file that they share is listed once."""
        return naming_tenants(self.folder, {name: self.findings_for(name) for name in names})

    def only_name(self) -> str:
        """Returns the fleet's only tenant, for a command that takes one tenant and was given none."""
        if len(names := self.names()) != 1:
            raise InputError(f"Name one tenant; {suggestion('', names)}")
        return names[0]

    def site_name(self, asked: str | None) -> str:
        """Returns the site that --site names. A fleet with one site can leave the option out."""
        name = asked or (next(iter(self.sites)) if len(self.sites) == 1 else "")
        if name not in self.sites:
            problem = (
                f"The fleet has no site {name!r}" if name else "Name one of the fleet's sites with --site"
            )
            raise InputError(f"{problem}; {suggestion(name, self.sites)}")
        return name

    def tenant(self, name: str) -> Tenant[SiteSettings]:
        """Returns a tenant, or raises what is wrong with its file."""
        self.names([name])
        if name in self.findings:
            raise FileError(self.findings[name])
        return self.tenants[name]

    def stand_in(self, name: str, site: str, number: int) -> Tenant[SiteSettings]:
        """Returns enough of a tenant to destroy it, even if its file is gone or broken."""
        if site not in self.sites:
            raise InputError(f"Tenant {name} is on site {site}, which fleet.yaml lacks. Put the site back.")
        spec = TenantFile.model_validate({"id": number, "site": site})
        document = Document(self.folder / "tenants" / f"{name}.yaml", {}, {})
        return Tenant(name, spec, document, self.sites[site], self.file, self.document)

    def with_tenant_files(
        self, documents: Mapping[str, Document | FileError], earlier: "Fleet | None" = None
    ) -> "Fleet":
        """Returns the fleet with these tenant files added.

        A file that `earlier` has checked is not checked again.
        """
        checked = earlier.tenants if earlier and self.document.has_same_source_as(earlier.document) else {}
        valid = {name: replace(tenant, clashes=()) for name, tenant in self.tenants.items()}
        findings, broken, composer = dict(self.findings), [], Composer(self.folder)
        for name, document in documents.items():
            try:
                tenant, found = self._load(name, document, composer, checked.get(name))
            except FileError as error:
                tenant, found = None, error.findings
            if found:
                findings[name] = found
                if tenant:
                    broken.append(tenant)
            elif tenant:
                valid[name] = tenant
        for name, found in clashes.find_clashes(list(valid.values()), broken).items():
            if name in findings:
                findings[name] = [*findings[name], *found]
            else:
                valid[name] = replace(valid[name], clashes=tuple(abridged(found)))
        findings |= {name: abridged(findings[name]) for name in documents if name in findings}
        return replace(self, tenants=valid, findings=findings)

    def _load(
        self, name: str, written: Document | FileError, composer: Composer, known: Tenant[SiteSettings] | None
    ) -> tuple[Tenant[SiteSettings] | None, list[Finding]]:
        """Merges and checks a tenant's files. `known` is the same tenant under the same fleet.yaml."""
        if isinstance(written, FileError):
            return None, written.findings
        document, sops = composer.tenant_file(name, written), self._secrets_document(name)
        if (
            known
            and document.has_same_source_as(known.document)
            and source_of(sops) == source_of(known.secrets_document)
        ):
            return self._tenant(name, known.spec, document, sops, known.cache), []
        result, tenant = _validate_tenant(document, self.sites), None
        spec, findings = result.model, list(result.findings)
        if spec and spec.site not in self.sites:
            message = f"fleet.yaml has no site {spec.site!r}; {suggestion(spec.site, self.sites)}"
            findings.append(document.finding(("site",), message))
        elif spec:
            tenant = self._tenant(name, spec, document, sops, {})
            findings += files.check_tenant(tenant, self.sites, result.left_out)
            findings += secrets.check_tenant(tenant)
        return tenant, add_secret_findings(document, findings)

    def _secrets_document(self, name: str) -> Document | None:
        """Parses the tenant's SOPS file. A fleet without `sops` may keep anything in that folder."""
        folder = self.folder / SECRETS
        if self.file.sops and folder.is_symlink():
            raise FileError([invalid_file(folder, "may not be a link; replace it with a folder")])
        if not (self.file.sops and (paths := _files_named(folder, name))):
            return None
        if paths[0].is_symlink():
            raise FileError([invalid_file(paths[0], "may not be a link; replace it with a file")])
        return read_document(paths)

    def _tenant(
        self,
        name: str,
        spec: TenantFile,
        document: Document,
        sops: Document | None,
        cache: dict[object, object],
    ) -> Tenant[SiteSettings]:
        site, is_unreviewed = self.sites[spec.site], bool(self.origin.base)
        return Tenant(name, spec, document, site, self.file, self.document, (), is_unreviewed, cache, sops)


def load_fleet(
    folder: Path, origin: Origin | None = None, *, earlier: Fleet | None = None, only: str = ""
) -> Fleet:
    """Reads and checks a fleet's folder.

    An `earlier` version of the fleet saves work, and changes no result. With `only`, just that tenant is
    read, so no clash is found.
    """
    if not (found := _files_named(folder, "fleet")):
        inner = folder / DEFAULT_FOLDER
        other = f": try --fleet {inner}" if inner.is_dir() else ", or start one with `tenantry init`."
        raise InputError(
            f"There is no {folder / 'fleet.yaml'}. "
            f"Name the fleet's folder with --fleet or {FOLDER_VARIABLE}{other}"
        )
    origin = origin or Origin()

    def read_from(paths: list[Path]) -> Document:
        if origin.home and paths[0].is_symlink():
            raise FileError([invalid_file(paths[0], "may not be a link; replace it with a file")])
        return replace(read_document(paths), folders=(paths[0].parent, origin.home or folder))

    fleet = fleet_from_document(read_from(found))
    if origin.base:
        fleet = fleet_from_document(
            proposals.guard_fleet_file(fleet.document, read_from([origin.base])).document
        )
    return replace(fleet, origin=origin).with_tenant_files(tenant_documents(folder, earlier, only), earlier)


def fleet_from_document(document: Document) -> Fleet:
    """Returns a fleet without tenants, from fleet.yaml alone."""
    document = Composer(document.file.parent).fleet_file(document)
    result = validate(FleetFile, document, document.data, elsewhere=_in_tenant_file)
    findings = list(result.findings)
    fleet_sites: dict[str, SiteSettings] = {}
    written = document.data.get("sites") if isinstance(document.data, dict) else None
    for name, data in written.items() if isinstance(written, dict) else ():
        if isinstance(data, dict) and len(findings) <= MAX_PER_FILE:
            site = _validate_site(document, name, data)
            findings += site.findings
            if site.model and not site.findings:
                fleet_sites[name] = site.model
    if result.model:
        found = files.check_fleet(result.model, fleet_sites, result.left_out)
        findings += map(document.locate, islice(found, MAX_PER_FILE + 1))
    if (findings := add_secret_findings(document, findings)) or result.model is None:
        raise FileError(abridged(findings))
    return Fleet(document.file.parent, document, result.model, fleet_sites, {}, {})


def tenant_documents(
    folder: Path, earlier: Fleet | None = None, only: str = ""
) -> dict[str, Document | FileError]:
    """Parses the files in tenants/. A file that cannot be parsed maps to its error."""
    known = {name: each.document.written for name, each in earlier.tenants.items()} if earlier else {}
    documents: dict[str, Document | FileError] = {}
    for name, paths in yaml_files_in(folder / TENANTS, only).items():
        try:
            documents[name] = _read_tenant_file(name, paths, known.get(name))
        except FileError as error:
            documents[name] = error
    return documents


def schema_findings(name: str, written: Document | FileError, composer: Composer) -> list[Finding]:
    """Checks a tenant file against its schema, which is all that can be done while fleet.yaml is broken."""
    if isinstance(written, FileError):
        return written.findings
    try:
        document = composer.tenant_file(name, written)
    except FileError as error:
        return abridged(error.findings)
    return abridged(add_secret_findings(document, _validate_tenant(document, {}).findings))


def naming_tenants(folder: Path, by_tenant: Mapping[str, Iterable[Finding]]) -> list[Finding]:
    """Joins tenants' findings. One in a profile or a shared file may hold for only some, so it names them."""
    shared = (folder / PROFILES, folder / FILES / SHARED)
    affected: dict[Finding, list[str]] = {}
    for name, findings in by_tenant.items():
        for finding in findings:
            # Where a field is after the merge differs from tenant to tenant.
            where = finding.location if finding.written_at is None else finding.written_at
            affected.setdefault(replace(finding, location=where, written_at=None), []).append(name)

    def named(finding: Finding, names: list[str]) -> Finding:
        if not (finding.file and any(map(finding.file.is_relative_to, shared))):
            return finding
        more = f" and {len(names) - _NAMED_TENANTS} more" if len(names) > _NAMED_TENANTS else ""
        return replace(finding, message=f"{finding.message} (for {', '.join(names[:_NAMED_TENANTS])}{more})")

    return sorted(named(finding, list(dict.fromkeys(names))) for finding, names in affected.items())


def _files_named(folder: Path, name: str) -> list[Path]:
    return [path for suffix in SUFFIXES if os.path.lexists(path := folder / f"{name}{suffix}")]


def _read_tenant_file(name: str, paths: list[Path], known: Document | None) -> Document:
    if not re.fullmatch(NAME_PATTERN, name):
        raise FileError(
            [invalid_file(paths[0], f"the file's name is the tenant's; rename it to {NAME_RULE}")]
        )
    if paths[0].is_symlink():
        # Its errors would quote whatever file a tenant chose to point at.
        raise FileError([invalid_file(paths[0], "a tenant file may not be a link; replace it with a file")])
    return read_document(paths, known)


def _validate_site(document: Document, name: str, data: dict[str, object]) -> ValidationResult[SiteSettings]:
    written = data.get("kind", "")
    kind = "..." if isinstance(written, dict | list) else str(written)
    if kind not in kind_names():
        problem = "unknown kind of site" if kind else "is required"
        return ValidationResult(
            None,
            [document.finding(("sites", name, "kind"), f"{problem}; {suggestion(kind, kind_names())}")],
        )
    return validate(kind_named(kind).settings_model, document, data, ("sites", name))


def _validate_tenant(document: Document, sites: Mapping[str, SiteSettings]) -> ValidationResult[TenantFile]:
    name = value_in(document.data, ("site",))
    site = sites.get(name) if isinstance(name, str) else None
    unavailable = [*map(to_camel, site.unavailable_hardware())] if site else []
    return validate(TenantFile, document, document.data, (), partial(_in_fleet_file, site), unavailable)


def _in_fleet_file(site: SiteSettings | None, key: str) -> str | None:
    """Says where fleet.yaml takes a key that no tenant file has."""
    if key in key_paths(TenantFile):
        return None
    models: list[Any] = [type(site)] if site else [kind_named(kind).settings_model for kind in kind_names()]
    paths = [f"sites.SITE.{path}" for model in models for path in key_paths(model).get(key, ())]
    if not (paths := [*key_paths(FleetFile).get(key, ()), *paths]):
        return None
    return f"only the operator may set this, in fleet.yaml, as {listed(paths)}; remove it here"


def _in_tenant_file(key: str) -> str | None:
    is_misplaced = key == EXTENDS or (key in key_paths(TenantFile) and key not in key_paths(FleetFile))
    return "unknown key here; it belongs in a tenant's file" if is_misplaced else None


def add_secret_findings(document: Document, findings: Iterable[Finding]) -> list[Finding]:
    """Adds a finding for each secret that is written in the file.

    Other findings about such a field are dropped, because they might quote the secret.
    """
    kinds = dict(islice(secret_scanning.find_inline_secrets(document.data), MAX_PER_FILE + 1))
    inline = [
        document.finding(
            location, f"this is {kind}, and a secret is never written here; {files.secret_remedy(location)}"
        )
        for location, kind in kinds.items()
    ]
    if len(inline) > MAX_PER_FILE:
        # The search was cut short, so any other finding might quote a secret.
        return inline
    others = (each for each in findings if not _is_within(each.location, kinds))
    return [
        *inline,
        *(replace(each, message=secret_scanning.redact_secrets(each.message)) for each in others),
    ]


def _is_within(location: Location, fields: Container[Location]) -> bool:
    return any(location[:depth] in fields for depth in range(len(location) + 1))
