"""Reads a fleet's folder. A broken fleet.yaml blocks everything; a broken tenant file, only its tenant."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fleet import checks, sites
from fleet.document import MAX_BYTES, Document, parse
from fleet.errors import Fault, FileError, InputError
from fleet.fleet_file import FleetFile
from fleet.sites import Site
from fleet.tenant import Tenant
from fleet.tenant_file import TenantFile
from fleet.validation import suggestion, validate
from fleet.values import NAME_PATTERN, NAME_RULE

FOLDER_VARIABLE = "TENANTRY_FLEET"
DEFAULT_FOLDER = "stacks"

_SUFFIXES = (".yaml", ".yml")


@dataclass(frozen=True)
class Fleet:
    folder: Path
    file: FleetFile
    sites: dict[str, Site]
    tenants: dict[str, Tenant[Site]]
    faults: dict[str, list[Fault]]

    def names(self, asked: Sequence[str] = ()) -> list[str]:
        """The tenants asked for, or all of them, sound or broken."""
        known = sorted({*self.tenants, *self.faults})
        for name in asked:
            if name not in known:
                raise InputError(
                    f"{self.folder / 'tenants'} has no tenant {name!r}; {suggestion(name, known)}"
                )
        return list(dict.fromkeys(asked)) or known

    def faults_of(self, name: str) -> Sequence[Fault]:
        return self.faults.get(name) or self.tenants[name].clashes

    def only_name(self) -> str:
        """For a command that takes one tenant, and was given none."""
        if len(names := self.names()) != 1:
            raise InputError(f"Name one tenant; {suggestion('', names)}")
        return names[0]

    def tenant(self, name: str) -> Tenant[Site]:
        self.names([name])
        if name in self.faults:
            raise FileError(self.faults[name])
        return self.tenants[name]


def load_fleet(folder: Path) -> Fleet:
    found = [path for suffix in _SUFFIXES if (path := folder / f"fleet{suffix}").exists()]
    if not found:
        raise InputError(
            f"There is no fleet.yaml in {folder}. Name the fleet's folder with --fleet or {FOLDER_VARIABLE}."
        )
    document = _read(found)
    file, fleet_sites = _operators_part(document)

    tenants: dict[str, Tenant[Site]] = {}
    faults: dict[str, list[Fault]] = {}
    for name, paths in _tenant_files(folder / "tenants").items():
        try:
            tenants[name] = _tenant(name, paths, file, document, fleet_sites)
        except FileError as error:
            faults[name] = error.faults
    for name, fault in checks.conflicts(list(tenants.values())):
        tenants[name] = replace(tenants[name], clashes=(*tenants[name].clashes, fault))
    return Fleet(folder, file, fleet_sites, tenants, faults)


def _read(paths: list[Path]) -> Document:
    path, *twins = paths
    if twins:
        raise FileError([Fault(path, 1, "", f"{twins[0].name} exists too; keep one")])
    try:
        with path.open("rb") as file:
            return parse(path, file.read(MAX_BYTES + 1))
    except OSError as error:
        raise FileError([Fault(path, 1, "", f"cannot be read: {error.strerror}")]) from error


def _operators_part(document: Document) -> tuple[FleetFile, dict[str, Site]]:
    faults: list[Fault] = []
    try:
        file = validate(FleetFile, document, document.data)
        faults += [
            document.fault(*o)
            for o in checks.patch_objections(file.defaults.patches, ("defaults", "patches"))
        ]
    except FileError as error:
        faults += error.faults
    fleet_sites = {}
    written = document.data.get("sites") if isinstance(document.data, dict) else None
    for name, data in written.items() if isinstance(written, dict) else ():
        try:
            if isinstance(data, dict):
                fleet_sites[name] = _site(document, name, data)
        except FileError as error:
            faults += error.faults
    faults += [document.fault(*objection) for objection in checks.site_objections(fleet_sites)]
    if faults:
        raise FileError(faults)
    return file, fleet_sites


def _site(document: Document, name: str, data: dict[str, Any]) -> Site:
    kind = str(data.get("kind", ""))
    if kind not in sites.kinds():
        problem = "unknown kind of site" if kind else "is required"
        raise FileError(
            [document.fault(("sites", name, "kind"), f"{problem}; {suggestion(kind, sites.kinds())}")]
        )
    model: type[Site] = sites.module_for("fleet", kind).SITE
    return validate(model, document, data, ("sites", name))


def _tenant_files(folder: Path) -> dict[str, list[Path]]:
    files = defaultdict(list)
    for path in sorted(folder.glob("*")):
        if path.suffix.lower() in _SUFFIXES and not path.name.startswith("."):
            files[path.stem].append(path)
    return files


def _tenant(
    name: str, paths: list[Path], file: FleetFile, fleet_document: Document, fleet_sites: dict[str, Site]
) -> Tenant[Site]:
    if not re.fullmatch(NAME_PATTERN, name):
        raise FileError(
            [Fault(paths[0], 1, "", f"the file's name is the tenant's; rename it to {NAME_RULE}")]
        )
    if paths[0].is_symlink():
        # Its errors would quote whatever file a tenant chose to point at.
        raise FileError([Fault(paths[0], 1, "", "a tenant file may not be a link; replace it with a file")])
    document = _read(paths)
    spec = validate(TenantFile, document, document.data)
    if spec.site not in fleet_sites:
        message = f"fleet.yaml has no site {spec.site!r}; {suggestion(spec.site, fleet_sites)}"
        raise FileError([document.fault(("site",), message)])
    tenant = Tenant(name, spec, document, fleet_sites[spec.site], file, fleet_document)
    if faults := checks.tenant_faults(tenant):
        raise FileError(faults)
    return tenant
