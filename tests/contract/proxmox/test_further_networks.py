"""The firewall and the audit of a VM that has a NIC on a further network."""

import pytest

from tenantry.fleet.findings import RefusalError
from tests.support.proxmox_site import failures_by_code
from tests.support.proxmox_tenant import ignore_progress
from tests.support.site import commands_in

STORAGE = {"bridge": "vmbr1", "cidr": "10.65.0.0/16", "vlanBase": 2000, "mtu": 9000}
POOLS = {"db": {"networks": ["storage"]}}


@pytest.fixture
def site(proxmox):
    proxmox.read_without_http()
    proxmox.configure(networks={"storage": STORAGE}, tenants={"acme": {"networks": ["storage"]}})
    proxmox.write_tenant("acme", id=1, pools=POOLS)
    with pytest.raises(RefusalError, match=r"lacks SDN\.Use on /sdn/zones/localnetwork/vmbr1/2001"):
        proxmox.plan("acme")
    proxmox.as_root(commands_in(proxmox.tenantry("site-setup", "acme").stdout))
    proxmox.create_tenant("acme", id=1, pools=POOLS)
    return proxmox


def test_the_audit_passes_until_the_nic_or_its_firewall_is_changed_by_hand(site):
    vm = site.vms("acme")["acme-db-1"]
    acme, path, nic = site.created["acme"], vm["path"], vm["net1"]
    firewall = acme.firewall(acme.plan.vms[1])
    changes = {
        f"set {path}/config --net1 {nic.replace('2001', '2002')}": "does not have net1 on VLAN 2001 on vmbr1",
        f"set {path}/config --net1 {nic.replace('firewall=1', 'firewall=0')}": "has the firewall off on net1",
        f"create {path}/firewall/ipset/ipfilter-net1 --cidr 10.65.1.250": "may send from other addresses",
        f"delete {path}/firewall/rules/2": "has other rules",
    }
    for change, problem in changes.items():
        site.as_root(f"pvesh {change}")
        assert problem in failures_by_code(site.audit("acme").findings)["not-isolated"]
        site.admin("PUT", f"{path}/config", net1=nic)
        firewall.update(firewall.read(), ignore_progress)
        assert firewall.read() == firewall
    assert failures_by_code(site.audit("acme").findings) == {}


def test_a_nic_that_is_taken_away_stays_filtered_until_it_is_unplugged(site):
    site.write_tenant("acme", id=1, pools={"db": {}})
    acme = site.declare("acme")
    wanted = acme.firewall(acme.plan.vms[1])
    wanted.update(wanted.read(), ignore_progress)
    assert wanted.read() == wanted
    assert site.datacenter.firewalls[101010].ipsets["ipfilter-net1"] == ["192.0.2.0"]
    assert "further_sources" not in wanted.read().model_dump()
