"""Runs, plain Pulumi and the controllers carry on while the first of a site's endpoints is down."""

import pytest

from tests.support.site import TENANTRY, run

pytestmark = [pytest.mark.long, pytest.mark.minutes(5)]


def test_a_site_with_several_endpoints_outlives_its_first_host(site):
    endpoints = site.sandbox.record.host_endpoints
    site.tenantry("init", site.root / "project")
    site.write_tenant("acme", id=1, pools={"general": {"count": 1}})
    # No VM or image is on the host that fails, so that only its endpoint is missed.
    configure(site, endpoint=endpoints[0], hosts=["pve2", "pve3"])
    site.tenantry("up")
    vms = identities(site)
    a_list_replaces_nothing(site, endpoints)
    with site.fault(host="pve1"):
        the_controllers_need_no_run(site)
        nothing_changes_for_the_host_or_for_the_order(site, endpoints)
        a_node_is_added_and_the_dead_host_dropped(site, endpoints)
        assert vms.items() < identities(site).items()
        configure(site, endpoint=endpoints)
        another_sites_environment_destroys_no_vm(site)
        # It deletes everything, and then says what it could not look at.
        destroyed = site.tenantry("destroy", "acme", "--yes", expect=1)
        assert "pve1 may hold more volumes" in destroyed.stdout + destroyed.stderr
    assert site.admin("GET", "/cluster/resources", type="vm") == []


def configure(site, **fields):
    with site.editing() as fleet:
        fleet["sites"]["dc1"] |= fields


def identities(site):
    return {name: vm["smbios1"] for name, vm in site.vms("acme").items()}


def pulumi(site, arguments, overrides="", **options):
    script = f'eval "$({TENANTRY} env acme)" && {overrides} pulumi {arguments} --stack acme 2>&1'
    env = site.env | {"TMPDIR": str(site.root)}
    return run("sh", "-c", script, env=env, cwd=site.root / "project", **options).stdout


def a_list_replaces_nothing(site, endpoints):
    configure(site, endpoint=endpoints)
    changes = site.changes("up")
    assert [each for each in changes if not each.startswith("update") or " VM " in each] == [
        "create Guard site"
    ]


def the_controllers_need_no_run(site):
    site.cluster("acme").run_pod_with_volume("data", "acme-general-1")
    assert "scsi1" in site.vms("acme")["acme-general-1"]
    findings = site.findings("doctor")
    assert [verdict for verdict, code, _ in findings if code == "no-answer"] == ["warning"]


def nothing_changes_for_the_host_or_for_the_order(site, endpoints):
    assert site.changes("up", "--refresh") == []
    configure(site, endpoint=[endpoints[0], endpoints[2], endpoints[1]])
    pulumi(site, "preview --refresh --expect-no-changes")


def a_node_is_added_and_the_dead_host_dropped(site, endpoints):
    site.write_tenant("acme", id=1, pools={"general": {"count": 2}})
    site.tenantry("up")
    assert site.cluster("acme").nodes()["acme-general-2"]["spec"]["providerID"]
    configure(site, endpoint=endpoints[1:])
    assert {each.split()[0] for each in site.changes("preview")} == {"update"}


def another_sites_environment_destroys_no_vm(site):
    # The sandbox's own endpoint is none of this site's, but would accept the plugin's deletes.
    elsewhere, before = f"PROXMOX_VE_ENDPOINT={site.sandbox.endpoint}", identities(site)
    with site.no_writes():
        for command in ("refresh --yes", "destroy --yes --skip-preview"):
            assert "not set for that site" in pulumi(site, command, elsewhere, expect="failure")
    assert identities(site) == before
