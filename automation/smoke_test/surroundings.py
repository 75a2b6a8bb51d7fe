"""Finds what a report says of the site and of this machine, and which of their names it must leave out."""

import json
import platform
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from pydantic import BaseModel

from tenantry.automation.engine.state.backend import backend_of
from tenantry.automation.smoke_test import scratch_fleet
from tenantry.automation.smoke_test.anonymizer import hosts_in_urls, names_in_image
from tenantry.clients.kubernetes.client import kubeconfig_of
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.loading.fleet import Fleet
from tenantry.fleet.schema.hosting import Hosting
from tenantry.sites import credentials, kind_of
from tenantry.sites.inventory import Inventory
from tenantry.toolchain import pins
from tenantry.toolchain.tools import Tools


@dataclass(frozen=True)
class Surroundings:
    versions: dict[str, str]
    shape: dict[str, str]
    private_names: dict[str, str]
    live_ids: set[int]
    # False if the site may have names that it did not give.
    is_whole: bool


def survey(fleet: Fleet, site_name: str, tools: Tools) -> Surroundings:
    """Reads what it can. A site that does not answer is for the first step to report."""
    site, defaults = fleet.sites[site_name], fleet.file.defaults
    description, inventory = kind_of(site).describe(site), None
    with suppress(TenantryError):
        inventory = kind_of(site).inventory(site)
    inventory = inventory or Inventory({}, knows_its_tenants=False)
    settings = {
        "a proxy": defaults.proxy,
        "registry mirrors": defaults.registry_mirrors,
        "extensions": defaults.extensions,
        "patches": defaults.patches,
        "a load balancer": defaults.load_balancer,
    }
    shape = {
        "Kind": site.kind,
        **description.shape,
        "Other tenants": str(len(inventory.tenants)) if inventory.knows_its_tenants else "not known",
        "Management cluster": "yes" if fleet.file.management else "no",
        "Defaults": ", ".join([f"cni {defaults.cni}", *(name for name, value in settings.items() if value)]),
    }
    names = {
        **dict.fromkeys([*fleet.names(), *inventory.tenants, *inventory.damaged], "tenant"),
        **_names_in_settings(fleet),
        **description.private_names,
    }
    versions = {**_own_versions(tools), "Site": description.software or "not known"}
    live_ids = {each.id for each in inventory.tenants.values()}
    # A tenant's own credential shows nothing of the others, so their names cannot get into a report.
    knows_names = inventory.knows_its_tenants or credentials.are_per_tenant(site)
    return Surroundings(versions, shape, names, live_ids, knows_names and bool(description.software))


def _own_versions(tools: Tools) -> dict[str, str]:
    package = metadata.distribution("tenantry")
    commit = json.loads(package.read_text("direct_url.json") or "{}").get("vcs_info", {}).get("commit_id")
    plugins = ", ".join(f"{name} {version}" for name, version in pins.PLUGINS.items())
    return {
        "Tenantry": f"{package.version} ({commit[:12]})" if commit else package.version,
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "Pulumi": ".".join(map(str, tools.version)),
        "Plugins": f"{plugins} ({'built' if 'built' in tools.pulumi_home.name else 'published'})",
        "talosctl": pins.TALOS_PACKAGES["talosctl"][0],
    }


def _names_in_settings(fleet: Fleet) -> dict[str, str]:
    backend = backend_of(fleet)
    texts = [json.dumps(fleet.document.data), str(backend)]
    with suppress(TenantryError):
        texts += [kubeconfig_of(fleet.file.management)] if fleet.file.management else []
    paths = (
        fleet.folder.absolute().parent,
        fleet.folder.resolve().parent,
        scratch_fleet.root(),
        Path.home(),
        *_paths_in([fleet.file, *fleet.sites.values(), backend.folder, backend.passphrase]),
    )
    return {
        **dict.fromkeys(fleet.sites, "site"),
        **dict.fromkeys(map(str, paths), "path"),
        **dict.fromkeys(fleet.file.defaults.ntp, "host"),
        **hosts_in_urls("\n".join(texts)),
        **(_names_in_hosting(fleet.file.hosting) if fleet.file.hosting else {}),
    }


def _names_in_hosting(hosting: Hosting) -> dict[str, str]:
    images = [hosting.image, *hosting.images.model_dump(exclude_defaults=True).values()]
    return {name: kind for each in images for name, kind in names_in_image(each).items()}


def _paths_in(value: object) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value.absolute()
    elif isinstance(value, BaseModel | dict):
        yield from _paths_in(list(dict(value).values()))
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _paths_in(each)
