"""Reading each tenant's project with its own token, for `drift`, `status`, `destroy` and the controller."""

import json

import pytest
import yaml

from tenantry.automation.reconcile.observations import Observer
from tests.support.controller import serving
from tests.support.hetzner_projects import make_live, path_of
from tests.support.simulation import simulating

WEB = {"pools": {"web": {"count": 1, "serverType": "cx23"}}}
LISTENER = {"listeners": {"www": {"ports": [{"port": 443, "targetPort": 32443, "pools": ["web"]}]}}}


def inventory(site, name="acme"):
    return site.kind.tenant_inventory(site.tenant(name))


def drift(site):
    return inventory(site).drift(site.tenant("acme"))


def statuses(site):
    return {node: each.status for node, each in inventory(site).tenants["acme"].machines.items()}


def drift_report(site, *names):
    output = site.tenantry("drift", *names, "--json", expect=None).stdout
    return {each["tenant"]: each for each in json.loads(output)["tenants"]}


def test_a_tenant_in_two_zones_has_no_drift_and_takes_five_reads(hetzner):
    hetzner.configure(discovery="https://127.0.0.1:1")
    pools = {"web": {"count": 2, "location": "sin"}}
    make_live(hetzner, "acme", id=1, pools=pools, firewall={"egress": []}, **LISTENER)
    with hetzner.recording() as requests:
        assert drift(hetzner) == []
    assert [each["method"] for each in requests] == ["GET"] * 5


def test_drift_ends_with_the_command_that_corrects_it(hetzner):
    make_live(hetzner, "acme", id=1)
    assert "--refresh" not in hetzner.tenantry("drift").stderr
    hetzner.admin("acme", "POST", f"{path_of(hetzner, 'acme', 'servers', 'acme-cp-1')}/actions/poweroff")
    assert hetzner.tenantry("drift").stderr.endswith("run: tenantry up acme --refresh\n")


def test_each_change_by_hand_is_named(hetzner):
    make_live(hetzner, "acme", id=1, **WEB, **LISTENER)
    web, firewall = (
        path_of(hetzner, "acme", "servers", "acme-web-1"),
        path_of(hetzner, "acme", "firewalls", "acme-nodes"),
    )
    hetzner.admin("acme", "POST", f"{web}/actions/poweroff")
    assert drift(hetzner) == ["server acme-web-1 is stopped"]
    hetzner.admin("acme", "POST", f"{web}/actions/change_type", server_type="cx33", upgrade_disk=False)
    kept = [
        each for each in hetzner.listed("acme", "firewalls")["acme-nodes"]["rules"] if each["port"] == "6443"
    ]
    ssh = {"direction": "in", "protocol": "tcp", "port": "22", "source_ips": ["0.0.0.0/0"]}
    hetzner.admin("acme", "POST", f"{firewall}/actions/set_rules", rules=[*kept, ssh])
    hetzner.admin("acme", "DELETE", path_of(hetzner, "acme", "load_balancers", "acme-listener-www"))
    api = path_of(hetzner, "acme", "load_balancers", "acme-api")
    hetzner.admin("acme", "POST", f"{api}/actions/delete_service", listen_port=6443)
    assert drift(hetzner) == [
        "server acme-web-1 has type cx33, not cx23",
        "firewall acme-nodes lacks the rule `tcp 50000 from 0.0.0.0/0`",
        "firewall acme-nodes has the further rule `tcp 22 from 0.0.0.0/0`",
        "load balancer acme-api no longer serves port 6443",
        "load balancer acme-listener-www is gone",
    ]


