"""Reads a fleet's folder. A broken fleet.yaml blocks everything; a broken tenant file, only its tenant."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from pathlib import Path

from tenantry.fleet import secret_scanning
from tenantry.fleet.checks import clashes, files
from tenantry.fleet.document import Document, parse
from tenantry.fleet.errors import FileError, InputError
from tenantry.fleet.findings import MAX_PER_FILE, Finding, Location, abridged, invalid_file
from tenantry.fleet.loading import proposals
from tenantry.fleet.loading.regular_files import read_limited
from tenantry.fleet.loading.validation import ValidationResult, keys_within, validate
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
SUFFIXES = (".yaml", ".yml")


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
        findings, broken = dict(self.findings), []
        for name, document in documents.items():
            if isinstance(document, FileError):
                tenant, found = None, document.findings
            elif name in checked and document.has_same_source_as(checked[name].document):
                tenant, found = self._tenant(name, checked[name].spec, document, checked[name].cache), []
            else:
                tenant, found = self._read(name, document)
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

    def _read(self, name: str, document: Document) -> tuple[Tenant[SiteSettings] | None, list[Finding]]:
        result, tenant = _validate_tenant(document), None
        spec, findings = result.model, list(result.findings)
        if spec and spec.site not in self.sites:
            message = f"fleet.yaml has no site {spec.site!r}; {suggestion(spec.site, self.sites)}"
            findings.append(document.finding(("site",), message))
        elif spec:
            tenant = self._tenant(name, spec, document, {})
            findings += files.check_tenant(tenant, self.sites, result.left_out)
        return tenant, _add_secret_findings(document, findings)

    def _tenant(
        self, name: str, spec: TenantFile, document: Document, cache: dict[object, object]
    ) -> Tenant[SiteSettings]:
        site, is_unreviewed = self.sites[spec.site], bool(self.origin.base)
        return Tenant(name, spec, document, site, self.file, self.document, (), is_unreviewed, cache)


def load_fleet(
    folder: Path, origin: Origin | None = None, *, earlier: Fleet | None = None, only: str = ""
) -> Fleet:
    """Reads and checks a fleet's folder.

    An `earlier` version of the fleet saves work, and changes no result. With `only`, just that tenant is
    read, so no clash is found.
    """
    found = [path for suffix in SUFFIXES if os.path.lexists(path := folder / f"fleet{suffix}")]
    if not found:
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
        return replace(_read_file(paths), folders=(paths[0].parent, origin.home or folder))

    fleet = fleet_from_document(read_from(found))
    if origin.base:
        fleet = fleet_from_document(
            proposals.guard_fleet_file(fleet.document, read_from([origin.base])).document
        )
    return replace(fleet, origin=origin).with_tenant_files(tenant_documents(folder, earlier, only), earlier)


def fleet_from_document(document: Document) -> Fleet:
    """Returns a fleet without tenants, from fleet.yaml alone."""
    result = validate(FleetFile, document, document.data)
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
    if (findings := _add_secret_findings(document, findings)) or result.model is None:
        raise FileError(abridged(findings))
    return Fleet(document.file.parent, document, result.model, fleet_sites, {}, {})


def tenant_documents(
    folder: Path, earlier: Fleet | None = None, only: str = ""
) -> dict[str, Document | FileError]:
    """Parses the files in tenants/. A file that cannot be parsed maps to its error."""
    files = defaultdict(list)
    for path in sorted((folder / "tenants").glob(f"{only}.*" if only else "*"), key=lambda each: each.name):
        if path.suffix.lower() in SUFFIXES and not path.name.startswith("."):
            files[path.stem].append(path)
    known = {name: each.document for name, each in earlier.tenants.items()} if earlier else {}
    documents: dict[str, Document | FileError] = {}
    for name, paths in files.items():
        try:
            documents[name] = _read_tenant_file(name, paths, known.get(name))
        except FileError as error:
            documents[name] = error
    return documents


def schema_findings(document: Document | FileError) -> list[Finding]:
    """Checks a tenant file against its schema, which is all that can be done while fleet.yaml is broken."""
    if isinstance(document, FileError):
        return document.findings
    return abridged(_add_secret_findings(document, _validate_tenant(document).findings))


def _read_tenant_file(name: str, paths: list[Path], known: Document | None) -> Document:
    if not re.fullmatch(NAME_PATTERN, name):
        raise FileError(
            [invalid_file(paths[0], f"the file's name is the tenant's; rename it to {NAME_RULE}")]
        )
    if paths[0].is_symlink():
        # Its errors would quote whatever file a tenant chose to point at.
        raise FileError([invalid_file(paths[0], "a tenant file may not be a link; replace it with a file")])
    return _read_file(paths, known)


def _read_file(paths: list[Path], known: Document | None = None) -> Document:
    path, *duplicates = paths
    if duplicates:
        raise FileError([invalid_file(path, f"{duplicates[0].name} exists too; keep one")])
    try:
        raw = read_limited(path)
    except OSError as error:
        raise FileError([invalid_file(path, f"cannot be read: {error.strerror}")]) from error
    return replace(known, file=path) if known and known.source == raw else parse(path, raw)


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


def _validate_tenant(document: Document) -> ValidationResult[TenantFile]:
    return validate(TenantFile, document, document.data, operator_keys=_operator_keys())


@cache
def _operator_keys() -> frozenset[str]:
    """Returns the keys that belong in fleet.yaml and never in a tenant file."""
    models = (FleetFile, *(kind_named(kind).settings_model for kind in kind_names()))
    return frozenset(key for model in models for key in keys_within(model)) - {*keys_within(TenantFile)}


def _add_secret_findings(document: Document, findings: Iterable[Finding]) -> list[Finding]:
    """Adds a finding for each secret that is written in the file.

    Other findings about such a field are dropped, because they might quote the secret.
    """
    kinds = dict(islice(secret_scanning.find_inline_secrets(document.data), MAX_PER_FILE + 1))
    secrets = [
        document.finding(
            location, f"this is {kind}, and a secret is never written here; {files.secret_remedy(location)}"
        )
        for location, kind in kinds.items()
    ]
    if len(secrets) > MAX_PER_FILE:
        # The search was cut short, so any other finding might quote a secret.
        return secrets
    others = (each for each in findings if not _is_within(each.location, kinds))
    return [
        *secrets,
        *(replace(each, message=secret_scanning.redact_secrets(each.message)) for each in others),
    ]


def _is_within(location: Location, fields: Container[Location]) -> bool:
    return any(location[:depth] in fields for depth in range(len(location) + 1))
