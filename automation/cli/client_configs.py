"""Issues a tenant's kubeconfig or talosconfig, to stdout or to a private file."""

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

# Returns the text of a client config, or None if the state holds no cluster.
Issuer = Callable[[Tenant[SiteSettings], StoredStack], str | None]


def write_client_config(issue: Issuer, folder: Path, name: str | None, out: Path | None) -> None:
    """Prints the config that `issue` makes, or writes it to `out`.

    It also serves a tenant whose file is gone but whose cluster still runs.
    """
    fleet = load_fleet(folder)
    name, runner = name or fleet.only_name(), runner_for(fleet)
    is_orphan = (
        name not in fleet.names()
        and is_name(name)
        and (record := record_store_of(fleet, runner.backend).get(name)).applied
    )
    tenant = fleet.stand_in(name, record.site, record.id) if is_orphan else fleet.tenant(name)
    content = issue(tenant, runner.stored(tenant))
    if content is None:
        raise TenantryError(
            f"{runner.backend} holds no cluster of {tenant.name}. To make one: tenantry up {tenant.name}\n"
            f"If it is live and its state is lost: tenantry recover {tenant.name}"
        )
    if out:
        _refuse_to_overwrite(out, content)
        private_files.write(out, content)
        terminal.say(f"Wrote {out}")
    else:
        click.echo(content, nl=False)


def _refuse_to_overwrite(path: Path, content: str) -> None:
    """Refuses a file that holds anything but a config for the same cluster, as ~/.kube/config may."""
    with suppress(OSError):  # The write that follows reports the error.
        text = path.read_text(errors="replace") if path.is_file() else ""
        if text.strip() and _clusters_in(text) != _clusters_in(content):
            raise InputError(
                f"{path} holds more than a login to this cluster. Choose another --out, or delete it."
            )


def _clusters_in(text: str) -> object:
    """Returns the clusters' names: a list for a kubeconfig, a set for a talosconfig, or else None."""
    with suppress(yaml.YAMLError, KeyError, TypeError):
        data = yaml.safe_load(text)
        return [each["name"] for each in data["clusters"]] if "clusters" in data else {*data["contexts"]}
    return None
