import os
import re
from dataclasses import asdict
from functools import partial
from ipaddress import IPv4Address
from pathlib import Path

import click

from tenantry.automation import batch, terminal
from tenantry.automation.cli import options, scaffold
from tenantry.automation.importing import hand_made, procedure
from tenantry.automation.importing.claudie import conversion
from tenantry.automation.importing.procedure import Proposal
from tenantry.automation.redaction import Redactor
from tenantry.clients.talos.pki import ClusterSecrets
from tenantry.fleet.checks.files import sites_naming
from tenantry.fleet.errors import InputError, bullet_list
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.loading.regular_files import SUFFIXES, read_limited
from tenantry.fleet.schema.tenant_file import HIGHEST_ID
from tenantry.fleet.schema.values import NAME_PATTERN, NAME_RULE


@click.group("import")
def import_cluster() -> None:
    pass


def _addresses(
    _context: click.Context, _parameter: click.Parameter, lists: tuple[str, ...]
) -> list[IPv4Address]:
    try:
        return [IPv4Address(each.strip()) for text in lists for each in text.split(",")]
    except ValueError:
        raise click.BadParameter("takes IPv4 addresses, such as 192.168.1.64,192.168.1.70") from None


@import_cluster.command(short_help="Take over a Talos cluster, as static machines.")
@click.argument("name", metavar="TENANT")
@click.option(
    "--secrets",
    "secrets_file",
    required=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The cluster's secrets.yaml, or a control-plane node's config.",
)
@click.option(
    "--nodes",
    "-n",
    "addresses",
    required=True,
    multiple=True,
    callback=_addresses,
    metavar="ADDRESS,...",
    help="The address of every node.",
)
@options.fleet
@options.site
@click.option("--id", "tenant_id", type=click.IntRange(1, HIGHEST_ID), help="Default: the next that is free.")
@click.option("--dry-run", is_flag=True, help="Write nothing, and print the tenant's file.")
@options.json
@options.verbose
def talos(
    name: str,
    secrets_file: Path,
    addresses: list[IPv4Address],
    folder: Path,
    site: str | None,
    tenant_id: int | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Writes the tenant's file and state, and shows how the next `up` would change each node's config.

    It changes nothing in the cluster. If the tenant has a file already, that file is used as it is.
    """
    if not re.fullmatch(NAME_PATTERN, name):
        raise InputError(f"{name!r} is not {NAME_RULE}.")
    fleet, path = load_fleet(folder), folder / "tenants" / f"{name}.yaml"
    own = fleet.tenant(name) if name in fleet.names() else None
    if own and own.is_hosted:
        raise InputError(
            f"{path} asks for a hosted control plane, and an import keeps the cluster's own machines. Remove "
            "`controlPlane.hosted` and import it. A backup can then move it; see docs/hosted.md."
        )
    site = (
        own.spec.site if own else fleet.site_name(site or next(iter(sites_naming(name, fleet.sites)), None))
    )
    runner = batch.runner_for(fleet)
    os.environ.update(runner.tools.environment())  # talosctl is needed before Pulumi is
    secrets = hand_made.read_secrets(secrets_file)
    if procedure.is_imported(name, runner.stored(own or fleet.stand_in(name, site, 1)), secrets):
        if own is None:
            raise InputError(
                f"The state of {name} has this cluster already, but {path} is gone. Put it back."
            )
        _report(name, Proposal(), f"{name}: its state has this cluster already.", as_json)
        return
    cluster = hand_made.inspect(secrets, addresses)
    proposal = (
        procedure.from_own_file(own, cluster)
        if own
        else procedure.drafted(fleet, name, site, tenant_id, cluster)
    )
    if dry_run and not as_json:
        click.echo(proposal.text, nl=False)
    if proposal.obstacles:
        heading = f"This cluster cannot be imported as {name}, so nothing was written."
        by_hand = (
            f"\nTo finish the file yourself, save what --dry-run prints as {path}." if proposal.text else ""
        )
        raise InputError(Redactor(fleet)(bullet_list(heading, proposal.obstacles)) + by_hand)
    if dry_run:
        _report(name, proposal, None, as_json)
        return
    scaffold.write_new_files({} if own else {path: proposal.text})
    _store_state(folder, name, secrets)
    _report(name, proposal, f"{name}: imported, with the file {path}. No node has changed yet.", as_json)


@import_cluster.command(short_help="Write a fleet's files from a Claudie InputManifest.")
@click.argument("file", type=click.Path(path_type=Path))
@options.fleet
@click.option("--site", metavar="NAME", help="The Hetzner site. In a new fleet, the name that it gets.")
@click.option("--dry-run", is_flag=True, help="Write nothing, and print the files.")
@options.json
def claudie(file: Path, folder: Path, site: str | None, dry_run: bool, as_json: bool) -> None:
    """Writes a tenant's file for each cluster, and fleet.yaml if there is none.

    It lists all that it changed or left out. It contacts nothing, and overwrites no file.
    """
    try:
        raw = read_limited(file)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None
    if any(os.path.lexists(folder / f"fleet{suffix}") for suffix in SUFFIXES):
        result = conversion.for_fleet(file, raw, load_fleet(folder), site)
    else:
        result = conversion.for_new_fleet(file, raw, folder, site)
    if not dry_run:
        scaffold.write_new_files(result.files)
    if as_json:
        files = {str(path): text for path, text in result.files.items()}
        notes = [each.as_json() for each in result.notes]
        terminal.show_json(
            {"tenants": result.tenants, "written": not dry_run, "files": files, "notes": notes}
        )
        return
    for note in result.notes:
        (terminal.say if dry_run else terminal.show)(str(note))
    for path, text in result.files.items():
        terminal.show(f"--- # {path}\n{text.rstrip()}" if dry_run else f"Wrote {path}")
    if not dry_run:
        terminal.say("Next: read the notes above, then run tenantry site-setup, doctor and preview")


def _store_state(folder: Path, name: str, secrets: ClusterSecrets) -> None:
    fleet = load_fleet(folder)
    work = partial(procedure.store_state, batch.runner_for(fleet), secrets=secrets)
    (outcome,) = batch.run_each(fleet, [name], work, 1)
    if outcome.error:
        terminal.say(f"{name} has a file, but no state yet. Run the same command again before any `up`.")
        batch.finish([outcome])


def _report(name: str, proposal: Proposal, outcome: str | None, as_json: bool) -> None:
    """Shows how each node would change. A dry run has no outcome, and keeps stdout for the file."""
    if as_json:
        nodes = list(map(asdict, proposal.nodes))
        terminal.show_json(
            {"tenant": name, "imported": bool(outcome), "file": proposal.text or None, "nodes": nodes}
        )
        return
    show = terminal.show if outcome else terminal.say
    for node in proposal.nodes:
        how = f"rebooted, for {' and for '.join(node.reboots)}" if node.reboots else "no reboot"
        show("\n  ".join([f"{node.name} ({node.address}, pool {node.pool}): {how}", *node.settings]))
    if outcome:
        terminal.show(outcome)
        terminal.say(f"Next: tenantry preview {name}, then tenantry up {name}")
