"""What `doctor` and `audit` find in a project, and the volumes that a destroy leaves there."""

import pytest

from tenantry.fleet.errors import TenantryError
from tests.support.hetzner_projects import make_live, path_of

OWN = {"tenantry/tenant": "acme"}


@pytest.fixture
def site(hetzner):
    hetzner.configure(adminNetworks=["127.0.0.0/8"])
    make_live(hetzner, "acme", id=1, pools={"web": {"count": 2}})
    return hetzner


def faults(report):
    return [each.code for each in report.findings if each.severity != "ok"]


def test_a_sound_tenant_passes_both(site):
    site.add_volume("acme", "pvc-1", labels=OWN)
    with site.no_writes():
        diagnosis, audit = site.diagnose("acme"), site.audit("acme")
    assert (faults(diagnosis), diagnosis.machine_problems, diagnosis.cloud_problems) == ([], {}, {})
    assert (diagnosis.is_live, diagnosis.serial, audit.is_live, faults(audit)) == (True, 1, True, [])


def test_doctor_names_each_server_at_fault(site):
    first, second, control = (
        path_of(site, "acme", "servers", f"acme-{each}") for each in ("web-1", "web-2", "cp-1")
    )
    site.admin("acme", "DELETE", first)
    site.admin("acme", "POST", f"{second}/actions/poweroff")
    network = site.listed("acme", "networks")["tenantry"]["id"]
    site.admin("acme", "POST", f"{control}/actions/detach_from_network", network=network)
    diagnosis = site.diagnose("acme")
    problems = {**diagnosis.machine_problems, **diagnosis.cloud_problems}
    assert {node: each.code for node, each in problems.items()} == {
        "acme-web-1": "vm-missing",
        "acme-web-2": "vm-stopped",
        "acme-cp-1": "network-detached",
    }


def test_doctor_names_a_load_balancer_that_has_lost_its_port(site):
    path = path_of(site, "acme", "load_balancers", "acme-api")
    site.admin("acme", "POST", f"{path}/actions/delete_service", listen_port=6443)
    (found,) = (each for each in site.diagnose("acme").findings if each.severity != "ok")
    assert (found.code, found.message) == (
        "differs-from-files",
        "load balancer acme-api no longer serves port 6443; run: tenantry up acme --refresh",
    )


def test_doctor_names_a_read_only_token_and_still_checks_the_others(site):
    site.write_tenant("globex", id=2)
    site.write_token("globex", site.project("globex").read_only_token)
    site.project("acme").requests_left = 100
    report = site.kind.diagnose(site.settings, [site.tenant("acme"), site.tenant("globex")])
    assert faults(report) == []
    assert faults(report.tenants["acme"]) == ["rate-limited"]
    assert faults(report.tenants["globex"]) == ["token-read-only", "not-checked"]


def test_audit_fails_whatever_else_the_token_reaches(site):
    site.add_volume("acme", "payroll")
    site.add_server("acme", "bastion")
    found = [each.message for each in site.audit("acme").findings if each.code == "foreign-object"]
    assert [each.split()[4:6] for each in found] == [["server", "bastion"], ["volume", "payroll"]]


def test_audit_fails_a_firewall_that_was_opened_or_taken_off(site):
    path = path_of(site, "acme", "firewalls", "acme-nodes")
    ssh = {"direction": "in", "protocol": "tcp", "port": "22", "source_ips": ["0.0.0.0/0"]}
    site.admin("acme", "POST", f"{path}/actions/set_rules", rules=[ssh])
    assert faults(site.audit("acme")) == ["firewall-changed"]
    selector = {"type": "label_selector", "label_selector": {"selector": "tenantry/tenant=acme"}}
    site.admin("acme", "POST", f"{path}/actions/remove_from_resources", remove_from=[selector])
    assert faults(site.audit("acme")).count("firewall-off") == 3


def test_audit_fails_both_holders_of_one_token_before_either_is_live(hetzner):
    hetzner.write_tenant("acme", id=1)
    hetzner.write_tenant("globex", id=2)
    hetzner.write_token("globex", hetzner.project("acme").token)
    report = hetzner.kind.audit(hetzner.settings, [hetzner.tenant("acme"), hetzner.tenant("globex")])
    assert [faults(each) for each in report.tenants.values()] == [["token-shared"]] * 2


def test_a_project_with_volumes_that_another_tenant_left_is_refused(hetzner):
    hetzner.write_tenant("acme", id=1)
    hetzner.add_volume("acme", "pvc-1", labels=OWN)
    assert hetzner.plan("acme").is_new
    hetzner.add_volume("acme", "pvc-2", labels={"tenantry/tenant": "globex"})
    with pytest.raises(TenantryError, match="volumes that globex left"):
        hetzner.plan("acme")


def test_only_the_tenants_own_volumes_are_listed_and_deleted(hetzner):
    hetzner.write_tenant("acme", id=1)
    made = hetzner.add_volume("acme", "pvc-1", labels=OWN)
    hetzner.add_volume("acme", "payroll")
    tenant, listed = hetzner.tenant("acme"), [f"pvc-1 (id {made['id']}, 10 GB in fsn1)"]
    with hetzner.no_writes():
        assert hetzner.kind.kept_volumes(tenant, None, delete=False) == listed
    assert hetzner.kind.kept_volumes(tenant, None, delete=True) == listed
    assert list(hetzner.listed("acme", "volumes")) == ["payroll"]


@pytest.mark.parametrize(("labels", "reason"), [(OWN, "still has servers"), ({}, "is attached to server")])
def test_a_volume_that_may_be_in_use_is_not_deleted(hetzner, labels, reason):
    hetzner.write_tenant("acme", id=1)
    server = hetzner.add_server("acme", "one", labels=labels)
    hetzner.add_volume("acme", "pvc-1", labels=OWN, **({} if labels else {"server": server["id"]}))
    with hetzner.no_writes(), pytest.raises(TenantryError, match=reason):
        hetzner.kind.kept_volumes(hetzner.tenant("acme"), None, delete=True)


def test_rotate_says_how_to_replace_a_token(site):
    site.enable_controllers()
    assert "tokens/acme, run `tenantry up acme`" in " ".join(site.tenantry("rotate", expect=2).stderr.split())
