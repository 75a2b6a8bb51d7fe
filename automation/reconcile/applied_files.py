"""Keeps the files that a tenant was last given, so that it can be scaled while newer ones wait."""

import base64
import io
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager

from tenantry.automation.engine import run_folders
from tenantry.fleet.loading.fleet import Fleet, Origin, load_fleet
from tenantry.fleet.loading.layout import SECRETS, TENANTS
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
    """Yields a fleet of this tenant alone. What fleet.yaml only refers to, such as a CA, is today's."""
    with run_folders.new() as scratch, zipfile.ZipFile(io.BytesIO(base64.b64decode(packed))) as archive:
        folder = scratch / "fleet"
        # A fleet's own folder is looked in anyway. A copy from Git is not, and holds no secret.
        if today.folder != today.home:
            shutil.copytree(today.folder, folder, symlinks=True, ignore=shutil.ignore_patterns(TENANTS))
        for each in (*folder.glob("fleet.*"), *folder.glob(f"{SECRETS}/{name}.*")):
            each.unlink()
        for path in archive.namelist():
            # It may have become a link, which would be written through.
            (folder / path).unlink(missing_ok=True)
        archive.extractall(folder)
        yield load_fleet(folder, Origin(home=today.home), only=name)
