"""The LoadBalancer resource changes in place, so that it keeps its address."""

import pytest

from tenantry.fleet.errors import TenantryError
from tenantry.provider.wire import UNKNOWN
from tenantry.sites.hetzner.resources.load_balancer import Service
from tests.support.hetzner_tenant import ignore_progress

WEB = "acme-listener-web"


def live(site, name=WEB):
    return site.listed("acme", "load_balancers")[name]


def servers_behind(site, name):
    names = {row["id"]: row["name"] for row in site.listed("acme", "servers").values()}
    return [names[each["server"]["id"]] for each in live(site, name)["targets"][0]["targets"]]


def test_a_server_is_a_target_only_from_its_release_until_it_is_retired(hetzner, held):
    assert servers_behind(hetzner, WEB) == []
    held.release()
    assert servers_behind(hetzner, WEB) == ["acme-general-1"]
    assert servers_behind(hetzner, "acme-api") == ["acme-cp-1"]
    held.machines.retire("acme-general-1")
    assert servers_behind(hetzner, WEB) == []


@pytest.mark.parametrize(
    "lost",
    ["^$", "add_service", "update_service", "delete_service", "remove_target", "change_type", "detach"],
)
def test_every_edit_keeps_the_address_whichever_answer_is_lost(hetzner, acme, lost):
    before = acme[WEB].with_fields(services=[Service(port=port, target_port=port) for port in (80, 81)])
    before.update(acme[WEB], ignore_progress)
    services = [Service(port=80, target_port=8080, proxy_protocol=True), Service(port=443, target_port=443)]
    after = before.with_fields(
        services=services, load_balancer_type="lb21", selector="tenantry/tenant=acme", private_address=""
    )
    with hetzner.fault(request=lost, effect="lose-reply", times=1):
        assert after.update(before, ignore_progress).read() == after
    found = live(hetzner)
    assert {each["listen_port"]: each["health_check"]["port"] for each in found["services"]} == {
        80: 8080,
        443: 443,
    }
    assert (found["public_net"]["ipv4"]["ip"], found["private_net"]) == (acme[WEB].address, [])


def test_it_can_outgrow_its_type_and_shrink_again(acme):
    small = acme[WEB]
    services = [Service(port=port, target_port=port) for port in range(80, 88)]
    large = small.with_fields(load_balancer_type="lb21", services=services).update(small, ignore_progress)
    assert large.read() == large
    assert small.update(large, ignore_progress).read() == small


@pytest.mark.parametrize("action", ["add_target", "delete_service", "disable_public_interface"])
def test_a_change_by_hand_is_seen_and_undone(hetzner, acme, action):
    web, stranger = acme[WEB], hetzner.add_server("acme", "stranger")
    bodies = {
        "add_target": {"type": "server", "server": {"id": stranger["id"]}},
        "delete_service": {"listen_port": 80},
    }
    hetzner.admin(
        "acme", "POST", f"/load_balancers/{web.hcloud_id}/actions/{action}", **bodies.get(action, {})
    )
    assert len(web.read().outdated({})) == 1
    assert web.update(web.read(), ignore_progress).read() == web


def test_a_listener_that_moves_is_made_again_and_the_preview_says_so(hetzner, acme):
    web = acme[WEB]
    moved = web.with_fields(location="hil", private_address="")
    assert [each.disrupts for each in web.forecast(moved.model_dump())] == [True]
    assert web.previewed(moved.model_dump(), web)["address"] == UNKNOWN
    assert moved.update(web, ignore_progress).address == live(hetzner)["public_net"]["ipv4"]["ip"]
    assert live(hetzner)["location"]["name"] == "hil"


def test_the_clusters_endpoint_never_moves(hetzner, acme):
    with hetzner.no_writes(), pytest.raises(TenantryError, match="is the cluster's endpoint"):
        acme["acme-api"].with_fields(location="nbg1").update(acme["acme-api"], ignore_progress)
