"""What a killed run or a hand has left in a project, and what a state needs because of it."""

import pytest

from tenantry.fleet.errors import TenantryError
from tenantry.sites.hetzner import state
from tenantry.sites.hetzner.api import leftovers
from tenantry.sites.hetzner.api.repairs import repairs_for
from tenantry.sites.state import StoredResource
from tests.support.hetzner_tenant import ignore_progress

NODE = "acme-general-1"
OF_THE_CCM = {"hcloud-ccm/service-uid": "0f3c"}


def names(site):
    return sorted(name for each in state.COLLECTIONS.values() for name in site.listed("acme", each))


def found(site, plan):
    with site.no_writes():
        return leftovers.find(site.tenant("acme"), plan)


def delete(site, listed):
    for each in listed:
        leftovers.delete(site.tenant("acme"), each, ignore_progress)


@pytest.fixture
def shrunk(hetzner, acme):
    """Is the plan of acme without its pool and its listener."""
    hetzner.write_tenant("acme", id=1)
    return hetzner.plan("acme")


def test_a_tenant_that_is_as_planned_has_none(hetzner, acme):
    hetzner.add_primary_ip("acme", "strangers")
    hetzner.add_load_balancer("acme", "a-service", labels=OF_THE_CCM)
    assert found(hetzner, hetzner.plan("acme")) == found(hetzner, None) == []


def test_what_the_files_no_longer_have_is_listed_and_deleted(hetzner, acme, shrunk):
    listed = found(hetzner, shrunk)
    gone = [NODE, "acme-listener-web", f"{NODE}-fsn1", "acme-general-spread-1"]
    assert [(each.name, each.is_machine) for each in listed] == [(name, name == NODE) for name in gone]
    delete(hetzner, listed * 2)
    assert names(hetzner) == sorted(acme.resources.keys() - gone)


def test_the_label_is_checked_again_just_before_a_delete(hetzner, acme, shrunk):
    server, _, address, group = found(hetzner, shrunk)
    hetzner.admin("acme", "PUT", f"/servers/{server.id}", labels={})
    with hetzner.no_writes():
        with pytest.raises(TenantryError, match="left alone"):
            delete(hetzner, [server])
        delete(hetzner, [address, group])


def test_a_renamed_load_balancer_or_address_is_no_leftover(hetzner, acme):
    plan = hetzner.plan("acme")
    for each in (acme["acme-api"], acme["acme-listener-web"], acme[f"{NODE}-fsn1"]):
        hetzner.admin("acme", "PUT", f"/{each.collection}/{each.hcloud_id}", name=f"x{each.hcloud_id}")
    assert found(hetzner, plan) == []


def test_the_network_takes_along_what_the_state_never_knew(hetzner, acme):
    hetzner.add_load_balancer("acme", "another-clusters", labels=OF_THE_CCM)
    hetzner.add_volume("acme", "data", server=acme[NODE].hcloud_id)
    acme["tenantry"].delete(ignore_progress)
    assert names(hetzner) == ["another-clusters"]
    assert [*hetzner.listed("acme", "volumes")] == ["data"]
    assert found(hetzner, None) == []


def test_the_network_stays_while_a_stranger_is_on_it(hetzner, acme):
    network = acme["tenantry"]
    hetzner.add_server("acme", "bastion", networks=[network.hcloud_id])
    hetzner.add_load_balancer("acme", "by-hand", network=network.hcloud_id)
    with hetzner.no_writes(), pytest.raises(TenantryError, match="server bastion, the load balancer by-hand"):
        network.delete(ignore_progress)


def test_a_load_balancer_that_some_ccm_made_is_a_stranger_too(hetzner, acme):
    hetzner.add_load_balancer("acme", "a-service", labels=OF_THE_CCM, network=acme["tenantry"].hcloud_id)
    with hetzner.no_writes(), pytest.raises(TenantryError, match="the load balancer a-service"):
        acme["tenantry"].delete(ignore_progress)


def test_once_the_network_is_gone_all_with_the_label_is_left_over(hetzner, acme):
    hetzner.admin("acme", "DELETE", f"/networks/{acme['tenantry'].hcloud_id}")
    hetzner.add_server("acme", "stranger")
    delete(hetzner, found(hetzner, None))
    assert [*hetzner.listed("acme", "servers")] == ["stranger"]
    assert [name for name in names(hetzner) if name.startswith("acme")] == []


def test_the_record_of_a_tenant_without_servers_can_be_deleted(hetzner, planned):
    planned["tenantry"].create(ignore_progress)
    for _ in range(2):
        leftovers.delete_record(planned.plan.tenant)
    assert names(hetzner) == []


def test_the_record_of_a_tenant_with_servers_stays(hetzner, held):
    with hetzner.no_writes(), pytest.raises(TenantryError, match="tenantry recover acme"):
        leftovers.delete_record(held.plan.tenant)


def test_a_dead_runs_action_is_waited_for(hetzner, acme):
    hetzner.cloud.actions.seconds = 3600
    hetzner.hcloud("acme").request("POST", f"/servers/{acme[NODE].hcloud_id}/actions/poweroff")
    with hetzner.no_writes():
        leftovers.wait_for_tasks(acme.plan.tenant, ignore_progress)
    assert hetzner.listed("acme", "servers")[NODE]["status"] == "off"


@pytest.mark.parametrize(
    ("deleted", "refreshed"),
    [
        (NODE, set()),
        ("acme-listener-web", {"acme-listener-web"}),
        ("tenantry", {"tenantry", "acme-api", "acme-listener-web", "acme-cp-1", NODE}),
    ],
)
def test_what_was_deleted_by_hand_is_read_again_before_a_run(hetzner, acme, deleted, refreshed):
    stored = [
        StoredResource(name, each.type_token, True, outputs=each.model_dump())
        for name, each in acme.resources.items()
    ]
    hetzner.admin("acme", "DELETE", f"/{acme[deleted].collection}/{acme[deleted].hcloud_id}")
    with hetzner.no_writes():
        assert {*repairs_for(acme.plan.tenant, acme.plan, stored).refresh} == refreshed
