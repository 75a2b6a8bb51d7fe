"""Reads a fleet's folder. A broken fleet.yaml blocks everything; a broken tenant file, only its tenant."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from tenantry.fleet import secret_scanning
from tenantry.fleet.checks import clashes, files
from tenantry.fleet.document import MAX_BYTES, Document, parse
from tenantry.fleet.errors import FileError, InputError
from tenantry.fleet.findings import Finding, invalid_file
from tenantry.fleet.loading import proposals
from tenantry.fleet.loading.validation import Reading, keys_within, read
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
# From the runner: a digest of the tenant's two files, if with those it clashes with no other.
VALIDATED_DIGEST_VARIABLE = "TENANTRY_UNRIVALLED"
DEFAULT_FOLDER = "stacks"
SUFFIXES = (".yaml", ".yml")


@dataclass(frozen=True)
class Origin:
    """For a fleet that was exported from Git, or is a pull request's."""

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
        """The tenants asked for, or all of them, sound or broken."""
        known = sorted({*self.tenants, *self.findings})
        for name in asked:
            if name not in known:
                raise InputError(
                    f"{self.folder / 'tenants'} has no tenant {name!r}; {suggestion(name, known)}"
                )
        return list(dict.fromkeys(asked)) or known

    def findings_for(self, name: str) -> Sequence[Finding]:
        return self.findings.get(name) or self.tenants[name].clashes

    def only_name(self) -> str:
        """For a command that takes one tenant, and was given none."""
        if len(names := self.names()) != 1:
            raise InputError(f"Name one tenant; {suggestion('', names)}")
        return names[0]

    def site_name(self, asked: str | None) -> str:
        """For --site, which a fleet with one site can do without."""
        name = asked or (next(iter(self.sites)) if len(self.sites) == 1 else "")
        if name not in self.sites:
            raise InputError(f"Name one of the fleet's sites with --site; {suggestion(name, self.sites)}")
        return name

    def tenant(self, name: str) -> Tenant[SiteSettings]:
        self.names([name])
        if name in self.findings:
            raise FileError(self.findings[name])
        return self.tenants[name]

    def stand_in(self, name: str, site: str, number: int) -> Tenant[SiteSettings]:
        """Enough of a tenant to destroy it, whatever has become of its file."""
        if site not in self.sites:
            raise InputError(f"Tenant {name} is on site {site}, which fleet.yaml lacks. Put the site back.")
        spec = TenantFile.model_validate({"id": number, "site": site})
        document = Document(self.folder / "tenants" / f"{name}.yaml", {}, {})
        return Tenant(name, spec, document, self.sites[site], self.file, self.document)

    def with_tenant_files(
        self, documents: Mapping[str, Document | FileError], earlier: "Fleet | None" = None
    ) -> "Fleet":
        """The fleet with these tenant files as well. What `earlier` has checked is not checked again."""
        checked = earlier.tenants if earlier and self.document.says_the_same_as(earlier.document) else {}
        sound = {name: replace(tenant, clashes=()) for name, tenant in self.tenants.items()}
        findings, broken = dict(self.findings), []
        for name, document in documents.items():
            if isinstance(document, FileError):
                tenant, found = None, document.findings
            elif name in checked and document.says_the_same_as(checked[name].document):
                tenant, found = self._tenant(name, checked[name].spec, document, checked[name].cache), []
            else:
                tenant, found = self._read(name, document)
            if found:
                findings[name] = found
                broken += [tenant] if tenant else []
            elif tenant:
                sound[name] = tenant
        for name, finding in clashes.find_clashes(list(sound.values()), broken):
            if name in findings:
                findings[name] = sorted({*findings[name], finding})
            else:
                sound[name] = replace(sound[name], clashes=(*sound[name].clashes, finding))
        return replace(self, tenants=sound, findings=findings)

    def _read(self, name: str, document: Document) -> tuple[Tenant[SiteSettings] | None, list[Finding]]:
        reading, tenant = _tenant_form(document), None
        spec, findings = reading.model, list(reading.findings)
        if spec and spec.site not in self.sites:
            message = f"fleet.yaml has no site {spec.site!r}; {suggestion(spec.site, self.sites)}"
            findings.append(document.finding(("site",), message))
        elif spec:
            tenant = self._tenant(name, spec, document, {})
            findings += files.check_tenant(tenant, self.sites, reading.left_out)
        return tenant, _with_secrets_found(document, findings)

    def _tenant(
        self, name: str, spec: TenantFile, document: Document, cache: dict[object, object]
    ) -> Tenant[SiteSettings]:
        site, is_unreviewed = self.sites[spec.site], bool(self.origin.base)
        return Tenant(name, spec, document, site, self.file, self.document, (), is_unreviewed, cache)


