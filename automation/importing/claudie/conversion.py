"""Makes a fleet's files from a Claudie manifest, and checks them as `validate` would. It writes nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tenantry.automation.importing.claudie import fleet_settings
from tenantry.automation.importing.claudie.manifest import read_manifests
from tenantry.automation.importing.claudie.notes import Note, Notes
from tenantry.automation.importing.claudie.pools import Fields
from tenantry.automation.importing.claudie.tenants import TenantDraft, draft_tenants
from tenantry.fleet.document import parse
from tenantry.fleet.errors import FileError, InputError, bullet_list
from tenantry.fleet.loading.effective import as_yaml
from tenantry.fleet.loading.fleet import Fleet, fleet_from_document
from tenantry.fleet.loading.layout import TENANTS
from tenantry.fleet.loading.new_tenant import first_valid_file
from tenantry.fleet.schema.tenant_file import ClusterSettings

_NEW_SITE = "hetzner"
_MANAGEMENT_HINT = """\
# With a management cluster, tenants get Hetzner's CCM and CSI driver.
# management:
#   kubeconfig: {env: MANAGEMENT_KUBECONFIG}
"""


@dataclass(frozen=True)
class Conversion:
    files: dict[Path, str]
    tenants: list[str]
    notes: list[Note]


def for_new_fleet(file: Path, raw: bytes, folder: Path, site: str | None) -> Conversion:
    """Returns fleet.yaml and a file for each cluster."""
    notes, site, defaults = Notes(), site or _NEW_SITE, ClusterSettings()
    drafts = _drafts(file, raw, defaults, notes)
    for draft in filter(fleet_settings.needs_kubespan, drafts):
        notes.changed(
            draft.cluster.at("pools"),
            "the nodes meet over KubeSpan, by way of Sidero Labs' discovery service; the site's `discovery` "
            "can name your own",
        )
    settings = {
        "apiVersion": "tenantry/v1",
        "sites": {site: fleet_settings.site_settings(drafts)},
        **({"dnsZones": zones} if (zones := fleet_settings.dns_zones(drafts, notes)) else {}),
        "defaults": {"talos": str(defaults.talos), "kubernetes": str(defaults.kubernetes)},
    }
    path, text = folder / "fleet.yaml", as_yaml(settings) + _MANAGEMENT_HINT
    try:
        fleet = fleet_from_document(parse(path, text.encode()))
    except FileError as error:
        problems = (f"{each.field}: {each.message}" for each in error.findings)
        heading = f"The fleet.yaml for {file} would not be valid, so nothing was written."
        raise InputError(bullet_list(heading, problems)) from None
    files = {path: text} | _tenant_files(fleet, site, drafts)
    return Conversion(files, [each.name for each in drafts], notes.in_order())


def for_fleet(file: Path, raw: bytes, fleet: Fleet, site: str | None) -> Conversion:
    """Returns a file for each cluster. fleet.yaml is the operator's, so what it lacks is only named."""
    notes = Notes()
    drafts = _drafts(file, raw, fleet.file.defaults, notes)
    if taken := [each.name for each in drafts if each.name in fleet.names()]:
        raise InputError(
            f"{fleet.folder / TENANTS} has a tenant {taken[0]} already, so nothing was written. Rename the "
            "cluster in the manifest, or choose a new folder with --fleet."
        )
    on_hetzner = [name for name, each in fleet.sites.items() if each.kind == "hetzner"]
    site = fleet.site_name(site or next(iter(on_hetzner))) if site or len(on_hetzner) == 1 else None
    settings = fleet_settings.site_settings(drafts)
    if site in on_hetzner:
        # Its first location is the default of the pools that it has already.
        present = fleet.file.sites[site]["locations"]
        settings["locations"] = list(dict.fromkeys([*present, *settings["locations"]]))
    zones = _zones_to_add(fleet, drafts)
    wanted = as_yaml({"sites": {site or _NEW_SITE: settings}, **({"dnsZones": zones} if zones else {})})
    remedy = f"The manifest needs this in {fleet.document.file}, which an import never edits:\n\n{wanted}"
    if site not in on_hetzner:
        raise InputError(f"Nothing was written. Name a site of kind hetzner with --site. {remedy}")
    try:
        files = _tenant_files(fleet, site, drafts)
    except FileError as error:
        raise InputError(f"{error}\nNothing was written. {remedy}") from None
    for draft in drafts:
        for name, dns in draft.zones.items():
            if not ((zone := fleet.file.dns_zones.get(name)) and zone.covers(draft.name)):
                reason = (
                    f"tenant {draft.name} gets no name in {name} until `dnsZones` in fleet.yaml grants it"
                )
                notes.left_out(dns.at("dnsZone"), reason)
    return Conversion(files, [each.name for each in drafts], notes.in_order())


def _zones_to_add(fleet: Fleet, drafts: Sequence[TenantDraft]) -> dict[str, Fields]:
    """Leaves out a zone that the fleet has, whose credential and tenants must stay."""
    zones = fleet_settings.dns_zones(drafts, Notes())
    return {name: zone for name, zone in zones.items() if name not in fleet.file.dns_zones}


def _drafts(file: Path, raw: bytes, defaults: ClusterSettings, notes: Notes) -> list[TenantDraft]:
    if drafts := draft_tenants(read_manifests(file, raw, notes), defaults, notes):
        return drafts
    heading = f"{file} has no cluster with a pool on Hetzner, so nothing was written."
    raise InputError(bullet_list(heading, map(str, notes.in_order())))


def _tenant_files(fleet: Fleet, site: str, drafts: Sequence[TenantDraft]) -> dict[Path, str]:
    files = {}
    for draft in drafts:
        path, text = fleet.folder / TENANTS / f"{draft.name}.yaml", _tenant_file(fleet, site, draft)
        files[path] = text
        fleet = fleet.with_tenant_files({draft.name: parse(path, text.encode())})
    return files


def _tenant_file(fleet: Fleet, site: str, draft: TenantDraft) -> str:
    """A fault is reported at the cluster in the manifest, since the file that has it is never written."""

    def text_for(number: int) -> str:
        return as_yaml({"id": number, "site": site, **draft.fields})

    try:
        return first_valid_file(fleet, draft.name, text_for, None)[1]
    except FileError as error:
        place = draft.cluster.at()
        raise FileError(
            [place.fault(f"in its tenant's file, {each.field}: {each.message}") for each in error.findings]
        ) from None
