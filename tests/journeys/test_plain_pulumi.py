"""`pulumi` by itself, in a project from `init`, with only the site's secrets and `tenantry env`."""

import json
import os
from pathlib import Path

import pytest

from tests.support.site import TENANTRY, Cluster, run

pytestmark = pytest.mark.long


@pytest.fixture
def project(site):
    """Makes the sandbox's folder a Pulumi project, with a token in a file and a backend of its own."""
    site.write_tenant("acme", id=1, pools={"general": {"count": 1}})
    site.tenantry("init", site.root / "new")
    for name in ("Pulumi.yaml", "__main__.py", "requirements.txt"):
        (site.root / "new" / name).rename(site.root / name)
    (site.root / "token").write_bytes(f"{site.env['PROXMOX_VE_API_TOKEN']}\r\n".encode("utf-8-sig"))
    with site.editing() as fleet:
        fleet["sites"]["dc1"]["token"] = {"file": "../token"}
        fleet["state"] = {"backend": "file://../state", "passphrase": {"env": "STATE_KEY"}}


@pytest.fixture
def shell(site, project):
    """Runs a script in the project, after `tenantry env`, with none of the sandbox's variables."""
    kept = ("PATH", "HOME", "XDG_CACHE_HOME", "TENANTRY_CACHE", "TENANTRY_BUILD_PLUGINS")
    clean = {name: os.environ[name] for name in kept if name in os.environ}
    clean |= {"STATE_KEY": "a $ecret 'phrase'", "MANAGEMENT_KUBECONFIG": site.env["MANAGEMENT_KUBECONFIG"]}

    clean["TMPDIR"] = str(site.root)

    def shell(script, expect=0):
        prologue = f'set -e; tenantry() {{ {TENANTRY} "$@"; }}; eval "$(tenantry env acme)"'
        done = run("sh", "-c", f"{prologue}; {script} 2>&1", env=clean, cwd=site.root, expect=expect)
        return done.stdout

    return shell


def test_nothing_is_written_by_a_preview_or_by_a_run_that_is_refused(site, shell):
    env_prints_no_secret(site, shell)
    a_preview_of_a_new_tenant_writes_nothing(site, shell)
    an_environment_for_another_site_is_refused(site, shell)
    a_bad_file_is_named_without_a_traceback(site, shell)
    the_runners_checks_guard_it_too(site, shell)


@pytest.mark.minutes(4)
def test_plain_pulumi_makes_keeps_and_destroys_a_tenant(site, shell):
    up_makes_a_ready_cluster_with_secret_outputs(site, shell)
    resources_keep_the_names_that_users_have_in_their_state(shell)
    nothing_changes_after_up_nor_after_a_volume_is_attached(site, shell)
    the_runner_and_plain_pulumi_share_the_stack(shell)
    an_empty_backend_stops_before_any_write(site, shell)
    a_wrong_passphrase_is_explained(shell)
    destroy_keeps_and_lists_the_volume(site, shell)
    the_operator_can_hand_kept_volumes_to_a_successor(site, shell)


def env_prints_no_secret(site, shell):
    exports = shell("tenantry env acme")
    assert site.env["PROXMOX_VE_API_TOKEN"].partition("=")[2] not in exports
    assert "$ecret" not in exports


def a_preview_of_a_new_tenant_writes_nothing(site, shell):
    with site.no_writes():
        assert "+ create VM acme-general-1" in shell("tenantry preview --check", expect=3)
        assert not list((site.root / "state").rglob("acme*"))
        plain = shell("pulumi stack init acme; pulumi preview")
    assert "acme-general-1" in plain
    assert "What the operator supplies for tenant acme" in plain


def the_runners_checks_guard_it_too(site, shell):
    site.sandbox.as_root("pveum role modify TenantryUsers --privs Sys.Audit")
    with site.no_writes():
        output = shell("pulumi up --yes --skip-preview", expect="failure")
    assert "lacks User.Modify on /access/groups/tenantry-controllers" in output


