"""Hands out the ways into a tenant's cluster."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import click
import yaml

from tenantry.automation import private_files, terminal
from tenantry.automation.batch import runner_for
from tenantry.automation.engine.state.stored import StoredStack
from tenantry.automation.reconcile.record_store import record_store_of
from tenantry.fleet.errors import InputError, TenantryError
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.schema.values import is_name
from tenantry.fleet.tenant import Tenant

# It gives None if the state has no cluster.
Issuer = Callable[[Tenant[SiteSettings], StoredStack], str | None]


def hand_out(issue: Issuer, folder: Path, name: str | None, out: Path | None) -> None:
    fleet = load_fleet(folder)
    name, runner = name or fleet.only_name(), runner_for(fleet)
    is_orphan = (
        name not in fleet.names()
        and is_name(name)
        and (record := record_store_of(fleet, runner.state).get(name)).applied
    )
    tenant = fleet.stand_in(name, record.site, record.id) if is_orphan else fleet.tenant(name)
    content = issue(tenant, runner.stored(tenant))
    if content is None:
        raise TenantryError(
            f"{runner.state} holds no cluster of {tenant.name}. Run: tenantry up {tenant.name}"
        )
    if out:
        _refuse_to_overwrite(out, content)
        private_files.write(out, content)
        terminal.say(f"Wrote {out}")
    else:
        click.echo(content, nl=False)


def _refuse_to_overwrite(path: Path, content: str) -> None:
    """It may be ~/.kube/config."""
    with suppress(OSError):  # then the write says why
        text = path.read_text(errors="replace") if path.is_file() else ""
        if text.strip() and _clusters_in(text) != _clusters_in(content):
            raise InputError(
                f"{path} holds more than a login to this cluster. Choose another --out, or delete it."
            )


def _clusters_in(text: str) -> object:
    """Their names: a list for a kubeconfig, and a set for a talosconfig."""
    with suppress(yaml.YAMLError, KeyError, TypeError):
        data = yaml.safe_load(text)
        return [each["name"] for each in data["clusters"]] if "clusters" in data else {*data["contexts"]}
    return None
