"""Writes the text of a new tenant's file, with an id that the fleet has room for."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from itertools import islice

from tenantry.fleet.document import parse
from tenantry.fleet.errors import FileError
from tenantry.fleet.loading.fleet import Fleet
from tenantry.fleet.loading.regular_files import read_limited, yaml_files_in
from tenantry.fleet.schema.tenant_file import HIGHEST_ID

# How many ids are tried: enough to get past a gateway or a few grants. Each try checks the whole fleet.
_TRIES = 20
_ID = re.compile(r"(?m)(?:^|[{,] ?)id: *[\"']?(\d{1,5})\b")


def file_for(
    fleet: Fleet, name: str, site: str, sizes: Mapping[str, int], number: int | None, *, hosted: bool = False
) -> tuple[int, str]:
    """Returns the new tenant's id and the text of its file. Without a `number`, it picks a free id."""
    is_hosted = hosted or fleet.sites[site].is_hosted_by_default
    return first_valid_file(fleet, name, lambda each: _text(each, site, is_hosted, **sizes), number)


def first_valid_file(
    fleet: Fleet, name: str, text_for: Callable[[int], str], number: int | None, taken: Collection[int] = ()
) -> tuple[int, str]:
    """Does the same for any text. `taken` are ids to pass over, although no file has them."""
    first_failure = None
    for candidate in [number] if number else _candidates({*_ids_in_use(fleet), *taken}):
        text = text_for(candidate)
        document = parse(fleet.folder / "tenants" / f"{name}.yaml", text.encode())
        findings = fleet.with_tenant_files({name: document}).findings_for(name)
        if not findings:
            return candidate, text
        first_failure = first_failure or findings
        if any(finding.field not in ("id", "podSubnet", "serviceSubnet") for finding in findings):
            raise FileError(findings)
    raise FileError(first_failure or ())


def _ids_in_use(fleet: Fleet) -> set[int]:
    """Returns the ids of all tenants. Broken files are searched too, because their tenants may be live."""
    used = {tenant.spec.id for tenant in fleet.tenants.values()}
    files = yaml_files_in(fleet.folder / "tenants")
    for path in (path for name in fleet.findings for path in files.get(name, ())):
        with suppress(OSError):
            # The id is ASCII, so without the other bytes it reads the same in any encoding.
            text = read_limited(path).decode("ascii", errors="ignore").replace("\0", "")
            used.update(map(int, _ID.findall(text)))
    return used


def _candidates(used: set[int]) -> Iterator[int]:
    """Yields the ids to try.

    A gap comes last, because the tenant that left it may still run or have volumes.
    """
    highest = max(used, default=0)
    yield from range(highest + 1, min(highest + _TRIES, HIGHEST_ID) + 1)
    yield from islice((number for number in range(1, highest) if number not in used), _TRIES)


def _text(number: int, site: str, is_hosted: bool, control_plane: int, workers: int) -> str:
    pools = f"pools:\n  general: {{count: {workers}, cpu: 2, memory: 4Gi, disk: 20Gi}}\n" if workers else ""
    size = f"count: {control_plane}, cpu: 2, memory: 4Gi"
    fields = f"hosted: true, {size}" if is_hosted else f"{size}, disk: 20Gi"
    return f"id: {number}\nsite: {site}\ncontrolPlane: {{{fields}}}\n{pools}"
