"""What the plugin says that it made is read back, since Proxmox and the plugin both drop things silently."""

import pytest

from tenantry.fleet.errors import TenantryError
from tenantry.sites.proxmox.api import read_back
from tests.support.clock import SimulatedClock


@pytest.fixture
def acme(live):
    live.read_without_http()
    return live.declare("acme")


def test_a_vm_outside_the_pool_and_a_missing_image_are_named(live, acme):
    read_back.check_machines(acme.plan)
    image = acme.plan.vms[0].image
    live.admin("PUT", "/pools", poolid="tenantry/acme", vms=101010, delete=1)
    live.admin("DELETE", f"/nodes/{image.host}/storage/local/content/{image.volume_id}")
    with pytest.raises(TenantryError) as raised:
        read_back.check_machines(acme.plan)
    assert "VM 101010 (acme-general-1) in pool tenantry/acme" in str(raised.value)
    assert f"image {image.volume_id} on {image.host}" in str(raised.value)


def test_an_image_on_a_host_that_is_down_is_not_taken_for_missing(live, acme):
    host = acme.plan.vms[0].host
    with live.fault(host=host), live.recording() as made:
        read_back.check_machines(acme.plan)
    assert not [each for each in made if host in each["path"]]


def test_an_acl_that_the_site_lost_is_named(live, acme):
    csi, token = acme.plan.identities[1], live.created["acme"].tokens["csi"]
    read_back.check_rights(acme.plan, csi, token)
    live.admin(
        "PUT", "/access/acl", path="/pool/tenantry/acme", roles="TenantryCSI", users=csi.user, delete=1
    )
    with pytest.raises(
        TenantryError, match=r"role TenantryCSI on /pool/tenantry/acme for tenantry-acme-csi@pve$"
    ):
        read_back.check_rights(acme.plan, csi, token)


def test_the_ccm_does_not_start_while_its_token_cannot_see_every_vm(live, acme):
    token = live.created["acme"].tokens["ccm"]
    read_back.check_token_sees_every_vm(acme.plan, token, SimulatedClock())
    live.admin("PUT", "/access/acl", path="/vms/101010", roles="NoAccess", users="tenantry-acme-ccm@pve")
    with pytest.raises(TenantryError, match="The CCM was not started") as raised:
        read_back.check_token_sees_every_vm(acme.plan, token, SimulatedClock())
    assert "VM 101010 (acme-general-1)" in str(raised.value)
    assert "101003" not in str(raised.value)
    assert token.partition("=")[2] not in str(raised.value)


def test_a_stopped_vm_is_named_until_it_runs(live):
    live.read_without_http()
    path = live.vms("acme")["acme-general-1"]["path"]
    live.admin("POST", f"{path}/status/stop")
    plan = live.plan("acme")
    assert read_back.stopped_machines(plan) == ["VM 101010 (acme-general-1) is stopped: --refresh starts it"]
    live.admin("POST", f"{path}/status/start")
    assert read_back.stopped_machines(plan) == []
