"""The plan of a Proxmox tenant whose control plane is hosted."""

from dataclasses import replace
from ipaddress import IPv4Address

import pytest

from tenantry.fleet.errors import FileError
from tenantry.fleet.findings import RefusalError
from tenantry.fleet.loading.digests import fingerprint
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.loading.tenant_prerequisites import prerequisites_of
from tenantry.fleet.plan.cluster import UNALLOCATED
from tenantry.sites.proxmox.plan import ledger
from tests.support import fleets
from tests.support.firewalls import Vm
from tests.support.fleets import EMPTY, applied, hosted_tenant, plan

WORKER, VIP, RUNNER = 101010, "127.64.1.2", "203.0.113.9"
# In the load-balancer range of the tenant with id 2.
ENDPOINT, ANOTHER_ENDPOINT = "127.64.2.170", "127.64.2.171"
FORMAT_4 = (
    '{"tenantry":4,"ledger":[3700371701,"acme","",0,0,"v1.12",0,"","dc1|1|101000|127.64.1.0-127.64.1.255/24|'
    '127.64.1.1||1001","1.12.6|1.34.3","zfspool||tank/acme","pve1",[["web",1,10,0,0,[2,4096,20],[0]]],[],{}]}'
)


def worker_of(made, endpoint=ENDPOINT):
    firewalls = {vmid: each.leading_to(IPv4Address(endpoint)) for vmid, each in made.firewalls.items()}
    return Vm(replace(made, firewalls=firewalls), WORKER)


def isolated(folder, operators=None, **fields):
    site = {"firewall": {"isolate": True, **(operators or {})}}
    return hosted_tenant(folder, site, fleets.ISOLATED["top"], pools={"web": {}}, **fields)


def test_it_takes_no_vm_but_its_workers_and_no_vip(tmp_path):
    made = plan(hosted_tenant(tmp_path, controlPlane={"hosted": True, "count": 3}, pools={"web": {}}))

    assert [(vm.machine.name, vm.vmid) for vm in made.vms] == [("acme-web-1", WORKER)]
    assert (made.cluster.api_address, made.cluster.recorded_as_hosted) == (UNALLOCATED, None)


def test_without_workers_it_has_a_ledger_and_nothing_else_to_place(tmp_path):
    acme = hosted_tenant(tmp_path)
    first = plan(acme)
    second = plan(acme, applied(first))

    assert (first.vms, second.is_new, second.site_settings) == ((), False, first.site_settings)
    assert ledger.decode(first.ledger.encode(), "acme") == first.ledger


def test_its_ledger_has_a_format_that_an_older_tenantry_refuses(tmp_path):
    decoded = ledger.decode(FORMAT_4, "acme")
    made = plan(hosted_tenant(tmp_path, talos="1.12.6", kubernetes="1.34.3", pools={"web": {}}))

    assert (decoded, decoded.is_hosted, decoded.encode()) == (made.ledger, True, FORMAT_4)


@pytest.mark.parametrize("was_hosted", [True, False])
def test_the_plan_shows_a_switch_from_the_ledger_alone(tmp_path, was_hosted):
    before, after = (
        hosted_tenant(tmp_path, controlPlane={"hosted": each}, pools={"web": {}})
        for each in (was_hosted, not was_hosted)
    )

    assert plan(after, applied(plan(before))).cluster.recorded_as_hosted is was_hosted


def test_its_replicas_do_not_count_as_room_for_workers(tmp_path):
    site = {"network": {**fleets.SITE["network"], "prefix": 27}}

    with pytest.raises(FileError, match="has room for 10 workers, not 11"):
        hosted_tenant(tmp_path, site, pools={"web": {"count": 11}})


@pytest.mark.parametrize("rules", [{}, {"egress": []}])
def test_an_isolated_worker_reaches_three_ports_of_its_own_endpoint_alone(tmp_path, rules):
    worker = worker_of(plan(isolated(tmp_path, firewall=rules)))
    ports = (22, 443, 2379, 6443, 8132, 10250, 50000, 50001)

    assert [port for port in ports if worker.reaches(ENDPOINT, port)] == [6443, 8132, 50001]
    assert not any(worker.reaches(ANOTHER_ENDPOINT, port) for port in ports)
    assert not worker.reaches(ENDPOINT, 6443, "udp")


def test_an_endpoint_outside_the_site_is_closed_on_its_other_ports_whatever_the_tenant_opens(tmp_path):
    endpoint, neighbour = "198.51.100.7", "198.51.100.8"
    rules = {"egress": [{"cidr": "198.51.100.0/24"}]}
    worker = worker_of(plan(isolated(tmp_path, firewall=rules)), endpoint)

    assert [port for port in (22, 6443, 10250) if worker.reaches(endpoint, port)] == [6443]
    assert worker.reaches(neighbour, 22)


@pytest.mark.parametrize("operators", [{}, {"admins": [f"{RUNNER}/32"]}])
def test_a_worker_admits_the_runner_to_the_talos_api_alone(tmp_path, operators):
    worker = worker_of(plan(isolated(tmp_path, operators)))

    assert [port for port in (6443, 10250, 50000) if worker.admits(RUNNER, port)] == [50000]
    assert not worker.reaches(RUNNER, 443, source=VIP)


def test_a_management_cluster_that_is_a_tenant_admits_workers_to_its_load_balancers(tmp_path):
    def fleet(hosting=fleets.HOSTING, **operators):
        tenants = {
            "acme": {**fleets.ACME, "controlPlane": {"hosted": bool(hosting)}, "pools": {"web": {}}},
            "hub": {"id": 2, "site": "dc1", "ccm": False},
        }
        management = {"kubeconfig": {"env": "MANAGEMENT_KUBECONFIG"}, "hosting": hosting}
        site = {"firewall": {"isolate": True, **operators}}
        return load_fleet(
            fleets.write(tmp_path, tenants, site, management=management, **fleets.ISOLATED["top"])
        )

    hub, not_hosting = (fleet(each, managementTenant="hub").tenant("hub") for each in (fleets.HOSTING, None))
    site = replace(EMPTY, ledgers={"hub": plan(hub).ledger}, management_address=IPv4Address("127.64.2.2"))
    node, worker = Vm(plan(hub), 102003), "127.64.1.10"

    admitted = [port for port in (443, 6443, 8132, 50000, 50001) if node.admits(worker, port, dest=ENDPOINT)]
    assert admitted == [6443, 8132, 50001]
    assert fingerprint(hub) != fingerprint(not_hosting)
    assert not node.admits(worker, 6443, dest="127.64.2.2")
    assert not Vm(plan(not_hosting), 102003).admits(worker, 6443, dest=ENDPOINT)
    assert worker_of(plan(fleet(managementTenant="hub").tenant("acme"), site)).reaches(ENDPOINT, 6443)
    with pytest.raises(RefusalError, match="managementTenant: hub"):
        plan(fleet().tenant("acme"), site)


def test_the_operator_is_told_of_the_route_to_the_endpoint_and_of_no_vip(tmp_path):
    acme = hosted_tenant(tmp_path, pools={"web": {}})
    texts = {each.topic: each.text for each in prerequisites_of(acme)}

    assert [topic for topic, text in texts.items() if "6443, 8132 and 50001" in text] == ["Hosted endpoint"]
    assert "6443" not in texts["Route from the runner"] + texts["Route from the management cluster"]
