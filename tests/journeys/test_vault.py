"""A fleet with no passphrase: a real Vault encrypts its state, and an age key its backups."""

import base64
import json
import shutil
from pathlib import Path

import pytest
import yaml

from tests.support import vault
from tests.support.secret_tools import program
from tests.support.site import TENANTRY, manifest, run

pytestmark = pytest.mark.long

FIRST, SECOND = "hashivault://first", "hashivault://second"
PASSPHRASE = "PULUMI_CONFIG_PASSPHRASE"


def provider_of(site, name):
    provider = json.loads(site.exported_state(name))["deployment"]["secrets_providers"]
    return provider["state"].get("url", provider["type"])


def set_provider(site, provider):
    with site.editing() as fleet:
        fleet["state"] = {"secretsProvider": provider}


def plain_pulumi(site, script, **options):
    if not (project := site.root / "project").exists():
        site.tenantry("init", project)
    prologue = f'set -e; exec 2>&1; eval "$({TENANTRY} env acme --fleet {site.fleet})"'
    return run("sh", "-c", f"{prologue}; {script}", env=site.env, cwd=project, **options).stdout


@pytest.mark.minutes(6)
def test_a_tenant_moves_to_vault_and_lives_there(site):
    key = site.root / "backups.key"
    run(program("age-keygen"), "-o", key)
    with site.editing() as fleet:
        fleet["backups"] = {**(fleet.get("backups") or {}), "ageKey": {"file": str(key)}}
    log_in_to_management_by_a_plugin(site)
    site.write_tenant("acme", id=1)
    site.tenantry("up")
    with vault.serving(site.root / "vault", "first", "second") as login:
        site.env |= login
        it_moves_only_with_both_keys(site)
        plain_pulumi_keeps_to_the_fleets_provider(site)
        it_is_recovered_and_restored(site, key)
        site.tenantry("destroy", "acme", "--yes")
        a_new_stack_gets_the_provider(site)
    assert vault.TOKEN not in "".join(site.transcript)


def log_in_to_management_by_a_plugin(site):
    """Both the plugin and the CA are named by relative paths, which Pulumi would look for elsewhere."""
    config = yaml.safe_load(Path(site.env["MANAGEMENT_KUBECONFIG"]).read_text())
    (folder := site.root / "kube").mkdir()
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    (folder / "ca.crt").write_bytes(base64.b64decode(cluster.pop("certificate-authority-data")))
    cluster["certificate-authority"] = "ca.crt"
    status = {
        f"client{part.title()}Data": base64.b64decode(user.pop(f"client-{part}-data")).decode()
        for part in ("certificate", "key")
    }
    version = {"apiVersion": "client.authentication.k8s.io/v1"}
    credential = json.dumps({**version, "kind": "ExecCredential", "status": status})
    (folder / "login").write_text(f"#!/bin/sh\ncat <<'END'\n{credential}\nEND\n")
    (folder / "login").chmod(0o700)
    user["exec"] = {**version, "command": "./login", "interactiveMode": "Never"}
    (folder / "config").write_text(yaml.safe_dump(config))
    site.env["MANAGEMENT_KUBECONFIG"] = str(folder / "config")


def it_moves_only_with_both_keys(site):
    set_provider(site, FIRST)
    passphrase = {PASSPHRASE: site.env.pop(PASSPHRASE)}
    with site.no_writes():
        assert "still encrypted with a passphrase" in site.tenantry("up", expect=2).stderr
        refused = site.tenantry("up", env={**passphrase, "VAULT_TOKEN": "another"}, expect=1).stderr
        assert "Check VAULT_ADDR and VAULT_TOKEN" in refused
        preview = site.tenantry("preview", "--check", env=passphrase)
    assert f"`up` encrypts it again, with {FIRST}" in preview.stdout + preview.stderr
    assert provider_of(site, "acme") == "passphrase"
    with site.no_writes():
        site.tenantry("up", env=passphrase)
    assert provider_of(site, "acme") == FIRST
    # The record's kubeconfig is still under the passphrase.
    site.tenantry("status")
    assert "Cannot use the key" in site.tenantry("kubeconfig", env={"VAULT_ADDR": ""}, expect=1).stderr


def plain_pulumi_keeps_to_the_fleets_provider(site):
    set_provider(site, SECOND)
    select = 'pulumi stack select --create acme --secrets-provider "$TENANTRY_SECRETS_PROVIDER"'
    without_the_file = f"{select}; rm Pulumi.acme.yaml; {PASSPHRASE}=stray pulumi up --yes"
    assert "which is where Pulumi looks" in plain_pulumi(site, without_the_file, expect="failure")
    assert provider_of(site, "acme") == FIRST
    plain_pulumi(site, f"{select}; pulumi up --yes --skip-preview --expect-no-changes")
    assert provider_of(site, "acme") == SECOND


def it_is_recovered_and_restored(site, key):
    backup = site.tenantry("backup").stdout.split()[-1]
    run(
        "sh",
        "-c",
        '"$0" --decrypt --identity "$1" "$2" | tar xz',
        program("age"),
        key,
        backup,
        cwd=key.parent,
    )
    assert "certs" in yaml.safe_load((key.parent / "secrets.yaml").read_text())
    assert (key.parent / "etcd.snapshot").stat().st_size
    (acme := site.cluster("acme")).apply({**manifest("ConfigMap", "later", None), "data": {}})

    shutil.rmtree(site.root / "run/state/.pulumi/stacks")
    with site.no_writes():
        site.tenantry("recover", "acme")
    assert (provider_of(site, "acme"), site.changes("preview")) == (SECOND, [])
    site.tenantry("restore", "acme", "--yes", "--force")
    assert "later" not in {each["metadata"]["name"] for each in acme.get("configmaps")}
    assert provider_of(site, "acme") == SECOND


def a_new_stack_gets_the_provider(site):
    site.write_tenant("beta", id=2, ccm=False)
    site.tenantry("preview", "beta", env={"VAULT_ADDR": ""})
    # The run stops at its first wait, by which time its stack has secrets.
    with site.fault(machine=site.address(2, 3)):
        site.tenantry("up", "beta", "--timeout=1s", expect=1)
    assert provider_of(site, "beta") == SECOND