def up_makes_a_ready_cluster_with_secret_outputs(site, shell):
    shell("pulumi stack init acme; pulumi up --yes")
    outputs = json.loads(shell("pulumi stack output --json"))
    assert outputs["endpoint"] == f"https://{site.address(1, 2)}:6443"
    assert outputs["nodes"]["acme-general-1"]["address"] == site.address(1, 10)
    assert outputs["kubeconfig"] == outputs["talosconfig"] == "[secret]"
    nodes = shell("pulumi stack output kubeconfig --show-secrets >k; tenantry status")
    assert "acme     Ready" in nodes
    Cluster(site, site.root / "k").kubectl("wait", "nodes", "--all", "--for=condition=Ready")


def resources_keep_the_names_that_users_have_in_their_state(shell):
    urns = sorted(each["urn"] for each in json.loads(shell("pulumi stack export"))["deployment"]["resources"])
    assert urns == Path(__file__).with_name("urns.txt").read_text().split()


def nothing_changes_after_up_nor_after_a_volume_is_attached(site, shell):
    shell("pulumi preview --refresh --expect-no-changes")
    Cluster(site, site.root / "k").run_pod_with_volume("data", "acme-general-1")
    assert "scsi1" in site.vms("acme")["acme-general-1"]
    shell("pulumi preview --refresh --expect-no-changes")


def the_runner_and_plain_pulumi_share_the_stack(shell):
    assert "acme: ready (no changes" in shell("tenantry up --refresh")
    shell("rm Pulumi.acme.yaml; pulumi up --yes --skip-preview --expect-no-changes")


def an_environment_for_another_site_is_refused(site, shell):
    elsewhere = "PROXMOX_VE_ENDPOINT=https://127.0.0.1:1"
    with site.no_writes():
        assert "not set for site dc1" in shell(f"{elsewhere} pulumi up --yes", expect="failure")
        assert "(see SSL_CERT_FILE)" in shell("SSL_CERT_FILE= pulumi preview", expect="failure")


def a_bad_file_is_named_without_a_traceback(site, shell):
    output = shell("echo 'poolz: {}' >>stacks/tenants/acme.yaml; pulumi preview", expect="failure")
    assert shell("echo went on with the old environment", expect="failure") == ""
    with site.editing("tenants/acme.yaml") as acme:
        del acme["poolz"]
    assert "acme.yaml:6: poolz: unknown key; did you mean 'pools'?" in output


def an_empty_backend_stops_before_any_write(site, shell):
    namespace = site.management.get("namespace", "tenantry-acme")
    with site.editing() as fleet:
        fleet["state"]["backend"] = "file://../empty"
    with site.no_writes():
        plain = shell("pulumi stack init acme; pulumi up --yes --skip-preview", expect="failure")
        runner = shell("tenantry up", expect=1)
        assert "does not hold it" in shell("tenantry destroy acme --yes --delete-volumes", expect=1)
    with site.editing() as fleet:
        fleet["state"]["backend"] = "file://../state"
    for output in (plain, runner):
        assert "is live on its site, but this state does not hold its CA" in output
        assert "To reconnect, use the backend and passphrase that made the tenant" in output
    assert site.management.get("namespace", "tenantry-acme") == namespace


def a_wrong_passphrase_is_explained(shell):
    assert "passphrase does not open this stack" in shell("STATE_KEY=other tenantry up", expect=1)


def destroy_keeps_and_lists_the_volume(site, shell):
    output = shell("pulumi destroy --yes --skip-preview --stack acme")
    assert "These volumes stay in directory /srv/tenants/acme" in output
    assert "vm-101999-pvc-" in output
    assert site.admin("GET", "/cluster/resources", type="vm") == []
    assert site.admin("GET", "/pools") == [{"poolid": "tenantry"}]


def the_operator_can_hand_kept_volumes_to_a_successor(site, shell):
    with site.editing() as fleet:
        fleet["sites"]["dc1"]["tenants"] = {"acme": {"adoptVolumes": True}}
    shell("tenantry up acme")
    assert len(site.volumes("tenantry-acme")) == 1
