"""Keeps the files that a tenant was last given, so that it can be scaled while newer ones wait."""

import base64
import io
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

from tenantry.automation.engine import run_folders
from tenantry.fleet.errors import InputError, bullet_list
from tenantry.fleet.loading.fleet import Fleet, Origin, load_fleet, tenant_documents
from tenantry.fleet.loading.layout import FILES, PROFILES, SECRETS, SHARED, TENANTS
from tenantry.fleet.plan import secret_uses
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant

# They are part of the tenant's record, which must fit in a ConfigMap.
MOST_BYTES = 256 * 1024


def pack(fleet: Fleet, tenant: Tenant[SiteSettings]) -> str:
    """Returns every file that the tenant is read from, or nothing if they are too large."""
    sources = {}
    for document in filter(None, (tenant.fleet_document, tenant.document, tenant.secrets_document)):
        sources[document.file.relative_to(fleet.folder).as_posix()] = document.source or b""
        sources |= {str(part.path): part.source for part in document.parts}
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, source in sources.items():
            archive.writestr(path, source)
    return base64.b64encode(packed.getvalue()).decode() if packed.tell() <= MOST_BYTES else ""


@contextmanager
def unpacked(packed: str, today: Fleet, name: str) -> Iterator[Fleet]:
    """Yields a fleet of this tenant alone. What fleet.yaml only refers to, such as a CA, is today's.

    Raises if the operator has since withdrawn something that those files rely on.
    """
    with run_folders.new() as scratch, zipfile.ZipFile(io.BytesIO(base64.b64decode(packed))) as archive:
        archive.extractall(folder := scratch / "fleet")
        # A fleet's own folder is looked in anyway. A copy from Git is not, and holds no secret.
        if today.folder != today.home:
            ignore = partial(_not_to_copy, today.folder, folder, name)
            shutil.copytree(today.folder, folder, symlinks=True, ignore=ignore, dirs_exist_ok=True)
        kept = load_fleet(folder, Origin(home=today.home), only=name)
        if withdrawn := list(_withdrawn(kept, today, name)):
            heading = (
                f"fleet.yaml no longer allows what {name} was last given, so it is not scaled with that."
            )
            remedy = f"Mend its file if need be, and run: tenantry up {name}"
            raise InputError(f"{bullet_list(heading, withdrawn)}\n{remedy}")
        yield kept


def _not_to_copy(source: Path, target: Path, tenant: str, folder: str, entries: list[str]) -> list[str]:
    """Leaves out what tenants are read from, and whatever would replace or redirect a file that was kept."""

    def is_unwanted(entry: Path) -> bool:
        path = entry.relative_to(source)
        is_folder = entry.is_dir() and not entry.is_symlink()
        is_taken = (target / path).exists() and not (is_folder and (target / path).is_dir())
        is_a_tenants = path.parent == Path(FILES) and path.name != SHARED
        names = (TENANTS, PROFILES, "fleet.y*ml", f"{SECRETS}/{tenant}.y*ml")
        return is_taken or is_a_tenants or any(fnmatch(str(path), each) for each in names)

    return [each for each in entries if is_unwanted(Path(folder, each))]


def _withdrawn(kept: Fleet, today: Fleet, name: str) -> Iterator[str]:
    """Judges the kept tenant by today's quotas, grants and hosts. A revocation waits for no wave."""
    tenant, bare = kept.tenant(name), replace(today, folder=kept.folder, tenants={}, findings={})
    judged = bare.with_tenant_files(tenant_documents(kept.folder, only=name))
    yield from (each.message for each in judged.findings.get(name, ()))
    for secret in secret_uses.granted(tenant):
        if not (secret in today.file.secrets and today.file.secrets[secret].covers(name)):
            yield f"the secret {secret} is no longer granted to it"
    site = today.sites.get(tenant.spec.site)
    if site and site.hosts_out_of_use != tenant.site.hosts_out_of_use:
        yield "other hosts are draining or lost now"
