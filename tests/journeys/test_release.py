"""What the last release offered still works, and what users stored with it opens whole."""

import json
import re
import shutil
from dataclasses import dataclass

import pytest

from tenantry.automation.cli.main import COMMANDS
from tenantry.clients.talos import image_factory
from tenantry.fleet.plan.schematic import Schematic
from tenantry.sandbox.record import FACTORY_PORT
from tenantry.sites.proxmox.plan import ledger
from tests.support import release
from tests.support.site import TENANTRY, Cluster, in_process, manifest, run

NOTES = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "notes"}, "data": {"a": "b"}}
TENANT = {
    "id": 1,
    "loadBalancer": True,
    "addOns": {
        "hello": {"repository": "sandbox", "chart": "hello", "version": "1.0.0"},
        "notes": {"manifests": [NOTES]},
    },
    "access": {"admins": ["ada@example.com"]},
}
REPORTS = [("validate",), ("status",), ("drift",), ("backup", "--list")]

# All that an upgrade changes: the ledger's format, and the nodes' mirror for an Image Factory on plain HTTP.
MIGRATIONS = ["update Pool tenantry/acme", "update Rollout nodes"]
NEW_RESOURCES = {"tenantry:talos:Serial::serial"}


@pytest.fixture(scope="module")
def released():
    return release.install()


@pytest.mark.minutes(3)
def test_what_the_release_made_goes_on_working(site, released):
    made = make_with_the_release(site, released)
    a_preview_of_its_tenant_shows_only_the_migrations(site)
    up_changes_no_vm_node_ca_or_resource_name_and_keeps_the_history(site, made)
    the_program_that_its_init_wrote_runs_and_keeps_its_outputs(site, made)
    its_json_keys_are_still_there(site, made)
    its_backup_restores(site, made)


@dataclass
class MadeByTheRelease:
    cluster: Cluster
    reports: dict
    outputs: dict
    urns: list


def make_with_the_release(site, released):
    """Makes a tenant, its backup and its repository."""

    def old(*arguments):
        return run(released, *arguments, env=site.env).stdout

    with site.editing() as fleet:
        del fleet["management"]["hosting"]  # newer than the release
    # Its users had to do this by hand for a private factory.
    image_factory.register(
        f"http://{site.sandbox.record.address}:{FACTORY_PORT}", Schematic.for_extensions([])
    )
    old("init", site.root / "repository")
    site.write_tenant("acme", **TENANT)
    old("up")
    old("kubeconfig", "acme", "--out", site.root / "released.kubeconfig")
    cluster = Cluster(site, site.root / "released.kubeconfig")
    cluster.apply({**manifest("ConfigMap", "kept", None), "data": {"since": "the release"}})
    old("backup")
    reports = {command: json.loads(old(*command, "--json")) for command in REPORTS}
    return MadeByTheRelease(cluster, reports, json.loads(pulumi(site, "stack output --json")), urns(site))


def pulumi(site, arguments):
    script = f'eval "$({TENANTRY} env acme)" && pulumi {arguments} --stack acme'
    return run(
        "sh", "-c", script, env=site.env | {"TMPDIR": str(site.root)}, cwd=site.root / "repository"
    ).stdout


def urns(site):
    return sorted(each["urn"] for each in json.loads(site.exported_state("acme"))["deployment"]["resources"])


def identities(site, cluster):
    """Each of these changes if a VM, a Node or the CA is made again, or a machine reboots."""
    vms = {name: (vm["vmgenid"], vm["digest"]) for name, vm in site.vms("acme").items()}
    nodes = {
        name: (node["metadata"]["uid"], node["status"]["nodeInfo"]["bootID"])
        for name, node in cluster.nodes().items()
    }
    return vms, nodes, ledger.decode(comment(site), "acme").ca


def comment(site):
    return site.admin("GET", "/pools", poolid="tenantry/acme")[0]["comment"]


def key_paths(data, at=""):
    if isinstance(data, dict):
        return {
            path for key, value in data.items() for path in (f"{at}.{key}", *key_paths(value, f"{at}.{key}"))
        }
    return {path for item in data for path in key_paths(item, at)} if isinstance(data, list) else set()


def a_preview_of_its_tenant_shows_only_the_migrations(site):
    with site.no_writes():
        assert sorted(site.changes("preview", "--refresh")) == MIGRATIONS


def up_changes_no_vm_node_ca_or_resource_name_and_keeps_the_history(site, made):
    before = identities(site, made.cluster)
    released = comment(site)
    assert sorted(site.changes("up", "--force")) == MIGRATIONS
    assert identities(site, made.cluster) == before
    assert {each.rpartition("$")[2] for each in {*urns(site)} ^ {*made.urns}} == NEW_RESOURCES
    assert ledger.decode(comment(site), "acme") == ledger.decode(released, "acme").with_fields(serial=1)
    assert len(comment(site)) < len(released) / 2
    with site.no_writes():
        assert site.changes("up", "--force", "--refresh") == []
    (then,) = made.reports["status",]["tenants"]
    (now,) = json.loads(site.tenantry("status", "--json").stdout)["tenants"]
    assert now["state"] == "Ready"
    assert now["runs"][-1].items() >= then["runs"][-1].items()


def the_program_that_its_init_wrote_runs_and_keeps_its_outputs(site, made):
    assert (site.root / "repository/__main__.py").read_text().startswith("from components import program")
    shutil.rmtree(site.root / "repository/.tenantry", ignore_errors=True)
    pulumi(site, "up --yes --skip-preview --expect-no-changes")
    assert json.loads(pulumi(site, "stack output --json")) == made.outputs
    assert made.outputs.keys() == {"endpoint", "nodes", "kubeconfig", "talosconfig"}


def its_json_keys_are_still_there(site, made):
    for command, then in made.reports.items():
        now = json.loads(site.tenantry(*command, "--json", expect=None).stdout)
        assert key_paths(then) - key_paths(now) == set(), command


def its_backup_restores(site, made):
    (backup,) = made.reports["backup", "--list"]["backups"]
    made.cluster.kubectl("delete", "configmap", "kept")
    site.tenantry("restore", "acme", "--from", backup["name"], "--force", "--yes")
    assert made.cluster.get("configmap", "kept")["data"] == {"since": "the release"}


def test_its_commands_flags_and_fields_are_still_there(released):
    script = """
import click, json
from automation.cli import main

def flags(command, at):
    context = click.Context(command)
    yield from (f"{at} {flag}" for each in command.params for flag in each.opts if flag.startswith("-"))
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield f"{at} {name} --help"
        yield from flags(command.get_command(context, name), f"{at} {name}")

print(json.dumps(list(flags(main, ""))))
"""
    offered = json.loads(run(released.with_name("python"), "-P", "-c", script).stdout)
    assert {line.split()[0] for line in offered} - {"--version"} <= {*COMMANDS}
    for *command, flag in map(str.split, offered):
        assert re.search(rf"{flag}\b", in_process(*command, "--help").stdout), [*command, flag]
    for file in ("tenant", "fleet"):
        then, now = run(released, "schema", file).stdout, in_process("schema", file).stdout
        assert fields_in(json.loads(then)) - fields_in(json.loads(now)) == set()


def fields_in(schema):
    return {
        path.rpartition(".properties.")[2].partition(".")[0]
        for path in key_paths(schema)
        if ".properties." in path
    }