def load_fleet(
    folder: Path, origin: Origin | None = None, *, earlier: Fleet | None = None, only: str = ""
) -> Fleet:
    """An `earlier` version saves work, and changes no result. With `only` one tenant, no clash is seen."""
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
    """From fleet.yaml alone, without tenants."""
    reading = read(FleetFile, document, document.data)
    findings = list(reading.findings)
    fleet_sites: dict[str, SiteSettings] = {}
    written = document.data.get("sites") if isinstance(document.data, dict) else None
    for name, data in written.items() if isinstance(written, dict) else ():
        if isinstance(data, dict):
            site = _site_form(document, name, data)
            findings += site.findings
            fleet_sites |= {name: site.model} if site.model and not site.findings else {}
    if reading.model:
        findings += map(document.locate, files.check_fleet(reading.model, fleet_sites, reading.left_out))
    if (findings := _with_secrets_found(document, findings)) or reading.model is None:
        raise FileError(findings)
    return Fleet(document.file.parent, document, reading.model, fleet_sites, {}, {})


def tenant_documents(
    folder: Path, earlier: Fleet | None = None, only: str = ""
) -> dict[str, Document | FileError]:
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
    """All that can be said of a tenant file while fleet.yaml is broken."""
    if isinstance(document, FileError):
        return document.findings
    return _with_secrets_found(document, _tenant_form(document).findings)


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
    path, *twins = paths
    if twins:
        raise FileError([invalid_file(path, f"{twins[0].name} exists too; keep one")])
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise FileError([invalid_file(path, f"cannot be read: {error.strerror}")]) from error
    return (
        Document(path, known.data, known.lines, source=raw)
        if known and known.source == raw
        else parse(path, raw)
    )


def _site_form(document: Document, name: str, data: dict[str, object]) -> Reading[SiteSettings]:
    kind = str(data.get("kind", ""))
    if kind not in kind_names():
        problem = "unknown kind of site" if kind else "is required"
        return Reading(
            None,
            [document.finding(("sites", name, "kind"), f"{problem}; {suggestion(kind, kind_names())}")],
        )
    return read(kind_named(kind).settings_model, document, data, ("sites", name))


def _tenant_form(document: Document) -> Reading[TenantFile]:
    return read(TenantFile, document, document.data, operators=_operators_keys())


@cache
def _operators_keys() -> frozenset[str]:
    models = (FleetFile, *(kind_named(kind).settings_model for kind in kind_names()))
    return frozenset(key for model in models for key in keys_within(model)) - {*keys_within(TenantFile)}


def _with_secrets_found(document: Document, findings: Iterable[Finding]) -> list[Finding]:
    """Any other fault in such a field gives way, since it might quote the secret."""
    secrets = [
        document.finding(
            place, f"this is {kind}, and a secret is never written here; {files.secret_remedy(place)}"
        )
        for place, kind in secret_scanning.find_inline_secrets(document.data)
    ]
    fields = {secret.field for secret in secrets}
    others = (replace(each, message=secret_scanning.redact_secrets(each.message)) for each in findings)
    return sorted({*secrets, *(finding for finding in others if finding.field not in fields)})
