"""The rights that `site-setup` grants are enough to make a tenant, on each version and with each login."""

import pytest

from tests.support.proxmox_site import SiteOptions

SITES = [
    SiteOptions("8.4"),
    SiteOptions("8.4", hosts=1, password=True, flat_lan=True),
    SiteOptions("9", hosts=1, flat_lan=True),
    SiteOptions("9", password=True),
]


@pytest.mark.parametrize("proxmox", SITES, ids=str, indirect=True)
def test_a_tenant_is_made_and_a_second_run_writes_nothing(proxmox):
    proxmox.enable_controllers()
    first = proxmox.create_tenant("acme", id=1)
    assert first.plan.is_new
    assert proxmox.vms("acme")["acme-cp-1"]["status"] == "running"
    assert {each["principal"].partition("!")[0] for each in proxmox.requests()} - {""} == {proxmox.user}
    with proxmox.no_writes():
        second = proxmox.declare("acme")
        assert second.plan.site_settings == first.plan.site_settings
        assert second.pool(serial=1) == first.pool() == first.pool().read()
        assert second.firewall(second.plan.vms[0]).read() == first.firewall(first.plan.vms[0])
    assert (second.plan.is_new, second.plan.new_machines) == (False, {})


def test_tenants_get_vmids_of_their_own(live):
    assert {name: vm["vmid"] for name, vm in (live.vms("acme") | live.vms("globex")).items()} == {
        "acme-cp-1": 101003,
        "acme-general-1": 101010,
        "globex-cp-1": 102003,
    }