def test_only_a_server_that_is_deleted_or_may_never_start_is_gone(hetzner):
    make_live(hetzner, "acme", id=1, pools={"web": {"count": 4}})
    servers = hetzner.listed("acme", "servers")
    deleted, renamed, unlabelled, retired = (servers[f"acme-web-{number}"] for number in range(1, 5))
    hetzner.admin("acme", "DELETE", f"/servers/{deleted['id']}")
    hetzner.admin("acme", "PUT", f"/servers/{renamed['id']}", name="other")
    hetzner.admin("acme", "PUT", f"/servers/{unlabelled['id']}", labels={})
    marks = retired["labels"] | {"tenantry/stage": "retired"}
    hetzner.admin("acme", "PUT", f"/servers/{retired['id']}", labels=marks)
    assert statuses(hetzner) == {
        "acme-cp-1": "running",
        "acme-web-1": "gone",
        "acme-web-2": "foreign",
        "acme-web-3": "foreign",
        "acme-web-4": "gone",
    }


@pytest.mark.parametrize("kept", [{}, {"tenantry/tenant": "acme"}])
def test_a_network_that_lost_its_labels_is_damage_and_not_absence(hetzner, kept):
    make_live(hetzner, "acme", id=1)
    hetzner.admin("acme", "PUT", path_of(hetzner, "acme", "networks", "tenantry"), labels=kept)
    found = inventory(hetzner)
    assert (found.tenants, list(found.damaged)) == ({}, ["acme"])


def test_a_project_that_cannot_be_read_fails_alone_and_is_not_called_absent(hetzner):
    names = ["fine", "revoked", "tokenless", "limited", "mixed-up"]
    for number, name in enumerate(names, 1):
        make_live(hetzner, name, id=number)
    hetzner.write_token("revoked", "x" * 64)
    (hetzner.fleet / "tokens/tokenless").unlink()
    hetzner.project("limited").requests_left = 20
    hetzner.write_token("mixed-up", hetzner.project("fine").token)
    with hetzner.no_writes():
        report = drift_report(hetzner)
    assert report["fine"]["drift"] == []
    reasons = ["unauthorized", "tokens/tokenless", "requests left", "opens the project of fine"]
    for name, reason in zip(names[1:], reasons, strict=True):
        assert reason in json.dumps(report[name])


def test_a_tenant_whose_id_is_unknown_is_given_no_other_tenants_token(hetzner):
    make_live(hetzner, "acme", id=1)
    hetzner.write_token("1", hetzner.project("acme").token)
    hetzner.configure(token={"file": "tokens/{id}"})
    with hetzner.recording() as requests:
        refusal = hetzner.tenantry("destroy", "globex", "--yes", expect=1)
    assert "Put its file back" in refusal.stderr
    assert requests == []


def test_the_page_and_the_metrics_show_each_project_by_itself(hetzner, server_thread, tmp_path):
    make_live(hetzner, "acme", id=1, **WEB)
    make_live(hetzner, "globex", id=2)
    hetzner.write_token("globex", "x" * 64)
    site = yaml.safe_load((hetzner.fleet / "fleet.yaml").read_text())["sites"]["dc1"]
    with simulating(tmp_path / "simulation") as sim:
        sim.world.tenant_inventory = Observer().tenant_inventory
        sim.fleet["sites"] = {"dc1": site | {"token": {"file": f"{hetzner.fleet}/tokens/{{tenant}}"}}}
        sim.settings["paused"] = True
        sim.write_tenant("acme", id=1, **WEB)
        sim.write_tenant("globex", id=2)
        replica = sim.start()
        sim.sweep()
        (shown,) = replica.fleet()["sites"]
        assert [(each["tenant"], each["servers"]) for each in shown["projects"]] == [("acme", 2)]
        assert shown["error"].startswith("globex: Hetzner refused")
        assert "unauthorized" in replica.message("globex", "Drifted")
        with serving(server_thread, replica.controller) as api:
            metrics, fleet_page, page = (api.ask(each).text for each in ("/metrics", "/", "/tenants/acme"))
    assert 'tenantry_project_cpus{location="fsn1",site="dc1",tenant="acme"} 4.0' in metrics
    assert 'tenantry_project_requests_left{site="dc1",tenant="acme"} 3' in metrics
    assert "Requests left" in fleet_page
    assert "<th>Location</th>" in page
    assert "<td>fsn1</td>" in page
