"""A restore never wipes a healthy etcd unasked, happens once, and can be finished after a kill."""

import shutil

import pytest

from tests.support.site import TENANTRY, eventually, manifest, run

pytestmark = pytest.mark.long


@pytest.fixture
def backup(site):
    """Makes a tenant with one ConfigMap, and returns the name of its backup."""
    site.write_tenant("acme", id=1, pools={"general": {"count": 1}})
    site.tenantry("up")
    add_config_map(site.cluster("acme"), "kept")
    return site.tenantry("backup").stdout.split("/")[-1].strip()


def add_config_map(cluster, name):
    cluster.apply({**manifest("ConfigMap", name, None), "data": {}})


def config_maps(cluster):
    return {each["metadata"]["name"] for each in cluster.get("configmaps")} - {"kube-root-ca.crt"}


def lose_the_state(site):
    shutil.rmtree(site.root / "run/state/.pulumi/stacks")


def plain_pulumi(site, command, expect=0, **variables):
    if not (site.root / "project").exists():
        site.tenantry("init", site.root / "project")
    prologue = f'eval "$({TENANTRY} env acme --fleet {site.fleet})"; pulumi stack select --create acme'
    script = f"set -e; {prologue}; {command} 2>&1"
    return run("sh", "-c", script, env=site.env | variables, cwd=site.root / "project", expect=expect).stdout


@pytest.mark.minutes(3)
def test_with_a_lost_state_a_restore_needs_force_and_is_finished_after_a_kill(site, backup):
    acme = site.cluster("acme")
    add_config_map(acme, "later")
    site.talosctl("acme", site.address(1, 3), "version")
    lose_the_state(site)
    with site.no_writes():
        assert "tenantry recover acme" in site.tenantry("restore", "acme", "--yes", expect=1).stderr
        assert not list((site.root / "run/state").rglob("stacks/*/acme.json"))
        refused = plain_pulumi(site, "pulumi up --yes", expect="failure", TENANTRY_RESTORE=backup)
    assert "is healthy, so nothing was changed" in refused and "tenantry recover acme" in refused
    assert config_maps(acme) == {"kept", "later"}

    (temporary_folder := site.root / "tmp").mkdir()
    site.env["TMPDIR"] = str(temporary_folder)
    with site.running("restore", "acme", "--yes", "--force") as restore:
        restore.says("bootstrapping")
        eventually(lambda: any({"etcd", "OK"} <= {*row.split()} for row in services(site)))
        restore.kill()
    eventually(lambda: not list(temporary_folder.glob("tenantry-run-*")))
    left = "".join(each.read_text(errors="replace") for each in temporary_folder.rglob("*") if each.is_file())
    # A PEM block, plain or in base64, and the keys of a snapshot.
    assert [each for each in ("-----BEGIN", "LS0tLS1CRUdJTi", "/registry/") if each in left] == []
    assert f"tenantry restore acme --from {backup}" in site.tenantry("up", "acme", expect=1).stderr
    # The run was killed once etcd was up, which is before the API server is.
    eventually(lambda: acme.kubectl("get", "--raw=/readyz", expect=None).returncode == 0)
    add_config_map(acme, "meanwhile")
    assert "is not wiped again" in site.tenantry("restore", "acme").stderr
    assert config_maps(acme) == {"kept", "meanwhile"}
    assert site.changes("preview", "--refresh") == []


def services(site):
    return site.talosctl("acme", site.address(1, 3), "service", expect=None).stdout.splitlines()


@pytest.mark.minutes(3)
def test_plain_pulumi_restores_once_and_the_command_restores_again(site, backup):
    acme, forced = site.cluster("acme"), {"TENANTRY_RESTORE": backup, "TENANTRY_RESTORE_FORCE": "1"}
    add_config_map(acme, "later")
    with site.no_writes():
        assert "disruptive: etcd is wiped" in plain_pulumi(site, "pulumi preview", **forced)
        refused = plain_pulumi(site, "pulumi up --yes --skip-preview", "failure", TENANTRY_RESTORE=backup)
    assert "TENANTRY_RESTORE_FORCE=1" in refused
    plain_pulumi(site, "pulumi up --yes --skip-preview", **forced)
    assert config_maps(acme) == {"kept"}

    add_config_map(acme, "later")
    second = plain_pulumi(site, "pulumi up --yes --expect-no-changes", **forced)
    assert "disruptive" not in second and "etcd is not wiped for it again" in second
    plain_pulumi(site, "pulumi preview --expect-no-changes")
    assert config_maps(acme) == {"kept", "later"}
    again = plain_pulumi(site, "pulumi preview", **forced, TENANTRY_RESTORE_ID="2")
    assert "disruptive: etcd is wiped" in again
    site.tenantry("restore", "acme", "--yes", "--force")
    assert config_maps(acme) == {"kept"}
