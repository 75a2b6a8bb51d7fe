"""The plans of tenants on a cloud whose control plane is hosted."""

from decimal import Decimal

import pytest

from tenantry.fleet.errors import FileError
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.plan.hosted.manifests import bootstrap_objects
from tenantry.sites.cloud.plan import marks
from tenantry.sites.openstack.plan.record import Record
from tests.support import fleets, hetzner_fleets, openstack_fleets
from tests.support.hetzner_fleets import applied, plan

MANAGEMENT = {"kubeconfig": {"env": "MANAGEMENT_KUBECONFIG"}, "hosting": fleets.HOSTING}
HOSTED = {"controlPlane": {"hosted": True}, "pools": {"web": {"count": 2}}}
LISTENERS = {"www": {"ports": [{"port": 80, "targetPort": 30080, "pools": ["web"]}]}}


def on_hetzner(folder, **fields):
    tenants = {"acme": {**fleets.ACME, **HOSTED, **fields}}
    return load_fleet(hetzner_fleets.write(folder, tenants, management=MANAGEMENT)).tenant("acme")


def on_openstack(folder, **fields):
    return openstack_fleets.plan(folder, fleet={"management": MANAGEMENT}, **HOSTED | fields)


def test_hetzner_bills_only_the_workers_and_their_addresses(tmp_path):
    made = plan(on_hetzner(tmp_path))

    assert (made.load_balancers, made.price.monthly) == ((), 2 * Decimal("3.49"))


def test_a_listener_on_hetzner_is_not_taken_for_the_endpoint(tmp_path):
    acme = on_hetzner(tmp_path, listeners=LISTENERS)
    again = plan(acme, applied(plan(acme)))

    assert [each.listener for each in again.load_balancers] == ["www"]
    assert (str(again.cluster.api_address), again.effects) == ("0.0.0.0", ())


def test_the_private_network_goes_to_the_first_pool_and_stays_when_that_has_gone(tmp_path):
    first = plan(on_hetzner(tmp_path, pools={"west": {"location": "hil"}}))
    later = plan(on_hetzner(tmp_path, pools={"east": {"location": "fsn1"}}), applied(first))

    assert (first.zone, first.cluster.uses_kubespan) == ("us-west", False)
    assert (later.zone, later.cluster.uses_kubespan) == ("us-west", True)


def test_flannel_and_kube_proxy_are_told_of_hetzners_two_links_and_not_of_openstacks_one(tmp_path):
    hetzner, openstack = (
        str(bootstrap_objects(each.cluster)) for each in (plan(on_hetzner(tmp_path)), on_openstack(tmp_path))
    )

    assert "--iface-can-reach=127.64.0.1" in hetzner
    assert "--nodeport-addresses=0.0.0.0/0" in hetzner
    assert "--iface-can-reach" not in openstack


@pytest.mark.parametrize("was_hosted", [True, False])
def test_a_switch_shows_in_the_mark(tmp_path, was_hosted):
    before, after = (
        on_hetzner(tmp_path, controlPlane={"hosted": each}) for each in (was_hosted, not was_hosted)
    )
    live = applied(plan(before))

    assert live.network.labels[marks.FORMAT] == ("2" if was_hosted else "1")
    assert plan(after, live).cluster.recorded_as_hosted is was_hosted


@pytest.mark.parametrize("octavia", [True, False])
def test_openstack_gives_each_worker_a_floating_ip_and_the_api_nothing(tmp_path, octavia):
    made = on_openstack(tmp_path, site={"octavia": octavia})

    assert (made.floating_ips, made.load_balancers) == (["acme-web-1", "acme-web-2"], ())
    assert (made.cluster.private_vip, made.warnings) == (None, ())
    assert str(made.record).startswith("tenantry/2 acme ")
    assert Record.of(openstack_fleets.record_of(made)) == made.record


def test_a_listener_on_openstack_still_needs_octavia(tmp_path):
    assert on_openstack(tmp_path, listeners=LISTENERS).floating_ips[0] == "acme-listener-www"
    with pytest.raises(FileError, match="as it was made without Octavia"):
        on_openstack(tmp_path, listeners=LISTENERS, services=openstack_fleets.SERVICES[:-1])
